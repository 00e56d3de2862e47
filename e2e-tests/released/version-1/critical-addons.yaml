# AKS extension and Flux Pods, and nothing else, may run on system pools and spot pools.
# On AKS the rules for kube-system do nothing without the chart's aks.enabled=true: AKS hides it from webhooks.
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
    # The whole namespace, since the extension's install and delete Jobs need it too.
    - name: flux
      match:
        namespaces: flux-system
      tolerations: *system-and-spot
