# Values for KEDA's own chart that run the scaler in the operator's pod. Triggers then say
#   scalerAddress: 127.0.0.1:9090
# These turn on --kubernetes, with the operator's rights, so that TriggerAuthentications, Secrets and
# the workload's variables work. Use them in place of values.yaml: Helm does not merge lists.
operator:
  # An init container that keeps running starts before the operator and stops after it.
  extraInitContainers:
    - name: queue-scaler
      restartPolicy: Always
      image: registry.example.com/queue-scaler:0.3.0
      args:
        - serve
        # Only the operator needs this port.
        - --listen=127.0.0.1:9090
        # The kubelet and Prometheus come to the pod's address. An IPv6 cluster needs [::].
        - --admin-listen=0.0.0.0:9091
      # Variables, and not flags, so that `kubectl exec … queue-scaler check` has them too.
      env:
        - {name: QUEUE_SCALER_KUBERNETES, value: "true"}
        # Where KEDA looks for a ClusterTriggerAuthentication's Secrets, unless you have moved that.
        - name: QUEUE_SCALER_CLUSTER_OBJECT_NAMESPACE
          valueFrom:
            fieldRef: {fieldPath: metadata.namespace}
        # An Azure identity needs each Service Bus namespace:
        # - {name: QUEUE_SCALER_ALLOW_HOST, value: shop-bus.servicebus.windows.net}
      ports:
        - {name: scaler-admin, containerPort: 9091}
      # Holds the operator back until the scaler listens, and no longer: /readyz would also wait for
      # the API server. There is no readiness probe, because one that failed would take the operator
      # away from every other scaler's HPA.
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
