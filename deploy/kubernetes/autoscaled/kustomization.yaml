# The base, with workers scaled on consumer lag. The cluster needs KEDA.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../base
  - scaling.yaml

patches:
  # Otherwise every apply would undo the autoscaler's choice.
  - target: { kind: Deployment, name: stream-nb-worker }
    patch: '[{"op": "remove", "path": "/spec/replicas"}]'
