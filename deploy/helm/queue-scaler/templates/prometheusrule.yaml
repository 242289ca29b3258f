{{- if .Values.alerts.enabled }}
{{- $own := printf "job=%q,namespace=%q" (include "queue-scaler.fullname" .) .Release.Namespace -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "queue-scaler.metadata" (list . .Values.alerts.labels) | nindent 2 }}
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
