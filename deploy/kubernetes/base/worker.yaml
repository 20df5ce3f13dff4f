apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-nb-worker
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/component: worker }
  template:
    metadata:
      labels: { app.kubernetes.io/component: worker }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9100"
    spec:
      containers:
        - name: stream-nb
          image: stream-nb
          args: [worker]
          ports:
            - { name: metrics, containerPort: 9100 }
          # Each pod holds every model in memory: raise this with max_features and the number of models.
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 3Gi }
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 5
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-nb-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/component: worker }
