//! Tests the commands with the real Kubewarden and the real Kyverno.

use e2e_tests::cluster::controller::{NAMESPACE, SETTINGS, with_controller};
use e2e_tests::cluster::real::{self, DEFAULT_FILTERS, RealKubewarden};
use e2e_tests::cluster::{ControlPlane, pod};
use e2e_tests::{files, items, merged, preset, read, yaml};
use serde_json::{Value, json};

use crate::former_gates::{changes, follow_changes};

const APPLY: &str = "apply -s settings.yaml --yes --prune --timeout 3m";

/// Settings with a rule for each key, and a guard that allows only the tolerations of these rules.
fn rules_for(keys: &[&str]) -> Value {
    let rule =
        |key| json!({"name": key, "match": {"namespaceLabels": "!spared"}, "tolerations": key, "preferNodes": key});
    let allowed = json!({"match": {"namespaces": "default"}, "tolerations": "listed"});
    json!({"pods": {"rules": keys.iter().map(rule).collect::<Value>(), "allowedTolerations": allowed}})
}

fn expect_tolerations(plane: &ControlPlane, keys: &[&str]) {
    let created = plane.api.try_create(&pod("default", "new", &json!({})), "?dryRun=All").unwrap();
    let given = items(&created["spec"]["tolerations"]).iter().map(|it| it["key"].as_str().unwrap());
    assert_eq!(Vec::from_iter(given.filter(|key| !key.contains('/'))), keys);
    let intruder =
        pod("default", "new", &json!({"spec": {"tolerations": [{"key": "unlisted", "operator": "Exists"}]}}));
    assert_eq!(plane.api.try_create(&intruder, "?dryRun=All").is_ok(), keys.is_empty());
}

/// Checks the cluster immediately after each command, because a command must not report success too early.
fn install_change_move_and_uninstall(plane: &ControlPlane, engine: &str, more: &Value) {
    let steps: [(&str, &[&str]); 5] =
        [(engine, &["a", "b"]), (engine, &["a"]), ("--engine native", &["a"]), (engine, &["a"]), (engine, &["c"])];
    for (engine, keys) in steps {
        plane
            .placement_with_settings(&format!("{APPLY} {engine}"), &merged(rules_for(keys), more))
            .expect(0, &["in force"]);
        expect_tolerations(plane, keys);
        plane.placement("status").expect(0, &["No problem was found."]);
    }
    plane.placement(APPLY).expect(0, &["up to date"]);
    plane.placement("uninstall --yes").expect(0, &["removed"]);
    expect_tolerations(plane, &[]);
    plane.placement("status").expect(1, &["Nothing is installed"]);
}

/// Sends each preset that the engine supports through the engine's own validation.
fn expect_presets_to_be_accepted(plane: &ControlPlane, engine: &str) {
    for file in files("policy-settings", "yaml") {
        let result = plane.placement_with_settings(&format!("{APPLY} --dry-run {engine}"), &yaml(&read(&file)));
        assert!(result.status == 0 || result.stderr.contains("cannot do this"), "{}: {result:?}", file.display());
    }
}

/// An engine copies match conditions into webhooks, and this API server checks them with an older version of CEL.
fn oldest_kubernetes() -> ControlPlane {
    ControlPlane::start_with(&[("EMULATED_VERSION", "1.31")])
}

#[test]
#[cfg_attr(not(has_kubewarden), ignore = "SKIPPED: set KUBEWARDEN_CONTROLLER, POLICY_SERVER and KUBEWARDEN_CRDS")]
fn apply_status_an_engine_change_and_uninstall_work_on_kubewarden() {
    let plane = ControlPlane::start();
    let (_kubewarden, engine) =
        (RealKubewarden::start(&plane), format!("--engine kubewarden --image {}", RealKubewarden::image()));
    expect_presets_to_be_accepted(&plane, &engine);
    let gate = json!({"name": "warm", "readyWhen": {"labels": "warm"}, "taints": "warm:NoSchedule"});
    install_change_move_and_uninstall(&plane, &engine, &json!({"nodes": {"gates": gate}}));
}

#[test]
#[cfg_attr(not(has_kyverno), ignore = "SKIPPED: set KYVERNO and KYVERNO_CRDS")]
fn apply_status_an_engine_change_and_uninstall_work_on_kyverno() {
    let plane = ControlPlane::start();
    let _kyverno = real::start_kyverno(&plane, DEFAULT_FILTERS);
    expect_presets_to_be_accepted(&plane, "--engine kyverno");
    plane
        .placement_with_settings(&format!("{APPLY} --engine kyverno"), &preset("system-daemonsets"))
        .expect(2, &["kube-system", "filters"]);
    install_change_move_and_uninstall(&plane, "--engine kyverno", &json!({}));
}

#[test]
#[cfg_attr(not(has_kubewarden), ignore = "SKIPPED: set KUBEWARDEN_CONTROLLER, POLICY_SERVER and KUBEWARDEN_CRDS")]
fn kubewarden_runs_a_rule_on_requests_on_the_oldest_kubernetes() {
    let plane = oldest_kubernetes();
    let _kubewarden = RealKubewarden::start(&plane);
    plane
        .placement_with_settings(&format!("{APPLY} --image {}", RealKubewarden::image()), &preset("gpu"))
        .expect(0, &["in force"]);
}

#[test]
#[cfg_attr(not(has_kyverno), ignore = "SKIPPED: set KYVERNO and KYVERNO_CRDS")]
fn kyverno_runs_a_rule_on_requests_on_the_oldest_kubernetes() {
    let plane = oldest_kubernetes();
    let _kyverno = real::start_kyverno(&plane, DEFAULT_FILTERS);
    plane.placement_with_settings(&format!("{APPLY} --engine kyverno"), &preset("gpu")).expect(0, &["in force"]);
}

#[test]
#[cfg_attr(not(has_kyverno), ignore = "SKIPPED: set KYVERNO and KYVERNO_CRDS")]
fn beside_kyverno_a_hold_passes_on_and_the_agent_tolerates_each_taint() {
    let plane = ControlPlane::start();
    let _kyverno = real::start_kyverno(&plane, DEFAULT_FILTERS);
    // `apply` waits for the controller, which needs a node.
    plane.api.add_node("system", &json!({"metadata": {"labels": {"kubernetes.io/os": "linux"}}}));
    let apply = |settings: &Value| {
        let mut settings = with_controller(settings);
        let key = settings["nodes"]["gates"]["taints"].as_str().map(|taint| taint[..1].to_owned());
        if key.is_some() {
            settings["nodes"]["gates"]["toleratedBy"] = json!({"namespaces": "default"});
        }
        plane.placement_with_settings(&format!("{APPLY} --engine kyverno"), &settings).expect(0, &[]);
        let agent = plane.api.try_create(&pod("default", "agent", &json!({})), "?dryRun=All").unwrap();
        assert!(key.is_none_or(|key| items(&agent["spec"]["tolerations"]).iter().any(|it| it["key"] == key)));
    };
    let start_controller = || {
        let settings = plane.api.get("ConfigMap", NAMESPACE, NAMESPACE)["data"]["values.json"].take();
        std::fs::write(plane.file(SETTINGS), settings.as_str().unwrap()).unwrap();
        plane.start_controller(&[])
    };
    apply(&changes()[0].0);
    let mut controller = Some(start_controller());
    follow_changes(&plane.api, |settings| {
        controller.take();
        apply(settings);
        controller = Some(start_controller());
    });
}
