# yaml-language-server: $schema=../settings.schema.json
# The spot taint is removed when a node registers, so that any Pod may run there.
# Existing nodes keep the taint.
# Autoscalers still expect the taint when they scale a pool from zero. The preset spot does not have this problem.
nodes:
  removeTaints:
    - taints: ["kubernetes.azure.com/scalesetpriority:NoSchedule"]
