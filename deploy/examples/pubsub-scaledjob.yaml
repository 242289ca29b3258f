# Starts a Job for each message on a Pub/Sub subscription, within seconds. The scaler reads with its
# own Google identity. docs/pubsub.md has the commands that make "reports-wake" and grant the roles.
apiVersion: keda.sh/v1alpha1
kind: ScaledJob
metadata:
  name: reports
  namespace: shop
spec:
  jobTargetRef:
    template:
      spec:
        restartPolicy: Never
        containers:
          - name: worker
            image: registry.example.com/report-worker:1.0.0
  # Otherwise any edit of this object deletes its running Jobs.
  rollout:
    strategy: gradual
  pollingInterval: 2
  triggers:
    # KEDA pushes no activation to a ScaledJob.
    - type: external
      metadata:
        scalerAddress: queue-scaler.keda.svc:9090
        source: gcp-pubsub
        subscriptionName: projects/example-project/subscriptions/reports
        value: "1"
        # Without it, a message waits about three minutes for Cloud Monitoring.
        wakeSubscription: reports-wake
        # Monitoring can have no data on a new or quiet subscription, which is otherwise an error.
        valueIfNull: "0"
        podIdentity: gcp
