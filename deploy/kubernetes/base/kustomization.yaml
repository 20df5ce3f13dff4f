# Workers and the console, for a Kafka and a Redis that you run. Set the image and the addresses below, then:
#   kubectl create secret generic stream-nb --from-literal=STREAM_NB_TOKEN="$(openssl rand -hex 24)"
#   kubectl apply --kustomize deploy/kubernetes/base
# The secret overrides any other setting too, such as STREAM_NB_REDIS_URL or STREAM_NB_KAFKA__PASSWORD.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - worker.yaml
  - console.yaml

images:
  - name: stream-nb
    newName: stream-nb
    newTag: 0.2.0

configMapGenerator:
  - name: stream-nb-servers
    literals:
      - STREAM_NB_BROKERS=kafka:9092
      - STREAM_NB_REDIS_URL=redis://redis:6379/0
  - name: stream-nb-settings
    files:
      - stream-nb.toml

patches:
  - path: pod.yaml
    target:
      kind: Deployment

labels:
  - pairs:
      app.kubernetes.io/name: stream-nb
    includeSelectors: true
