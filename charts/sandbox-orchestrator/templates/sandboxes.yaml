{{- $namespace := include "sandbox.namespace" . }}
{{- if eq $namespace .Release.Namespace }}
{{- fail "sandboxes.namespace must not be the release's: whoever makes pods there can read the master key." }}
{{- end }}
{{- if .Values.sandboxes.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
  labels:
    {{- include "sandbox.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: {{ .Values.sandboxes.podSecurity }}
  # The workspaces are in it.
  annotations: {helm.sh/resource-policy: keep}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "sandbox.name" . }}-closed
  namespace: {{ $namespace }}
  labels: {{- include "sandbox.labels" . | nindent 4 }}
  # Sandboxes run for a moment after an uninstall.
  annotations: {helm.sh/resource-policy: keep}
spec:
  podSelector:
    matchExpressions:
      - {key: sandbox-orchestrator/network, operator: Exists}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "sandbox.name" . }}-direct
  namespace: {{ $namespace }}
  labels: {{- include "sandbox.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {sandbox-orchestrator/network: direct}
  policyTypes: [Egress]
  egress: {{ toJson .Values.sandboxes.directEgress }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "sandbox.name" . }}-service
  namespace: {{ $namespace }}
  labels: {{- include "sandbox.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {sandbox-orchestrator/release: {{ quote .Release.Name }}}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
          podSelector:
            matchLabels: {{- include "sandbox.replicas" . | nindent 14 }}
      ports:
        - {protocol: TCP, port: 8751}
