apiVersion: apps/v1
kind: Deployment
metadata:
  name: rewake-runner
spec:
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/component: runner }
  template:
    metadata:
      labels: { app.kubernetes.io/component: runner }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9090" }
    spec:
      # runner.shutdown_grace, and 30 s to hand the sessions on.
      terminationGracePeriodSeconds: 90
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
            matchLabels: { app.kubernetes.io/component: runner }
      containers:
        - name: runner
          image: rewake
          args:
            - runner
            - --config=/etc/rewake/rewake.toml
            - --listen=0.0.0.0:7401
            - --metrics-listen=0.0.0.0:9090
            - --advertise=http://$(POD_IP):7401
          env:
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: { name: rewake-database, key: url }
            - { name: REWAKE_LOG_FORMAT, value: json }
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
          envFrom:
            - secretRef: { name: rewake-runner }
          ports:
            - { name: grpc, containerPort: 7401 }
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
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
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
  name: rewake-runner
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/component: runner }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: rewake-runner
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: rewake-runner }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 70 }
    # Add these two if the cluster has a metrics adapter. Without one, they would keep the runners from scaling down.
    # - type: Pods
    #   pods:
    #     metric: { name: rewake_runner_sessions }
    #     # 70% of runner.max_sessions, which the runners report as rewake_runner_slots.
    #     target: { type: AverageValue, averageValue: "700" }
    # # The adapter must take the max over the pods that report it, not the sum.
    # - type: External
    #   external:
    #     metric: { name: rewake_due_sessions }
    #     target: { type: AverageValue, averageValue: "100" }
  behavior:
    scaleDown:
      policies:
        - { type: Pods, value: 1, periodSeconds: 120 }
