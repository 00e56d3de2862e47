# Provider-managed DaemonSets reach every tainted node. When the add-on manager reverts the change, it is made again.
# On AKS this does nothing without the chart's aks.enabled=true: AKS hides kube-system from webhooks.
pods:
  rules:
    - name: system-daemonsets
      match:
        namespaces: kube-system
        workloads:
          - DaemonSet/kube-proxy
          - DaemonSet/nmi
          - DaemonSet/aad-pod-identity-nmi
          - DaemonSet/*secrets-store*
      tolerations: [CriticalAddonsOnly, ":NoExecute", ":NoSchedule"]
