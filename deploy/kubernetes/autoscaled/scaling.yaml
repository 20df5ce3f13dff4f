# The groups are <name>.predict and <name>.learn. A Kafka with TLS or SASL also needs a KEDA TriggerAuthentication.
# KEDA connects from its own namespace, so give STREAM_NB_BROKERS a name that resolves there.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: stream-nb-worker
spec:
  scaleTargetRef:
    name: stream-nb-worker
  minReplicaCount: 2
  maxReplicaCount: 12 # the `partitions` setting: more workers would idle
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Each change rebalances both groups.
        scaleDown: { stabilizationWindowSeconds: 600 }
  triggers:
    - type: kafka
      metadata:
        bootstrapServersFromEnv: STREAM_NB_BROKERS
        consumerGroup: stream-nb.predict
        lagThreshold: "100000"
        offsetResetPolicy: earliest
    - type: kafka
      metadata:
        bootstrapServersFromEnv: STREAM_NB_BROKERS
        consumerGroup: stream-nb.learn
        lagThreshold: "100000"
        offsetResetPolicy: earliest
