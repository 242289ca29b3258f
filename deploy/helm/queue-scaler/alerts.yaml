# The rules of the PrometheusRule. The word in braces becomes the release's job and namespace labels.

# A pod that is up but never ready serves nobody either; it shows in QueueScalerWatchesFailing.
- alert: QueueScalerDown
  expr: absent(up{RELEASE}) or max by (job, namespace) (up{RELEASE}) == 0
  for: 5m
  labels: {severity: critical}
  annotations:
    summary: No replica of the scaler is up.
    description: KEDA gets no value for its triggers, and wakes none of their workloads.

# Only for a release that has had triggers. A standby has no series of calls, hence the "unless".
- alert: QueueScalerNotCalled
  expr: >-
    (max by (job, namespace) (up{RELEASE}) == 1)
    and (max by (job, namespace) (max_over_time(queue_scaler_triggers{RELEASE}[6h])) > 0)
    unless (sum by (job, namespace) (queue_scaler_streams{RELEASE}) > 0)
    unless (sum by (job, namespace) (rate(queue_scaler_calls_total{RELEASE}[3m])) > 0)
  for: 2m
  labels: {severity: critical}
  annotations:
    summary: The scaler is up, but KEDA has stopped calling it.
    description: Nothing scales on its triggers. If a node was lost, restart KEDA's operator. Otherwise check the network and TLS between them.

# Longer than the 10 minutes after which a deleted trigger or a mistyped probe is forgotten.
- alert: QueueScalerTriggersFailing
  expr: max by (job, namespace) (queue_scaler_failing_triggers{RELEASE}) > 0
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: Triggers are answered with errors.
    description: "Failing triggers: {{ $value }}. queue-scaler status --faults names them and their errors."

- alert: QueueScalerTriggersStale
  expr: max by (job, namespace) (queue_scaler_stale_triggers{RELEASE}) > 0
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: Workloads are scaled on old readings.
    description: "Stale triggers: {{ $value }}. queue-scaler status --faults names them and their errors."

# Needs triggerMetrics. It carries the object's namespace, so that it can be routed to its team.
# Prometheus has renamed that label, which clashes with the pod's.
- alert: QueueScalerObjectFaulty
  expr: >-
    max by (job, namespace, object) (label_replace(queue_scaler_trigger_faults{RELEASE},
    "namespace", "$1", "exported_namespace", "(.+)")) > 0
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: A trigger of this object is stale or failing.
    description: "See the Events of {{ $labels.namespace }}/{{ $labels.object }}, or queue-scaler status --faults."

- alert: QueueScalerHPAMetricMissing
  expr: max by (job, namespace) (queue_scaler_missing_hpa_metrics{RELEASE}) > 0
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: An HPA lacks a trigger's metric.
    description: Its workload ignores that backlog. queue-scaler status --faults names the HPA and the cure.

- alert: QueueScalerBackgroundReadsLate
  expr: >-
    histogram_quantile(0.9, sum by (job, namespace, source, le)
    (rate(queue_scaler_background_poll_delay_seconds_bucket{RELEASE}[10m]))) > 5
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: Idle triggers are checked late, so workloads wake slowly.
    description: "A tenth of the background reads of {{ $labels.source }} start over 5 seconds late. Share one credential in a namespace, or raise --servicebus-rate."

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

- alert: QueueScalerTLSHandshakesFailing
  expr: sum by (job, namespace) (rate(queue_scaler_tls_handshake_failures_total{RELEASE}[5m])) > 0
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: Clients keep failing the TLS handshake.
    description: If that is KEDA, the triggers with those TLS settings get no value. The scaler's log gives the peer and the cause.

- alert: QueueScalerTLSReloadFailing
  expr: queue_scaler_tls_reload_failing{RELEASE} > 0
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: The scaler's TLS files are unusable.
    description: "{{ $labels.pod }} serves its last good certificate, and would not start again."
