apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-proxy
  namespace: kube-system
spec:
  selector:
    matchLabels: {component: kube-proxy}
  template:
    metadata:
      labels: {component: kube-proxy}
    spec:
      tolerations:
        - {key: CriticalAddonsOnly, operator: Exists}
      containers:
        - {name: kube-proxy, image: registry.k8s.io/kube-proxy:v1.34.3}
