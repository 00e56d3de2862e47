# A held node, at the moment when its agent adds the ready label.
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
