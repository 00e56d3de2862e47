//! Tests `dump` on a live cluster that is full of secrets.

use e2e_tests::cluster::{Api, CommandOutput, ControlPlane, eventually, namespaced_crd, pod, seconds_ago};
use e2e_tests::{items, yaml};
use policy_cluster::{Object, Origin};
use serde_json::{Value, json};

const MANIFESTS: &str = include_str!("manifests.yaml");
const SETTINGS: &str = "
pods: {rules: [{name: front, match: {annotations: tier=front}, tolerations: 'front:NoSchedule'}]}
nodes: {gates: [{name: driver, match: {labels: agentpool=gpu}, readyWhen: {labels: driver}, taints: 'driver:NoSchedule'}]}";

fn fingerprint(object: &Value) -> Option<String> {
    Object::from_value(object, ("", ""), "", Origin::default())?.template_fingerprint()
}

/// A Pod of the Fleet, whose container and probes have told the kubelet secrets.
fn add_talkative_pod(plane: &ControlPlane) {
    let uid = plane.kubectl("get fleet boats -n shop -o jsonpath={.metadata.uid}", "");
    let owner =
        json!({"apiVersion": "example.com/v1", "kind": "Fleet", "name": "boats", "uid": uid, "controller": true});
    let container = json!({"name": "main", "image": "boat", "env": [{"name": "KEY", "value": "hunter2-quoted"}]});
    let own =
        json!({"metadata": {"ownerReferences": [owner]}, "spec": {"nodeName": "apps-1", "containers": [container]}});
    let api = &plane.api;
    let uid = api.create(&pod("shop", "boat", &own))["metadata"]["uid"].take();
    api.expect_on("shop", "boat", "apps-1");
    let status = json!({
        "name": "main", "image": "boat", "imageID": "", "ready": false, "restartCount": 1,
        "state": {"waiting": {"reason": "RunContainerError", "message": "exec: hunter2-waiting: not found"}},
        "lastState": {"terminated": {"exitCode": 1, "message": "hunter2-termination"}},
    });
    api.patch("Pod", "shop", "boat/status", &json!({"status": {"containerStatuses": [status]}}));
    for (reason, message) in [
        ("Unhealthy", "Readiness probe failed: hunter2-output"),
        ("FailedMount", "MountVolume.SetUp failed\nMounting arguments: -o password=hunter2-mount"),
        ("FailedCreatePodSandBox", "KEY=hunter2-quoted is refused by https://policy.example/check?sig=hunter2-url"),
        ("Custom", "hunter2-event"),
    ] {
        api.create(&json!({
            "apiVersion": "v1", "kind": "Event", "metadata": {"name": reason.to_lowercase(), "namespace": "shop"},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": "shop", "name": "boat", "uid": uid},
            "type": "Warning", "reason": reason, "message": message, "lastTimestamp": seconds_ago(0),
        }));
    }
}

fn wait_for_rest(api: &Api) {
    let has_event = |kind: &str| {
        api.list("Event", "shop", "").iter().any(|it| it["involvedObject"]["kind"] == kind && it["type"] == "Warning")
    };
    eventually("the cluster is at rest", || {
        api.get("PodDisruptionBudget", "shop", "web")["status"]["currentHealthy"] == 3
            && api.get("Deployment", "shop", "web")["status"]["availableReplicas"] == 3
            && api.get("DaemonSet", "shop", "logs")["status"]["numberReady"] == 2
            && api.list("Pod", "shop", "").iter().all(|it| !items(&it["status"]["conditions"]).is_empty())
            && api.list("Pod", "shop", "").len() == 7
            && has_event("Pod")
    });
}

/// Without what says where an object was read, and how much time has passed.
fn essence(output: &CommandOutput) -> (i32, Value, &str) {
    fn strip(value: &mut Value) {
        match value {
            Value::Object(members) => members.retain(|key, it| (strip(it), !["origin", "seconds"].contains(&&**key)).1),
            Value::Array(items) => items.iter_mut().for_each(strip),
            Value::String(text) if text.contains(" ago") => text.retain(|it| !it.is_ascii_digit()),
            Value::String(text) => *text = text.replace(" --dump cluster.yaml", ""),
            _ => {}
        }
    }
    let mut answer = output.json();
    strip(&mut answer);
    (output.status, answer, &output.stderr)
}

#[test]
fn a_dump_has_no_secret_and_gives_the_answers_of_the_cluster() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    api.create(&namespaced_crd("example.com", "v1", "Fleet"));
    let of_pool = |pool| json!({"metadata": {"labels": {"agentpool": pool}, "annotations": {"key": "hunter2-node"}}});
    ["apps-1", "apps-2"].iter().for_each(|name| api.add_node(name, &of_pool("apps")));
    plane.placement_with_settings("apply -s settings.yaml --yes", &yaml(SETTINGS)).expect(0, &[]);
    api.add_node("gpu-1", &of_pool("gpu"));
    plane.kubectl("taint node gpu-1 repair:NoSchedule", "");
    api.run_pods();
    plane.kubectl("apply -f -", MANIFESTS);
    wait_for_rest(api);
    add_talkative_pod(&plane);

    let dump = plane.placement("dump").expect(0, &["Readiness probe failed", "kind: Fleet", "image: boat"]);
    let dump = dump.expect_absent(&["hunter2", "warning", "managedFields", "last-applied", "Secret", "ConfigMap"]);
    std::fs::write(plane.file("cluster.yaml"), &dump.stdout).unwrap();
    std::fs::write(plane.file("new.yaml"), "pods: {rules: {match: {namespaces: shop}, tolerations: repair}}").unwrap();
    std::fs::write(plane.file("changed.yaml"), MANIFESTS.replace("hunter2-environment", "another")).unwrap();
    for (question, word) in [
        ("why -A", "too little cpu"),
        ("why deployment/web -n shop", "problems"),
        ("why node/gpu-1", "kubectl-taint"),
        ("what-if drain apps-1 apps-2", "checker.example.com"),
        ("what-if taint nodes apps-1 apps-2 front:NoSchedule", "logs"),
        ("what-if apply -f changed.yaml", "fits"),
        ("what-if scale deployment/web -n shop --replicas max", "maxReplicas"),
        ("what-if upgrade -l agentpool=apps", "stopsAt"),
        ("what-if lose --each agentpool", "cases"),
        ("pools apps", "Fleet"),
        ("get", "tier=front"),
        ("explain", "front"),
        ("explain -n shop -s new.yaml", "pods.rules[0]"),
        ("diff -s new.yaml", "repair"),
    ] {
        let flag = if question.starts_with("explain") || question.starts_with("diff") { " --live" } else { "" };
        let live = plane.placement(&format!("{question}{flag} -o json"));
        let dumped = plane.placement(&format!("{question} --dump cluster.yaml --kubeconfig none -o json"));
        assert!(live.stdout.contains(word), "{question}: {live:?}");
        assert_eq!(essence(&dumped), essence(&live), "{question}");
    }

    let as_json = plane.placement("dump -o json").expect_absent(&["hunter2"]);
    plane.placement_with_input("pools --dump -", &as_json.stdout).expect(0, &["apps"]);
    let dumped = as_json.json()["items"].take();
    let workloads = MANIFESTS.split("---\n").map(yaml).filter(|it| fingerprint(it).is_some());
    let compared = workloads.inspect(|manifest| {
        let (kind, name) = (manifest["kind"].as_str().unwrap(), manifest["metadata"]["name"].as_str().unwrap());
        let in_dump = items(&dumped).iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name).unwrap();
        let stored = api.get(kind, "shop", name);
        assert_eq!(fingerprint(&stored), fingerprint(manifest), "{stored:#}");
        assert_eq!(fingerprint(in_dump), fingerprint(manifest), "{in_dump:#}");
    });
    assert_eq!(compared.count(), 5);

    // Only `why` reads the owners of custom kinds.
    plane.kubectl("delete clusterrolebinding custom", "");
    eventually("the permission is gone", || plane.placement("dump").stderr.contains("permission to list fleets"));
    let limited = plane.placement("dump").expect(0, &["Fleet: you do not have permission"]).stdout;
    plane.placement_with_input("what-if drain gpu-1 --dump -", &limited).expect(0, &[]).expect_absent(&["warning"]);
}
