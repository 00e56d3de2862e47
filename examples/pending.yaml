# A shortened dump of a cluster whose only pool is the system pool. An add-on's Pod is Pending.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: system-1, labels: {agentpool: system}}
    spec: {taints: [{key: CriticalAddonsOnly, value: "true", effect: NoSchedule}]}
    status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: extension-agent-5d9c7-x2x4f
      namespace: kube-system
      uid: 0b1e6c1c-0000-4000-8000-000000000001
      labels: {pod-template-hash: 5d9c7}
      ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: extension-agent-5d9c7, controller: true}]
    spec: {containers: [{name: agent, image: extension-agent, resources: {requests: {cpu: 100m}}}]}
    status:
      phase: Pending
      conditions:
        - {type: PodScheduled, status: "False", message: "0/1 nodes are available: 1 node(s) had untolerated taint(s)."}
