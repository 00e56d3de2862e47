# A held node, as its agent labels it ready.
apiVersion: v1
kind: Node
metadata:
  name: node-1
  resourceVersion: "246"
  annotations:
    taints-and-tolerations/waiting-for: startup
  labels:
    example.com/ready: "true"
    taints-and-tolerations/waiting: "true"
spec:
  taints:
    - {key: kubernetes.azure.com/scalesetpriority, value: spot, effect: NoSchedule}
    - {key: startup-taint.cluster-autoscaler.kubernetes.io/startup, effect: NoSchedule}
