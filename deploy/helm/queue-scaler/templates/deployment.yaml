{{- $v := .Values -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "queue-scaler.metadata" (list .) | nindent 2 }}
  {{- with $v.deploymentAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  replicas: {{ $v.replicaCount }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      {{- include "queue-scaler.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      {{- $azure := ternary (dict "azure.workload.identity/use" "true") dict $v.podIdentity.azure.enabled }}
      labels:
        {{- include "queue-scaler.labels" (list . $azure $v.podLabels) | nindent 8 }}
      {{- /* Webhooks read the account's annotations only when a pod is made, so a change must roll the pods. */}}
      {{- $checksum := list $v.podIdentity $v.serviceAccount.annotations | toJson | sha256sum }}
      annotations:
        {{- merge (dict "checksum/identity" $checksum) ($v.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "queue-scaler.serviceAccountName" . | quote }}
      automountServiceAccountToken: {{ $v.kubernetes.enabled }}
      {{- /* The Service's links would be QUEUE_SCALER_* variables, which is where flags are read from. */}}
      enableServiceLinks: false
      {{- /* Covers the preStop sleep and the server's drain of at most 30 seconds. */}}
      terminationGracePeriodSeconds: 40
      securityContext:
        {{- toYaml $v.podSecurityContext | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "topologySpreadConstraints" }}
      {{- with get $v $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      affinity:
        {{- $affinity := include "queue-scaler.besideKeda" . | fromYaml }}
        {{- range $field, $given := $v.affinity }}
          {{- $_ := set $affinity $field $given }}
        {{- end }}
        {{- toYaml $affinity | nindent 8 }}
      containers:
        - name: queue-scaler
          image: {{ include "queue-scaler.image" . | quote }}
          imagePullPolicy: {{ $v.image.pullPolicy }}
          args:
            {{- include "queue-scaler.args" . | nindent 12 }}
          env:
            - name: RUST_LOG
              value: {{ $v.log.filter | quote }}
            {{- with $v.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
            {{- include "queue-scaler.variables" . | trim | nindent 12 }}
          {{- with $v.extraEnvFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: grpc, containerPort: 9090}
            - {name: admin, containerPort: 9091}
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 3
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 5
            timeoutSeconds: 3
          {{- /*
          The server stops accepting at SIGTERM and KEDA reconnects at once. The pause lets the
          Service drop this pod first, so that KEDA lands on another.
          */}}
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml $v.resources | nindent 12 }}
          securityContext:
            {{- toYaml $v.securityContext | nindent 12 }}
      {{- if or $v.tls.enabled $v.vault.projectToken $v.trust.files $v.extraVolumes $v.extraVolumeMounts }}
          volumeMounts:
            {{- if $v.tls.enabled }}
            - {name: tls, mountPath: /etc/queue-scaler/tls, readOnly: true}
            {{- end }}
            {{- if $v.tls.mutual.enabled }}
            - {name: client-ca, mountPath: /etc/queue-scaler/client-ca, readOnly: true}
            {{- end }}
            {{- if $v.vault.projectToken }}
            - {name: vault-token, mountPath: /etc/queue-scaler/vault, readOnly: true}
            {{- end }}
            {{- range $folder, $_ := $v.trust.files }}
            - {name: files-{{ $folder }}, mountPath: /etc/queue-scaler/files/{{ $folder }}, readOnly: true}
            {{- end }}
            {{- with $v.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- if $v.tls.enabled }}
        - name: tls
          secret:
            secretName: {{ include "queue-scaler.tlsSecretName" . | quote }}
        {{- end }}
        {{- if $v.tls.mutual.enabled }}
        - name: client-ca
          secret:
            secretName: {{ $v.tls.mutual.caSecretName | default (include "queue-scaler.tlsSecretName" .) | quote }}
            {{- /* A CA's Secret may hold its private key too. */}}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
        {{- if $v.vault.projectToken }}
        - name: vault-token
          projected:
            sources:
              {{- /* With an audience of its own, a Vault that receives it cannot use it on the API server. */}}
              - serviceAccountToken:
                  path: token
                  audience: {{ $v.vault.audience | default "vault" | quote }}
                  expirationSeconds: 600
        {{- end }}
        {{- range $folder, $source := $v.trust.files }}
        - name: files-{{ $folder }}
          {{- toYaml $source | nindent 10 }}
        {{- end }}
        {{- with $v.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
