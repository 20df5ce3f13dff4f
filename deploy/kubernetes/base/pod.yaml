# What the worker's and the console's pods share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-deployment
spec:
  template:
    spec:
      # A Service whose name begins with stream-nb would otherwise add STREAM_NB_* variables that name no setting.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: stream-nb
          envFrom:
            - configMapRef: { name: stream-nb-servers }
            - secretRef: { name: stream-nb }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/stream-nb, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: settings
          configMap: { name: stream-nb-settings }
        - name: tmp
          emptyDir: {}
