apiVersion: v1
kind: Service
metadata:
  name: {{ include "sandbox.name" . }}
  labels: {{- include "sandbox.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "sandbox.replicas" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: 8750}
{{- if .Values.ingress.enabled }}
{{- $host := required "An ingress needs ingress.host." .Values.ingress.host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "sandbox.name" . }}
  labels: {{- include "sandbox.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - {secretName: {{ quote . }}, hosts: [{{ quote $host }}]}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: {{ .Values.rootPath | default "/" }}
            pathType: Prefix
            backend:
              service:
                name: {{ include "sandbox.name" . }}
                port: {name: http}
{{- end }}
