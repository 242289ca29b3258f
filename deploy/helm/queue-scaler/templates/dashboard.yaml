{{- if .Values.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "queue-scaler.metadata" (list . .Values.dashboard.labels (dict "grafana_dashboard" "1")) | nindent 2 }}
  {{- with .Values.dashboard.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  queue-scaler.json: |
    {{- .Files.Get "dashboard.json" | trim | nindent 4 }}
{{- end }}
