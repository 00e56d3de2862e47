# yaml-language-server: $schema=../settings.schema.json
# A GPU node takes no workload whenever NVIDIA's MIG manager does not report success.
nodes:
  gates:
    - name: mig
      mode: continuous
      match:
        labels: nvidia.com/mig.config
      readyWhen:
        labels: nvidia.com/mig.config.state=success
      # cluster-autoscaler treats a taint with this prefix as temporary.
      taints: ["startup-taint.cluster-autoscaler.kubernetes.io/mig:NoSchedule"]
      # The MIG manager, the driver and the node's network must be able to start on the node.
      toleratedBy:
        - workloads: DaemonSet
