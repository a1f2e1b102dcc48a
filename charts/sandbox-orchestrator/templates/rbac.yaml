apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "sandbox.name" . }}
  labels: {{- include "sandbox.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "sandbox.name" . }}
  namespace: {{ include "sandbox.namespace" . }}
  labels: {{- include "sandbox.labels" . | nindent 4 }}
rules:
  # `patch` removes a pod's finalizer.
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, get, list, delete]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  # Its uid tells this cluster from another.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [{{ include "sandbox.namespace" . }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "sandbox.name" . }}
  namespace: {{ include "sandbox.namespace" . }}
  labels: {{- include "sandbox.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "sandbox.name" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "sandbox.name" . }}, namespace: {{ .Release.Namespace }}}
