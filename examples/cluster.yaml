# Three pools, with what runs on them. For kubectl placement pools and what-if.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: general-1, labels: {agentpool: general}}
    status: {allocatable: {cpu: "8", memory: 32Gi, pods: "30"}}
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-1, labels: {agentpool: gpu}}
    status: {allocatable: {cpu: "16", memory: 64Gi, pods: "30", nvidia.com/gpu: "2"}}
  - apiVersion: v1
    kind: Node
    metadata: {name: old-1, labels: {agentpool: old}}
    spec: {taints: [{key: legacy, effect: NoSchedule}]}
    status: {allocatable: {cpu: "4", memory: 16Gi, pods: "30"}}
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: log-agent, namespace: logging}
    spec:
      template:
        spec: {containers: [{name: agent, image: agent}]}
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: ledger, namespace: shop}
    spec: {minAvailable: 1, selector: {matchLabels: {app: ledger}}}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: log-agent-a
      namespace: logging
      labels: {app: log-agent}
      ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: log-agent, controller: true}]
    spec:
      nodeName: general-1
      containers: [{name: main, image: log-agent, resources: {}}]
  - apiVersion: v1
    kind: Pod
    metadata:
      name: log-agent-b
      namespace: logging
      labels: {app: log-agent}
      ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: log-agent, controller: true}]
    spec:
      nodeName: gpu-1
      containers: [{name: main, image: log-agent, resources: {}}]
  - apiVersion: v1
    kind: Pod
    metadata:
      name: trainer-5c7d-a
      namespace: ml
      labels: {app: trainer, pod-template-hash: 5c7d}
      ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: trainer-5c7d, controller: true}]
    spec:
      nodeName: gpu-1
      containers: [{name: main, image: trainer, resources: {limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}}}]
  - apiVersion: v1
    kind: Pod
    metadata:
      name: web-5f9b-a
      namespace: shop
      labels: {app: web, pod-template-hash: 5f9b}
      ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-5f9b, controller: true}]
    spec:
      nodeName: general-1
      containers: [{name: main, image: web, resources: {requests: {cpu: 2, memory: 4Gi}}}]
  - apiVersion: v1
    kind: Pod
    metadata:
      name: web-5f9b-b
      namespace: shop
      labels: {app: web, pod-template-hash: 5f9b}
      ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-5f9b, controller: true}]
    spec:
      nodeName: gpu-1
      containers: [{name: main, image: web, resources: {requests: {cpu: 2, memory: 4Gi}}}]
  - apiVersion: v1
    kind: Pod
    metadata:
      name: ledger-0
      namespace: shop
      labels: {app: ledger}
      ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: ledger, controller: true}]
    spec:
      nodeName: old-1
      containers: [{name: main, image: ledger, resources: {requests: {cpu: 3, memory: 8Gi}}}]
      tolerations: [{key: legacy, operator: Exists}]
      volumes: [{name: cache, emptyDir: {}}]
