apiVersion: v2
name: queue-scaler
description: A KEDA external scaler for Azure Service Bus and Google Pub/Sub
type: application
version: 0.3.0
appVersion: "0.3.0"
# The preStop sleep needs 1.30. The suffix admits versions such as 1.33.2-gke.100.
kubeVersion: ">=1.30.0-0"
keywords: [keda, autoscaling, azure-servicebus, gcp-pubsub]
