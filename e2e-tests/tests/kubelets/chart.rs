//! The chart's hooks and its controller. The waker runs in the test of the gate presets.

use e2e_tests::cluster::eventually;
use e2e_tests::merged;
use serde_json::{Value, json};

use crate::cluster::{Cluster, RELEASE};
use crate::controller::{TAINT, add_held_node, expect_controller, gate_on_pods, start_awaited_pod};
use crate::objects::{expect_completed_job, taints};

fn with_controller(cluster: &Cluster, settings: Value) -> Value {
    merged(settings, &json!({"controller": {"image": cluster.controller_image}}))
}

on_kubelets![
    the_hooks_complete_and_uninstall_stops_while_a_node_is_held,
    the_check_hook_stops_settings_that_only_the_module_can_refuse,
];

fn the_hooks_complete_and_uninstall_stops_while_a_node_is_held(cluster: &Cluster) {
    let (api, node) = (&cluster.api, "gated-chart");
    let earlier_events = api.list("Event", "kubewarden", "");
    cluster.helm_install(&with_controller(cluster, gate_on_pods())).expect(0, &[]);
    expect_completed_job(api, &format!("{RELEASE}-check"), &earlier_events);
    expect_controller(cluster, "kubewarden");
    let probe = json!({"kind": "Node", "metadata": {"name": "probe", "labels": {"gated": "true"}}});
    eventually("the gate acts", || taints(&api.try_create(&probe, "?dryRun=All").unwrap()).contains(&TAINT.to_owned()));
    add_held_node(cluster, node);

    cluster.helm_uninstall().expect(1, &[node, "kubectl placement release"]);
    assert_eq!(taints(&api.node(node)), [TAINT]);
    // The installation is still there to release the node.
    start_awaited_pod(cluster, node);
    cluster.helm_uninstall().expect(0, &[]);
    expect_completed_job(api, &format!("{RELEASE}-release-nodes-first"), &earlier_events);
    cluster.remove_node(node);
}

fn the_check_hook_stops_settings_that_only_the_module_can_refuse(cluster: &Cluster) {
    let rule = json!({"match": {"jsonPath": "$.spec[?(@.a[?(@.b = 1)])]"}, "name": "broken", "tolerations": "spot"});
    let settings = json!({"pods": {"rules": [rule]}});
    let job = format!("{RELEASE}-check");
    cluster.helm_install(&with_controller(cluster, settings)).expect(1, &[&job]);
    let log = cluster.plane.kubectl(&format!("logs -n kubewarden job/{job}"), "");
    assert!(log.contains("pods.rules[0].match.jsonPath"), "{log}");
    assert_eq!(cluster.api.list("ClusterAdmissionPolicy", "", ""), [Value::Null; 0]);
    cluster.helm_uninstall().expect(0, &[]);
    cluster.plane.kubectl(&format!("delete -n kubewarden job/{job} configmap/{job} --ignore-not-found"), "");
}
