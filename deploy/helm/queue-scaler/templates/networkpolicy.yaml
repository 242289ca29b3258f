{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "queue-scaler.metadata" (list .) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "queue-scaler.selectorLabels" . | nindent 6 }}
  {{- with .Values.networkPolicy.egress }}
  policyTypes: [Ingress, Egress]
  egress:
    {{- toYaml . | nindent 4 }}
  {{- else }}
  policyTypes: [Ingress]
  {{- end }}
  ingress:
    - ports: [{port: 9090}]
      from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ .Values.keda.namespace | quote }}
          podSelector:
            matchLabels:
              app: {{ .Values.keda.operatorName | quote }}
        {{- with .Values.networkPolicy.extraGrpcFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    - ports: [{port: 9091}]
      {{- with .Values.networkPolicy.adminFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
