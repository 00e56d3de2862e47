# yaml-language-server: $schema=../settings.schema.json
# The spot taint is stripped as a node registers, so that any Pod may run there.
# Existing nodes keep it.
# Autoscalers still expect the taint when they scale a pool from zero; spot.yaml has no such gap.
nodes:
  removeTaints:
    - taints: ["kubernetes.azure.com/scalesetpriority:NoSchedule"]
