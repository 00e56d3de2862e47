# yaml-language-server: $schema=../settings.schema.json
# Provider-managed DaemonSets may run on every tainted node.
# When the add-on manager reverts the change, the policy makes the change again.
# AKS hides kube-system from webhooks. With `manifests` or Argo CD, which cannot see that, set aks.enabled=true.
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
