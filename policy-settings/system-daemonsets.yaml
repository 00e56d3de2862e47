# yaml-language-server: $schema=../settings.schema.json
# Provider-managed DaemonSets may run on every tainted node.
# When the add-on manager reverts the change, the policy makes the change again.
# On AKS this does nothing without the chart's aks.enabled=true: AKS hides kube-system from webhooks.
pods:
  rules:
    - name: system-daemonsets
      match:
        namespaces: kube-system
        workloads:
          - DaemonSet/kube-proxy
          - DaemonSet/kube-svc-redirect
          - DaemonSet/nmi
          - DaemonSet/aad-pod-identity-nmi
          - DaemonSet/*secrets-store*
      tolerations: [CriticalAddonsOnly, ":NoExecute", ":NoSchedule"]
