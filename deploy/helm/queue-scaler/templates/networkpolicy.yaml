{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "queue-scaler.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "queue-scaler.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress]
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
