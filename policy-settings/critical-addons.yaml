# yaml-language-server: $schema=../settings.schema.json
# AKS extension and Flux Pods, and nothing else, may run on system pools and spot pools.
# AKS hides kube-system from webhooks. With `manifests` or Argo CD, which cannot see that, set aks.enabled=true.
pods:
  rules:
    - name: extension-manager
      match:
        namespaces: kube-system
        workloads: [Deployment/extension-agent, Deployment/extension-operator]
      tolerations: &system-and-spot
        - CriticalAddonsOnly=true:NoSchedule
        - kubernetes.azure.com/scalesetpriority=spot:NoSchedule
    # The extension manager's other Pods.
    - name: extension-helpers
      match:
        namespaces: kube-system
        labels: app.kubernetes.io/name=extension-manager
      tolerations: *system-and-spot
    # This matches the whole namespace, because the extension's install and delete Jobs need the tolerations too.
    - name: flux
      match:
        namespaces: flux-system
      tolerations: *system-and-spot
