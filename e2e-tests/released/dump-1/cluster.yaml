apiVersion: taints-and-tolerations/v1
kind: Dump
format: 1
whole: true
takenAt: "2027-01-02T13:25:55Z"
objects: 41
wholeKinds:
- CSIDriver
- CSINode
- CSIStorageCapacity
- CronJob
- DaemonSet
- Deployment
- DeviceClass
- Event
- Job
- LimitRange
- MutatingWebhookConfiguration
- Namespace
- Node
- NodePool
- PersistentVolume
- PersistentVolumeClaim
- Pod
- PodDisruptionBudget
- PriorityClass
- ReplicaSet
- ReplicationController
- ResourceQuota
- RuntimeClass
- StatefulSet
- StorageClass
- ValidatingWebhookConfiguration
- VolumeAttachment
- Workload
wholeInNamespaces:
  Fleet:
  - shop
unlisted: {}
onlyForWhy: []
annotations:
- tier
installations:
- name: placement
  revisions:
  - revision: 697cbfc8
    engine: native
    values:
      pods:
        rules:
        - match:
            annotations: tier=front
          name: front
          tolerations:
          - front:NoSchedule
      nodes:
        gates:
        - match:
            labels: agentpool=gpu
          name: driver
          readyWhen:
            labels: driver
          taints:
          - driver:NoSchedule
---
apiVersion: v1
kind: Node
metadata:
  name: apps-1
  uid: "052faaa4-7ec2-479b-8dbb-339b9322afb4"
  resourceVersion: "220"
  creationTimestamp: "2027-01-02T13:25:51Z"
  labels:
    agentpool: apps
    beta.kubernetes.io/os: linux
    kubernetes.io/hostname: apps-1
    kubernetes.io/os: linux
  annotations:
    node.alpha.kubernetes.io/ttl: "0"
    taints-and-tolerations/writers: "[{\"manager\":\"kube-controller-manager\",\"operation\":\"Update\",\"time\":\"2027-01-02T13:25:51Z\",\"fieldsV1\":{\"f:metadata\":{\"f:annotations\":{\"f:node.alpha.kubernetes.io/ttl\":{}},\"f:labels\":{\"f:beta.kubernetes.io/os\":{}}}}},{\"manager\":\"ureq\",\"operation\":\"Update\",\"time\":\"2027-01-02T13:25:51Z\",\"fieldsV1\":{\"f:metadata\":{\"f:annotations\":{},\"f:labels\":{\".\":{},\"f:agentpool\":{},\"f:kubernetes.io/hostname\":{},\"f:kubernetes.io/os\":{}}}}},{\"manager\":\"ureq\",\"operation\":\"Update\",\"time\":\"2027-01-02T13:25:51Z\",\"fieldsV1\":{},\"subresource\":\"status\"}]"
spec: {}
status:
  allocatable:
    cpu: "8"
    memory: 32Gi
    pods: "110"
  conditions:
  - type: Ready
    status: "True"
    lastHeartbeatTime: null
    lastTransitionTime: null
---
apiVersion: v1
kind: Node
metadata:
  name: apps-2
  uid: f4ecbe95-d697-4b23-a7ed-69e8434328f2
  resourceVersion: "235"
  creationTimestamp: "2027-01-02T13:25:51Z"
  labels:
    agentpool: apps
    beta.kubernetes.io/os: linux
    kubernetes.io/hostname: apps-2
    kubernetes.io/os: linux
  annotations:
    node.alpha.kubernetes.io/ttl: "0"
    taints-and-tolerations/writers: "[{\"manager\":\"kube-controller-manager\",\"operation\":\"Update\",\"time\":\"2027-01-02T13:25:51Z\",\"fieldsV1\":{\"f:metadata\":{\"f:annotations\":{\"f:node.alpha.kubernetes.io/ttl\":{}},\"f:labels\":{\"f:beta.kubernetes.io/os\":{}}}}},{\"manager\":\"ureq\",\"operation\":\"Update\",\"time\":\"2027-01-02T13:25:51Z\",\"fieldsV1\":{\"f:metadata\":{\"f:annotations\":{},\"f:labels\":{\".\":{},\"f:agentpool\":{},\"f:kubernetes.io/hostname\":{},\"f:kubernetes.io/os\":{}}}}},{\"manager\":\"ureq\",\"operation\":\"Update\",\"time\":\"2027-01-02T13:25:51Z\",\"fieldsV1\":{},\"subresource\":\"status\"}]"
spec: {}
status:
  allocatable:
    cpu: "8"
    memory: 32Gi
    pods: "110"
  conditions:
  - type: Ready
    status: "True"
    lastHeartbeatTime: null
    lastTransitionTime: null
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  uid: "831ff748-ff44-4814-8ee1-3f144b664f85"
  resourceVersion: "249"
  creationTimestamp: "2027-01-02T13:25:54Z"
  labels:
    agentpool: gpu
    beta.kubernetes.io/os: linux
    held-by.taints-and-tolerations/placement: "true"
    kubernetes.io/hostname: gpu-1
    kubernetes.io/os: linux
    taints-and-tolerations/waiting: "true"
  annotations:
    held-by.taints-and-tolerations/placement: "driver holds,driver taint driver:NoSchedule"
    node.alpha.kubernetes.io/ttl: "0"
    taints-and-tolerations/waiting-for: driver
    taints-and-tolerations/writers: "[{\"manager\":\"kube-controller-manager\",\"operation\":\"Update\",\"time\":\"2027-01-02T13:25:54Z\",\"fieldsV1\":{\"f:metadata\":{\"f:annotations\":{\"f:node.alpha.kubernetes.io/ttl\":{}},\"f:labels\":{\"f:beta.kubernetes.io/os\":{}}}}},{\"manager\":\"kubectl-taint\",\"operation\":\"Update\",\"time\":\"2027-01-02T13:25:54Z\",\"fieldsV1\":{\"f:spec\":{\"f:taints\":{}}}},{\"manager\":\"ureq\",\"operation\":\"Update\",\"time\":\"2027-01-02T13:25:54Z\",\"fieldsV1\":{\"f:metadata\":{\"f:annotations\":{},\"f:labels\":{\".\":{},\"f:agentpool\":{},\"f:kubernetes.io/hostname\":{},\"f:kubernetes.io/os\":{}}}}},{\"manager\":\"ureq\",\"operation\":\"Update\",\"time\":\"2027-01-02T13:25:54Z\",\"fieldsV1\":{},\"subresource\":\"status\"}]"
spec:
  taints:
  - key: repair
    effect: NoSchedule
  - key: driver
    effect: NoSchedule
    timeAdded: "2000-01-01T00:00:00Z"
status:
  allocatable:
    cpu: "8"
    memory: 32Gi
    pods: "110"
  conditions:
  - type: Ready
    status: "True"
    lastHeartbeatTime: null
    lastTransitionTime: null
---
apiVersion: v1
kind: Namespace
metadata:
  name: default
  uid: "12a079c4-2dd6-4495-94f8-7e7f50d67071"
  resourceVersion: "16"
  creationTimestamp: "2027-01-02T13:25:49Z"
  labels:
    kubernetes.io/metadata.name: default
---
apiVersion: v1
kind: Namespace
metadata:
  name: kube-node-lease
  uid: "2ee0a779-a2c2-4bb4-a0e2-71ca5b5ece73"
  resourceVersion: "28"
  creationTimestamp: "2027-01-02T13:25:49Z"
  labels:
    kubernetes.io/metadata.name: kube-node-lease
---
apiVersion: v1
kind: Namespace
metadata:
  name: kube-public
  uid: "4775e359-3c36-4599-9660-7f3a0035607d"
  resourceVersion: "9"
  creationTimestamp: "2027-01-02T13:25:49Z"
  labels:
    kubernetes.io/metadata.name: kube-public
---
apiVersion: v1
kind: Namespace
metadata:
  name: kube-system
  uid: "12f4117c-0a50-4302-88f4-31d8fed0d90a"
  resourceVersion: "6"
  creationTimestamp: "2027-01-02T13:25:49Z"
  labels:
    kubernetes.io/metadata.name: kube-system
---
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  uid: "7191056f-4cf0-411e-ae28-8e0fe961c8df"
  resourceVersion: "250"
  creationTimestamp: "2027-01-02T13:25:55Z"
  labels:
    kubernetes.io/metadata.name: shop
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: logs
  namespace: shop
  uid: "3e6b1549-3f85-4ad8-a065-a0044885ffb4"
  resourceVersion: "323"
  generation: 1
  creationTimestamp: "2027-01-02T13:25:55Z"
  annotations:
    taints-and-tolerations/template-fingerprint: b3db69db/b3db69db
spec:
  selector:
    matchLabels:
      app: logs
  template:
    metadata:
      labels:
        app: logs
    spec:
      containers:
      - name: main
        image: logs@sha256:0000000000000000000000000000000000000000000000000000000000000000
        ports:
        - containerPort: 9100
          protocol: TCP
        resources: {}
      hostNetwork: true
      schedulerName: default-scheduler
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 1
      maxSurge: 0
status:
  currentNumberScheduled: 2
  desiredNumberScheduled: 2
  numberReady: 2
  observedGeneration: 1
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: shop
  uid: dd97c6a1-9600-4842-af25-4d3fda2737e9
  resourceVersion: "327"
  generation: 1
  creationTimestamp: "2027-01-02T13:25:55Z"
  annotations:
    taints-and-tolerations/template-fingerprint: 4f4e060d/7e676384
spec:
  replicas: 3
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
      annotations:
        tier: front
    spec:
      volumes:
      - name: keys
      - name: config
      - name: plain
        emptyDir: {}
      - name: memory
        emptyDir:
          medium: Memory
          sizeLimit: 256Mi
      - name: host
      - name: inline
      - name: projected
      initContainers:
      - name: init
        image: registry.example:5000/init
        resources: {}
      containers:
      - name: main
        image: web:1
        ports:
        - containerPort: 80
          protocol: TCP
        - containerPort: 53
          protocol: UDP
        resources:
          limits:
            cpu: "2"
            memory: 1Gi
          requests:
            cpu: 500m
            memory: 512Mi
      schedulerName: default-scheduler
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: "25%"
      maxSurge: "25%"
status:
  observedGeneration: 1
  replicas: 3
  updatedReplicas: 3
  readyReplicas: 3
  availableReplicas: 3
  conditions:
  - type: Available
    status: "True"
    lastUpdateTime: "2027-01-02T13:25:55Z"
    lastTransitionTime: "2027-01-02T13:25:55Z"
    reason: MinimumReplicasAvailable
    message: Deployment has minimum availability.
  - type: Progressing
    status: "True"
    lastUpdateTime: "2027-01-02T13:25:55Z"
    lastTransitionTime: "2027-01-02T13:25:55Z"
    reason: NewReplicaSetAvailable
    message: "ReplicaSet \"web-7b46555f7\" has successfully progressed."
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
  namespace: shop
  uid: "97a11381-8667-4a38-bf61-8f530fbb856f"
  resourceVersion: "309"
  generation: 1
  creationTimestamp: "2027-01-02T13:25:55Z"
  annotations:
    taints-and-tolerations/template-fingerprint: 5b0ab58a/5b0ab58a
spec:
  replicas: 1
  selector:
    matchLabels:
      app: db
  template:
    metadata:
      labels:
        app: db
    spec:
      volumes:
      - name: scratch
        ephemeral:
          volumeClaimTemplate:
            metadata: {}
            spec:
              accessModes:
              - ReadWriteOnce
              resources:
                requests:
                  storage: 1Gi
              volumeMode: Filesystem
      containers:
      - name: main
        image: db:latest
        resources: {}
      schedulerName: default-scheduler
  volumeClaimTemplates:
  - metadata:
      name: data
    spec:
      accessModes:
      - ReadWriteOnce
      resources:
        requests:
          storage: 1Gi
      storageClassName: disks
      volumeMode: Filesystem
    status:
      phase: Pending
  podManagementPolicy: OrderedReady
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      partition: 0
status:
  observedGeneration: 1
  replicas: 1
  updatedReplicas: 1
  currentRevision: db-556f5cc5f5
  updateRevision: db-556f5cc5f5
  availableReplicas: 0
---
apiVersion: batch/v1
kind: Job
metadata:
  name: once
  namespace: shop
  uid: c3a56ba0-f9fb-4f26-bca5-61852ee870be
  resourceVersion: "285"
  generation: 1
  creationTimestamp: "2027-01-02T13:25:55Z"
  labels:
    batch.kubernetes.io/controller-uid: c3a56ba0-f9fb-4f26-bca5-61852ee870be
    batch.kubernetes.io/job-name: once
    controller-uid: c3a56ba0-f9fb-4f26-bca5-61852ee870be
    job-name: once
  annotations:
    taints-and-tolerations/template-fingerprint: 5e8e4a97/d814eb70
spec:
  parallelism: 1
  completions: 1
  backoffLimit: 6
  selector:
    matchLabels:
      batch.kubernetes.io/controller-uid: c3a56ba0-f9fb-4f26-bca5-61852ee870be
  template:
    metadata:
      labels:
        batch.kubernetes.io/controller-uid: c3a56ba0-f9fb-4f26-bca5-61852ee870be
        batch.kubernetes.io/job-name: once
        controller-uid: c3a56ba0-f9fb-4f26-bca5-61852ee870be
        job-name: once
    spec:
      containers:
      - name: main
        image: once
        resources:
          limits:
            cpu: "64"
      schedulerName: default-scheduler
  suspend: false
  podReplacementPolicy: TerminatingOrFailed
status:
  active: 1
  ready: 0
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
  namespace: shop
  uid: "5d626948-78dc-4ed4-980c-c5eddcc8afb3"
  resourceVersion: "302"
  generation: 1
  creationTimestamp: "2027-01-02T13:25:55Z"
  annotations:
    taints-and-tolerations/template-fingerprint: 1e13b7e0/f7710590
spec:
  suspend: false
  jobTemplate:
    spec:
      template:
        metadata: {}
        spec:
          containers:
          - name: main
            image: job
            resources: {}
          schedulerName: default-scheduler
status: {}
---
apiVersion: v1
kind: Pod
metadata:
  name: boat
  namespace: shop
  uid: "942ce546-d01d-4772-be88-93c18ac8b8b7"
  resourceVersion: "334"
  generation: 1
  creationTimestamp: "2027-01-02T13:25:55Z"
  labels:
    app: boat
  ownerReferences:
  - apiVersion: example.com/v1
    kind: Fleet
    name: boats
    controller: true
spec:
  containers:
  - name: main
    image: boat
    resources: {}
  nodeName: apps-1
  schedulerName: default-scheduler
  tolerations:
  - key: node.kubernetes.io/not-ready
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  - key: node.kubernetes.io/unreachable
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  priority: 0
  preemptionPolicy: PreemptLowerPriority
status:
  phase: Running
  conditions:
  - type: Ready
    status: "True"
    lastTransitionTime: null
  containerStatuses:
  - name: main
    state:
      waiting:
        reason: RunContainerError
        message: "(not in the dump)"
    lastState:
      terminated:
        exitCode: 1
---
apiVersion: v1
kind: Pod
metadata:
  name: db-0
  generateName: db-
  namespace: shop
  uid: "757f1005-7838-4e33-86bc-4bd0f9fdcb65"
  resourceVersion: "308"
  generation: 1
  creationTimestamp: "2027-01-02T13:25:55Z"
  labels:
    app: db
    apps.kubernetes.io/pod-index: "0"
    controller-revision-hash: db-556f5cc5f5
    statefulset.kubernetes.io/pod-name: db-0
  ownerReferences:
  - apiVersion: apps/v1
    kind: StatefulSet
    name: db
    controller: true
spec:
  volumes:
  - name: data
    persistentVolumeClaim:
      claimName: data-db-0
  - name: scratch
    ephemeral:
      volumeClaimTemplate:
        metadata: {}
        spec:
          accessModes:
          - ReadWriteOnce
          resources:
            requests:
              storage: 1Gi
          volumeMode: Filesystem
  containers:
  - name: main
    image: db:latest
    resources: {}
  schedulerName: default-scheduler
  tolerations:
  - key: node.kubernetes.io/not-ready
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  - key: node.kubernetes.io/unreachable
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  priority: 0
  preemptionPolicy: PreemptLowerPriority
status:
  phase: Pending
  conditions:
  - type: PodScheduled
    status: "False"
    lastTransitionTime: "2027-01-02T13:25:55Z"
    reason: SchedulerError
    message: "running PreFilter plugin \"VolumeBinding\": error getting PVC \"shop/db-0-scratch\": could not find v1.PersistentVolumeClaim \"shop/db-0-scratch\""
---
apiVersion: v1
kind: Pod
metadata:
  name: logs-txhxc
  generateName: logs-
  namespace: shop
  uid: "00fddbd2-a93f-4105-b8cf-4ecb32acb53d"
  resourceVersion: "320"
  generation: 1
  creationTimestamp: "2027-01-02T13:25:55Z"
  labels:
    app: logs
    controller-revision-hash: 6f8f7fb774
    pod-template-generation: "1"
  ownerReferences:
  - apiVersion: apps/v1
    kind: DaemonSet
    name: logs
    controller: true
spec:
  containers:
  - name: main
    image: logs@sha256:0000000000000000000000000000000000000000000000000000000000000000
    ports:
    - hostPort: 9100
      containerPort: 9100
      protocol: TCP
    resources: {}
  nodeName: apps-2
  hostNetwork: true
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchFields:
          - key: metadata.name
            operator: In
            values:
            - apps-2
  schedulerName: default-scheduler
  tolerations:
  - key: node.kubernetes.io/not-ready
    operator: Exists
    effect: NoExecute
  - key: node.kubernetes.io/unreachable
    operator: Exists
    effect: NoExecute
  - key: node.kubernetes.io/disk-pressure
    operator: Exists
    effect: NoSchedule
  - key: node.kubernetes.io/memory-pressure
    operator: Exists
    effect: NoSchedule
  - key: node.kubernetes.io/pid-pressure
    operator: Exists
    effect: NoSchedule
  - key: node.kubernetes.io/unschedulable
    operator: Exists
    effect: NoSchedule
  - key: node.kubernetes.io/network-unavailable
    operator: Exists
    effect: NoSchedule
  priority: 0
  preemptionPolicy: PreemptLowerPriority
status:
  phase: Running
  conditions:
  - type: Ready
    status: "True"
    lastTransitionTime: null
  - type: PodScheduled
    status: "True"
    lastTransitionTime: "2027-01-02T13:25:55Z"
---
apiVersion: v1
kind: Pod
metadata:
  name: logs-vcz7p
  generateName: logs-
  namespace: shop
  uid: c20ae33b-0e0d-439a-ada0-8b41d3683b63
  resourceVersion: "292"
  generation: 1
  creationTimestamp: "2027-01-02T13:25:55Z"
  labels:
    app: logs
    controller-revision-hash: 6f8f7fb774
    pod-template-generation: "1"
  ownerReferences:
  - apiVersion: apps/v1
    kind: DaemonSet
    name: logs
    controller: true
spec:
  containers:
  - name: main
    image: logs@sha256:0000000000000000000000000000000000000000000000000000000000000000
    ports:
    - hostPort: 9100
      containerPort: 9100
      protocol: TCP
    resources: {}
  nodeName: apps-1
  hostNetwork: true
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchFields:
          - key: metadata.name
            operator: In
            values:
            - apps-1
  schedulerName: default-scheduler
  tolerations:
  - key: node.kubernetes.io/not-ready
    operator: Exists
    effect: NoExecute
  - key: node.kubernetes.io/unreachable
    operator: Exists
    effect: NoExecute
  - key: node.kubernetes.io/disk-pressure
    operator: Exists
    effect: NoSchedule
  - key: node.kubernetes.io/memory-pressure
    operator: Exists
    effect: NoSchedule
  - key: node.kubernetes.io/pid-pressure
    operator: Exists
    effect: NoSchedule
  - key: node.kubernetes.io/unschedulable
    operator: Exists
    effect: NoSchedule
  - key: node.kubernetes.io/network-unavailable
    operator: Exists
    effect: NoSchedule
  priority: 0
  preemptionPolicy: PreemptLowerPriority
status:
  phase: Running
  conditions:
  - type: Ready
    status: "True"
    lastTransitionTime: null
  - type: PodScheduled
    status: "True"
    lastTransitionTime: "2027-01-02T13:25:55Z"
---
apiVersion: v1
kind: Pod
metadata:
  name: once-5drrc
  generateName: once-
  namespace: shop
  uid: "46a5ccf4-3b25-4d94-8535-360d8d36ea1c"
  resourceVersion: "280"
  generation: 1
  creationTimestamp: "2027-01-02T13:25:55Z"
  labels:
    batch.kubernetes.io/controller-uid: c3a56ba0-f9fb-4f26-bca5-61852ee870be
    batch.kubernetes.io/job-name: once
    controller-uid: c3a56ba0-f9fb-4f26-bca5-61852ee870be
    job-name: once
  ownerReferences:
  - apiVersion: batch/v1
    kind: Job
    name: once
    controller: true
  finalizers:
  - batch.kubernetes.io/job-tracking
spec:
  containers:
  - name: main
    image: once
    resources:
      limits:
        cpu: "64"
      requests:
        cpu: "64"
  schedulerName: default-scheduler
  tolerations:
  - key: node.kubernetes.io/not-ready
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  - key: node.kubernetes.io/unreachable
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  priority: 0
  preemptionPolicy: PreemptLowerPriority
status:
  phase: Pending
  conditions:
  - type: PodScheduled
    status: "False"
    lastTransitionTime: "2027-01-02T13:25:55Z"
    reason: Unschedulable
    message: "0/3 nodes are available: 1 node(s) had untolerated taint(s), 2 Insufficient cpu. no new claims to deallocate, preemption: 0/3 nodes are available: 3 Preemption is not helpful for scheduling."
---
apiVersion: v1
kind: Pod
metadata:
  name: web-7b46555f7-52pnl
  generateName: web-7b46555f7-
  namespace: shop
  uid: "905a73ed-976e-46a2-b866-b3bd13f1cd5f"
  resourceVersion: "318"
  generation: 1
  creationTimestamp: "2027-01-02T13:25:55Z"
  labels:
    app: web
    pod-template-hash: 7b46555f7
  annotations:
    tier: front
  ownerReferences:
  - apiVersion: apps/v1
    kind: ReplicaSet
    name: web-7b46555f7
    controller: true
spec:
  volumes:
  - name: keys
  - name: config
  - name: plain
    emptyDir: {}
  - name: memory
    emptyDir:
      medium: Memory
      sizeLimit: 256Mi
  - name: host
  - name: inline
  - name: projected
  initContainers:
  - name: init
    image: registry.example:5000/init
    resources: {}
  containers:
  - name: main
    image: web:1
    ports:
    - containerPort: 80
      protocol: TCP
    - containerPort: 53
      protocol: UDP
    resources:
      limits:
        cpu: "2"
        memory: 1Gi
      requests:
        cpu: 500m
        memory: 512Mi
  nodeName: apps-1
  schedulerName: default-scheduler
  tolerations:
  - key: node.kubernetes.io/not-ready
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  - key: node.kubernetes.io/unreachable
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  - key: front
    operator: Exists
    effect: NoSchedule
  priority: 0
  preemptionPolicy: PreemptLowerPriority
status:
  phase: Running
  conditions:
  - type: Ready
    status: "True"
    lastTransitionTime: null
  - type: PodScheduled
    status: "True"
    lastTransitionTime: "2027-01-02T13:25:55Z"
---
apiVersion: v1
kind: Pod
metadata:
  name: web-7b46555f7-sbmmc
  generateName: web-7b46555f7-
  namespace: shop
  uid: "4b0ccf54-cd54-4f07-a198-cf2625cfbd1e"
  resourceVersion: "299"
  generation: 1
  creationTimestamp: "2027-01-02T13:25:55Z"
  labels:
    app: web
    pod-template-hash: 7b46555f7
  annotations:
    tier: front
  ownerReferences:
  - apiVersion: apps/v1
    kind: ReplicaSet
    name: web-7b46555f7
    controller: true
spec:
  volumes:
  - name: keys
  - name: config
  - name: plain
    emptyDir: {}
  - name: memory
    emptyDir:
      medium: Memory
      sizeLimit: 256Mi
  - name: host
  - name: inline
  - name: projected
  initContainers:
  - name: init
    image: registry.example:5000/init
    resources: {}
  containers:
  - name: main
    image: web:1
    ports:
    - containerPort: 80
      protocol: TCP
    - containerPort: 53
      protocol: UDP
    resources:
      limits:
        cpu: "2"
        memory: 1Gi
      requests:
        cpu: 500m
        memory: 512Mi
  nodeName: apps-2
  schedulerName: default-scheduler
  tolerations:
  - key: node.kubernetes.io/not-ready
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  - key: node.kubernetes.io/unreachable
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  - key: front
    operator: Exists
    effect: NoSchedule
  priority: 0
  preemptionPolicy: PreemptLowerPriority
status:
  phase: Running
  conditions:
  - type: Ready
    status: "True"
    lastTransitionTime: null
  - type: PodScheduled
    status: "True"
    lastTransitionTime: "2027-01-02T13:25:55Z"
---
apiVersion: v1
kind: Pod
metadata:
  name: web-7b46555f7-wg46p
  generateName: web-7b46555f7-
  namespace: shop
  uid: "9098f77b-9bf6-4699-80f9-8f641f53b9bf"
  resourceVersion: "312"
  generation: 1
  creationTimestamp: "2027-01-02T13:25:55Z"
  labels:
    app: web
    pod-template-hash: 7b46555f7
  annotations:
    tier: front
  ownerReferences:
  - apiVersion: apps/v1
    kind: ReplicaSet
    name: web-7b46555f7
    controller: true
spec:
  volumes:
  - name: keys
  - name: config
  - name: plain
    emptyDir: {}
  - name: memory
    emptyDir:
      medium: Memory
      sizeLimit: 256Mi
  - name: host
  - name: inline
  - name: projected
  initContainers:
  - name: init
    image: registry.example:5000/init
    resources: {}
  containers:
  - name: main
    image: web:1
    ports:
    - containerPort: 80
      protocol: TCP
    - containerPort: 53
      protocol: UDP
    resources:
      limits:
        cpu: "2"
        memory: 1Gi
      requests:
        cpu: 500m
        memory: 512Mi
  nodeName: apps-1
  schedulerName: default-scheduler
  tolerations:
  - key: node.kubernetes.io/not-ready
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  - key: node.kubernetes.io/unreachable
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  - key: front
    operator: Exists
    effect: NoSchedule
  priority: 0
  preemptionPolicy: PreemptLowerPriority
status:
  phase: Running
  conditions:
  - type: Ready
    status: "True"
    lastTransitionTime: null
  - type: PodScheduled
    status: "True"
    lastTransitionTime: "2027-01-02T13:25:55Z"
---
apiVersion: apps/v1
kind: ReplicaSet
metadata:
  name: web-7b46555f7
  namespace: shop
  uid: "05aa08ec-aad1-485d-906b-354f32b5b2b5"
  resourceVersion: "324"
  generation: 1
  creationTimestamp: "2027-01-02T13:25:55Z"
  labels:
    app: web
    pod-template-hash: 7b46555f7
  ownerReferences:
  - apiVersion: apps/v1
    kind: Deployment
    name: web
    controller: true
  annotations:
    taints-and-tolerations/template-fingerprint: aa9daff9/f41ba820
spec:
  replicas: 3
  selector:
    matchLabels:
      app: web
      pod-template-hash: 7b46555f7
  template:
    metadata:
      labels:
        app: web
        pod-template-hash: 7b46555f7
      annotations:
        tier: front
    spec:
      volumes:
      - name: keys
      - name: config
      - name: plain
        emptyDir: {}
      - name: memory
        emptyDir:
          medium: Memory
          sizeLimit: 256Mi
      - name: host
      - name: inline
      - name: projected
      initContainers:
      - name: init
        image: registry.example:5000/init
        resources: {}
      containers:
      - name: main
        image: web:1
        ports:
        - containerPort: 80
          protocol: TCP
        - containerPort: 53
          protocol: UDP
        resources:
          limits:
            cpu: "2"
            memory: 1Gi
          requests:
            cpu: 500m
            memory: 512Mi
      schedulerName: default-scheduler
status:
  replicas: 3
  readyReplicas: 3
  availableReplicas: 3
  observedGeneration: 1
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: web
  namespace: shop
  uid: a0af0da1-5e4d-4db0-a6fb-17a3ca447af0
  resourceVersion: "321"
  generation: 1
  creationTimestamp: "2027-01-02T13:25:55Z"
spec:
  minAvailable: 3
  selector:
    matchLabels:
      app: web
status:
  disruptionsAllowed: 0
  currentHealthy: 3
  desiredHealthy: 3
  expectedPods: 3
  conditions:
  - type: DisruptionAllowed
    status: "False"
    lastTransitionTime: "2027-01-02T13:25:55Z"
    reason: InsufficientPods
    message: ""
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: system-cluster-critical
  uid: a77771bf-5867-4d1a-85dc-f1375b82af40
  resourceVersion: "65"
  generation: 1
  creationTimestamp: "2027-01-02T13:25:49Z"
value: 2000000000
preemptionPolicy: PreemptLowerPriority
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: system-node-critical
  uid: "5c8e8ed0-6726-4e20-911d-7b9ad21ce8bc"
  resourceVersion: "64"
  generation: 1
  creationTimestamp: "2027-01-02T13:25:49Z"
value: 2000001000
preemptionPolicy: PreemptLowerPriority
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: checker
  uid: "07b6aecf-4507-4b8e-9067-40c8f94c6624"
  resourceVersion: "326"
  generation: 1
  creationTimestamp: "2027-01-02T13:25:55Z"
webhooks:
- name: checker.example.com
  rules:
  - operations:
    - CREATE
    apiGroups:
    - ""
    apiVersions:
    - v1
    resources:
    - pods/eviction
    scope: "*"
  namespaceSelector: {}
  objectSelector: {}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data-db-0
  namespace: shop
  uid: ae463904-b010-486a-95bb-410bc0262d2c
  resourceVersion: "328"
  creationTimestamp: "2027-01-02T13:25:55Z"
  labels:
    app: db
  finalizers:
  - kubernetes.io/pvc-protection
spec:
  accessModes:
  - ReadWriteOnce
  resources:
    requests:
      storage: 1Gi
  storageClassName: disks
  volumeMode: Filesystem
status:
  phase: Pending
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: db-0-scratch
  namespace: shop
  uid: bd3c47cf-0cd6-4678-b7bc-a9e30171215b
  resourceVersion: "291"
  creationTimestamp: "2027-01-02T13:25:55Z"
  ownerReferences:
  - apiVersion: v1
    kind: Pod
    name: db-0
    controller: true
  finalizers:
  - kubernetes.io/pvc-protection
spec:
  accessModes:
  - ReadWriteOnce
  resources:
    requests:
      storage: 1Gi
  volumeMode: Filesystem
status:
  phase: Pending
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: spare
  uid: "50dbea93-b244-4a64-b807-59429a4d624c"
  resourceVersion: "325"
  creationTimestamp: "2027-01-02T13:25:55Z"
  finalizers:
  - kubernetes.io/pv-protection
spec:
  capacity:
    storage: 1Gi
  csi:
    driver: csi.example.com
    volumeHandle: disk-1
  accessModes:
  - ReadWriteMany
  storageClassName: spare
  volumeMode: Filesystem
status:
  phase: Available
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: disks
  uid: "49440d44-5fd2-4318-800a-3118cf8d22bf"
  resourceVersion: "319"
  creationTimestamp: "2027-01-02T13:25:55Z"
provisioner: csi.example.com
volumeBindingMode: Immediate
---
apiVersion: v1
kind: Event
metadata:
  name: custom
  namespace: shop
  uid: "2222d0af-5576-4b4d-8429-caf0b7812675"
  resourceVersion: "338"
  creationTimestamp: "2027-01-02T13:25:55Z"
involvedObject:
  kind: Pod
  name: boat
  uid: "942ce546-d01d-4772-be88-93c18ac8b8b7"
  apiVersion: v1
reason: Custom
message: "(not in the dump)"
source: {}
lastTimestamp: "2027-01-02T13:25:55Z"
type: Warning
eventTime: null
reportingComponent: ""
---
apiVersion: v1
kind: Event
metadata:
  name: data-db-0.18f6f6b43c53ba7e
  namespace: shop
  uid: e86ab212-ad72-4696-99fb-c858571a944c
  resourceVersion: "265"
  creationTimestamp: "2027-01-02T13:25:55Z"
involvedObject:
  kind: PersistentVolumeClaim
  name: data-db-0
  uid: ae463904-b010-486a-95bb-410bc0262d2c
  apiVersion: v1
reason: ProvisioningFailed
message: "storageclass.storage.k8s.io \"disks\" not found"
source:
  component: persistentvolume-controller
lastTimestamp: "2027-01-02T13:25:55Z"
type: Warning
eventTime: null
reportingComponent: persistentvolume-controller
---
apiVersion: v1
kind: Event
metadata:
  name: data-db-0.18f6f6b450c89a96
  namespace: shop
  uid: "55cf56cb-467d-4601-997c-8713929cc35b"
  resourceVersion: "331"
  creationTimestamp: "2027-01-02T13:25:55Z"
involvedObject:
  kind: PersistentVolumeClaim
  name: data-db-0
  uid: ae463904-b010-486a-95bb-410bc0262d2c
  apiVersion: v1
reason: ExternalProvisioning
message: "Waiting for a volume to be created either by the external provisioner 'csi.example.com' or manually by the system administrator. If volume creation is delayed, please verify that the provisioner is running and correctly registered."
source:
  component: persistentvolume-controller
lastTimestamp: "2027-01-02T13:25:55Z"
type: Normal
eventTime: null
reportingComponent: persistentvolume-controller
---
apiVersion: v1
kind: Event
metadata:
  name: db-0-scratch.18f6f6b443847134
  namespace: shop
  uid: cfbfa8dd-ce3f-475d-911d-ae7d9dcc1db4
  resourceVersion: "329"
  creationTimestamp: "2027-01-02T13:25:55Z"
involvedObject:
  kind: PersistentVolumeClaim
  name: db-0-scratch
  uid: bd3c47cf-0cd6-4678-b7bc-a9e30171215b
  apiVersion: v1
reason: FailedBinding
message: no persistent volumes available for this claim and no storage class is set
source:
  component: persistentvolume-controller
lastTimestamp: "2027-01-02T13:25:55Z"
type: Normal
eventTime: null
reportingComponent: persistentvolume-controller
---
apiVersion: v1
kind: Event
metadata:
  name: db-0.18f6f6b43f008c2f
  namespace: shop
  uid: e092c047-79e9-4972-9b20-bed2150ef52d
  resourceVersion: "281"
  creationTimestamp: "2027-01-02T13:25:55Z"
involvedObject:
  kind: Pod
  name: db-0
  uid: "757f1005-7838-4e33-86bc-4bd0f9fdcb65"
  apiVersion: v1
reason: FailedScheduling
message: "0/3 nodes are available: waiting for ephemeral volume controller to create the persistentvolumeclaim \"db-0-scratch\". not found"
source: {}
lastTimestamp: null
type: Warning
eventTime: "2027-01-02T13:25:55.192610Z"
reportingComponent: default-scheduler
---
apiVersion: v1
kind: Event
metadata:
  name: db-0.18f6f6b443d9a1db
  namespace: shop
  uid: ff637659-177f-489a-a224-b4844a589f3f
  resourceVersion: "306"
  creationTimestamp: "2027-01-02T13:25:55Z"
involvedObject:
  kind: Pod
  name: db-0
  uid: "757f1005-7838-4e33-86bc-4bd0f9fdcb65"
  apiVersion: v1
reason: FailedScheduling
message: "running PreFilter plugin \"VolumeBinding\": error getting PVC \"shop/db-0-scratch\": could not find v1.PersistentVolumeClaim \"shop/db-0-scratch\""
source: {}
lastTimestamp: null
type: Warning
eventTime: "2027-01-02T13:25:55.273960Z"
reportingComponent: default-scheduler
---
apiVersion: v1
kind: Event
metadata:
  name: failedcreatepodsandbox
  namespace: shop
  uid: d18b97ad-997c-42ce-987f-2b748769a76b
  resourceVersion: "337"
  creationTimestamp: "2027-01-02T13:25:55Z"
involvedObject:
  kind: Pod
  name: boat
  uid: "942ce546-d01d-4772-be88-93c18ac8b8b7"
  apiVersion: v1
reason: FailedCreatePodSandBox
message: "KEY=(not in the dump) is refused by https://policy.example/check"
source: {}
lastTimestamp: "2027-01-02T13:25:55Z"
type: Warning
eventTime: null
reportingComponent: ""
---
apiVersion: v1
kind: Event
metadata:
  name: failedmount
  namespace: shop
  uid: "35884306-c8db-4594-b3b1-3eb6e4a384ba"
  resourceVersion: "336"
  creationTimestamp: "2027-01-02T13:25:55Z"
involvedObject:
  kind: Pod
  name: boat
  uid: "942ce546-d01d-4772-be88-93c18ac8b8b7"
  apiVersion: v1
reason: FailedMount
message: MountVolume.SetUp failed
source: {}
lastTimestamp: "2027-01-02T13:25:55Z"
type: Warning
eventTime: null
reportingComponent: ""
---
apiVersion: v1
kind: Event
metadata:
  name: once-5drrc.18f6f6b440a53dba
  namespace: shop
  uid: "49962021-1abd-4008-a021-339e8c508df9"
  resourceVersion: "286"
  creationTimestamp: "2027-01-02T13:25:55Z"
involvedObject:
  kind: Pod
  name: once-5drrc
  uid: "46a5ccf4-3b25-4d94-8535-360d8d36ea1c"
  apiVersion: v1
reason: FailedScheduling
message: "0/3 nodes are available: 1 node(s) had untolerated taint(s), 2 Insufficient cpu. no new claims to deallocate, preemption: 0/3 nodes are available: 3 Preemption is not helpful for scheduling."
source: {}
lastTimestamp: null
type: Warning
eventTime: "2027-01-02T13:25:55.220204Z"
reportingComponent: default-scheduler
---
apiVersion: v1
kind: Event
metadata:
  name: unhealthy
  namespace: shop
  uid: "70535004-4146-40d2-bbe3-d70533705258"
  resourceVersion: "335"
  creationTimestamp: "2027-01-02T13:25:55Z"
involvedObject:
  kind: Pod
  name: boat
  uid: "942ce546-d01d-4772-be88-93c18ac8b8b7"
  apiVersion: v1
reason: Unhealthy
message: "Readiness probe failed: (not in the dump)"
source: {}
lastTimestamp: "2027-01-02T13:25:55Z"
type: Warning
eventTime: null
reportingComponent: ""
---
apiVersion: example.com/v1
kind: Fleet
metadata:
  creationTimestamp: "2027-01-02T13:25:55Z"
  generation: 1
  name: boats
  namespace: shop
  resourceVersion: "330"
  uid: "69e3f698-51c0-4004-912e-3a11f958aa71"
spec:
  roles:
  - template:
      spec:
        containers:
        - image: boat
          name: main
status:
  conditions:
  - message: "(not in the dump)"
    status: "False"
    type: Synced
---
apiVersion: taints-and-tolerations/v1
kind: EndOfDump
