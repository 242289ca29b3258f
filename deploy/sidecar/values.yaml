# Values for KEDA's own chart that run the scaler in the operator's pod. Triggers then say
#   scalerAddress: 127.0.0.1:9090
# With these it has no access to the cluster. For TriggerAuthentications, Secrets and the workload's
# variables, use values-kubernetes.yaml in their place. docs/deployment.md compares the two.
operator:
  # An init container that keeps running starts before the operator and stops after it.
  extraInitContainers:
    - name: queue-scaler
      restartPolicy: Always
      image: registry.example.com/queue-scaler:0.3.0
      args:
        - serve
        # Whoever reaches this port is trusted as KEDA is, so it stays on loopback.
        - --listen=127.0.0.1:9090
        # The kubelet and Prometheus come to the pod's address. An IPv6 cluster needs [::].
        - --admin-listen=0.0.0.0:9091
        # An Azure identity needs each Service Bus namespace:
        # - --allow-host=shop-bus.servicebus.windows.net
      ports:
        - {name: scaler-admin, containerPort: 9091}
      # Holds the operator back until the scaler listens. There is no readiness probe, because
      # one that failed would take the operator away from every other scaler's HPA.
      startupProbe:
        httpGet: {path: /healthz, port: 9091}
        periodSeconds: 1
        failureThreshold: 60
      livenessProbe:
        httpGet: {path: /healthz, port: 9091}
        timeoutSeconds: 3
      resources:
        requests:
          cpu: 50m
          memory: 64Mi
        limits:
          memory: 256Mi
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
        seccompProfile:
          type: RuntimeDefault
