{{- define "sandbox.name" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- $name | replace "." "-" | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "sandbox.namespace" -}}
{{- $name := printf "%s-%s" .Release.Namespace (include "sandbox.name" .) -}}
{{- if gt (len $name) 63 -}}
{{- $name = printf "%s-%s" (trunc 54 $name) (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- .Values.sandboxes.namespace | default $name -}}
{{- end -}}

{{- define "sandbox.keys" -}}
{{- .Values.existingSecret | default (printf "%s-keys" (include "sandbox.name" .)) -}}
{{- end -}}

{{/* Empty on SQLite. */}}
{{- define "sandbox.database" -}}
{{- .Values.database.existingSecret | default (and .Values.database.url (printf "%s-database" (include "sandbox.name" .))) -}}
{{- end -}}

{{- define "sandbox.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "sandbox.labels" -}}
{{ include "sandbox.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "sandbox.replicas" -}}
{{ include "sandbox.selector" . }}
app.kubernetes.io/component: service
{{- end -}}

{{/* Of every pod that runs the service's image. */}}
{{- define "sandbox.pod" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end -}}

{{- define "sandbox.container" -}}
image: {{ quote .Values.image }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
resources: {{ toJson .Values.resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{- define "sandbox.place" -}}
- name: ORCHESTRATOR_KUBERNETES_NAMESPACE
  value: {{ include "sandbox.namespace" . | quote }}
- name: ORCHESTRATOR_KUBERNETES_LABELS
  value: {{ dict "sandbox-orchestrator/release" .Release.Name | toJson | quote }}
{{- end -}}

{{- define "sandbox.apiKey" -}}
- name: ORCHESTRATOR_API_KEY
  valueFrom:
    secretKeyRef: {name: {{ include "sandbox.keys" . }}, key: api-key}
{{- end -}}
