//! Compares `why` with the real scheduler on WaitForFirstConsumer claims, topologies and attach limits.
//!
//! Scheduled Pods are not deleted, so that local volumes and attach limits run out.

use std::collections::BTreeMap;

use e2e_tests::cluster::{Api, ControlPlane, eventually, pod};
use e2e_tests::{announce, items, merged, seed, yaml};
use fastrand::Rng;
use serde_json::{Value, json};

const NODES: usize = 6;
const PODS: usize = 70;
const DRIVER: &str = "disk.example.com";
/// The name, provisioner and allowed zones of each StorageClass.
const CLASSES: [(&str, &str, &[&str]); 4] = [
    ("any", DRIVER, &[]),
    ("z0", DRIVER, &["z0"]),
    ("z12", DRIVER, &["z1", "z2"]),
    ("local", "kubernetes.io/no-provisioner", &[]),
];

fn volume(name: &str, (key, value): (&str, &Value), spec: &Value) -> Value {
    let terms = json!([{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]);
    let own = json!({"accessModes": ["ReadWriteOnce"], "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}});
    json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": merged(own, spec)})
}

fn add_storage(plane: &ControlPlane, random: &mut Rng) {
    let api = &plane.api;
    for n in 0..NODES {
        let name = format!("node-{n}");
        api.add_node(&name, &json!({"metadata": {"labels": {"zone": format!("z{}", n % 3)}}}));
        let drivers = json!([{"name": DRIVER, "nodeID": name, "allocatable": {"count": 1 + n % 4}}]);
        let limits = json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": drivers}});
        plane.kubectl("create -f -", &limits.to_string());
    }
    for (name, provisioner, zones) in CLASSES {
        let terms: Value =
            zones.iter().map(|zone| json!({"matchLabelExpressions": [{"key": "zone", "values": [zone]}]})).collect();
        let class = json!({"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer", "allowedTopologies": terms});
        api.create(&merged(
            class,
            &json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name}}),
        ));
    }
    for n in 0..10 {
        let (name, host) = (format!("local-{n}"), json!(format!("node-{}", random.usize(..NODES))));
        let spec = json!({"storageClassName": "local", "capacity": {"storage": format!("{}Gi", 1 + n % 3)}, "local": {"path": "/data"}});
        api.create(&volume(&name, ("kubernetes.io/hostname", &host), &spec));
        eventually("the volume is free", || api.get("PersistentVolume", "", &name)["status"]["phase"] == "Available");
    }
}

/// Does a CSI driver's work for a claim, once the scheduler has chosen its node.
fn provision(api: &Api, name: &str) {
    let claim = api.get("PersistentVolumeClaim", "default", name);
    let Some(node) = claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].as_str() else { return };
    let spec = json!({
        "storageClassName": claim["spec"]["storageClassName"], "capacity": claim["spec"]["resources"]["requests"],
        "claimRef": {"namespace": "default", "name": name, "uid": claim["metadata"]["uid"]}, "csi": {"driver": DRIVER, "volumeHandle": name},
    });
    if api.try_get("PersistentVolume", "", name).is_err() {
        api.create(&volume(name, ("zone", &api.node(node)["metadata"]["labels"]["zone"]), &spec));
    }
}

fn new_claim(api: &Api, name: String, random: &mut Rng) -> String {
    let (class, size) = (random.choice(CLASSES).unwrap().0, format!("{}Gi", random.usize(1..=3)));
    let spec = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
    api.create(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": "default"}, "spec": spec}));
    name
}

#[test]
fn why_says_that_a_pods_volumes_fit_exactly_when_the_scheduler_places_it() {
    let (plane, mut random) = (ControlPlane::start(), Rng::with_seed(seed()));
    let api = &plane.api;
    add_storage(&plane, &mut random);
    let (mut bound, mut placed, mut causes) = (Vec::new(), 0, BTreeMap::<_, usize>::new());
    for n in 0..PODS {
        let name = &format!("pod-{n}");
        let mut claims: Vec<_> =
            (0..random.usize(..=2)).map(|index| new_claim(api, format!("{name}-{index}"), &mut random)).collect();
        claims.extend(random.choice(&bound).filter(|_| claims.is_empty() || random.u8(..4) == 0).cloned());
        let volumes: Value =
            claims.iter().map(|it| json!({"name": it, "persistentVolumeClaim": {"claimName": it}})).collect();
        let pin = random.bool().then(|| json!({"kubernetes.io/hostname": format!("node-{}", random.usize(..NODES))}));
        // The scheduling gate keeps the Pod unscheduled until `why` has answered.
        api.create(&pod(
            "default",
            name,
            &json!({"spec": {"volumes": volumes, "nodeSelector": pin, "schedulingGates": [{"name": "wait"}]}}),
        ));
        let report = yaml(&plane.placement(&format!("why {name} -n default -o json")).expect(1, &[]).stdout);
        let obstacles: Vec<_> =
            items(&report["problems"][0]["obstacles"]).iter().filter(|it| it["reason"] != "schedulingGate").collect();
        let nodes = (0..NODES).map(|n| json!(format!("node-{n}")));
        let fitting: Vec<_> =
            nodes.filter(|node| obstacles.iter().all(|it| !items(&it["nodes"]).contains(node))).collect();
        for words in ["attach limit", "allowedTopologies", "no free volume", " needs zone"] {
            *causes.entry(words).or_default() += usize::from(obstacles.iter().any(|it| it.to_string().contains(words)));
        }

        let mut stored = api.patch("Pod", "default", name, &json!({"spec": {"schedulingGates": null}}));
        eventually("the scheduler has decided", || {
            claims.iter().for_each(|claim| provision(api, claim));
            stored = api.get("Pod", "default", name);
            stored["spec"]["nodeName"].is_string() || stored["status"]["conditions"][0]["reason"] == "Unschedulable"
        });
        let node = &stored["spec"]["nodeName"];
        assert!(
            if node.is_null() { fitting.is_empty() } else { fitting.contains(node) },
            "{name} fits {fitting:?}: {stored}\n{report}"
        );
        if node.is_null() {
            api.delete("Pod", "default", name);
        } else {
            placed += 1;
            bound.extend(claims);
        }
    }
    announce(&format!(
        "of {PODS} Pods with claims the scheduler placed {placed}, and why never differed; Pods with each cause: {causes:?}"
    ));
    assert!(causes.values().all(|count| *count >= 3) && (PODS / 5..PODS * 4 / 5).contains(&placed));
}
