# A pool in three zones, with what runs on it. For kubectl placement what-if.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata: {name: system-1, uid: system-1, labels: {agentpool: system, kubernetes.io/hostname: system-1, topology.kubernetes.io/zone: west-1}}
  spec: {taints: [{key: CriticalAddonsOnly, value: "true", effect: NoSchedule}]}
  status: {allocatable: {cpu: 4, memory: 16Gi, pods: 30}}
- apiVersion: v1
  kind: Node
  metadata: {name: apps-1, uid: apps-1, labels: {agentpool: apps, kubernetes.io/hostname: apps-1, topology.kubernetes.io/zone: west-1}}
  status: {allocatable: {cpu: 4, memory: 16Gi, pods: 30}}
- apiVersion: v1
  kind: Node
  metadata: {name: apps-2, uid: apps-2, labels: {agentpool: apps, kubernetes.io/hostname: apps-2, topology.kubernetes.io/zone: west-2}}
  status: {allocatable: {cpu: 4, memory: 16Gi, pods: 30}}
- apiVersion: v1
  kind: Node
  metadata: {name: apps-3, uid: apps-3, labels: {agentpool: apps, kubernetes.io/hostname: apps-3, topology.kubernetes.io/zone: west-3}}
  status: {allocatable: {cpu: 4, memory: 16Gi, pods: 30}}
- {apiVersion: v1, kind: Namespace, metadata: {name: shop, uid: shop}}
- {apiVersion: v1, kind: Namespace, metadata: {name: logging, uid: logging}}
- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: log-agent, namespace: logging, uid: log-agent}
  spec:
    template:
      metadata: {labels: {app: log-agent}}
      spec: {tolerations: [{operator: Exists}], containers: [{name: main, resources: {requests: {cpu: 250m}}}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: log-agent-0
    namespace: logging
    uid: log-agent-0
    labels: {app: log-agent}
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: log-agent, controller: true}]
  spec: {nodeName: system-1, tolerations: [{operator: Exists}], containers: [{name: main, resources: {requests: {cpu: 250m}}}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: log-agent-1
    namespace: logging
    uid: log-agent-1
    labels: {app: log-agent}
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: log-agent, controller: true}]
  spec: {nodeName: apps-1, tolerations: [{operator: Exists}], containers: [{name: main, resources: {requests: {cpu: 250m}}}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: log-agent-2
    namespace: logging
    uid: log-agent-2
    labels: {app: log-agent}
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: log-agent, controller: true}]
  spec: {nodeName: apps-2, tolerations: [{operator: Exists}], containers: [{name: main, resources: {requests: {cpu: 250m}}}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: log-agent-3
    namespace: logging
    uid: log-agent-3
    labels: {app: log-agent}
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: log-agent, controller: true}]
  spec: {nodeName: apps-3, tolerations: [{operator: Exists}], containers: [{name: main, resources: {requests: {cpu: 250m}}}]}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: web, namespace: shop, uid: web}
  spec:
    replicas: 3
    template:
      metadata: {labels: {app: web}}
      spec: {containers: [{name: main, resources: {requests: {cpu: 1}}}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: web-5d8f-0
    namespace: shop
    uid: web-5d8f-0
    labels: {app: web, pod-template-hash: 5d8f}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-5d8f, controller: true}]
  spec: {nodeName: apps-1, containers: [{name: main, resources: {requests: {cpu: 1}}}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: web-5d8f-1
    namespace: shop
    uid: web-5d8f-1
    labels: {app: web, pod-template-hash: 5d8f}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-5d8f, controller: true}]
  spec: {nodeName: apps-2, containers: [{name: main, resources: {requests: {cpu: 1}}}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: web-5d8f-2
    namespace: shop
    uid: web-5d8f-2
    labels: {app: web, pod-template-hash: 5d8f}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-5d8f, controller: true}]
  spec: {nodeName: apps-3, containers: [{name: main, resources: {requests: {cpu: 1}}}]}
- apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: ledger, namespace: shop, uid: ledger}
  spec:
    replicas: 1
    volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce]}}]
    template:
      metadata: {labels: {app: ledger}}
      spec: {containers: [{name: main, resources: {requests: {cpu: 1500m}}}]}
- apiVersion: v1
  kind: Pod
  metadata:
    name: ledger-0
    namespace: shop
    uid: ledger-0
    labels: {app: ledger}
    ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: ledger, controller: true}]
  spec: {nodeName: apps-2, containers: [{name: main, resources: {requests: {cpu: 1500m}}}], volumes: [{name: data, persistentVolumeClaim: {claimName: data-ledger-0}}]}
- apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata: {name: web, namespace: shop, uid: web}
  spec: {maxUnavailable: 1, selector: {matchLabels: {app: web}}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: data-ledger-0, namespace: shop, uid: data-ledger-0}
  spec: {volumeName: disk-1, accessModes: [ReadWriteOnce]}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: disk-1, uid: disk-1}
  spec:
    nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [west-2]}]}]}}
