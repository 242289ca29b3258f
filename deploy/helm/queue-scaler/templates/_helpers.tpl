{{- define "queue-scaler.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-queue-scaler" .Release.Name) (contains "queue-scaler" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "queue-scaler.selectorLabels" -}}
app.kubernetes.io/name: queue-scaler
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "queue-scaler.ownLabels" -}}
{{ include "queue-scaler.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/*
Takes a list of the root and any maps of one object's labels. The chart's own win, since selectors
rest on them, and commonLabels come last.
*/}}
{{- define "queue-scaler.labels" -}}
{{- $labels := dict }}
{{- range append (rest .) (first .).Values.commonLabels | reverse }}
  {{- $labels = mergeOverwrite $labels (. | default dict) }}
{{- end }}
{{- include "queue-scaler.ownLabels" (first .) | fromYaml | mergeOverwrite $labels | toYaml }}
{{- end }}

{{/* Takes the same list. */}}
{{- define "queue-scaler.metadata" -}}
name: {{ include "queue-scaler.fullname" (first .) }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "queue-scaler.labels" . | nindent 2 }}
{{- end }}

{{- define "queue-scaler.address" -}}
{{ include "queue-scaler.fullname" . }}.{{ .Release.Namespace }}.svc:{{ .Values.service.port }}
{{- end }}

{{/* deploy/release notes the image that it pushed. Another repository may hold another build. */}}
{{- define "queue-scaler.image" -}}
{{- $released := .Chart.Annotations.image | default "" | splitList "@" }}
{{- with .Values.image }}
  {{- if .digest }}
    {{- printf "%s@%s" .repository .digest }}
  {{- else if and (not .tag) (eq .repository (first $released)) }}
    {{- printf "%s:%s@%s" .repository $.Chart.AppVersion (last $released) }}
  {{- else }}
    {{- printf "%s:%s" .repository (.tag | default $.Chart.AppVersion) }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "queue-scaler.serviceAccountName" -}}
{{ .Values.serviceAccount.name | default (include "queue-scaler.fullname" .) }}
{{- end }}

{{- define "queue-scaler.tlsSecretName" -}}
{{ .Values.tls.secretName | default (printf "%s-tls" (include "queue-scaler.fullname" .)) }}
{{- end }}

{{/* "true" or "false". A value that is missing is the default. */}}
{{- define "queue-scaler.repairHpa" -}}
{{ ne (toString .Values.repairHpa) "false" }}
{{- end }}
{{- define "queue-scaler.events" -}}
{{ ne (toString .Values.events) "false" }}
{{- end }}

{{/*
KEDA's connection has no keepalive, so it hangs for a quarter of an hour when the node at its other end
is lost. Replicas on the operator's node can only be lost together with KEDA. The scheduler applies this
term both ways, so it also draws a new operator pod to the replicas. KEDA dials here:
https://github.com/kedacore/keda/blob/v2.20.2/pkg/scalers/external_scaler.go#L320-L336
*/}}
{{- define "queue-scaler.besideKeda" -}}
podAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      podAffinityTerm:
        topologyKey: kubernetes.io/hostname
        namespaces: [{{ quote .Values.keda.namespace }}]
        labelSelector:
          matchLabels:
            app: {{ quote .Values.keda.operatorName }}
{{- end }}

{{/* The arguments of the container. */}}
{{- define "queue-scaler.args" -}}
{{- $v := .Values -}}
{{- $flags := dict
  "listen" (printf "%s:9090" $v.listenHost)
  "admin-listen" (printf "%s:9091" $v.listenHost)
  "log-format" $v.log.format
  "watch-namespace" (join "," $v.kubernetes.watchNamespaces)
  "cluster-object-namespace" (ternary $v.keda.namespace "" $v.kubernetes.enabled)
  "allow-host" (join "," $v.trust.allowHosts)
  "allow-store" (join "," $v.trust.allowStores)
  "deny-key" (join "," $v.trust.denyKeys)
  "vault-audience" $v.vault.audience
  "vault-token-file" (ternary "" "/etc/queue-scaler/vault/token" (empty $v.vault.projectToken))
  "allow-env" (join "," $v.trust.allowEnv)
  "secrets-dir" (ternary "" "/etc/queue-scaler/files" (empty $v.trust.files))
  "trust-namespace" (join "," $v.trust.namespaces)
  "gke-cluster" $v.workloadIdentity.gkeCluster
  "gcp-identity-provider" $v.workloadIdentity.gcpIdentityProvider
  "tls-cert" (ternary "/etc/queue-scaler/tls/tls.crt" "" $v.tls.enabled)
  "tls-key" (ternary "/etc/queue-scaler/tls/tls.key" "" $v.tls.enabled)
  "tls-client-ca" (ternary "/etc/queue-scaler/client-ca/ca.crt" "" $v.tls.mutual.enabled)
-}}
{{- range $name, $value := $v.readings }}
  {{- $_ := set $flags (kebabcase $name) $value }}
{{- end }}
{{- range $name, $url := $v.googleEndpoints }}
  {{- $_ := set $flags (printf "%s-endpoint" (kebabcase $name)) $url }}
{{- end -}}
- serve
{{- if $v.kubernetes.enabled }}
- --kubernetes
{{- end }}
{{- if $v.workloadIdentity.enabled }}
- --workload-identity
{{- end }}
{{- if $v.kubernetes.enabled }}
- --repair-hpa={{ include "queue-scaler.repairHpa" . }}
- --events={{ include "queue-scaler.events" . }}
{{- end }}
{{- if $v.tls.allowPlaintext }}
- --allow-plaintext
{{- end }}
{{- if $v.triggerMetrics }}
- --trigger-metrics
{{- end }}
{{- range $flag, $value := $flags }}
{{- if $value }}
- {{ printf "--%s=%v" $flag $value | quote }}
{{- end }}
{{- end }}
{{- range $v.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{/* The same arguments as variables, for commands that are run with kubectl exec. */}}
{{- define "queue-scaler.variables" -}}
{{- $values := dict }}
{{- $name := "" }}
{{- range include "queue-scaler.args" . | fromYamlArray | rest }}
  {{- $given := list . }}
  {{- if hasPrefix "--" . }}
    {{- $parts := regexSplit "=" (trimPrefix "--" .) 2 }}
    {{- $name = printf "QUEUE_SCALER_%s" (first $parts | upper | replace "-" "_") }}
    {{- $given = rest $parts }}
  {{- end }}
  {{- $_ := set $values $name (concat (get $values $name | default list) $given) }}
{{- end }}
{{- /* Server-side apply refuses a name that is given twice. */}}
{{- range .Values.extraEnv }}
  {{- $_ := unset $values .name }}
{{- end }}
{{- range $name, $given := $values }}
- name: {{ $name }}
  value: {{ join "," $given | default "true" | quote }}
{{- end }}
{{- end }}
