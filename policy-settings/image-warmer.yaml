# yaml-language-server: $schema=../settings.schema.json
# A new node takes no workload until its image warmer's Pod is Ready, or for ten minutes.
nodes:
  gates:
    - name: warm-cache
      readyWhen:
        pods: {namespace: games, labels: app=image-warmer}
      # cluster-autoscaler treats a taint with this prefix as temporary, for 15 minutes.
      taints: ["startup-taint.cluster-autoscaler.kubernetes.io/warm-cache:NoSchedule"]
      timeout: 10m
      toleratedBy:
        - {namespaces: games, labels: app=image-warmer}
        # The warmer needs the node's network.
        - {namespaces: kube-system, workloads: DaemonSet}
