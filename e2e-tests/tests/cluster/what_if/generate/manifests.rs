//! Generates the manifests of an `apply`.

use e2e_tests::cluster::kubelets::NEVER_READY;
use e2e_tests::cluster::provisioner::{DRIVER, ZONE};
use e2e_tests::{merged, yaml};
use serde_json::{Value, json};

use super::change::{Scene, any_other_count};
use super::workloads::{any_template, claim};
use super::{Dice, Mishap, Workload, policies};

const OTHER_KINDS: [&str; 3] = [
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: w0}, data: {replicas: '99'}}",
    "{apiVersion: v1, kind: Service, metadata: {name: w0}, spec: {clusterIP: None, selector: {app: w0}}}",
    "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: w0}, spec: {podSelector: {}}}",
];

/// Returns the workloads that change or are new, and all the manifests. Those of the workloads come last.
pub(super) fn any(dice: &mut Dice, scene: &Scene) -> (Vec<Workload>, Vec<Value>) {
    let (mut changed, mut unchanged, mut others) = (Vec::new(), Vec::new(), Vec::new());
    // A manifest does not show which fields another client has set, and `kubectl apply` keeps those.
    let is_patched = |name: &String| {
        scene.mishaps.iter().any(|it| matches!(it, Mishap::PartialUpdate { workload, .. } if workload == name))
    };
    for (index, old) in scene.workloads.iter().enumerate().filter(|(_, it)| it.kind != "Pod" && !is_patched(&it.name)) {
        if old.kind != "Job" && dice.percent(25) {
            changed.push(any_update(dice, scene.cluster, index, old.clone()));
        } else if dice.percent(40) {
            unchanged.push(without_replicas_by_chance(dice, old.object.clone()));
        }
    }
    let count = dice.pick(if changed.is_empty() { &[1, 1, 2] } else { &[0, 0, 1] });
    let new: Vec<_> =
        (0..count).map(|index| any_new(dice, scene.cluster, scene.workloads.len() + index, &mut others)).collect();
    if !new.is_empty() {
        others.extend(policies::any_budgets(dice, &new).into_iter().filter(|it| it["metadata"]["name"] != "shared"));
    }
    changed.extend(new);
    if dice.percent(20) {
        others.push(any_quota(dice, scene, &changed));
    }
    if dice.percent(10) && !has_limit_range(scene) {
        others.push(policies::limit_range(scene.cluster, "chart", policies::MAXIMUM));
    }
    others.extend(OTHER_KINDS.into_iter().filter(|_| dice.percent(50)).map(yaml));
    let mut manifests = [others, unchanged, changed.iter().map(|it| it.object.clone()).collect()].concat();
    // `helm template` leaves the namespace out.
    if dice.percent(50) {
        let patch = json!({"metadata": {"namespace": null}});
        manifests = manifests.into_iter().map(|it| merged(it, &patch)).collect();
    }
    (changed, manifests)
}

/// If two LimitRanges have a default for one resource, Kubernetes takes either.
fn has_limit_range(scene: &Scene) -> bool {
    let late = scene.mishaps.iter().filter_map(|it| if let Mishap::Create(object) = it { Some(object) } else { None });
    scene.surroundings.iter().chain(late).any(|it| it["kind"] == "LimitRange")
}

fn without_replicas_by_chance(dice: &mut Dice, object: Value) -> Value {
    if dice.percent(40) { merged(object, &json!({"spec": {"replicas": null}})) } else { object }
}

fn any_update(dice: &mut Dice, cluster: &str, index: usize, mut workload: Workload) -> Workload {
    let scales = workload.kind != "DaemonSet" && dice.percent(35);
    let spec = &mut workload.object["spec"]["template"]["spec"];
    match dice.random.u8(..if scales { 6 } else { 3 }) {
        0 => spec["containers"][0]["image"] = json!("pause:2"),
        1 => {
            workload.millicores = dice.pick(&[100, 750, 2000]);
            spec["containers"][0]["resources"]["requests"]["cpu"] = json!(format!("{}m", workload.millicores));
        }
        2 => *spec = any_template(dice, cluster, workload.kind, index, workload.millicores)["spec"].take(),
        _ => {}
    }
    if scales {
        workload.replicas = any_other_count(dice, workload.replicas);
        workload.object["spec"]["replicas"] = json!(workload.replicas);
    } else {
        workload.object = without_replicas_by_chance(dice, workload.object);
    }
    workload
}

/// Adds the classes and the claim that the workload needs to `others`.
fn any_new(dice: &mut Dice, cluster: &str, index: usize, others: &mut Vec<Value>) -> Workload {
    let mut workload = Workload::any(dice, cluster, index);
    let own = format!("{cluster}-{}", workload.name);
    if ["Deployment", "StatefulSet"].contains(&workload.kind) && dice.percent(40) {
        workload.replicas = dice.pick(&[1, 6, 10]);
        workload.object["spec"]["replicas"] = json!((workload.replicas > 1).then_some(workload.replicas));
    }
    // No manifest shows that a Pod will never turn Ready.
    let mut patch = json!({"metadata": {"labels": {NEVER_READY: null}}, "spec": {}});
    if dice.percent(20) {
        let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": own}});
        others.push(merged(class, &json!({"value": dice.pick(&[-5, 500, 3000])})));
        patch["spec"]["priorityClassName"] = json!(own);
    }
    if workload.kind == "Deployment" && dice.percent(35) {
        others.extend(any_claim(dice, &own, workload.replicas));
        patch["spec"]["volumes"] = json!([{"name": "shared", "persistentVolumeClaim": {"claimName": own}}]);
    }
    let patch = if workload.kind == "Pod" { patch } else { json!({"spec": {"template": patch}}) };
    workload.object = merged(workload.object, &patch);
    workload
}

/// A StorageClass for one zone, and a claim of it. Only a kubelet shows that several nodes cannot share a ReadWriteOnce
/// volume, so that mode is for one replica.
fn any_claim(dice: &mut Dice, name: &str, replicas: usize) -> [Value; 2] {
    let zones = json!([{"matchLabelExpressions": [{"key": ZONE, "values": [dice.pick(&["z0", "z0", "z1"])]}]}]);
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name},
        "provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer", "allowedTopologies": zones,
    });
    let mode = if replicas == 1 { "ReadWriteOnce" } else { dice.pick(&["ReadWriteMany", "ReadWriteOncePod"]) };
    let spec = merged(claim(name), &json!({"accessModes": [mode]}));
    [class, json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec})]
}

/// A quota that is close to what the namespace will need.
fn any_quota(dice: &mut Dice, scene: &Scene, changed: &[Workload]) -> Value {
    let kept = scene.workloads.iter().filter(|old| changed.iter().all(|it| it.name != old.name));
    let pods = |it: &Workload| if it.kind == "DaemonSet" { scene.nodes.len() } else { it.replicas };
    let (resource, unit, of_pod, slack): (_, _, fn(&Workload) -> usize, _) =
        if dice.percent(50) { ("pods", "", |_| 1, 1) } else { ("requests.cpu", "m", |it| it.millicores, 1000) };
    let needed: usize = kept.chain(changed).map(|it| pods(it) * of_pod(it)).sum();
    let hard = needed.saturating_add_signed(slack * dice.pick(&[-2, -1, 0, 1, 4]));
    let spec = json!({"hard": {resource: format!("{hard}{unit}")}});
    json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "chart"}, "spec": spec})
}
