//! Tests that `--live` keeps apart API groups with the same kind name, respects `-n`, and reads every installation.

use e2e_tests::cluster::{ControlPlane, namespaced_crd, pod, workload};
use e2e_tests::{items, yaml};
use serde_json::{Value, json};

const VOLCANO: &str = "batch.volcano.sh/v1alpha1";
const SETTINGS: &str = "
pods:
  rules: {name: spot, tolerations: 'spot:NoSchedule'}
  customResources: {group: batch.volcano.sh, kind: Job, templates: '$.spec.tasks.*.template'}
nodes:
  gates: {name: warm, readyWhen: {pods: {namespace: infra, labels: app=warmer}}, taints: 'warm:NoSchedule'}
";

fn add_volcano_job(plane: &ControlPlane, name: &str) {
    plane.api.create(&namespaced_crd("batch.volcano.sh", "v1alpha1", "Job"));
    plane.kubectl("wait --for condition=Established crd/jobs.batch.volcano.sh", "");
    let spec = json!({"tasks": [{"template": {"spec": {"containers": []}}}]});
    let job = json!({"apiVersion": VOLCANO, "kind": "Job", "metadata": {"name": name}, "spec": spec});
    plane.kubectl("create -n shop -f -", &job.to_string());
}

fn owned_by(api_version: &str, kind: &str, name: &str) -> Value {
    let owner = json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": "1", "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

/// Each item, as `namespace/kind.group/name`.
fn names(list: &Value) -> Vec<String> {
    let name = |it: &Value| format!("{}/{}.{}/{}", it["namespace"], it["kind"], it["group"], it["name"]);
    items(list).iter().map(|it| name(it).replace('"', "")).collect()
}

#[test]
fn live_commands_keep_groups_scope_and_installations_apart() {
    let plane = ControlPlane::start_api_server_only();
    let api = &plane.api;
    ["shop", "infra"].iter().for_each(|name| api.add_namespace(name, &json!({})));
    for node in ["cold", "warm"] {
        api.register(node, &json!({}));
        api.patch("Node", "", node, &json!({"spec": {"taints": [{"key": "spot", "effect": "NoSchedule"}]}}));
    }
    api.add_agent("infra", "warmer", "warm");
    api.report_ready("infra", "warm");
    api.create(&workload("Job", "shop", "train", &json!({})));
    add_volcano_job(&plane, "train");
    let json = |arguments: &str, status| {
        yaml(
            &plane.placement_with_settings(&format!("{arguments} -o json"), &yaml(SETTINGS)).expect(status, &[]).stdout,
        )
    };

    let jobs = ["shop/Job.batch/train", "shop/Job.batch.volcano.sh/train"];
    assert_eq!(names(&json("explain --live -s settings.yaml", 0)["workloads"]), ["infra/Pod./warm", jobs[0], jobs[1]]);
    let report = json("explain --live -s settings.yaml -n shop", 0);
    assert_eq!(names(&report["workloads"]), jobs);
    let waits: Vec<_> = items(&report["nodes"]).iter().map(|node| items(&node["wouldHoldIfNew"]).len()).collect();
    assert_eq!(waits, [1, 0], "the Ready Pod in infra counts for its node");
    // Kubernetes' own Job is not in `kinds`, so only its Pods are changed.
    assert_eq!(names(&json("diff --live -s settings.yaml -n shop", 1)["objects"]), jobs[1..]);
    assert_eq!(names(&json("diff --live -s settings.yaml -n default", 0)["objects"]), [""; 0]);

    api.create(&pod("shop", "of-batch", &owned_by("batch/v1", "Job", "train")));
    api.create(&pod("shop", "of-volcano", &owned_by(VOLCANO, "Job", "train")));
    assert_eq!(names(&json("why -n shop", 1)["problems"]), jobs);
    assert_eq!(names(&json("why job/train -n shop", 1)["problems"]), jobs[..1]);
    assert_eq!(names(&json("why job.batch.volcano.sh/train -n shop", 1)["problems"]), jobs[1..]);

    let rule = yaml("pods: {rules: {name: spot, match: {namespaces: shop}, tolerations: 'spot:NoSchedule'}}");
    plane.placement_with_settings("apply -s settings.yaml --yes --name rules", &rule).expect(0, &[]);
    let served = api.create(&pod("shop", "db-0", &owned_by("example.com/v1", "Database", "db")));
    assert!(items(&served["spec"]["tolerations"]).iter().any(|it| it["key"] == "spot"));
    plane
        .placement_with_settings("explain --live -s settings.yaml --fail-on no-nodes", &json!({}))
        .expect(1, &["Database shop/db loses 2 nodes: ", ". It has no other node"]);
    let guard = yaml("pods: {reservedTaints: {taint: 'spot:NoSchedule'}}");
    plane
        .placement_with_settings("diff --live -s settings.yaml --name guards -n shop", &guard)
        .expect(3, &["rejected: Pod shop/of-batch (in the cluster): ", "a guard of the installation \"guards\""]);
}
