use e2e_tests::cluster::{eventually, pod};
use e2e_tests::yaml;

use crate::cluster::{APPLY, Cluster};
use crate::objects::{expect_running, sleeper_for};

const SETTINGS: &str = "pods: {rules: [{name: stays, match: {labels: app=stays}, tolerations: ['repair:NoExecute']}]}";

on_kubelets![
    on_native_an_added_toleration_keeps_a_pod_running_under_a_no_execute_taint,
    with_the_chart_an_added_toleration_keeps_a_pod_running_under_a_no_execute_taint,
];

fn on_native_an_added_toleration_keeps_a_pod_running_under_a_no_execute_taint(cluster: &Cluster) {
    cluster.plane.placement_with_settings(APPLY, &yaml(SETTINGS)).expect(0, &["in force"]);
    only_the_matched_pod_survives(cluster, "repaired-native");
    cluster.plane.placement("uninstall --yes").expect(0, &[]);
}

fn with_the_chart_an_added_toleration_keeps_a_pod_running_under_a_no_execute_taint(cluster: &Cluster) {
    cluster.helm_install(&yaml(SETTINGS)).expect(0, &[]);
    only_the_matched_pod_survives(cluster, "repaired-chart");
    cluster.helm_uninstall().expect(0, &[]);
}

fn only_the_matched_pod_survives(cluster: &Cluster, node: &str) {
    let (api, sleeper) = (&cluster.api, |name| pod("default", name, &sleeper_for(node)));
    cluster.add_node(node, &[]);
    eventually("the rule acts", || {
        api.try_create(&sleeper("stays"), "?dryRun=All").unwrap()["spec"]["tolerations"].to_string().contains("repair")
    });
    ["stays", "leaves"].iter().for_each(|name| drop(api.create(&sleeper(name))));
    let [before, _] = ["app=stays", "app=leaves"].map(|labels| expect_running(api, "default", labels, node));

    cluster.plane.kubectl(&format!("taint node {node} repair:NoExecute"), "");
    eventually("the kubelet has stopped the other Pod", || api.pods_of("default", "leaves").is_empty());
    let after = api.get("Pod", "default", "stays");
    assert!(after["metadata"]["deletionTimestamp"].is_null());
    assert_eq!(after["status"]["containerStatuses"], before["status"]["containerStatuses"]);
    assert_eq!(cluster.plane.kubectl("exec stays -- hostname", ""), "stays\n");
    cluster.remove_node(node);
}
