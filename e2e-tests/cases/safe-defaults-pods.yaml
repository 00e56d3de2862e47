parts:
  - &notReady "node.kubernetes.io/not-ready:NoExecute/300"
  - &unreachable "node.kubernetes.io/unreachable:NoExecute/300"
  - &twoMinutes "node.kubernetes.io/unreachable:NoExecute/120"
  - &anHour "node.kubernetes.io/unreachable:NoExecute/3600"
  - &for120 "node.kubernetes.io/unreachable:NoExecute for 120s"
  - &for3600 "node.kubernetes.io/unreachable:NoExecute for 3600s"
  - &failover {pods: {rules: [{name: failover, tolerations: *for120}]}}
  - &defaults {spec: {tolerations: [*notReady, *unreachable]}}
  - &sooner {pod: {spec: {tolerations: [*notReady, *twoMinutes]}}}
  - &batch "pool=batch:NoSchedule"
  - &gpu {spec: {tolerations: ["sku=gpu:NoSchedule"]}}
  - &forTenants {match: {namespaceLabels: tenant}, tolerations: *batch}
  - &tenants {pods: {allowedTolerations: [*forTenants]}}
cases:
  # Kubernetes' defaults of 300 seconds
  - {name: a shorter time takes the place of the default, settings: *failover, pod: *defaults, want: *sooner, applied: failover, lookups: 0}
  - {name: a shorter time does so under keep, settings: {pods: {rules: [{tolerations: *for120, onConflict: keep}]}}, pod: *defaults, want: *sooner}
  - name: so does a shorter time among the namespace's default tolerations
    settings: {pods: {namespaceAnnotations: true}}
    cluster:
      - kind: Namespace
        metadata:
          name: shop
          annotations:
            scheduler.alpha.kubernetes.io/defaultTolerations: '[{"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 120}]'
    pod: *defaults
    want: *sooner
  - name: each default gives way in its own place
    settings: {pods: {rules: [{tolerations: [spot, *for120, "node.kubernetes.io/not-ready:NoExecute for 0s"]}]}}
    pod: {spec: {tolerations: [*notReady, own, *unreachable]}}
    want: {pod: {spec: {tolerations: ["node.kubernetes.io/not-ready:NoExecute/0", own, *twoMinutes, spot]}}}
  - name: a shorter time without an operator counts too
    settings: {pods: {rules: [{tolerations: {key: node.kubernetes.io/unreachable, effect: NoExecute, tolerationSeconds: 120}}]}}
    pod: *defaults
    want: {pod: {spec: {tolerations: [*notReady, "node.kubernetes.io/unreachable=:NoExecute/120"]}}}
  - name: a toleration with a value leaves the default, which alone tolerates the real taint
    settings: {pods: {rules: [{tolerations: "node.kubernetes.io/unreachable=x:NoExecute for 120s"}]}}
    pod: *defaults
    warns: [replace]
  - {name: a rule that does not match leaves the default, settings: {pods: {rules: [{match: {labels: app=db}, tolerations: *for120}, {tolerations: spot}]}}, pod: *defaults, want: {pod: {spec: {tolerations: [*notReady, *unreachable, spot]}}}}
  - name: a shorter time that stands behind the default is not added twice
    settings: *failover
    pod: {spec: {tolerations: [*notReady, *unreachable, *twoMinutes]}}
    want: *sooner
  - name: of two rules the longer time counts, as in a template
    settings: {pods: {rules: [{tolerations: *for120}, {tolerations: *for3600}]}}
    pod: *defaults
    want: {pod: {spec: {tolerations: [*notReady, *anHour, *twoMinutes]}}}
  - name: a default that a rule lists stays
    settings: {pods: {rules: [{tolerations: "node.kubernetes.io/unreachable:NoExecute for 300s"}, {tolerations: *for120, onConflict: keep}]}}
    pod: *defaults
  - name: a replace rule still owns the key
    settings: {pods: {rules: [{tolerations: *for120}, {tolerations: *for3600, onConflict: replace}]}}
    pod: *defaults
    want: {pod: {spec: {tolerations: [*notReady, *anHour]}}}
  - name: keep does not yield a longer time to the default
    settings: &keepAnHour {pods: {rules: [{tolerations: *for3600, onConflict: keep}]}}
    pod: *defaults
    want: {pod: {spec: {tolerations: [*notReady, *anHour, *unreachable]}}}
  - name: nor to the shorter time of a later rule
    settings: {pods: {rules: [{tolerations: *for3600, onConflict: keep}, {tolerations: *for120}]}}
    pod: *defaults
    want: {pod: {spec: {tolerations: [*notReady, *anHour, *twoMinutes]}}}
  - {name: keep yields to an earlier rule, settings: {pods: {rules: [{tolerations: *for120}, {tolerations: *for3600, onConflict: keep}]}}, pod: *defaults, want: *sooner}
  - {name: keep yields to the Pod's own time, settings: *keepAnHour, pod: {spec: {tolerations: [*notReady, *twoMinutes]}}}
  - {name: keep yields to 300 seconds in a template, settings: *keepAnHour, kind: Deployment, pod: *defaults}
  - {name: 300 seconds in a template are the author's own, settings: *failover, kind: Deployment, pod: *defaults, warns: [replace]}
  - {name: a template without them gains the shorter time, settings: *failover, kind: Deployment, want: {pod: {spec: {tolerations: [*twoMinutes]}}}}
  - name: a DaemonSet's Pod keeps the defaults
    settings: *failover
    object: {metadata: {ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: agent, uid: "2", controller: true}]}}
    pod: *defaults
  - {name: an existing Pending Pod keeps the defaults, settings: *failover, pod: *defaults, old: {}}
  - {name: a Pending Pod with the shorter time can be applied again, settings: *failover, pod: *defaults, old: *sooner, want: *sooner}
  - name: a bound Pod with the shorter time can be applied again
    settings: *failover
    pod: {spec: {nodeName: node-1, tolerations: [*notReady, *unreachable]}}
    old: *sooner
    want: *sooner
  - name: a Pod from before the rule can be applied again, and keeps the defaults
    settings: {pods: {rules: [{tolerations: [*for120, spot]}]}}
    pod: {spec: {nodeName: node-1, tolerations: [*notReady, *unreachable]}}
    old: &withSpot {pod: {spec: {tolerations: [*notReady, *unreachable, spot]}}}
    want: *withSpot

  # allowedTolerations, when the Namespace cannot be read
  - {name: a failed look-up is no way round a denying entry, settings: *tenants, pod: *gpu, rejected: [sku, "cannot read namespace", shop, "pods.allowedTolerations[0]"], warns: [shop], lookups: 1}
  - {name: nor for a template, settings: *tenants, kind: Deployment, pod: *gpu, rejected: [sku, shop], warns: [shop]}
  - name: nor when the exclusion is what cannot be decided
    settings: {pods: {allowedTolerations: [{exclude: [{namespaceLabels: trusted}], tolerations: []}]}}
    pod: *gpu
    rejected: [sku, shop]
    warns: [shop]
  - {name: what the entry allows passes with no look-up, settings: *tenants, pod: {spec: {tolerations: [*batch, *notReady]}}, lookups: 0}
  - name: what an entry that surely matches allows passes
    settings: {pods: {allowedTolerations: [*forTenants, {match: {labels: app=web}, tolerations: sku}]}}
    pod: *gpu
    lookups: 0
  - name: one undecided entry does not allow what another would reject
    settings: {pods: {allowedTolerations: [{match: {namespaceLabels: gpu}, tolerations: sku}, *forTenants]}}
    pod: *gpu
    rejected: [sku, "pods.allowedTolerations[1]"]
    warns: [shop]
  - name: a matching entry that only warns does not soften an undecided one
    settings: {pods: {allowedTolerations: [{tolerations: [], action: warn}, *forTenants]}}
    pod: *gpu
    rejected: [sku, shop]
    warns: [shop, sku]
  - name: an undecided entry that only warns rejects nothing
    settings: {pods: {allowedTolerations: [{match: {namespaceLabels: tenant}, tolerations: [], action: warn}]}}
    pod: *gpu
    warns: [shop]
  - {name: an old Pod can be edited while look-ups fail, settings: *tenants, pod: *gpu, old: {object: {metadata: {labels: {app: old}}}}, lookups: 0}
