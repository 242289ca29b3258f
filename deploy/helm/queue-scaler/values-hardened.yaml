# A start for a cluster whose teams do not trust each other. Pass it before your own values, which
# then open only what you need. Triggers authenticate with an identity or a secret store.

rbac:
  # A stolen token of the scaler then reads no Secret. To share a connection string through a
  # ClusterTriggerAuthentication, use clusterObjects and list its Secret in secretNames.
  secrets: none

trust:
  # Empty would let every team use the scaler's own identity, variables and files. Replace this
  # with the namespaces that may.
  namespaces: [keda]
  # Each Service Bus namespace by its whole name, and each secret store.
  allowHosts: []
  allowStores: []
  # These pick a credential from a trigger's metadata, where an admission policy that was written
  # for KEDA does not look. Without them, a trigger names a TriggerAuthentication.
  denyKeys: [clusterTriggerAuthentication, "*FromSecret", "*FromFile", podIdentity, identityOwner]

networkPolicy:
  # Where Prometheus runs. The kubelet's probes come from the node, which a policy always admits.
  adminFrom:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring

log:
  format: json
