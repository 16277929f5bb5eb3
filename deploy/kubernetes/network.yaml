# Callers are admitted by a label on their namespace: rewake/client, rewake/operator, rewake/console or
# rewake/monitoring.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rewake
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: rewake }
    matchExpressions: [{ key: app.kubernetes.io/component, operator: NotIn, values: [console] }]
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
        - podSelector:
            matchLabels: { app.kubernetes.io/component: console }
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
        - podSelector:
            matchLabels: { app.kubernetes.io/component: console }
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
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rewake-console
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/component: console }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: { rewake/console: "true" }
      ports: [{ port: 7403 }]
  # DNS and the two services. It has no way to Postgres or to a runner.
  egress:
    - ports: [{ port: 53, protocol: UDP }, { port: 53 }]
    - to:
        - podSelector:
            matchLabels: { app.kubernetes.io/component: admission }
      ports: [{ port: 7400 }]
    - to:
        - podSelector:
            matchLabels: { app.kubernetes.io/component: recovery }
      ports: [{ port: 7402 }]
