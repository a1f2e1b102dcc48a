{{- $host := printf "$(%s_SERVICE_HOST)" (include "sandbox.name" . | upper | replace "-" "_") }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "sandbox.name" . }}-test
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  {{- include "sandbox.pod" . | nindent 2 }}
  automountServiceAccountToken: false
  restartPolicy: Never
  containers:
    - name: one-conversation
      {{- include "sandbox.container" . | nindent 6 }}
      command: [python, -c]
      args:
        - |
          from orchestrator import Client
          with Client() as client, client.conversation(delete=True) as conversation:
              said = conversation.run("echo hello > file && cat file")
              assert said.stdout == "hello\n", said
              receipt = conversation.cancel().teardown
              assert receipt.verified, receipt
      env:
        {{- include "sandbox.apiKey" . | nindent 8 }}
        # By address, so that it needs no cluster DNS.
        - name: ORCHESTRATOR_URL
          value: http://{{ ternary (printf "[%s]" $host) $host .Values.ipv6 }}:{{ .Values.service.port }}{{ .Values.rootPath }}
