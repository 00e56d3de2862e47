//! Each of the scheduler's filters, for the Pod `web` and the node `a`.

use policy_analysis::{Obstacle, Scope, diagnose};

use crate::snapshot_of;

/// Each row has the Pod's spec, the other objects, and words of its only obstacle; none if it fits.
#[track_caller]
fn check(always: &str, rows: &[(&str, &str, &str)]) {
    for (spec, objects, expected) in rows {
        let node = if format!("{always}{objects}").contains("v1 Node a:") { "" } else { "v1 Node a:" };
        let snapshot = snapshot_of(&format!("v1 Pod web: spec: {{{spec}}}\n{node}\n{always}\n{objects}"));
        let findings = diagnose(&snapshot, &[], &Scope::default(), None).unwrap().findings;
        let judged = findings.iter().find(|it| it.workload.identity.name == "web").unwrap();
        let candidate = judged.nodes.iter().max_by_key(|it| it.is_node_pool).unwrap();
        let causes: Vec<_> = candidate.causes.iter().map(|it| Obstacle::of(it).message()).collect();
        let is_right =
            causes.len() == usize::from(!expected.is_empty()) && causes.iter().all(|it| it.contains(expected));
        assert!(is_right, "{spec} with {objects}: wanted {expected:?}, got {causes:?}");
    }
}

#[test]
fn the_node_itself() {
    let tainted = "v1 Node a: spec: {taints: [{key: t, effect: NoSchedule}]}";
    let affinity = "affinity: {nodeAffinity: {REQUIRED: {nodeSelectorTerms: [{matchExpressions: [{key: host, operator: NotIn, values: [a]}]}]}}}";
    check(
        "",
        &[
            ("", "", ""),
            ("", tainted, "taint t:NoSchedule"),
            ("tolerations: [{key: t, operator: Exists}]", tainted, ""),
            ("", "v1 Node a: spec: {unschedulable: true}", "cordon"),
            ("", "v1 Node a: status: {conditions: [{type: Ready, status: 'False'}]}", "not-ready"),
            ("nodeSelector: {host: b}", "", "nodeSelector host=b"),
            (affinity, "", "affinity host"),
            ("schedulingGates: [{name: g}]", "", "scheduling gate g"),
            ("", "v1 Node a: metadata: {labels: {eks.amazonaws.com/compute-type: fargate}}", "Fargate"),
        ],
    );
}

#[test]
fn other_pods() {
    let (one_cpu, port) = (
        "containers: [{resources: {requests: {cpu: 1}}}]",
        "containers: [{ports: [{containerPort: 1, hostPort: 80}]}]",
    );
    let on_a = |spec: &str, rest: &str| {
        format!("v1 Pod db: metadata: {{labels: {{app: db}}}}, spec: {{nodeName: a, {spec}}}, {rest}")
    };
    let term = "{REQUIRED: [{topologyKey: host, labelSelector: {matchLabels: {app: db}}}]}";
    let (near, away) = (format!("affinity: {{podAffinity: {term}}}"), format!("affinity: {{podAntiAffinity: {term}}}"));
    let spread = "topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}]";
    check(
        "",
        &[
            (one_cpu, &on_a(one_cpu, ""), ""),
            (one_cpu, &on_a("containers: [{resources: {limits: {cpu: 2}}}]", ""), "other Pods take the rest"),
            (
                one_cpu,
                &on_a(one_cpu, "status: {containerStatuses: [{allocatedResources: {cpu: 2}}]}"),
                "too little cpu",
            ),
            ("", "v1 Node a: status: {allocatable: {pods: 0}}", "no room for more pods"),
            (port, &on_a(port, ""), "taken by Pod shop/db"),
            (&near, "", "no Pod that matches the affinity"),
            (&near, &on_a("", ""), ""),
            (&away, &on_a("", ""), "away from Pod shop/db"),
            (spread, "", "the node lacks this label"),
        ],
    );
}

const CLAIMS: &str = "volumes: [{persistentVolumeClaim: {claimName: c}}]";

#[test]
fn a_claim_that_needs_its_volume_first() {
    let claim = |class: &str| format!("v1 PersistentVolumeClaim c: spec: {{{class}}}");
    let no_driver = claim("storageClassName: now") + "\nstorage.k8s.io/v1 CSINode a:";
    let failed = claim("storageClassName: now")
        + "\nv1 Event e: involvedObject: {kind: PersistentVolumeClaim, name: c}, reason: ProvisioningFailed, message: disk quota";
    check(
        "storage.k8s.io/v1 StorageClass now: provisioner: d",
        &[
            (CLAIMS, "v1 PersistentVolumeClaim other:", "the claim does not exist"),
            (CLAIMS, "v1 PersistentVolumeClaim other: metadata: {namespace: elsewhere}", ""),
            (CLAIMS, &claim(""), "no default class"),
            (CLAIMS, &claim("storageClassName: ''"), "no free volume"),
            (CLAIMS, &claim("storageClassName: typo"), "StorageClass typo does not exist"),
            (CLAIMS, &no_driver, "no node has a CSI driver of that name"),
            (CLAIMS, &failed, "disk quota"),
        ],
    );
}

#[test]
fn a_claim_that_waits_for_its_pod() {
    let class = |members: &str| {
        format!("storage.k8s.io/v1 StorageClass s: volumeBindingMode: WaitForFirstConsumer, {members}\n")
    };
    let local = |spec: &str| {
        class("provisioner: kubernetes.io/no-provisioner")
            + &format!("v1 PersistentVolume v: spec: {{storageClassName: s, {spec}}}")
    };
    let only = |host| {
        class(&format!(
            "provisioner: d, allowedTopologies: [{{matchLabelExpressions: [{{key: host, values: [{host}]}}]}}]"
        ))
    };
    let limited = |count| {
        class("provisioner: d")
            + &format!("storage.k8s.io/v1 CSINode a: spec: {{drivers: [{{name: d, allocatable: {{count: {count}}}}}]}}")
    };
    let with_capacity = class("provisioner: d") + "storage.k8s.io/v1 CSIDriver d: spec: {storageCapacity: true}\n";
    let room = "storage.k8s.io/v1 CSIStorageCapacity r: storageClassName: s, capacity: 2Gi, nodeTopology: {}";
    check(
        "v1 PersistentVolumeClaim c: spec: {storageClassName: s, resources: {requests: {storage: 2Gi}}}",
        &[
            (CLAIMS, &only("a"), ""),
            (CLAIMS, &only("b"), "allowedTopologies of StorageClass s needs host=b"),
            (CLAIMS, &local("capacity: {storage: 2Gi}"), ""),
            (CLAIMS, &local("capacity: {storage: 1Gi}"), "no free volume"),
            (CLAIMS, &local("capacity: {storage: 2Gi}, claimRef: {namespace: shop, name: other}"), "no free volume"),
            (CLAIMS, &limited(1), ""),
            (CLAIMS, &limited(0), "attach limit for d is 0"),
            (CLAIMS, &with_capacity, "too little free capacity"),
            (CLAIMS, &(with_capacity.clone() + room), ""),
        ],
    );
}

#[test]
fn devices() {
    let (claims, asks) =
        ("resourceClaims: [{resourceClaimName: c}]", "containers: [{resources: {limits: {example.com/gpu: 1}}}]");
    let slice = |node, driver| {
        format!(
            "resource.k8s.io/v1 ResourceSlice s: spec: {{nodeName: {node}, driver: {driver}, pool: {{name: p}}, devices: [{{name: one}}]}}\n"
        )
    };
    let taken = "resource.k8s.io/v1 ResourceClaim other: status: {allocation: {devices: {results: [{driver: d, pool: p, device: one}]}}}";
    let always = "resource.k8s.io/v1 DeviceClass gpu: spec: {extendedResourceName: example.com/gpu, selectors: [{cel: {expression: device.driver == 'd'}}]}
                  resource.k8s.io/v1 ResourceClaim c: spec: {devices: {requests: [{exactly: {deviceClassName: gpu}}]}}
                  resource.k8s.io/v1 ResourceClaim typo: spec: {devices: {requests: [{deviceClassName: gup}]}}";
    check(
        always,
        &[
            (claims, &slice("a", "d"), ""),
            (claims, &slice("b", "d"), "no ResourceSlice"),
            (claims, &slice("a", "other"), "no ResourceSlice"),
            (claims, &(slice("a", "d") + taken), "0 are free"),
            ("resourceClaims: [{resourceClaimName: gone}]", "", "does not exist"),
            ("resourceClaims: [{resourceClaimName: typo}]", "", "DeviceClass gup does not exist"),
            (asks, &slice("a", "d"), ""),
            (asks, &slice("b", "d"), "no ResourceSlice"),
        ],
    );
}

#[test]
fn a_node_pool() {
    let pool = |spec: &str| format!("karpenter.sh/v1 NodePool p: spec: {{template: {{spec: {{{spec}}}}}}}");
    let in_zones = pool("requirements: [{key: zone, operator: In, values: [one, two]}]");
    check(
        "",
        &[
            ("", &pool("taints: [{key: t, effect: NoSchedule}]"), "taint t"),
            ("", &pool("startupTaints: [{key: t, effect: NoSchedule}]"), ""),
            ("nodeSelector: {zone: two, kubernetes.io/arch: arm64, karpenter.sh/nodepool: p}", &in_zones, ""),
            ("nodeSelector: {zone: three}", &in_zones, "zone=three"),
            ("nodeSelector: {team: a}", &in_zones, "team=a"),
            ("", "karpenter.sh/v1 NodePool p: spec: {limits: {cpu: 8}}, status: {resources: {cpu: 8}}", "limit on cpu"),
        ],
    );
}
