# A system pool, a spot pool and a GPU pool.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: system-1}
    spec: {taints: [{key: CriticalAddonsOnly, value: "true", effect: NoSchedule}]}
  - apiVersion: v1
    kind: Node
    metadata: {name: spot-1, labels: {kubernetes.azure.com/priority: spot}}
    spec: {taints: [{key: kubernetes.azure.com/scalesetpriority, value: spot, effect: NoSchedule}]}
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-1}
    spec: {taints: [{key: sku, value: gpu, effect: NoSchedule}]}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web, namespace: shop}
    spec:
      selector: {matchLabels: {app: web}}
      template:
        metadata: {labels: {app: web}}
        spec: {containers: [{name: web, image: web}]}
