# What an installation records on a Node, and what becomes of a hold when its gate is deleted or changed.
parts:
  - &a {key: a, effect: NoSchedule, timeAdded: "2000-01-01T00:00:00Z"}
  - &b {key: b, effect: NoSchedule, timeAdded: "2000-01-01T00:00:00Z"}
  - &warm {name: warm, readyWhen: {labels: warm}, taints: "a:NoSchedule"}
  - &byCordon {name: warm, readyWhen: {labels: warm}, cordon: true}
  - &ours {nodes: {installation: ours, gates: [*warm]}}
  - &none {nodes: {installation: ours}}
  - &labels {taints-and-tolerations/waiting: "true", held-by.taints-and-tolerations/ours: "true"}
  - &marks {taints-and-tolerations/waiting-for: warm, held-by.taints-and-tolerations/ours: "warm holds,warm taint a:NoSchedule"}
  - &held {metadata: {labels: *labels, annotations: *marks}, spec: {taints: [*a]}}
  - &claims {taints-and-tolerations/waiting-for: warm, taints-and-tolerations/cordoned-by: warm, held-by.taints-and-tolerations/ours: "warm holds,warm cordon"}
  - &cordoned {metadata: {labels: *labels, annotations: *claims}, spec: {unschedulable: true}}
  - &unmarked {labels: {taints-and-tolerations/waiting: null, held-by.taints-and-tolerations/ours: null}, annotations: null}
  - &free {object: {metadata: *unmarked, spec: {taints: null, unschedulable: null}}}
  - &onlyUnmarked {object: {metadata: *unmarked}}
  - &first {metadata: {labels: {taints-and-tolerations/waiting: "true"}, annotations: {taints-and-tolerations/waiting-for: warm}}, spec: {taints: ["a:NoSchedule"]}}
  - &ttl {metadata: {annotations: {node.alpha.kubernetes.io/ttl: "0"}}}
  - &woken {object: {metadata: {annotations: {node.alpha.kubernetes.io/ttl: null}}}}
  - &continuous {nodes: {gates: [{<<: *warm, mode: continuous}]}}
  - &released {metadata: {annotations: {taints-and-tolerations/released-by: warm}}}
  - &owns {"f:spec": {"f:unschedulable": {}}}
cases:
  - {name: a hold is recorded, settings: *ours, kind: Node, want: {object: *held}}
  - {name: a release leaves no mark, settings: *ours, kind: Node, pod: {metadata: {labels: {warm: "1"}}}, object: *held, old: {}, want: *free}
  - {name: a hold in the first format is recorded, settings: *ours, kind: Node, object: *first, old: {}, want: {object: *held}}
  - {name: a status report wakes such a node, settings: *ours, kind: Node, pod: *ttl, object: *first, old: {}, kubelet: true, request: {subResource: status}, want: *woken}

  - {name: a deleted gate's taint goes, settings: *none, kind: Node, object: *held, old: {}, want: *free, applied: warm}
  - {name: so does its cordon, settings: *none, kind: Node, object: *cordoned, old: {}, want: *free}
  - {name: a status report wakes the node for that, settings: *none, kind: Node, pod: *ttl, object: *held, old: {}, kubelet: true, request: {subResource: status}, want: *woken}
  - name: its waiting label goes, and other labels stay
    settings: *none
    kind: Node
    object: {<<: *held, metadata: {labels: {<<: *labels, state: cold, pool: a}, annotations: {<<: *marks, held-by.taints-and-tolerations/ours: "warm holds,warm taint a:NoSchedule,warm label state=cold,warm label pool=b"}}}
    old: {}
    want: {object: {metadata: {labels: {taints-and-tolerations/waiting: null, held-by.taints-and-tolerations/ours: null, state: null}, annotations: null}, spec: {taints: null}}}
  - name: a node that is being removed keeps the cordon
    settings: *none
    kind: Node
    pod: {spec: {taints: ["karpenter.sh/disrupted:NoSchedule"]}}
    object: *cordoned
    old: {}
    want: {object: {metadata: {labels: {taints-and-tolerations/waiting: null}, annotations: {taints-and-tolerations/waiting-for: null, held-by.taints-and-tolerations/ours: warm cordon}}}}
  - name: addTaints keeps the taint
    settings: {nodes: {installation: ours, addTaints: {match: {names: "*"}, taints: "a:NoSchedule"}}}
    kind: Node
    object: *held
    old: {}
    want: {object: {metadata: *unmarked, spec: {taints: ["a:NoSchedule"]}}}
  - {name: another installation leaves the hold alone, settings: {nodes: {installation: theirs}}, kind: Node, object: *held, old: {}}

  - name: a hold passes to a new taint
    settings: {nodes: {installation: ours, gates: [{<<: *warm, taints: "b:NoSchedule"}]}}
    kind: Node
    object: *held
    old: {}
    want: {object: {metadata: {annotations: {held-by.taints-and-tolerations/ours: "warm holds,warm taint b:NoSchedule"}}, spec: {taints: [*b]}}}
  - name: and to a renamed gate, in an AKS pool too
    settings: {nodes: {installation: ours, gates: [{<<: *warm, name: hot}]}}
    kind: Node
    pod: {metadata: {labels: {kubernetes.azure.com/cluster: c}}}
    object: *held
    old: {}
    want: {object: {metadata: {annotations: {taints-and-tolerations/waiting-for: hot, held-by.taints-and-tolerations/ours: "hot holds,hot taint a:NoSchedule"}}}}
  - {name: a status report wakes the node for the new name, settings: {nodes: {installation: ours, gates: [{<<: *warm, name: hot}]}}, kind: Node, pod: *ttl, object: *held, old: {}, kubelet: true, request: {subResource: status}, want: *woken}
  - {name: but not a node whose marks are right, settings: *ours, kind: Node, pod: *ttl, object: *held, old: {}, kubelet: true, request: {subResource: status}}
  - name: a hold passes to a gate with a new name and a new taint
    settings: &renamed {nodes: {installation: ours, gates: [{<<: *warm, name: hot, taints: "b:NoSchedule"}]}}
    kind: Node
    object: *held
    old: {}
    want: {object: {metadata: {annotations: {taints-and-tolerations/waiting-for: hot, held-by.taints-and-tolerations/ours: "hot holds,hot taint b:NoSchedule"}}, spec: {taints: [*b]}}}
  - name: but not to a gate that had left the node open
    settings: *renamed
    kind: Node
    object: {<<: *held, metadata: {labels: *labels, annotations: {<<: *marks, held-by.taints-and-tolerations/ours: "warm holds,warm taint a:NoSchedule,hot open"}}}
    old: {}
    want: *free
  - name: nor to a new gate that would evict
    settings: {nodes: {installation: ours, gates: [{<<: *warm, name: hot, taints: "b:NoExecute", allowEviction: true}]}}
    kind: Node
    object: *held
    old: {}
    want: *free
  - {name: a hold that was lifted by hand does not pass, settings: *renamed, kind: Node, object: {metadata: {labels: *labels, annotations: *marks}}, old: {object: *held}, want: *onlyUnmarked}
  - name: a cordon passes to a taint
    settings: *ours
    kind: Node
    object: *cordoned
    old: {}
    want: {object: {metadata: {annotations: {<<: *marks, taints-and-tolerations/cordoned-by: null}}, spec: {taints: [*a], unschedulable: null}}}
  - name: and to a renamed gate
    settings: {nodes: {installation: ours, gates: [{<<: *byCordon, name: hot}]}}
    kind: Node
    object: *cordoned
    old: {}
    want: {object: {metadata: {annotations: {taints-and-tolerations/waiting-for: hot, taints-and-tolerations/cordoned-by: hot, held-by.taints-and-tolerations/ours: "hot holds,hot cordon"}}}}

  - name: a gate with the same name in another installation does not cancel the hold
    settings: {nodes: {installation: theirs, gates: [{<<: *warm, match: {labels: gpu}, taints: "b:NoSchedule"}]}}
    kind: Node
    object: *held
    old: {}
  - name: nor does its release lift the cordon
    settings: {nodes: {installation: theirs, gates: [{<<: *byCordon, readyWhen: {names: "*"}}]}}
    kind: Node
    pod: {metadata: {labels: {held-by.taints-and-tolerations/theirs: "true"}, annotations: {held-by.taints-and-tolerations/theirs: "warm holds,warm cordon"}}}
    object: *cordoned
    old: {}
    want: {object: {metadata: {labels: {held-by.taints-and-tolerations/theirs: null}, annotations: {held-by.taints-and-tolerations/theirs: null}}}}
  - name: nor does its clean-up
    settings: {nodes: {installation: theirs}}
    kind: Node
    pod: {metadata: {labels: {held-by.taints-and-tolerations/theirs: "true"}, annotations: {held-by.taints-and-tolerations/theirs: "warm holds,warm cordon"}}}
    object: *cordoned
    old: {}
    want: {object: {metadata: {labels: {held-by.taints-and-tolerations/theirs: null}, annotations: {held-by.taints-and-tolerations/theirs: null}}}}

  - {name: a mark lifts no taint that lacks the stamp, settings: *none, kind: Node, object: &forged {<<: *held, spec: {taints: ["a:NoSchedule"]}}, old: {}, want: *onlyUnmarked}
  - {name: not even the taint of a gate, settings: {nodes: {installation: ours, gates: [{<<: *warm, match: {labels: gpu}}]}}, kind: Node, object: *forged, old: {}, want: *onlyUnmarked}
  - {name: a client that drops the stamp does not lose the hold, settings: *ours, kind: Node, pod: {metadata: {labels: {kubernetes.azure.com/cluster: c}}}, object: *forged, old: {object: *held}, want: {object: *held}}
  - name: a mark removes no label that a kubelet may not set
    settings: *none
    kind: Node
    object: {metadata: {labels: {<<: *labels, node-restriction.kubernetes.io/pool: a}, annotations: {held-by.taints-and-tolerations/ours: "gone label node-restriction.kubernetes.io/pool=a"}}}
    old: {}
    want: *onlyUnmarked
  - name: a claim that came apart from the cordon lifts nothing
    settings: *none
    kind: Node
    pod: {metadata: {managedFields: [{manager: kubectl, operation: Update, apiVersion: v1, fieldsType: FieldsV1, fieldsV1: *owns}]}}
    object: *cordoned
    old: {}
    want: *onlyUnmarked
  - name: a cordon that another manager has applied is not lifted
    settings: {nodes: {gates: [*byCordon]}}
    kind: Node
    pod: {metadata: {labels: {warm: "1"}, managedFields: [{manager: drainer, operation: Apply, apiVersion: v1, fieldsType: FieldsV1, fieldsV1: *owns}]}}
    object: {metadata: {labels: {taints-and-tolerations/waiting: "true"}, annotations: {taints-and-tolerations/waiting-for: warm, taints-and-tolerations/cordoned-by: warm}}, spec: {unschedulable: true}}
    old: {}
    want: *onlyUnmarked

  - {name: a released node stays open, settings: *continuous, kind: Node, object: *released, old: {}}
  - {name: until it has been ready once, settings: *continuous, kind: Node, pod: {metadata: {labels: {warm: "1"}}}, object: *released, old: {}, want: {object: {metadata: {annotations: null}}}}
  - {name: a status report that finds it ready wakes it, settings: *continuous, kind: Node, pod: {metadata: {labels: {warm: "1"}, annotations: {node.alpha.kubernetes.io/ttl: "0"}}}, object: *released, old: {}, kubelet: true, request: {subResource: status}, want: *woken}
  - name: an update that names the gate in released-by ends the hold
    settings: *continuous
    kind: Node
    pod: *released
    object: *first
    old: {object: {metadata: {annotations: {taints-and-tolerations/released-by: null}}}}
    want: {object: {metadata: {labels: {taints-and-tolerations/waiting: null}, annotations: {taints-and-tolerations/waiting-for: null}}, spec: {taints: null}}}
  - {name: a name that a kubelet left there does not, settings: *continuous, kind: Node, pod: *released, object: *first, old: {}, want: {object: {metadata: {annotations: {taints-and-tolerations/released-by: null}}}}}

  - {name: an installation's name must fit in a label, settings: {nodes: {installation: "Ours/1"}}, invalid: [nodes.installation, "Ours/1"]}
  - {name: no match may read the record, settings: {nodes: {gates: [{<<: *warm, match: {labels: held-by.taints-and-tolerations/ours}}]}}, invalid: [held-by, can change]}
