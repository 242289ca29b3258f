# The rules of the PrometheusRule. The word in braces becomes the release's job and namespace labels.

# A pod that is up but never ready serves nobody either; it shows in QueueScalerWatchesFailing.
- alert: QueueScalerDown
  expr: absent(up{RELEASE} == 1)
  for: 5m
  labels: {severity: critical}
  annotations:
    summary: No replica of the scaler is up.
    description: KEDA gets no value for its triggers, and wakes none of their workloads.

# Longer than the 10 minutes after which a deleted trigger or a mistyped probe is forgotten.
- alert: QueueScalerTriggersFailing
  expr: max by (job, namespace) (queue_scaler_failing_triggers{RELEASE}) > 0
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: Triggers are answered with errors.
    description: "Failing triggers: {{ $value }}. The scaler's log and each object's Events give the cause."

- alert: QueueScalerStaleAnswers
  expr: sum by (job, namespace, source) (rate(queue_scaler_stale_answers_total{RELEASE}[5m])) > 0
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: Old readings keep covering for failed reads.
    description: "Reads of {{ $labels.source }} fail again and again. The scaler's log gives the cause."

- alert: QueueScalerThrottled
  expr: sum by (job, namespace, api) (rate(queue_scaler_cloud_requests_total{RELEASE,outcome="throttled"}[5m])) > 0
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: A cloud is throttling the scaler.
    description: "The {{ $labels.api }} API asks for fewer requests. Read less often, or raise its quota."

- alert: QueueScalerLimitReached
  expr: sum by (job, namespace) (rate(queue_scaler_calls_total{RELEASE,outcome="limit"}[5m])) > 0
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: Calls are refused at one of the scaler's limits.
    description: The Events of the ScaledObject or ScaledJob name the limit.

- alert: QueueScalerWakeListenersFailing
  expr: max by (job, namespace) (queue_scaler_failing_wake_listeners{RELEASE}) > 0
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: Wake subscriptions cannot be listened to.
    description: Their workloads wake only when Cloud Monitoring shows a message, minutes late.

- alert: QueueScalerWatchesFailing
  expr: queue_scaler_failing_watches{RELEASE} > 0
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: The scaler cannot watch KEDA's objects.
    description: "Check the RBAC of {{ $labels.pod }}, and its access to the API server."

- alert: QueueScalerTLSReloadFailing
  expr: queue_scaler_tls_reload_failing{RELEASE} > 0
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: The scaler's TLS files are unusable.
    description: "{{ $labels.pod }} serves its last good certificate, and would not start again."
