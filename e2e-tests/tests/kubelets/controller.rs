//! The controller as a Pod, from the image that `make push-controller` builds.

use e2e_tests::cluster::controller::NAMESPACE;
use e2e_tests::cluster::{eventually, pod};
use e2e_tests::{merged, yaml};
use serde_json::{Value, json};

use crate::cluster::{APPLY, Cluster, FIRST_NODE, REGISTRY};
use crate::objects::{expect_running, has_condition, sleeper_for, taints};

const LABELS: &str = "app.kubernetes.io/component=placement-controller";
pub const TAINT: &str = "example.com/network:NoSchedule";

/// A gate that only the controller or the waker can open.
pub fn gate_on_pods() -> Value {
    let ready_when = json!({"pods": {"namespace": "default", "labels": "app=network"}});
    let gate = yaml("{name: network, match: {labels: gated}, toleratedBy: [{labels: app=network}]}");
    json!({"nodes": {"gates": [merged(gate, &json!({"readyWhen": ready_when, "taints": [TAINT]}))]}})
}

on_kubelets![
    on_native_the_controller_runs_as_a_pod_and_releases_a_node,
    apply_fails_with_the_kubelets_message_if_the_image_cannot_be_pulled,
];

fn on_native_the_controller_runs_as_a_pod_and_releases_a_node(cluster: &Cluster) {
    let apply = format!("{APPLY} --controller-image {}", cluster.controller_image);
    cluster.plane.placement_with_settings(&apply, &gate_on_pods()).expect(0, &["in force"]);
    expect_controller(cluster, NAMESPACE);
    add_held_node(cluster, "gated-native");
    start_awaited_pod(cluster, "gated-native");
    cluster.plane.placement("status").expect(0, &["No problem was found."]);
    cluster.remove_node("gated-native");
    cluster.plane.placement("uninstall --yes").expect(0, &[]);
}

fn apply_fails_with_the_kubelets_message_if_the_image_cannot_be_pulled(cluster: &Cluster) {
    let image = format!("{REGISTRY}/controller:missing");
    let apply = format!("{APPLY} --controller-image {image}");
    let message = format!("{image}: not found");
    cluster
        .plane
        .placement_with_settings(&apply, &gate_on_pods())
        .expect(2, &["the controller does not start", &message]);
    cluster.add_node("without-controller", &["gated=true".to_owned()]);
    assert_eq!(taints(&cluster.api.node("without-controller")), [""; 0], "nothing could release this node");
    cluster.remove_node("without-controller");
    cluster.plane.placement("uninstall --yes").expect(0, &[]);
}

/// Waits until the kubelet has pulled the pushed image, and the controller passes its readiness probe.
pub fn expect_controller(cluster: &Cluster, namespace: &str) {
    let name = expect_running(&cluster.api, namespace, LABELS, FIRST_NODE)["metadata"]["name"].take();
    let get = || cluster.api.get("Pod", namespace, name.as_str().unwrap());
    eventually("the controller is Ready", || has_condition(&get(), "Ready"));
    let container = &get()["status"]["containerStatuses"][0];
    assert_eq!((&container["image"], &container["restartCount"]), (&json!(cluster.controller_image), &json!(0)));
}

pub fn add_held_node(cluster: &Cluster, node: &str) {
    cluster.add_node(node, &["gated=true".to_owned()]);
    assert_eq!(taints(&cluster.api.node(node)), [TAINT]);
}

/// Starts the Pod that `gate_on_pods` waits for, and waits until the node is released.
pub fn start_awaited_pod(cluster: &Cluster, node: &str) {
    cluster.api.create(&pod("default", "network", &sleeper_for(node)));
    eventually("the node is released", || taints(&cluster.api.node(node)).is_empty());
}
