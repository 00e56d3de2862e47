# Rules that interact with each other, and unusual objects.
parts:
  - &addA {pods: {rules: {name: a, tolerations: a}}}
  - &gotA {pod: {spec: {tolerations: [a]}}}
  - &reserved {pods: {reservedTaints: {taint: "gpu:NoSchedule"}}}
  - &annotations {pods: {namespaceAnnotations: true}}
  - &onlyA [{kind: Namespace, metadata: {name: shop, annotations: {scheduler.alpha.kubernetes.io/tolerationsWhitelist: '[{"key": "a", "operator": "Exists"}]'}}}]
  - &training {group: kubeflow.org, kind: PyTorchJob, templates: ["$.spec.pytorchReplicaSpecs.*.template", "$.spec.pytorchReplicaSpecs.Worker.template", "$.spec.extra[*]"]}
  - &cordons {name: a, mode: continuous, readyWhen: {labels: a}, cordon: true}
  - &byPod {name: a, readyWhen: {pods: {namespace: games, labels: "app=warmer, !old"}}, taints: "a:NoSchedule"}
  - &held {metadata: {labels: {taints-and-tolerations/waiting: "true"}, annotations: {taints-and-tolerations/waiting-for: a}}, spec: {taints: ["a:NoSchedule"]}}
  - &warmer {kind: Pod, metadata: {namespace: games, labels: {app: warmer}}, spec: {nodeName: node-1}, status: {conditions: [{type: Ready, status: "True"}]}}
cases:
  - {name: a lasting toleration never jumps a longer one, settings: {pods: {rules: {tolerations: "a:NoExecute for 60s"}}}, pod: {spec: {tolerations: ["a=x:NoExecute/10", "a=z:NoExecute"]}}, want: {pod: {spec: {tolerations: ["a=x:NoExecute/10", "a=z:NoExecute", "a:NoExecute/60"]}}}}
  - {name: applied lists only what acted, settings: {pods: {rules: [{name: one, tolerations: a}, {name: idle, tolerations: a}, {removeTolerations: b}]}}, pod: {spec: {tolerations: [b]}}, want: *gotA, applied: "one,pods.rules[2]"}
  - {name: the last replace rule owns a selector key, settings: {pods: {rules: [{nodeSelector: {p: a}, onConflict: replace}, {name: last, nodeSelector: {p: b}, onConflict: replace}, {nodeSelector: {p: c}}]}}, pod: {spec: {nodeSelector: {p: x}}}, want: {pod: {spec: {nodeSelector: {p: b}}}}, applied: last}
  - {name: an expression is there whatever the order of its values, settings: {pods: {rules: {requireNodes: "p in (a,b)"}}}, pod: {spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: p, operator: In, values: [b, a]}]}]}}}}}}
  - {name: a ReplicaSet without an owner, settings: *addA, kind: ReplicaSet, want: *gotA}
  - {name: a Job's own edit is not undone, settings: *addA, kind: Job, pod: {spec: {tolerations: [b]}}, old: *gotA}
  - {name: a Pod is put back by a rule that reads nodeName, settings: {pods: {rules: {exclude: {jsonPath: $.spec.nodeName}, nodeSelector: {p: a}}}}, pod: {spec: {nodeName: node-1}}, old: &selected {pod: {spec: {nodeSelector: {p: a}}}}, want: *selected}
  - {name: no look-up for a rule that the Pod satisfies, settings: {pods: {rules: {match: {namespaceLabels: x}, tolerations: a}}}, pod: {spec: {tolerations: [a]}}, lookups: 0}
  - {name: nor for one whose toleration is covered, settings: {pods: {rules: [{match: {namespaceLabels: x}, tolerations: "a=b", nodeSelector: {p: q}}, {match: {labels: x}, removeTolerations: a}]}}, pod: {spec: {tolerations: [a], nodeSelector: {p: q}}}, lookups: 0}
  - {name: nor with nothing to remove, settings: {pods: {rules: {match: {namespaceLabels: x}, removeTolerations: op=Exists}}}, lookups: 0}
  - {name: nor to remove what another rule asks for, settings: {pods: {rules: [{match: {namespaceLabels: x}, removeTolerations: a}, {tolerations: a}]}}, pod: {spec: {tolerations: [a]}}, lookups: 0}
  - {name: nor for steering on an UPDATE, settings: {pods: {rules: {match: {namespaceLabels: x}, requireNodes: a}}}, old: {}, lookups: 0}
  - {name: a timed toleration that is there draws no warning, settings: {pods: {rules: {tolerations: "a:NoExecute for 60s"}}}, pod: {spec: {tolerations: ["a:NoExecute/600", "a:NoExecute/60"]}}}
  - {name: a bound Pod regains what it got while unbound, settings: {pods: {rules: [{exclude: {jsonPath: $.spec.nodeName}, tolerations: a=b}, {tolerations: a}]}}, pod: {spec: {nodeName: node-1}}, old: &both {pod: {spec: {tolerations: [a=b, a]}}}, want: *both}
  - {name: a bound Pod regains a toleration while it gains another, settings: {pods: {rules: {tolerations: a}}}, pod: {spec: {nodeName: node-1, tolerations: [own]}}, old: {pod: {spec: {tolerations: [a]}}}, want: {pod: {spec: {tolerations: [own, a]}}}}
  - {name: an empty value reserves every value, settings: {pods: {reservedTaints: {taint: {key: a, value: "", effect: NoSchedule}}}}, pod: {spec: {tolerations: [a=b]}}, rejected: [reserved]}
  - {name: no look-up when an exclusion decides, settings: {pods: {rules: {match: {namespaceLabels: x}, exclude: {labels: app}, tolerations: a}}}, lookups: 0}
  - {name: an allow that cannot be decided does not allow, settings: {pods: {reservedTaints: {taint: "a:NoSchedule", allow: {namespaceLabels: x}}}}, pod: {spec: {tolerations: [a]}}, rejected: ["a:NoSchedule"], warns: [shop]}

  - {name: an unreadable Pod under a guard, settings: *reserved, pod: {spec: {tolerations: [{key: 7}]}}, rejected: ["spec.tolerations[0].key"]}
  - {name: an unreadable mirror Pod under a guard, settings: *reserved, object: {metadata: {annotations: {kubernetes.io/config.mirror: ""}}}, pod: {spec: {tolerations: 7}}}
  - {name: an unreadable template is named by its path, settings: *addA, kind: CronJob, pod: {spec: {nodeSelector: []}}, warns: [spec.jobTemplate.spec.template.spec.nodeSelector]}
  - {name: an UPDATE without an old object, settings: *addA, request: {operation: UPDATE}, warns: [oldObject]}
  - {name: an old stay may be shortened under a guard, settings: &timed {pods: {reservedTaints: {taint: "a:NoExecute"}}}, pod: {spec: {nodeName: node-1, tolerations: ["a:NoExecute/5"]}}, old: {pod: {spec: {tolerations: ["a:NoExecute/60"]}}}}
  - {name: but not lengthened, settings: *timed, pod: {spec: {nodeName: node-1, tolerations: ["a:NoExecute"]}}, old: {pod: {spec: {tolerations: ["a:NoExecute/60"]}}}, rejected: ["a:NoExecute"]}
  - {name: a DaemonSet's template may have what its Pods get, settings: *annotations, cluster: *onlyA, kind: DaemonSet, pod: &cordonProof {spec: {tolerations: ["node.kubernetes.io/unschedulable:NoSchedule"]}}}
  - {name: a Deployment's may not, settings: *annotations, cluster: *onlyA, kind: Deployment, pod: *cordonProof, rejected: [unschedulable]}
  - {name: the whitelist spares an extended resource, settings: *annotations, cluster: *onlyA, pod: {spec: {tolerations: ["a.com/b:NoSchedule"], containers: [{resources: {limits: {a.com/b: 1}}}]}}}
  - {name: a malformed whitelist rejects, settings: *annotations, cluster: [{kind: Namespace, metadata: {name: shop, annotations: {scheduler.alpha.kubernetes.io/tolerationsWhitelist: "{}"}}}], rejected: [shop, tolerationsWhitelist]}
  - {name: a default that the API server would refuse is not added, settings: *annotations, cluster: [{kind: Namespace, metadata: {name: shop, annotations: {scheduler.alpha.kubernetes.io/defaultTolerations: '[{"key": "a b"}]'}}}], warns: [defaultTolerations]}
  - {name: an unknown field in a Namespace's list is ignored, settings: *annotations, cluster: [{kind: Namespace, metadata: {name: shop, annotations: {scheduler.alpha.kubernetes.io/defaultTolerations: '[{"key": "a", "operator": "Exists", "why": 1}]'}}}], want: *gotA}
  - {name: in its whitelist too, settings: *annotations, cluster: [{kind: Namespace, metadata: {name: shop, annotations: {scheduler.alpha.kubernetes.io/tolerationsWhitelist: '[{"key": "a", "operator": "Exists", "why": 1}]'}}}], pod: {spec: {tolerations: [a]}}}
  - {name: no look-up where the entries that surely match allow all, settings: {pods: {allowedTolerations: [{tolerations: a}, {match: {namespaceLabels: x}, tolerations: []}]}}, pod: {spec: {tolerations: [a]}}, lookups: 0}
  - {name: an entry that cannot be decided still denies, settings: {pods: {allowedTolerations: {match: {namespaceLabels: x}, tolerations: []}}}, pod: {spec: {tolerations: [a]}}, rejected: [shop], warns: [shop]}
  - {name: one denying entry is enough, settings: {pods: {allowedTolerations: [{tolerations: [], action: warn}, {tolerations: b}]}}, pod: {spec: {tolerations: [a]}}, rejected: ["allowedTolerations[1]"]}
  - {name: an unreadable Pod under a list that denies, settings: {pods: {allowedTolerations: {tolerations: []}}}, pod: {spec: {tolerations: 7}}, rejected: [spec.tolerations]}
  - {name: a malformed node selector, settings: {pods: {namespaceAnnotations: true, onNamespaceError: deny}}, cluster: [{kind: Namespace, metadata: {name: shop, annotations: {scheduler.alpha.kubernetes.io/node-selector: pool}}}], rejected: [node-selector]}
  - name: a new image is not refused for the namespace's default
    settings: {pods: {namespaceAnnotations: true, reservedTaints: {taint: "gpu:NoSchedule"}}}
    cluster: [{kind: Namespace, metadata: {name: shop, annotations: {scheduler.alpha.kubernetes.io/defaultTolerations: '[{"key": "gpu", "operator": "Exists"}]'}}}]
    kind: Deployment
    old: {pod: {spec: {containers: []}}}
    warns: [gpu]

  - name: each of a custom resource's templates changes once
    settings: {pods: {rules: {tolerations: a}, customResources: *training}}
    kind: PyTorchJob
    object: {spec: {pytorchReplicaSpecs: {Master: {template: {spec: {}}}, Idle: {}}, extra: [{spec: {}}]}}
    want: {<<: *gotA, object: {spec: {pytorchReplicaSpecs: {Master: {template: {spec: {tolerations: [a]}}}}, extra: [{spec: {tolerations: [{key: a, operator: Exists}]}}]}}}
  - {name: a custom resource is only put back, settings: {pods: {rules: {tolerations: a}, customResources: *training}}, kind: PyTorchJob, old: {pod: {spec: {containers: []}}}}
  - {name: a malformed one can be repaired under a guard, settings: &guarded {pods: {reservedTaints: {taint: "z:NoSchedule"}, customResources: *training}}, kind: PyTorchJob, old: &malformed {pod: {spec: {tolerations: [{key: a, value: true}]}}}}
  - {name: or lose its finalizer, <<: *malformed, settings: *guarded, kind: PyTorchJob, old: {object: {metadata: {finalizers: [a]}}}}

  - {name: a stale claim does not make a pool's taint the gate's, settings: {nodes: {gates: {name: a, readyWhen: {names: "*"}, taints: "a:NoSchedule", cordon: true, adopt: false}}}, kind: Node, object: {metadata: {annotations: {taints-and-tolerations/cordoned-by: a}}, spec: {unschedulable: true, taints: ["a:NoSchedule"]}}, old: {object: {spec: {unschedulable: null}}}, want: {object: {metadata: {annotations: null}}}}
  - {name: a node is not leaving by a taint that was stripped, settings: {nodes: {removeTaints: {taints: karpenter.sh/disrupted}, gates: {<<: *cordons, readyWhen: {names: "*"}}}}, kind: Node, object: {metadata: {annotations: {taints-and-tolerations/cordoned-by: a}}, spec: {unschedulable: true, taints: ["karpenter.sh/disrupted:NoSchedule"]}}, want: {object: {metadata: {annotations: null}, spec: {unschedulable: null, taints: null}}}}
  - {name: a wake names only the gate that needs it, settings: {nodes: {gates: [*cordons, {<<: *cordons, name: b, readyWhen: {names: "*"}, labels: {ready: {b: c}}}]}}, kind: Node, kubelet: true, object: {metadata: {annotations: {node.alpha.kubernetes.io/ttl: "0"}}}, old: {}, want: {object: {metadata: {annotations: null}}}, applied: a}
  - {name: marks are put in order, settings: {nodes: {gates: *byPod}}, kind: Node, pod: *held, object: {metadata: {annotations: {taints-and-tolerations/waiting-for: "z, a,a"}}}, old: {}, want: {object: {metadata: {annotations: {taints-and-tolerations/waiting-for: "a,z"}}}}, applied: nodes.gates, warns: [cannot list Pods]}
  - {name: a rule and a gate of one name are named once, settings: {pods: {rules: {name: a, tolerations: b}}, nodes: {gates: {<<: *byPod, toleratedBy: {labels: app}}}}, want: {pod: {spec: {tolerations: [b, "a:NoSchedule"]}}}, applied: a}
  - name: a second gate joins the claim
    settings: {nodes: {gates: [{<<: *cordons, name: b}, *cordons]}}
    kind: Node
    want: {object: {metadata: {labels: {taints-and-tolerations/waiting: "true"}, annotations: {taints-and-tolerations/waiting-for: "a,b", taints-and-tolerations/cordoned-by: "a,b"}}, spec: {unschedulable: true}}}
    applied: "b,a"
  - {name: without gates the marks are left alone, settings: {nodes: {addTaints: {match: {names: x}, taints: "a:NoSchedule"}}}, kind: Node, object: {metadata: {annotations: {taints-and-tolerations/cordoned-by: a}}}, old: {}}
  - {name: wake can be turned off, settings: {nodes: {gates: *cordons, wake: false}}, kind: Node, kubelet: true, object: {metadata: {annotations: {node.alpha.kubernetes.io/ttl: "0"}}}, old: {}}
  - {name: a JSONPath does not see a map that holds only marks, settings: {nodes: {gates: {name: a, readyWhen: {jsonPath: $.metadata.annotations}, taints: "a:NoSchedule"}}}, kind: Node, want: {object: *held}}
  - {name: a JSONPath reads the stored status, settings: {nodes: {gates: {name: a, readyWhen: {jsonPath: $.status.phase}, taints: "a:NoSchedule"}}}, kind: Node, object: {<<: *held, status: {phase: x}}, old: {object: {status: null}}}
  - {name: a terminating Pod does not release, settings: {nodes: {gates: *byPod}}, kind: Node, object: *held, old: {}, cluster: [{<<: *warmer, metadata: {namespace: games, labels: {app: warmer}, deletionTimestamp: "2026-01-01T00:00:00Z"}}]}
  - {name: nor one that the selector excludes, settings: {nodes: {gates: *byPod}}, kind: Node, object: *held, old: {}, cluster: [{<<: *warmer, metadata: {namespace: games, labels: {app: warmer, old: "1"}}}]}
  - {name: two gates share one look-up, settings: {nodes: {gates: [*byPod, {<<: *byPod, name: b, taints: "b:NoSchedule"}]}}, kind: Node, object: {metadata: {labels: {taints-and-tolerations/waiting: "true"}, annotations: {taints-and-tolerations/waiting-for: "a,b"}}, spec: {taints: ["a:NoSchedule", "b:NoSchedule"]}}, old: {}, cluster: [], lookups: 1}
  - {name: an empty toleratedBy lets nothing pass, settings: {nodes: {gates: {<<: *byPod, toleratedBy: []}}}, object: {metadata: {namespace: games, labels: {app: warmer}}}}

  - {name: on AKS a stale writer's taint goes once the gate has timed out, settings: &timing {nodes: {gates: {name: a, readyWhen: {labels: a}, taints: "a:NoSchedule, b:NoSchedule", timeout: 1m}}}, kind: Node, pod: &oldOnAks {metadata: {creationTimestamp: "2020-01-01T00:00:00Z", labels: {kubernetes.azure.com/cluster: c}}}, object: {spec: {taints: ["a:NoSchedule"]}}, old: {object: {spec: {taints: null}}}, want: {object: {spec: {taints: null}}}}
  - {name: but not beside one that is stored, settings: *timing, kind: Node, pod: *oldOnAks, object: {spec: {taints: ["a:NoSchedule", "b:NoSchedule"]}}, old: {object: {spec: {taints: ["b:NoSchedule"]}}}}
  - {name: nor where the gate is told not to adopt, settings: {nodes: {gates: {name: a, readyWhen: {names: "*"}, taints: "a:NoSchedule", adopt: false}}}, kind: Node, object: {spec: {taints: ["a:NoSchedule"]}}, old: {object: {spec: {taints: null}}}}
  - {name: skip does not lift a pool's taint, settings: *timing, kind: Node, pod: *oldOnAks, object: {metadata: {annotations: {taints-and-tolerations/skip: "true"}}, spec: {taints: ["a:NoSchedule"]}}, old: {}}
  - {name: a lasting taint does not make a lift by hand a stale copy, settings: {nodes: {addTaints: {match: {names: "*"}, taints: "z:NoSchedule"}, gates: {name: a, readyWhen: {labels: a}, taints: "a:NoSchedule"}}}, kind: Node, pod: *held, object: {spec: {taints: null}}, old: {object: *held}, want: {object: {metadata: {labels: {taints-and-tolerations/waiting: null}, annotations: null}, spec: {taints: ["z:NoSchedule"]}}}}
  - {name: a stale copy that overwrites a value does not lift a gate, settings: {nodes: {gates: {name: a, readyWhen: {labels: a}, taints: "a:NoSchedule"}}}, kind: Node, pod: *held, object: {spec: {taints: ["z=2:NoSchedule"]}}, old: {object: {spec: {taints: ["z=1:NoSchedule", "a:NoSchedule"]}}}, want: {object: {spec: {taints: ["z=2:NoSchedule", "a:NoSchedule"]}}}}
