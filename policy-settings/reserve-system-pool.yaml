# yaml-language-server: $schema=../settings.schema.json
# Only system namespaces may tolerate the system pool's taint, by name or by a wildcard.
pods:
  reservedTaints:
    - taint: CriticalAddonsOnly=true:NoSchedule
      # Add the namespaces of your monitoring and security agents.
      allow:
        - namespaces: [kube-system, calico-system, flux-system, gatekeeper-system, tigera-operator]
      # Start with action: warn, to see which Pods would be refused.
      action: deny
