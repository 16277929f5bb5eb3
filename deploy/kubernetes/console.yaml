# It has no secret and no configuration. Reach it with `kubectl port-forward service/rewake-console 7403`, or put an
# ingress with TLS in front and add --public-url.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rewake-console
spec:
  replicas: 1
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/component: console }
  template:
    metadata:
      labels: { app.kubernetes.io/component: console }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: console
          image: rewake
          args:
            - console
            - --listen=0.0.0.0:7403
            - --url=http://rewake-admission:7400
            - --recovery-url=http://rewake-recovery:7402
          env:
            - { name: REWAKE_LOG_FORMAT, value: json }
          ports:
            - { name: http, containerPort: 7403 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          # It stays ready while the services are away, so that it can say so.
          readinessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          # Keeps serving until the Service has stopped sending new connections here.
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: 100m, memory: 512Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
---
apiVersion: v1
kind: Service
metadata:
  name: rewake-console
spec:
  selector: { app.kubernetes.io/component: console }
  ports:
    - { name: http, port: 7403, targetPort: http, appProtocol: http }
