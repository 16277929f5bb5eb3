# Needs a Secret `rewake-database` with the key `url`, and a Secret `rewake-runner` with the providers' keys.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

labels:
  - pairs:
      app.kubernetes.io/name: rewake
    includeSelectors: true

images:
  - name: rewake
    newName: registry.example.com/rewake
    newTag: 0.1.0

# Its name ends in a hash of the content, so a change rolls the pods.
configMapGenerator:
  - name: rewake
    files: [rewake.toml]

resources:
  - kubernetes/migrate.yaml
  - kubernetes/admission.yaml
  - kubernetes/runner.yaml
  - kubernetes/recovery.yaml
  - kubernetes/console.yaml
  - kubernetes/network.yaml
