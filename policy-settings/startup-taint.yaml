# yaml-language-server: $schema=../settings.schema.json
# A new node takes no workload until your agent labels it example.com/ready=true.
nodes:
  gates:
    - name: startup
      # To wait for a node condition instead, write: conditions: example.com/Ready
      readyWhen:
        labels: example.com/ready=true
      # cluster-autoscaler treats a taint with this prefix as temporary.
      taints: ["startup-taint.cluster-autoscaler.kubernetes.io/startup:NoSchedule"]
      # The agent must be able to start on the node.
      toleratedBy:
        - workloads: DaemonSet
