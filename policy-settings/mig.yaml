# yaml-language-server: $schema=../settings.schema.json
# A GPU node is unschedulable whenever NVIDIA's MIG manager does not report success.
# DaemonSets, including the MIG manager, still run on a cordoned node.
nodes:
  gates:
    - name: mig
      mode: continuous
      match:
        labels: nvidia.com/mig.config
      readyWhen:
        labels: nvidia.com/mig.config.state=success
      cordon: true
