# MIG is being reconfigured on this node.
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  labels:
    nvidia.com/mig.config: all-1g.5gb
    nvidia.com/mig.config.state: pending
---
# The gate holds this node, on which MIG has just finished its reconfiguration.
apiVersion: v1
kind: Node
metadata:
  name: gpu-2
  annotations:
    taints-and-tolerations/cordoned-by: mig
    taints-and-tolerations/waiting-for: mig
  labels:
    nvidia.com/mig.config: all-1g.5gb
    nvidia.com/mig.config.state: success
    taints-and-tolerations/waiting: "true"
spec:
  unschedulable: true
