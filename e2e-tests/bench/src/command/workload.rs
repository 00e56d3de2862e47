//! Generates one Deployment or StatefulSet, with its Pods, volumes and budget.

use fastrand::Rng;
use serde_json::{Value, json};

use super::cluster::{Cluster, DISK, HOST, NODE_SIZE, POOL, REQUIRED, Size, ZONE, taint_of};

const MILLICORES: [usize; 11] = [50, 100, 100, 200, 250, 250, 500, 500, 750, 1000, 1500];
/// Every fortieth workload has one of these.
const FAULTS: [Fault; 5] = [Fault::Taint, Fault::Size, Fault::Selector, Fault::Zones, Fault::Claim];

/// Why some of a workload's Pods are Pending.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Taint,
    Size,
    Selector,
    Zones,
    Claim,
}

pub fn add(cluster: &mut Cluster, pool: &str, number: usize) {
    let (app, fault) = (format!("{pool}-app-{number}"), (number % 40 == 7).then(|| FAULTS[number / 40 % 5]));
    let random = &mut cluster.random.fork();
    let is_stateful = fault == Some(Fault::Claim) || random.f64() < 0.12;
    let namespace = if pool == "system" { "kube-system".to_owned() } else { pick(random, &cluster.namespaces) };
    let millicores = if fault == Some(Fault::Size) { 2 * NODE_SIZE.millicores } else { pick(random, &MILLICORES) };
    let size = Size { millicores, mebibytes: 64 * random.usize(1..=2 + millicores / 10) };
    let wanted = match fault {
        Some(Fault::Zones) => 3,
        Some(_) => 0,
        // A Pareto distribution: most workloads are small, and a few are very large.
        None => ((2.0 / (1.0 - random.f64()).powf(1.0 / 1.3)) as usize - 1).min(200),
    };
    let mut nodes: Vec<_> = cluster.places(pool, size, wanted).into_iter().map(Some).collect();
    let (ready, mut spec) = (nodes.len(), pod_spec(random, &app, pool, size, fault));
    nodes.resize(ready + fault.map_or(0, |_| random.usize(1..=3)), None);

    let tier = pick(random, &["web", "api", "worker", "data"]);
    let labels = json!({"app": app, "app.kubernetes.io/part-of": namespace, "tier": tier});
    let mut metadata = json!({"name": app, "namespace": namespace, "labels": labels});
    let mut body = replicated(&labels, &spec, nodes.len(), ready);
    if is_stateful {
        body["spec"]["podManagementPolicy"] = "Parallel".into();
        body["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": claim_spec(fault)}]);
        metadata["ownerReferences"] = cluster.add("apps/v1", "StatefulSet", metadata.clone(), body);
    } else {
        let deployment = cluster.add("apps/v1", "Deployment", metadata.clone(), body);
        let old_revisions = std::iter::repeat_n((0, 0), random.usize(0..=2));
        for (replicas, ready) in old_revisions.chain([(nodes.len(), ready)]) {
            let revision = format!("{:010x}", random.u64(..1 << 40));
            (metadata["name"], metadata["ownerReferences"]) = (format!("{app}-{revision}").into(), deployment.clone());
            metadata["labels"]["pod-template-hash"] = revision.into();
            let body = replicated(&metadata["labels"], &spec, replicas, ready);
            metadata["ownerReferences"] = cluster.add("apps/v1", "ReplicaSet", metadata.clone(), body);
        }
    }

    let owner = metadata["name"].as_str().unwrap().to_owned();
    for (number, node) in nodes.iter().enumerate() {
        metadata["name"] = format!("{owner}-{number}").into();
        if is_stateful {
            spec["volumes"] = json!([add_volume(cluster, &format!("data-{owner}-{number}"), &namespace, *node, fault)]);
        }
        cluster.add_pod(metadata.clone(), spec.clone(), *node, size);
    }
    if ready > 1 && random.f64() < 0.4 {
        let desired = nodes.len() - usize::from(random.f64() >= 0.03);
        let budget = json!({
            "spec": {"minAvailable": desired, "selector": {"matchLabels": {"app": app}}},
            "status": {"currentHealthy": ready, "desiredHealthy": desired, "disruptionsAllowed": ready.saturating_sub(desired)},
        });
        cluster.add("policy/v1", "PodDisruptionBudget", json!({"name": app, "namespace": namespace}), budget);
    }
}

fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

fn pod_spec(random: &mut Rng, app: &str, pool: &str, size: Size, fault: Option<Fault>) -> Value {
    let (class, priority) = match random.usize(..100) {
        ..15 => ("batch", -10),
        15..75 => ("normal", 0),
        75..95 => ("high", 1000),
        _ => ("critical", 100_000),
    };
    let mut spec = json!({"containers": containers(app, size), "priorityClassName": class, "priority": priority});
    let (own, taint) = (json!({"matchLabels": {"app": app}}), taint_of(pool));
    if fault.is_some() || taint.is_some() || random.f64() < 0.4 {
        let selected = match fault {
            Some(Fault::Taint) => "spot",
            Some(Fault::Selector) => "retired",
            _ => pool,
        };
        spec["nodeSelector"] = json!({POOL: selected});
    }
    if let Some(mut toleration) = taint.filter(|_| fault != Some(Fault::Taint)) {
        toleration["operator"] = "Equal".into();
        spec["tolerations"] = json!([toleration]);
    }
    if fault == Some(Fault::Zones) || random.f64() < 0.3 {
        let term = json!({"labelSelector": own, "topologyKey": if fault == Some(Fault::Zones) { ZONE } else { HOST }});
        spec["affinity"]["podAntiAffinity"] = if fault.is_some() || random.bool() {
            json!({REQUIRED: [term]})
        } else {
            json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": term}]})
        };
    }
    if random.f64() < 0.3 {
        let when = pick(random, &["DoNotSchedule", "ScheduleAnyway"]);
        spec["topologySpreadConstraints"] =
            json!([{"labelSelector": own, "maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": when}]);
    }
    spec
}

/// Adds a claim, and its disk if the Pod has a node. Returns the Pod's volume.
fn add_volume(cluster: &mut Cluster, name: &str, namespace: &str, node: Option<usize>, fault: Option<Fault>) -> Value {
    let (metadata, mut claim) = (json!({"name": name, "namespace": namespace}), claim_spec(fault));
    if let Some(node) = node {
        claim["volumeName"] = format!("pvc-{name}").into();
        let in_zone = json!({"key": ZONE, "operator": "In", "values": [cluster.nodes[node].zone]});
        let disk = json!({
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "32Gi"},
            "storageClassName": "disk",
            "csi": {"driver": DISK, "volumeHandle": name},
            "claimRef": metadata,
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [in_zone]}]}},
        });
        let body = json!({"spec": disk, "status": {"phase": "Bound"}});
        cluster.add("v1", "PersistentVolume", json!({"name": claim["volumeName"]}), body);
    }
    let phase = if node.is_some() { "Bound" } else { "Pending" };
    cluster.add("v1", "PersistentVolumeClaim", metadata, json!({"spec": claim, "status": {"phase": phase}}));
    json!({"name": "data", "persistentVolumeClaim": {"claimName": name}})
}

fn claim_spec(fault: Option<Fault>) -> Value {
    let class = if fault == Some(Fault::Claim) { "retired" } else { "disk" };
    json!({"accessModes": ["ReadWriteOnce"], "storageClassName": class, "resources": {"requests": {"storage": "32Gi"}}})
}

pub fn containers(app: &str, size: Size) -> Value {
    let requests = size.as_resources();
    let resources = json!({"requests": requests, "limits": {"memory": requests["memory"]}});
    json!([{"name": "main", "image": format!("example.azurecr.io/{app}:1.0"), "resources": resources}])
}

/// The selector and the template of a workload.
pub fn outer_spec(labels: &Value, pod_spec: &Value) -> Value {
    let (mut selector, mut spec) = (labels.clone(), pod_spec.clone());
    selector.as_object_mut().unwrap().retain(|key, _| key == "app" || key == "pod-template-hash");
    spec.as_object_mut().unwrap().remove("priority");
    json!({"selector": {"matchLabels": selector}, "template": {"metadata": {"labels": labels}, "spec": spec}})
}

fn replicated(labels: &Value, pod_spec: &Value, replicas: usize, ready: usize) -> Value {
    let mut spec = outer_spec(labels, pod_spec);
    spec["replicas"] = replicas.into();
    json!({"spec": spec, "status": {"replicas": replicas, "readyReplicas": ready}})
}
