# Pods leave a lost node after 30 seconds instead of 300.
pods:
  rules:
    - name: fast-failover
      # These are tied to their node or their disk, and gain nothing from leaving early.
      exclude:
        - workloads: [DaemonSet, StatefulSet]
      tolerations:
        - node.kubernetes.io/not-ready:NoExecute for 30s
        - node.kubernetes.io/unreachable:NoExecute for 30s
      # Kubernetes has added its own 300 seconds by now, and the first match counts.
      onConflict: replace
