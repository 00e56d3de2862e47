# yaml-language-server: $schema=../settings.schema.json
# Pods leave a lost node after 30 seconds instead of 300.
pods:
  rules:
    - name: fast-failover
      # These Pods are tied to their node or their disk, so an earlier eviction does not help them.
      exclude:
        - workloads: [DaemonSet, StatefulSet]
      tolerations:
        - node.kubernetes.io/not-ready:NoExecute for 30s
        - node.kubernetes.io/unreachable:NoExecute for 30s
      # Also shortens a time that the Pod's own manifest sets.
      onConflict: replace
