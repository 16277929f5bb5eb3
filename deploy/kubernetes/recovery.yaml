apiVersion: apps/v1
kind: Deployment
metadata:
  name: rewake-recovery
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/component: recovery }
  template:
    metadata:
      labels: { app.kubernetes.io/component: recovery }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9090" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/component: recovery }
      containers:
        - name: recovery
          image: rewake
          args:
            - recovery
            - --config=/etc/rewake/rewake.toml
            - --listen=0.0.0.0:7402
            - --metrics-listen=0.0.0.0:9090
          env:
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: { name: rewake-database, key: url }
            - { name: REWAKE_LOG_FORMAT, value: json }
          # The secrets of webhooks.
          envFrom:
            - secretRef: { name: rewake-recovery, optional: true }
          ports:
            - { name: grpc, containerPort: 7402 }
            - { name: metrics, containerPort: 9090 }
          # A pod may have to wait for a migration.
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 2
          # Keeps serving until the Service has stopped sending new connections here.
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/rewake, readOnly: true }
      volumes:
        - name: config
          configMap: { name: rewake }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rewake-recovery
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/component: recovery }
---
apiVersion: v1
kind: Service
metadata:
  name: rewake-recovery
spec:
  selector: { app.kubernetes.io/component: recovery }
  ports:
    - { name: grpc, port: 7402, targetPort: grpc, appProtocol: kubernetes.io/h2c }
