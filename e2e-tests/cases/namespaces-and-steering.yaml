parts:
  - &spot "kubernetes.azure.com/scalesetpriority=spot:NoSchedule"
  - &gotSpot {pod: {spec: {tolerations: [*spot]}}}
  - &annotations {pods: {namespaceAnnotations: true}}
  - &spotJson '[{"Key": "kubernetes.azure.com/scalesetpriority", "Operator": "Equal", "Value": "spot", "Effect": "NoSchedule"}]'
  - &spotDefault [{kind: Namespace, metadata: {name: shop, labels: {tier: batch}, annotations: {scheduler.alpha.kubernetes.io/defaultTolerations: *spotJson}}}]
  - &spotOnly [{kind: Namespace, metadata: {name: shop, annotations: {scheduler.alpha.kubernetes.io/tolerationsWhitelist: *spotJson}}}]
  - &poolA [{kind: Namespace, metadata: {name: shop, annotations: {scheduler.alpha.kubernetes.io/node-selector: "pool = a"}}}]
  - &daemon {metadata: {ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: agent, uid: "2", controller: true}]}}
  - &critical {taint: "CriticalAddonsOnly=true:NoSchedule", allow: [{namespaces: kube-system}]}
  - &reserved {pods: {reservedTaints: [*critical]}}
  - &poolIn {key: pool, operator: In, values: [x]}
  - &zoneA {key: zone, operator: In, values: [a]}
  - &zoneB {key: zone, operator: In, values: [b]}
cases:
  - {name: namespace defaults with capitalised keys, settings: *annotations, cluster: *spotDefault, want: *gotSpot, lookups: 1}
  - {name: they reach a DaemonSet's template, settings: *annotations, kind: DaemonSet, cluster: *spotDefault, want: *gotSpot}
  - {name: a blank annotation, settings: *annotations, cluster: [{kind: Namespace, metadata: {name: shop, annotations: {scheduler.alpha.kubernetes.io/defaultTolerations: ""}}}]}
  - {name: a malformed annotation warns, settings: *annotations, cluster: [{kind: Namespace, metadata: {name: shop, annotations: {scheduler.alpha.kubernetes.io/defaultTolerations: "[{"}}}], warns: [shop, defaultTolerations]}
  - name: one look-up serves every rule
    settings: {pods: {namespaceAnnotations: true, rules: [{match: {namespaceLabels: tier=batch}, tolerations: a}, {match: {namespaceLabels: tier=prod}, tolerations: b}]}}
    cluster: *spotDefault
    want: {pod: {spec: {tolerations: [a, *spot]}}}
    lookups: 1
  - {name: no look-up when the labels already decide, settings: {pods: {rules: [{match: {namespaceLabels: tier=batch, labels: app=db}, tolerations: a}]}}, lookups: 0}
  - name: a failed look-up skips only the rules that need it
    settings: {pods: {rules: [{exclude: [{namespaceLabels: tier=prod}], tolerations: a}, {tolerations: [*spot]}]}}
    want: *gotSpot
    warns: [shop]
  - {name: or rejects when asked to, settings: &strict {pods: {namespaceAnnotations: true, onNamespaceError: deny}}, rejected: [shop]}
  - name: even then a Pod can lose its finalizer, with no look-up
    settings: *strict
    object: {metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}}
    old: {object: {metadata: {finalizers: [a]}}}
    lookups: 0
  - {name: and a Pending Pod can be edited, settings: *strict, old: {object: {metadata: {labels: {app: db}}}}, warns: [shop]}

  - {name: the whitelist ignores Kubernetes' own entries, settings: *annotations, cluster: *spotOnly, pod: {spec: {tolerations: [*spot, "node.kubernetes.io/not-ready:NoExecute/300", "node.kubernetes.io/unreachable:NoExecute/300"]}}}
  - {name: it names what it refuses, settings: *annotations, cluster: *spotOnly, pod: {spec: {tolerations: [*spot, "gpu:NoSchedule"]}}, rejected: [gpu, shop]}
  - {name: an old Pod can still be edited, settings: *annotations, cluster: *spotOnly, pod: {spec: {tolerations: ["gpu:NoSchedule"]}}, old: {}}

  - {name: a reserved taint, settings: *reserved, pod: {spec: {tolerations: [CriticalAddonsOnly]}}, rejected: [CriticalAddonsOnly]}
  - {name: a wildcard is no way round, settings: *reserved, kind: Deployment, pod: {spec: {tolerations: [{operator: Exists}]}}, rejected: [CriticalAddonsOnly]}
  - {name: nor is an UPDATE, settings: *reserved, pod: {spec: {tolerations: [":NoSchedule"]}}, old: {pod: {spec: {tolerations: null}}}, rejected: [CriticalAddonsOnly]}
  - name: nor a tenant's namespace default
    settings: {pods: {namespaceAnnotations: true, reservedTaints: [{taint: "kubernetes.azure.com/scalesetpriority:NoSchedule"}]}}
    cluster: *spotDefault
    rejected: [scalesetpriority]
  - {name: an allowed namespace, settings: *reserved, object: {metadata: {namespace: kube-system}}, pod: {spec: {tolerations: [CriticalAddonsOnly]}}}
  - name: what a rule grants is allowed
    settings: {pods: {reservedTaints: [*critical], rules: [{match: {labels: app=web}, tolerations: "CriticalAddonsOnly=true:NoSchedule"}]}}
    want: {pod: {spec: {tolerations: ["CriticalAddonsOnly=true:NoSchedule"]}}}
  - name: reserving a taint spares what Kubernetes adds, for any duration
    settings: &deadNodes {pods: {reservedTaints: [{taint: "node.kubernetes.io/unreachable:NoExecute"}]}}
    pod: {spec: {tolerations: ["node.kubernetes.io/unreachable:NoExecute/600"]}}
  - {name: but not a wildcard, settings: *deadNodes, pod: {spec: {tolerations: [":NoExecute"]}}, rejected: [node.kubernetes.io/unreachable]}
  - {name: warn only, settings: {pods: {reservedTaints: [{<<: *critical, action: warn}]}}, pod: {spec: {tolerations: [CriticalAddonsOnly]}}, warns: [CriticalAddonsOnly]}

  - {name: a namespace's node selector, settings: *annotations, cluster: *poolA, want: {pod: {spec: {nodeSelector: {pool: a}}}}}
  - {name: a conflict with it, settings: *annotations, cluster: *poolA, pod: {spec: {nodeSelector: {pool: b}}}, rejected: [pool]}
  - {name: it does not strand a DaemonSet's Pod, settings: *annotations, cluster: *poolA, object: *daemon}
  - {name: nor touch an existing Pod, settings: *annotations, cluster: *poolA, pod: {spec: {nodeSelector: {pool: b}}}, old: {}, warns: [pool]}
  - name: a Pod that names its node gets the namespace's selector, not a rule's
    settings: &both {pods: {namespaceAnnotations: true, rules: [{nodeSelector: {os: linux}, requireNodes: zone=a}]}}
    cluster: *poolA
    pod: {spec: {nodeName: node-1}}
    want: &gotPoolA {pod: {spec: {nodeSelector: {pool: a}}}}
  - {name: and can be applied again, settings: *both, cluster: *poolA, pod: {spec: {nodeName: node-1}}, old: *gotPoolA, want: *gotPoolA}
  - name: so can a Pod that was steered and then bound
    settings: *both
    cluster: *poolA
    pod: {spec: {nodeName: node-1}}
    old: &steered {pod: {spec: {nodeSelector: {os: linux, pool: a}, affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [*zoneA]}]}}}}}}
    want: *steered
  - {name: a rule's conflict with the namespace, settings: {pods: {namespaceAnnotations: true, rules: [{nodeSelector: {pool: b}}]}}, cluster: *poolA, rejected: [pool]}
  - name: a rule's selector yields to the Pod's
    settings: {pods: {rules: [{nodeSelector: {pool: a, os: linux}}]}}
    pod: {spec: {nodeSelector: {pool: b}}}
    want: {pod: {spec: {nodeSelector: {os: linux}}}}
    warns: [pool]
  - name: required affinity is ANDed into every term
    settings: {pods: {rules: [{requireNodes: pool=x}]}}
    pod: {spec: {affinity: {podAntiAffinity: {future: 1}, nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [*zoneA]}, {}, {matchExpressions: [*zoneB]}]}}}}}
    want: {pod: {spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [*zoneA, *poolIn]}, {}, {matchExpressions: [*zoneB, *poolIn]}]}}}}}}
  - name: preferred affinity
    settings: {pods: {rules: [{preferNodes: pool=x, preferWeight: 50}]}}
    want: {pod: {spec: {affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 50, preference: {matchExpressions: [*poolIn]}}]}}}}}
  - name: extended resources
    settings: {pods: {extendedResources: true}}
    pod: {spec: {containers: [{name: c, resources: {limits: {nvidia.com/gpu: "1", example.com/fpga: "0", cpu: "1", hugepages-2Mi: 2Mi}}}]}}
    want: {pod: {spec: {tolerations: ["nvidia.com/gpu:NoSchedule"]}}}
  - name: a custom resource's templates
    settings: {pods: {rules: [{tolerations: [*spot]}], customResources: [{group: kubeflow.org, kind: PyTorchJob, templates: "$.spec.pytorchReplicaSpecs.*.template"}]}}
    kind: PyTorchJob
    want: *gotSpot
