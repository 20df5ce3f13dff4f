apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-nb-console
spec:
  replicas: 1
  selector:
    matchLabels: { app.kubernetes.io/component: console }
  template:
    metadata:
      labels: { app.kubernetes.io/component: console }
    spec:
      containers:
        - name: stream-nb
          image: stream-nb
          args: [serve, --host, 0.0.0.0, --port, "8000"]
          ports:
            - { name: http, containerPort: 8000 }
          resources:
            requests: { cpu: 250m, memory: 1Gi }
            limits: { memory: 3Gi }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  name: stream-nb-console
spec:
  selector: { app.kubernetes.io/component: console }
  ports:
    - { name: http, port: 8000, targetPort: http }
