# Callers are admitted by a label on their namespace: rewake/client, rewake/operator or rewake/monitoring.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rewake
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: rewake }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: { rewake/monitoring: "true" }
      ports: [{ port: 9090 }]
  egress:
    # DNS, Postgres, PgBouncer and OTLP.
    - ports:
        - { port: 53, protocol: UDP }
        - { port: 53 }
        - { port: 5432 }
        - { port: 6432 }
        - { port: 4317, endPort: 4318 }
    - to:
        - podSelector:
            matchLabels: { app.kubernetes.io/component: runner }
      ports: [{ port: 7401 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rewake-admission
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/component: admission }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: { rewake/client: "true" }
      ports: [{ port: 7400 }]
  # The keys of identity providers.
  egress: [{ ports: [{ port: 443 }] }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rewake-recovery
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/component: recovery }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: { rewake/operator: "true" }
      ports: [{ port: 7402 }]
  # Webhooks may be anywhere. Narrow this to yours.
  egress: [{}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rewake-runner
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/component: runner }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/component: admission }
        - podSelector:
            matchLabels: { app.kubernetes.io/component: recovery }
      ports: [{ port: 7401 }]
  # Models and tools may be anywhere. Narrow this to yours.
  egress: [{}]
