# Tests each preset on the problem that it solves, and on objects that it must not change.
parts:
  - &spot "kubernetes.azure.com/scalesetpriority=spot:NoSchedule"
  - &gotSpot {pod: {spec: {tolerations: [*spot]}}}
  - &everyTaint {pod: {spec: {tolerations: [CriticalAddonsOnly, ":NoExecute", ":NoSchedule"]}}}
  - &systemAndSpot {pod: {spec: {tolerations: ["CriticalAddonsOnly=true:NoSchedule", *spot]}}}
  - &startup "startup-taint.cluster-autoscaler.kubernetes.io/startup:NoSchedule"
  - &warm "startup-taint.cluster-autoscaler.kubernetes.io/warm-cache:NoSchedule"
  - &waiting {taints-and-tolerations/waiting: "true"}
  - &starting {metadata: {labels: *waiting, annotations: {taints-and-tolerations/waiting-for: startup}}, spec: {taints: [*startup]}}
  - &warming {metadata: {labels: *waiting, annotations: {taints-and-tolerations/waiting-for: warm-cache}}, spec: {taints: [*warm]}}
  - &configuring {metadata: {labels: *waiting, annotations: {taints-and-tolerations/waiting-for: mig}}, spec: {taints: ["startup-taint.cluster-autoscaler.kubernetes.io/mig:NoSchedule"]}}
  - &released {object: {metadata: {labels: {taints-and-tolerations/waiting: null}, annotations: null}, spec: {taints: null, unschedulable: null}}}
  - &defaults {spec: {tolerations: ["node.kubernetes.io/not-ready:NoExecute/300", "node.kubernetes.io/unreachable:NoExecute/300"]}}
  - &gpu {spec: {containers: [{name: c, resources: {limits: {nvidia.com/gpu: 1}}}]}}
cases:
  - {name: kube-proxy, preset: system-daemonsets, kind: DaemonSet, object: {metadata: {name: kube-proxy, namespace: kube-system}}, want: *everyTaint}
  - {name: kube-svc-redirect, preset: system-daemonsets, kind: DaemonSet, object: {metadata: {name: kube-svc-redirect, namespace: kube-system}}, want: *everyTaint}
  - {name: the CSI driver, preset: system-daemonsets, kind: DaemonSet, object: {metadata: {name: aks-secrets-store-csi-driver, namespace: kube-system}}, want: *everyTaint}
  - {name: a revert of nmi is undone, preset: system-daemonsets, kind: DaemonSet, object: {metadata: {name: nmi, namespace: kube-system}}, old: *everyTaint, want: *everyTaint}
  - {name: a tenant's kube-proxy gains nothing, preset: system-daemonsets, kind: DaemonSet, object: {metadata: {name: kube-proxy}}}

  - name: the extension agent's Pod
    preset: critical-addons
    object: {metadata: {namespace: kube-system, labels: {pod-template-hash: abc}, ownerReferences: [{kind: ReplicaSet, name: extension-agent-abc, controller: true}]}}
    want: *systemAndSpot
  - {name: the extension manager's other Pods, preset: critical-addons, object: {metadata: {namespace: kube-system, labels: {app.kubernetes.io/name: extension-manager}}}, want: *systemAndSpot}
  - {name: a Job of Flux, preset: critical-addons, kind: Job, object: {metadata: {namespace: flux-system}}, want: *systemAndSpot}
  - {name: no other system Pod, preset: critical-addons, object: {metadata: {namespace: kube-system}}}
  - {name: no tenant that borrows the label, preset: critical-addons, object: {metadata: {labels: {app.kubernetes.io/name: extension-manager}}}}

  - {name: Kubeflow runs on spot, preset: spot, object: {metadata: {namespace: kubeflow}}, want: *gotSpot}
  - {name: the shop does not, preset: spot}

  - {name: a spot node registers untainted, preset: remove-spot-taint, kind: Node, kubelet: true, object: {spec: {taints: [*spot, "a:NoSchedule"]}}, want: {object: {spec: {taints: ["a:NoSchedule"]}}}}

  - {name: a new node is held, preset: startup-taint, kind: Node, kubelet: true, want: {object: *starting}}
  - {name: its label releases it, preset: startup-taint, kind: Node, pod: {metadata: {labels: {example.com/ready: "true"}}}, object: *starting, old: {}, want: *released}
  - {name: its agent may pass, preset: startup-taint, kind: DaemonSet, want: {pod: {spec: {tolerations: [*startup]}}}}
  - {name: a workload may not, preset: startup-taint}

  - {name: a cold node is held, preset: image-warmer, kind: Node, kubelet: true, want: {object: *warming}}
  - {name: the warmer may pass, preset: image-warmer, kind: DaemonSet, object: {metadata: {namespace: games}}, pod: {metadata: {labels: {app: image-warmer}}}, want: {pod: {spec: {tolerations: [*warm]}}}}
  - name: its Ready Pod releases the node
    preset: image-warmer
    kind: Node
    object: *warming
    old: {}
    cluster: [{kind: Pod, metadata: {namespace: games, labels: {app: image-warmer}}, spec: {nodeName: node-1}, status: {conditions: [{type: Ready, status: "True"}]}}]
    want: *released
  - {name: so does the timeout, preset: image-warmer, kind: Node, pod: {metadata: {creationTimestamp: "2020-01-01T00:00:00Z"}}, object: *warming, old: {}, cluster: [], want: *released, warns: [timed out]}

  - {name: reconfiguring MIG holds the node, preset: mig, kind: Node, object: {metadata: {labels: {nvidia.com/mig.config: b, nvidia.com/mig.config.state: pending}}}, old: {}, want: {object: *configuring}}
  - {name: success releases it, preset: mig, kind: Node, pod: &configured {metadata: {labels: {nvidia.com/mig.config: b, nvidia.com/mig.config.state: success}}}, object: *configuring, old: {}, want: *released}
  - {name: a drain that began meanwhile keeps its cordon, preset: mig, kind: Node, pod: {<<: *configured, spec: {unschedulable: true}}, object: *configuring, old: {}, want: {object: {metadata: {labels: {taints-and-tolerations/waiting: null}, annotations: null}, spec: {taints: null}}}}
  - {name: the MIG manager may run on a held node, preset: mig, kind: DaemonSet, want: {pod: {spec: {tolerations: ["startup-taint.cluster-autoscaler.kubernetes.io/mig:NoSchedule"]}}}}

  - {name: a Deployment can be drained, preset: drainable, kind: Deployment, pod: {spec: {tolerations: [{operator: Exists}, ":NoSchedule", own]}}, want: {pod: {spec: {tolerations: [own]}}}}
  - {name: Cilium's operator can start a new cluster, preset: drainable, kind: Deployment, object: {metadata: {name: cilium-operator}}, pod: {spec: {tolerations: [{operator: Exists}]}}}
  - {name: under any name, preset: drainable, kind: Deployment, pod: {metadata: {labels: {io.cilium/app: operator}}, spec: {tolerations: [{operator: Exists}]}}}
  - {name: a DaemonSet keeps its wildcard, preset: drainable, kind: DaemonSet, pod: {spec: {tolerations: [{operator: Exists}]}}}

  - name: a Namespace sends its Pods to a pool
    preset: namespace-annotations
    cluster: [{kind: Namespace, metadata: {name: shop, annotations: {scheduler.alpha.kubernetes.io/defaultTolerations: '[{"key": "pool", "operator": "Exists"}]', scheduler.alpha.kubernetes.io/node-selector: pool=a}}}]
    want: {pod: {spec: {tolerations: [pool], nodeSelector: {pool: a}}}}
    applied: pods.namespaceAnnotations

  - {name: a GPU Pod reaches GPU nodes, preset: gpu, pod: *gpu, want: {pod: {spec: {tolerations: ["sku=gpu:NoSchedule", "nvidia.com/gpu:NoSchedule"]}}}, applied: "gpu-pool,pods.extendedResources"}
  - {name: so does one that asks for a MIG slice, preset: gpu, pod: {spec: {containers: [{name: c, resources: {limits: {nvidia.com/mig-1g.5gb: 1}}}]}}, want: {pod: {spec: {tolerations: ["sku=gpu:NoSchedule", "nvidia.com/gpu:NoSchedule", "nvidia.com/mig-1g.5gb:NoSchedule"]}}}}
  - {name: another does not, preset: gpu}

  - {name: a tenant stays off the system pool, preset: reserve-system-pool, pod: {spec: {tolerations: [{operator: Exists}]}}, rejected: [CriticalAddonsOnly, op=Exists]}
  - {name: an add-on may use it, preset: reserve-system-pool, object: {metadata: {namespace: kube-system}}, pod: {spec: {tolerations: [CriticalAddonsOnly]}}}

  - name: a Pod prefers spot
    preset: prefer-spot
    want: {pod: {spec: {tolerations: [*spot], affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, preference: {matchExpressions: [{key: kubernetes.azure.com/priority, operator: In, values: [spot]}]}}]}}}}}
  - {name: a Pod with a volume claim does not, preset: prefer-spot, pod: {spec: {volumes: [{name: a, emptyDir: {}}, {name: b, persistentVolumeClaim: {claimName: b}}]}}}
  - {name: a database does not, preset: prefer-spot, kind: StatefulSet}

  - {name: a Pod leaves a lost node early, preset: fast-failover, pod: *defaults, want: {pod: {spec: {tolerations: ["node.kubernetes.io/not-ready:NoExecute/30", "node.kubernetes.io/unreachable:NoExecute/30"]}}}}
  - {name: a DaemonSet stays, preset: fast-failover, kind: DaemonSet}

  - {name: a training job runs on spot GPUs, preset: kubeflow, kind: PyTorchJob, pod: *gpu, want: {pod: {spec: {tolerations: [*spot, "nvidia.com/gpu:NoSchedule"]}}}}
  - {name: and so do its Pods, preset: kubeflow, object: {metadata: {ownerReferences: [{kind: TFJob, name: train, controller: true}]}}, want: *gotSpot}
  - {name: and a TrainJob's, preset: kubeflow, object: {metadata: {labels: {jobset.sigs.k8s.io/jobset-name: train}, ownerReferences: [{kind: Job, name: train-node-0, controller: true}]}}, want: *gotSpot}
  - {name: but no other Job's, preset: kubeflow, object: {metadata: {ownerReferences: [{kind: Job, name: backup, controller: true}]}}}
