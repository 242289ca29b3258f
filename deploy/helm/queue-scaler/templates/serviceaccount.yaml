{{- if .Values.serviceAccount.create }}
{{- $annotations := .Values.serviceAccount.annotations | default dict | deepCopy }}
{{- range $key, $value := dict
  "azure.workload.identity/client-id" .Values.podIdentity.azure.clientId
  "azure.workload.identity/tenant-id" .Values.podIdentity.azure.tenantId
  "iam.gke.io/gcp-service-account" .Values.podIdentity.gcp.serviceAccount
}}
  {{- if $value }}{{ $_ := set $annotations $key $value }}{{ end }}
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "queue-scaler.serviceAccountName" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "queue-scaler.labels" (list .) | nindent 4 }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
