# A GPU node is unschedulable until NVIDIA's MIG manager reports success, and again whenever MIG is reconfigured.
# DaemonSets, the MIG manager among them, run on a cordoned node.
nodes:
  gates:
    - name: mig
      mode: continuous
      match:
        labels: nvidia.com/mig.config
      readyWhen:
        labels: nvidia.com/mig.config.state=success
      cordon: true
