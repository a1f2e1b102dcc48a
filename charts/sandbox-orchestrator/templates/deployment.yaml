{{- $database := include "sandbox.database" . }}
{{- if and (gt (int .Values.replicas) 1) (not $database) }}
{{- fail "SQLite takes one replica. For more, set database.url or database.existingSecret to a PostgreSQL." }}
{{- end }}
{{- $settings := dict
  "backend" "kubernetes"
  "executor_image" .Values.executorImage
  "image" .Values.sandboxes.image
  "root_path" .Values.rootPath
  "kubernetes_canary" .Values.sandboxes.canary
  "kubernetes_allow_unenforced_network_policy" .Values.sandboxes.allowUnenforcedNetworkPolicy }}
{{- $ours := list "api_key" "master_key" "database_url" "advertise_url" "host" "port" "state_dir" "kubernetes_namespace" "kubernetes_labels" }}
{{- range keys .Values.settings }}
{{- if or (hasKey $settings .) (has . $ours) }}
{{- fail (printf "The chart sets %s itself. Use its value in values.yaml, not settings.%s." . .) }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "sandbox.name" . }}
  labels: {{- include "sandbox.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if $database }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else }}
    type: Recreate
    {{- end }}
  selector:
    matchLabels: {{- include "sandbox.replicas" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "sandbox.replicas" . | nindent 8 }}
      annotations: {{ merge (dict "checksum/database" (sha256sum .Values.database.url)) .Values.podAnnotations | toJson }}
    spec:
      {{- include "sandbox.pod" . | nindent 6 }}
      serviceAccountName: {{ include "sandbox.name" . }}
      # A Service named `orchestrator` would set ORCHESTRATOR_PORT.
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "sandbox.replicas" . | nindent 14 }}
      containers:
        - name: service
          {{- include "sandbox.container" . | nindent 10 }}
          args: [serve, --host, {{ ternary "::" "0.0.0.0" .Values.ipv6 | quote }}]
          ports:
            - {name: http, containerPort: 8750}
          env:
            {{- include "sandbox.place" . | nindent 12 }}
            {{- include "sandbox.apiKey" . | nindent 12 }}
            - name: ORCHESTRATOR_MASTER_KEY
              valueFrom:
                secretKeyRef: {name: {{ include "sandbox.keys" . }}, key: master-key}
            {{- with $database }}
            - name: ORCHESTRATOR_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: {{ . }}, key: url}
            {{- end }}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: ORCHESTRATOR_ADVERTISE_URL
              value: http://{{ ternary "[$(POD_IP)]" "$(POD_IP)" .Values.ipv6 }}:8750
            {{- range $name, $value := merge $settings .Values.settings }}
            - name: ORCHESTRATOR_{{ upper $name }}
              value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: "/healthz?ready=true", port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          {{- if $database }}
          # Until the Service has stopped sending to it.
          lifecycle:
            preStop:
              sleep: {seconds: 2}
          {{- end }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/sandbox-orchestrator}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if $database }}
        - {name: state, emptyDir: {}}
        {{- else }}
        - name: state
          persistentVolumeClaim: {claimName: {{ include "sandbox.name" . }}}
        {{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "sandbox.name" . }}
  labels: {{- include "sandbox.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "sandbox.replicas" . | nindent 6 }}
{{- end }}
