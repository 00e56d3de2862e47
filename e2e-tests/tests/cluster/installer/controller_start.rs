//! Tests that `apply` waits for the controller, and that the commands say why the controller does not start.

use std::time::{Duration, Instant};

use e2e_tests::cluster::controller::{BROKEN_IMAGE, NAMESPACE};
use e2e_tests::cluster::kubewarden::Kubewarden;
use e2e_tests::cluster::{Api, BackgroundLoop, ControlPlane, kyverno, pod};
use e2e_tests::{merged, yaml};
use serde_json::{Value, json};

use super::{APPLY, add_platform_policy, gated, taints_of};

const INVALID_IMAGE: &str = "127.0.0.1/broken:invalid";
const PULL_ERROR: &str = "ErrImagePull: manifest unknown";

fn gate_with_timeout() -> Value {
    yaml(
        "nodes: {gates: {name: warm, match: {labels: new}, readyWhen: {labels: warm}, taints: 'warm:NoSchedule', timeout: 5m}}",
    )
}

fn taints_of_a_new_node(api: &Api) -> Vec<String> {
    let node = yaml("{apiVersion: v1, kind: Node, metadata: {name: next, labels: {new: '1'}}}");
    taints_of(&api.try_create(&node, "?dryRun=All").unwrap()).into_iter().map(str::to_owned).collect()
}

/// Reports on the scheduled Pods that have a broken image, as a kubelet would.
fn start_kubelet(api: &Api) -> BackgroundLoop {
    let api = api.clone();
    BackgroundLoop::every(Duration::from_millis(200), move || {
        for pod in api.list("Pod", "", "app.kubernetes.io/component=placement-controller") {
            let [namespace, name] = ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap());
            let image = pod["spec"]["containers"][0]["image"].as_str().unwrap();
            let waiting = match image {
                INVALID_IMAGE => json!({"reason": "InvalidImageName", "message": "cannot parse the reference"}),
                BROKEN_IMAGE => json!({"reason": "ErrImagePull", "message": "manifest unknown"}),
                _ => continue,
            };
            // The Pod may be gone by now.
            if pod["metadata"]["deletionTimestamp"].is_string() {
                let _ =
                    api.send("DELETE", &format!("/api/v1/namespaces/{namespace}/pods/{name}?gracePeriodSeconds=0"), "");
            } else if pod["spec"]["nodeName"].is_string() {
                let container = json!({"name": "controller", "image": image, "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": waiting}});
                let status = json!({"status": {"containerStatuses": [container]}});
                let _ = api.try_patch("Pod", namespace, &format!("{name}/status"), &status);
            }
        }
    })
}

#[test]
fn on_each_engine_no_gate_depends_on_a_controller_that_cannot_start() {
    let plane = ControlPlane::start();
    kyverno::add_kinds(&plane);
    let (api, _kubewarden, _kyverno) = (&plane.api, Kubewarden::start(&plane, &["kubewarden"]), kyverno::start(&plane));
    api.add_node("old", &json!({}));
    let _kubelet = start_kubelet(api);
    for engine in ["native", "kubewarden --image a/b", "kyverno"] {
        let name = format!("--name {}", &engine[..4]);
        let apply = format!("{APPLY} {name} --engine {engine} --controller-image");
        let said = ["InvalidImageName: cannot parse the reference", "were not put in force"];
        plane
            .placement_with_settings(&format!("{apply} {INVALID_IMAGE} --force"), &gate_with_timeout())
            .expect(2, &said);
        assert!(taints_of_a_new_node(api).is_empty(), "{engine}");
        plane.placement(&format!("status {name}")).expect(1, &["the controller is not running", said[0]]);

        plane.placement(&format!("{apply} good/image")).expect(0, &[]);
        assert_eq!(taints_of_a_new_node(api).len(), usize::from(engine != "kyverno"));
        plane.placement(&format!("uninstall --yes {name}")).expect(0, &["removed"]);
    }
}

#[test]
fn an_old_replica_does_not_count_and_every_command_gives_the_kubelets_message() {
    let plane = ControlPlane::start();
    let (api, apply) = (&plane.api, format!("{APPLY} --controller-image"));
    plane
        .placement_with_settings(&format!("{apply} good/image --timeout 8s"), &gate_with_timeout())
        .expect(2, &["The scheduler cannot place Pod placement-controller/", "no nodes available", "add --force"]);
    assert!(taints_of_a_new_node(api).is_empty());
    plane
        .placement(&format!("{apply} good/image --force"))
        .expect(0, &["the controller is not running yet"])
        .expect_absent(&["in force"]);
    assert_eq!(taints_of_a_new_node(api), ["warm"]);

    api.add_node("held", &json!({"metadata": {"labels": {"new": "1"}}}));
    let _kubelet = start_kubelet(api);
    plane.placement(APPLY).expect(0, &["up to date"]);

    let mut two_gates = gate_with_timeout();
    let first = two_gates["nodes"]["gates"].take();
    two_gates["nodes"]["gates"] = json!([first, merged(first.clone(), &yaml("{name: b, taints: 'b:NoSchedule'}"))]);
    let start = Instant::now();
    plane
        .placement_with_settings(&format!("{apply} {BROKEN_IMAGE} --timeout 10m"), &two_gates)
        .expect(2, &[PULL_ERROR]);
    assert!(start.elapsed() < Duration::from_secs(300));
    assert_eq!(taints_of_a_new_node(api), ["warm"]);
    plane.placement("status").expect(1, &["the controller still runs with older settings", PULL_ERROR]);
    plane.placement("why node/held").expect(1, &[PULL_ERROR, "Fix the controller"]);
    let dump = plane.kubectl("get nodes,pods,deployments,mutatingadmissionpolicies -A -o json", "");
    plane.placement_with_input("why node/held -f -", &dump).expect(1, &[PULL_ERROR]);
}

#[test]
fn a_gate_that_needs_no_controller_works_while_apply_reports_the_refused_pod() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    let offender = pod("default", "helper", &json!({"spec": {"serviceAccountName": "placement-controller"}}));
    let expression = "object.spec.?serviceAccountName.orValue('') != 'placement-controller'";
    add_platform_policy(api, "no-helpers", "pods", expression, &offender);
    plane
        .placement_with_settings(&format!("{APPLY} --controller-image a/b"), &gated("warm:NoSchedule"))
        .expect(2, &["cannot create a Pod", "no-helpers", "do not need the controller"]);
    assert_eq!(taints_of_a_new_node(api), ["warm"]);
    assert!(api.list("Pod", NAMESPACE, "").is_empty());
}
