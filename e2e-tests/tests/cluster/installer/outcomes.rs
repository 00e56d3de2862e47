//! Tests what `apply` and `uninstall` predict for Pods, and what they report afterwards.

use e2e_tests::cluster::{ControlPlane, pod, workload};
use e2e_tests::{merged, run, yaml};
use serde_json::json;

use super::{APPLY, gated, rule};

#[test]
fn apply_reports_scheduled_pods_and_workloads_that_would_lose_their_nodes() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    api.add_node("cheap", &json!({"spec": {"taints": [{"key": "spot", "effect": "NoSchedule"}]}}));
    let owner =
        json!({"apiVersion": "example.com/v1", "kind": "Database", "name": "orders", "uid": "1", "controller": true});
    api.create(&pod("default", "orders-0", &json!({"metadata": {"ownerReferences": [owner]}})));
    api.create(&pod("default", "picky", &json!({"spec": {"nodeSelector": {"disk": "ssd"}}})));
    api.create(&workload("DaemonSet", "default", "agent", &json!({})));
    ["orders-0", "picky"].iter().for_each(|app| api.expect_pending("default", app));

    let typos = yaml(
        "pods: {rules: [{name: typo, match: {namespaces: defualt}, tolerations: a}, {name: b, tolerations: [sopt, spot]}]}",
    );
    plane.placement_with_settings("apply -s settings.yaml", &merged(gated("warm:NoSchedule"), &typos)).expect(
        2,
        &["typo (pods.rules[0]) matches nothing", "tolerates sopt", "locks out DaemonSet default/agent", "pass --yes"],
    );
    let plan = plane.placement_with_settings("apply -s settings.yaml --dry-run -o json", &rule()).expect(0, &[]).json();
    assert_eq!(plan["rescues"], json!(["Pod default/orders-0", "Pod default/picky"]));
    plane.placement(&format!("{APPLY} -o json")).expect(2, &["add --dry-run"]);

    plane.placement(&format!("{APPLY} --restart")).expect(
        0,
        &["in force", "1 of 2 Pods scheduled.", "Pod default/picky is not scheduled: on node cheap", "disk=ssd"],
    );
    api.expect_on("default", "orders-0", "cheap");
    std::fs::write(plane.file("got.yaml"), plane.placement("get").expect(0, &[]).stdout).unwrap();
    plane.placement("apply -s got.yaml").expect(0, &["up to date"]);

    let (other, loss) = (
        yaml("pods: {rules: {name: other, tolerations: a}}"),
        &["Database default/orders loses 1 node: ", ". It has no other node"],
    );
    plane.placement_with_settings("explain --live -s settings.yaml --fail-on no-nodes", &other).expect(1, loss);
    plane.placement(&format!("{APPLY} --dry-run")).expect(0, loss);
    plane.placement("uninstall --yes").expect(2, &["Database default/orders would have no node left"]);
    let result = plane
        .placement("uninstall --yes --force")
        .expect(0, &[loss[0], loss[1], "DaemonSet default/agent keeps toleration spot"]);
    assert!(!super::gets_toleration(api, "default", "spot"));
    let cleaning = result.stdout.lines().find(|line| line.contains("kubectl patch")).unwrap();
    run(plane.command("sh").args(["-c", cleaning]), "");
    assert!(!api.get("DaemonSet", "default", "agent")["spec"].to_string().contains("spot"));
    plane.placement("get").expect(1, &["There is no installation placement"]);
}

#[test]
fn apply_reports_typos_and_releases_nodes_that_the_new_settings_do_not_hold() {
    let plane = ControlPlane::start_api_server_only();
    let (api, monitor) = (&plane.api, "in monitor mode");
    let misspelt = merged(gated("warm:NoSchedule"), &yaml("pods: {rules: {match: {workloads: Deploymnet/web}}}"));
    plane
        .placement_with_settings(&format!("{APPLY} --monitor"), &misspelt)
        .expect(0, &[monitor, "Deployment"])
        .expect_absent(&["in force"]);
    plane.placement("status -n shop").expect(
        0,
        &[monitor, "gate warm would work", "no existing Pod or DaemonSet was tested for rule spot", "use --name"],
    );
    assert_eq!(plane.placement("status -o json").json()["installations"][0]["mode"], "monitor");
    plane.placement("status --name placment").expect(1, &["use --name placement"]);
    plane
        .placement_with_settings("apply -s settings.yaml --dry-run --name placment", &rule())
        .expect(0, &["beside placement"]);
    plane.placement("apply settings.yaml").expect(2, &["-s settings.yaml"]);
    plane.placement(&format!("{APPLY} --prune --kubeconfig kubeconfig-diagnoser")).expect(2, &["placement-installer"]);

    let narrowed =
        merged(gated("warm:NoSchedule"), &yaml("nodes: {gates: {match: {labels: '!left'}, readyWhen: {labels: ok}}}"));
    plane
        .placement_with_settings(APPLY, &gated("warm:NoSchedule"))
        .expect(0, &["mode: monitor -> protect (the policy will start to change objects)"]);
    for label in ["left", "ok", "cold"] {
        api.register(label, &json!({"metadata": {"labels": {label: "1"}}}));
    }
    plane.placement_with_settings(APPLY, &narrowed).expect(0, &["no longer matches: left, ok."]);
    assert_eq!(["left", "ok", "cold"].map(|node| super::is_free(api, node)), [true, true, false]);
}
