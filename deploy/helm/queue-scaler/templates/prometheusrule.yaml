{{- if .Values.alerts.enabled }}
{{- $own := printf "job=%q,namespace=%q" (include "queue-scaler.fullname" .) .Release.Namespace -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "queue-scaler.metadata" . | nindent 2 }}
    {{- with .Values.alerts.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - name: queue-scaler
      rules:
        {{- range .Files.Get "alerts.yaml" | replace "RELEASE" $own | fromYamlArray }}
        {{- if not (has .alert $.Values.alerts.disabled) }}
        {{- list . | toYaml | nindent 8 }}
        {{- end }}
        {{- end }}
{{- end }}
