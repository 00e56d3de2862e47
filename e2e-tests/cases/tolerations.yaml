parts:
  - &spot "kubernetes.azure.com/scalesetpriority=spot:NoSchedule"
  - &notReady "node.kubernetes.io/not-ready:NoExecute/300"
  - &unreachable "node.kubernetes.io/unreachable:NoExecute/300"
  - &addSpot {pods: {rules: [{name: spot, tolerations: [*spot]}]}}
  - &gotSpot {pod: {spec: {tolerations: [*spot]}}}
  - &daemon {metadata: {ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: agent, uid: "2", controller: true}]}}
  - &everyTaint {pods: {rules: [{match: {namespaces: kube-system, workloads: [DaemonSet/kube-proxy, DaemonSet/nmi]}, tolerations: [CriticalAddonsOnly, ":NoExecute", ":NoSchedule"]}]}}
cases:
  - {name: empty settings change nothing, settings: {}, lookups: 0}
  - {name: a Pod gains the spot toleration, settings: *addSpot, want: *gotSpot, applied: spot, lookups: 0}
  - name: its own tolerations and the defaults stay, in order
    settings: *addSpot
    pod: {spec: {tolerations: [CriticalAddonsOnly, *notReady, *unreachable]}}
    want: {pod: {spec: {tolerations: [CriticalAddonsOnly, *notReady, *unreachable, *spot]}}}
  - {name: an empty list, settings: *addSpot, pod: {spec: {tolerations: []}}, want: *gotSpot}
  - name: present with the operator omitted
    settings: *addSpot
    pod: {spec: {tolerations: [{key: kubernetes.azure.com/scalesetpriority, value: spot, effect: NoSchedule}]}}
  - {name: covered by a wildcard, settings: *addSpot, pod: {spec: {tolerations: [{operator: Exists}]}}}
  - name: the same key with another value is added
    settings: {pods: {rules: [{tolerations: "team=b:NoSchedule"}]}}
    pod: {spec: {tolerations: ["team=a:NoSchedule"]}}
    want: {pod: {spec: {tolerations: ["team=a:NoSchedule", "team=b:NoSchedule"]}}}
  - name: keep lets the Pod's own key win
    settings: {pods: {rules: [{tolerations: ["team=b:NoSchedule", "x"], onConflict: keep}]}}
    pod: {spec: {tolerations: ["team=a:NoSchedule"]}}
    want: {pod: {spec: {tolerations: ["team=a:NoSchedule", "x"]}}}
  - name: an entry with another operator and unknown fields is kept
    settings: *addSpot
    pod: {spec: {tolerations: [&greater {key: sla, operator: Gt, value: "950", future: 1}]}}
    want: {pod: {spec: {tolerations: [*greater, *spot]}}}
  - name: a lasting toleration goes before a timed wildcard
    settings: {pods: {rules: [{tolerations: "dedicated=db:NoExecute"}]}}
    pod: {spec: {tolerations: [own, ":NoExecute/300"]}}
    want: {pod: {spec: {tolerations: [own, "dedicated=db:NoExecute", ":NoExecute/300"]}}}
  - name: a longer stay goes before the default
    settings: {pods: {rules: [{tolerations: "node.kubernetes.io/unreachable:NoExecute op=Exists for 3600s"}]}}
    pod: {spec: {tolerations: [*notReady, *unreachable]}}
    want: {pod: {spec: {tolerations: [*notReady, "node.kubernetes.io/unreachable:NoExecute/3600", *unreachable]}}}
  - name: replace shortens the failover time in place
    settings: &failover {pods: {rules: [{tolerations: "node.kubernetes.io/not-ready:NoExecute for 30s", onConflict: replace}]}}
    pod: {spec: {tolerations: [*notReady, *unreachable]}}
    want: {pod: {spec: {tolerations: ["node.kubernetes.io/not-ready:NoExecute/30", *unreachable]}}}
  - name: replace spares a DaemonSet's Pod
    settings: *failover
    object: *daemon
    pod: {spec: {tolerations: ["node.kubernetes.io/not-ready:NoExecute"]}}
  - name: extend cannot shorten the Pod's own time, and says what can
    settings: {pods: {rules: [{tolerations: "node.kubernetes.io/not-ready:NoExecute for 30s"}]}}
    pod: {spec: {tolerations: ["node.kubernetes.io/not-ready:NoExecute/600", *unreachable]}}
    warns: [replace]
  - name: the last replace rule owns its key and effect
    settings:
      pods:
        rules:
          - {name: first, tolerations: "team=a:NoSchedule", onConflict: replace}
          - {name: second, tolerations: "team=b:NoSchedule", onConflict: replace}
          - {name: third, tolerations: "team=c:NoSchedule"}
    pod: {spec: {tolerations: ["team=x:NoSchedule", own]}}
    want: {pod: {spec: {tolerations: ["team=b:NoSchedule", own]}}}
    applied: second
  - name: a wildcard is removed, and what it covered is added
    settings: &narrow {pods: {rules: [{name: narrow, removeTolerations: op=Exists, tolerations: [*spot]}]}}
    pod: {spec: {tolerations: [{operator: Exists}, ":PreferNoSchedule"]}}
    want: {pod: {spec: {tolerations: [":PreferNoSchedule", *spot]}}}
    applied: narrow
  - {name: a DaemonSet's Pod loses nothing, settings: *narrow, object: *daemon, pod: {spec: {tolerations: [{operator: Exists}]}}}
  - name: a removal takes every duration but one that a rule asks for
    settings: {pods: {rules: [{tolerations: "a:NoExecute for 30s"}, {removeTolerations: "a:NoExecute"}]}}
    pod: {spec: {tolerations: ["a:NoExecute/300", "a:NoExecute/30", own, "a:NoExecute"]}}
    want: {pod: {spec: {tolerations: ["a:NoExecute/30", own]}}}
  - name: text forms, as people type them
    settings: {pods: {rules: [{tolerations: " a=b:noschedule, c:NoExecute ,d=:NoSchedule,e=f"}]}}
    want: {pod: {spec: {tolerations: ["a=b:NoSchedule", "c:NoExecute", "d=:NoSchedule", "e=f"]}}}
  - name: object forms, as people type them
    settings: {pods: {rules: [{tolerations: [{Key: CriticalAddonsOnly, Value: true, Effect: NoSchedule}, {key: gpus, operator: equal, value: 8}]}]}}
    want: {pod: {spec: {tolerations: ["CriticalAddonsOnly=true:NoSchedule", "gpus=8"]}}}

  - name: kube-proxy's template tolerates every taint
    settings: *everyTaint
    kind: DaemonSet
    object: &kubeProxy {metadata: {name: kube-proxy, namespace: kube-system}}
    want: &gotEvery {pod: {spec: {tolerations: [CriticalAddonsOnly, ":NoExecute", ":NoSchedule"]}}}
  - {name: an add-on manager's revert is undone, settings: *everyTaint, kind: DaemonSet, object: *kubeProxy, old: *gotEvery, want: *gotEvery}
  - {name: a Deployment of the same name is not matched, settings: *everyTaint, kind: Deployment, object: *kubeProxy}
  - {name: a CronJob's template, settings: *addSpot, kind: CronJob, want: *gotSpot}
  - {name: a PodTemplate, settings: *addSpot, kind: PodTemplate, want: *gotSpot}
  - {name: an unrelated edit starts no rollout, settings: *addSpot, kind: Deployment, old: {object: {spec: {replicas: 2}}}}
  - name: rollout restart picks the toleration up
    settings: *addSpot
    kind: Deployment
    pod: {metadata: {annotations: {kubectl.kubernetes.io/restartedAt: "2026-01-01T00:00:00Z"}}}
    old: {pod: {metadata: {annotations: null}}}
    want: *gotSpot
  - name: a Deployment's ReplicaSet is left alone
    settings: *addSpot
    kind: ReplicaSet
    object: {metadata: {ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: "2", controller: true}]}}
  - {name: a new Job, settings: *addSpot, kind: Job, want: *gotSpot}
  - {name: an old Job can lose its finalizer, settings: *addSpot, kind: Job, old: {object: {metadata: {finalizers: [a]}}}}
  - {name: a Job can be applied again, settings: *addSpot, kind: Job, old: *gotSpot, want: *gotSpot}
  - {name: a Pending Pod is rescued by any write, settings: *addSpot, old: {}, want: *gotSpot}
  - {name: a bound Pod gains nothing, settings: *addSpot, pod: {spec: {nodeName: node-1}}, old: {}}
  - {name: a bound Pod can be applied again, settings: *addSpot, pod: {spec: {nodeName: node-1}}, old: *gotSpot, want: *gotSpot}
  - name: so can one whose failover time was replaced
    settings: *failover
    pod: {spec: {nodeName: node-1, tolerations: [*notReady, *unreachable]}}
    old: &shortened {pod: {spec: {tolerations: ["node.kubernetes.io/not-ready:NoExecute/30", *unreachable]}}}
    want: *shortened
  - name: an UPDATE loses only what the old Pod lacks, durations aside
    settings: {pods: {rules: [{removeTolerations: "op=Exists, a:NoExecute"}]}}
    pod: {spec: {nodeName: node-1, tolerations: ["a:NoExecute/60", {operator: Exists}]}}
    old: {pod: {spec: {tolerations: ["a:NoExecute/300"]}}}
    want: {pod: {spec: {tolerations: ["a:NoExecute/60"]}}}
  - name: an UPDATE adds nothing that covers an old entry
    settings: {pods: {rules: [{tolerations: "team:NoSchedule"}]}}
    pod: {spec: {tolerations: ["team=a:NoSchedule"]}}
    old: {}
  - {name: a mirror Pod, settings: *addSpot, object: {metadata: {annotations: {kubernetes.io/config.mirror: abc}}}}
  - {name: another kind, settings: *addSpot, kind: ConfigMap}
  - {name: the same kind in another group, settings: *addSpot, kind: Job, request: {kind: {group: batch.volcano.sh}}}
  - {name: a subresource, settings: *addSpot, old: {}, request: {subResource: status}}
  - {name: DELETE, settings: *addSpot, old: {}, request: {operation: DELETE, object: null}}
  - {name: an unreadable Pod is let through, settings: *addSpot, pod: {spec: {tolerations: 7}}, warns: [tolerations]}

  - name: a Pod is matched by its Deployment and labels
    settings: {pods: {rules: [{match: {namespaces: "kube-*", workloads: deployment/extension-*, labels: "app.kubernetes.io/name=extension-manager"}, tolerations: "CriticalAddonsOnly=true:NoSchedule"}]}}
    object:
      metadata:
        name: null
        generateName: extension-agent-5d9c7b-
        namespace: kube-system
        labels: {app.kubernetes.io/name: extension-manager, pod-template-hash: 5d9c7b}
        ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: extension-agent-5d9c7b, uid: "2", controller: true}]
    want: {pod: {spec: {tolerations: ["CriticalAddonsOnly=true:NoSchedule"]}}}
  - name: a CronJob's Job is matched by the CronJob's name
    settings: &nightly {pods: {rules: [{match: {workloads: CronJob/report}, tolerations: [*spot]}]}}
    kind: Job
    object: {metadata: {name: report-29000000}}
    want: *gotSpot
  - name: and so is its Pod
    settings: *nightly
    object: {metadata: {ownerReferences: [{apiVersion: batch/v1, kind: Job, name: report-29000000, uid: "2", controller: true}]}}
    want: *gotSpot
  - name: exclude wins
    settings: {pods: {rules: [{exclude: [{labels: {app: db}}, {labels: "app in (web, api)"}], tolerations: [*spot]}]}}
  - name: notin holds for a missing key
    settings: {pods: {rules: [{match: {labels: {matchExpressions: [{key: tier, operator: NotIn, values: [prod]}]}}, tolerations: [*spot]}]}}
    want: *gotSpot
  - name: a limit in an init container counts as a request
    settings: &gpu {pods: {rules: [{match: {requests: nvidia.com/gpu}, tolerations: [*spot]}]}}
    kind: StatefulSet
    pod: {spec: {initContainers: [{name: i, resources: {limits: {nvidia.com/gpu: "1"}}}]}}
    want: *gotSpot
  - {name: zero GPUs do not, settings: *gpu, pod: {spec: {containers: [{name: c, resources: {limits: {nvidia.com/gpu: "0"}}}]}}}
  - name: JSONPath reads a template as a Pod
    settings: {pods: {rules: [{match: {jsonPath: "$.spec.containers[?(@.image == 'web')]"}, tolerations: [*spot]}]}}
    kind: Deployment
    want: *gotSpot
  - {name: a JSONPath that selects false, settings: {pods: {rules: [{match: {jsonPath: $.spec.hostNetwork}, tolerations: [*spot]}]}}, pod: {spec: {hostNetwork: false}}}
  - {name: a JSONPath does not see tolerations, settings: {pods: {rules: [{match: {jsonPath: $..effect}, tolerations: [*spot]}]}}, pod: {spec: {tolerations: [*notReady]}}}

  - {name: a typo, settings: {pods: {rules: [{toleration: [a]}]}}, invalid: ["pods.rules[0]", tolerations]}
  - {name: every problem at once, settings: {pods: {rules: [{tolerations: ["a:NoSchedul"]}, {tolerations: [ok, "bad key:NoSchedule"]}]}}, invalid: ["pods.rules[0].tolerations[0]", NoSchedule, "pods.rules[1].tolerations[1]"]}
  - {name: seconds without NoExecute, settings: {pods: {rules: [{tolerations: [{key: a, operator: Exists, effect: NoSchedule, tolerationSeconds: 60}]}]}}, invalid: [NoExecute]}
  - {name: Exists with a value, settings: {pods: {rules: [{tolerations: [{key: a, operator: Exists, value: b}]}]}}, invalid: [Exists]}
  - {name: a wildcard for every workload, settings: {pods: {rules: [{tolerations: [op=Exists]}]}}, invalid: [allowWildcard]}
  - {name: a rule that does nothing, settings: {pods: {rules: [{name: idle}]}}, invalid: ["pods.rules[0]"]}
  - {name: an empty namespace list, settings: {pods: {rules: [{match: {namespaces: []}, tolerations: [a]}]}}, invalid: [namespaces]}
  - {name: a broken JSONPath, settings: {pods: {rules: [{match: {jsonPath: "$.spec[?("}, tolerations: [a]}]}}, invalid: [jsonPath]}
  - {name: a match on what a rule writes, settings: {pods: {rules: [{match: {jsonPath: $.spec.nodeSelector.pool}, tolerations: [a]}, {nodeSelector: {pool: a}}]}}, invalid: ["pods.rules[0]", nodeSelector]}
  - {name: a template path with an index, settings: {pods: {customResources: [{group: kubeflow.org, kind: PyTorchJob, templates: "$.spec.workers[0].template"}]}}, invalid: ["pods.customResources[0].templates"]}
