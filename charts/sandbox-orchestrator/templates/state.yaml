{{- if not .Values.existingSecret }}
{{- $name := include "sandbox.keys" . }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "sandbox.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
data:
  {{- range list "api-key" "master-key" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 48 | b64enc) }}
  {{- end }}
{{- end }}
{{- if not (include "sandbox.database" .) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "sandbox.name" . }}
  labels: {{- include "sandbox.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.storage.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.storage.size }}}
{{- else if not .Values.database.existingSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "sandbox.database" . }}
  labels: {{- include "sandbox.labels" . | nindent 4 }}
data:
  url: {{ b64enc .Values.database.url }}
{{- end }}
