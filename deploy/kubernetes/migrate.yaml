apiVersion: batch/v1
kind: Job
metadata:
  name: rewake-migrate
spec:
  # A job's image cannot be changed, so the job must be gone before the next release is applied.
  ttlSecondsAfterFinished: 300
  backoffLimit: 4
  template:
    metadata:
      labels: { app.kubernetes.io/component: migrate }
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: migrate
          image: rewake
          args: [migrate]
          env:
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: { name: rewake-database, key: url }
            - { name: REWAKE_LOG_FORMAT, value: json }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 128Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
