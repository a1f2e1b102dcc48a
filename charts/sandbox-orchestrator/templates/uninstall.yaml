{{- /* After the service has lost its role, so that it makes no new pod. */ -}}
{{- $name := printf "%s-uninstall" (include "sandbox.name" .) }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  annotations: {{ toJson $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ include "sandbox.namespace" . }}
  annotations: {{ toJson $hook }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ include "sandbox.namespace" . }}
  annotations: {{ toJson $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  template:
    spec:
      {{- include "sandbox.pod" . | nindent 6 }}
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      restartPolicy: Never
      containers:
        - name: release-pods
          {{- include "sandbox.container" . | nindent 10 }}
          command: [python, -m, orchestrator.backends.kubernetes.uninstall]
          env: {{- include "sandbox.place" . | nindent 12 }}
