{{- if .Values.tls.certManager.enabled }}
{{- $name := include "queue-scaler.fullname" . -}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "queue-scaler.metadata" (list .) | nindent 2 }}
spec:
  secretName: {{ include "queue-scaler.tlsSecretName" . | quote }}
  issuerRef:
    {{- toYaml .Values.tls.certManager.issuerRef | nindent 4 }}
  usages: [digital signature, server auth]
  privateKey:
    algorithm: ECDSA
    rotationPolicy: Always
  dnsNames:
    - {{ $name }}
    - {{ $name }}.{{ .Release.Namespace }}
    - {{ $name }}.{{ .Release.Namespace }}.svc
    - {{ $name }}.{{ .Release.Namespace }}.svc.cluster.local
    {{- range .Values.tls.certManager.extraDnsNames }}
    - {{ quote . }}
    {{- end }}
{{- end }}
