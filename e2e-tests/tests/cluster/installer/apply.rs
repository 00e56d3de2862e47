//! Tests `apply` and `uninstall`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use e2e_tests::cluster::kubewarden::Kubewarden;
use e2e_tests::cluster::{BackgroundLoop, ControlPlane, eventually, pod, taint_keys};
use e2e_tests::{files, merged, path, preset, read, run, yaml};
use serde_json::{Value, json};

use super::{APPLY, gated, installed, is_free, rule, taints_of};

#[test]
fn apply_shows_a_plan_asks_first_and_changes_nothing_the_second_time() {
    let plane = ControlPlane::start_api_server_only();
    plane
        .placement_with_settings("apply -s settings.yaml --dry-run", &rule())
        .expect(0, &["+ rule spot", "+ MutatingAdmissionPolicy placement-pods"]);
    plane.placement("apply -s settings.yaml").expect(2, &["pass --yes"]);
    plane.placement_with_input("apply -s settings.yaml", "n\n").expect(1, &["Nothing was changed"]);
    plane.placement_with_settings(APPLY, &json!({})).expect(2, &["empty"]);
    plane
        .placement_with_settings(APPLY, &preset("image-warmer"))
        .expect(2, &["nodes.gates[0].timeout", "--controller-image"]);
    plane.placement_with_settings(&format!("{APPLY} --image a/b"), &rule()).expect(2, &["install Kubewarden"]);
    plane.placement("status").expect(1, &["Nothing is installed"]);

    plane.placement_with_settings(&format!("{APPLY} --dry-run"), &gated("warm:NoSchedule")).expect(0, &[]);
    plane.placement_with_input("apply -s settings.yaml", "y\n").expect(0, &["+ gate warm", "in force"]);
    assert!(plane.api.create(&pod("default", "at-once", &json!({})))["spec"].to_string().contains("spot"));
    let before = installed(&plane);
    plane.placement(APPLY).expect(0, &["up to date"]);
    plane.placement_with_settings(APPLY, &rule()).expect(2, &["- gate warm", "--prune"]);
    let other = "--name other";
    let renamed = merged(gated("warm:NoSchedule"), &json!({"nodes": {"gates": {"name": "b"}}}));
    plane
        .placement_with_settings(&format!("{APPLY} {other}"), &renamed)
        .expect(2, &["also uses the taint warm:NoSchedule"]);
    assert_eq!(installed(&plane), before);

    // The controller of one installation must start while another holds every node.
    plane
        .placement_with_settings(&format!("{APPLY} {other} --controller-image a/b"), &rule())
        .expect(0, &["+ Deployment other-controller/other-controller"]);
    let tolerations =
        plane.api.get("Deployment", "other-controller", "other-controller")["spec"]["template"]["spec"]["tolerations"]
            .to_string();
    assert!(tolerations.contains("\"warm\"") && tolerations.contains("unschedulable"), "{tolerations}");
    plane.placement_with_settings(&format!("{APPLY} {other}"), &rule()).expect(0, &["up to date"]);
    plane.placement_with_input(&format!("uninstall {other}"), "yes\n").expect(0, &["removed"]);
    assert_eq!(installed(&plane), before);

    plane.kubectl("label mutatingadmissionpolicy placement-pods kustomize.toolkit.fluxcd.io/name=apps", "");
    [APPLY, "uninstall --yes"].iter().for_each(|command| drop(plane.placement(command).expect(2, &["Flux manages"])));
}

#[test]
fn apply_says_what_a_cluster_without_an_engine_lacks() {
    let plane = ControlPlane::start_with(&[("API_ONLY", "1"), ("NATIVE_POLICIES", "false")]);
    plane.placement_with_settings(APPLY, &rule()).expect(2, &["MutatingAdmissionPolicy", "Kyverno", "--image"]);
    plane
        .placement_with_settings(&format!("{APPLY} --engine native"), &rule())
        .expect(2, &["enable the MutatingAdmissionPolicy feature gate"]);
}

#[test]
fn a_dropped_gate_frees_its_nodes_and_a_changed_gate_keeps_them() {
    let plane = ControlPlane::start_api_server_only();
    let (api, pruning) = (&plane.api, format!("{APPLY} --prune"));
    plane.placement_with_settings(APPLY, &gated("a:NoSchedule, kept:NoSchedule")).expect(0, &[]);
    api.register("cold", &json!({}));
    api.register("warm", &json!({"metadata": {"labels": {"warm": "1"}}}));

    let watcher = api.clone();
    let always_held = BackgroundLoop::every(Duration::from_millis(10), move || {
        assert!(!taints_of(&watcher.node("cold")).is_empty());
    });
    for taint in ["kept", "other"] {
        plane
            .placement_with_settings(APPLY, &gated(&format!("{taint}:NoSchedule")))
            .expect(0, &["keeps holding 1 node: cold", "in force"]);
        assert_eq!(taints_of(&api.node("cold")), [taint]);
        assert!(is_free(api, "warm"));
    }
    drop(always_held);
    api.label_node("cold", &json!({"warm": "1"}));
    assert!(is_free(api, "cold"));

    for (node, command, settings) in
        [("a", &pruning, rule()), ("b", &format!("{APPLY} --monitor"), gated("a:NoSchedule"))]
    {
        plane.placement_with_settings(APPLY, &gated("a:NoSchedule")).expect(0, &[]);
        assert_eq!(taints_of(&api.register(node, &json!({}))), ["a"]);
        plane
            .placement_with_settings(command, &settings)
            .expect(0, &[&format!("retires gate warm, and releases 1 node: {node}")]);
        assert!(is_free(api, node), "{}", api.node(node));
        plane.placement(command).expect(0, &["up to date"]);
        plane.placement("status").expect(0, &["rule spot"]);
    }
}

#[test]
fn moving_between_engines_leaves_no_moment_without_a_policy() {
    let plane = ControlPlane::start_api_server_only();
    let (api, _kubewarden) = (&plane.api, Kubewarden::start(&plane, &["kubewarden"]));
    let settings = merged(gated("warm:NoSchedule"), &yaml("pods: {reservedTaints: {taint: 'kept:NoSchedule'}}"));
    plane.placement_with_settings(&format!("{APPLY} --image a/b"), &settings).expect(0, &["on kubewarden"]);
    plane.placement(APPLY).expect(0, &["up to date, on kubewarden"]);
    api.register("held", &json!({}));

    let is_over = AtomicBool::new(false);
    let writes = thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let dry = |object: &Value| api.try_create(object, "?dryRun=All");
            let intruder =
                pod("default", "b", &json!({"spec": {"tolerations": [{"key": "kept", "operator": "Exists"}]}}));
            let round = |_: &usize| {
                assert!(dry(&pod("default", "a", &json!({}))).unwrap()["spec"].to_string().contains("spot"));
                assert!(
                    taint_keys(&dry(&yaml("{apiVersion: v1, kind: Node, metadata: {name: new}}")).unwrap())
                        .contains(&"warm")
                );
                assert_eq!(dry(&intruder).unwrap_err().code, 403);
                !is_over.load(Ordering::Relaxed)
            };
            (0..).take_while(round).count()
        });
        let moves =
            ["native", "kubewarden", "native"].map(|engine| plane.placement(&format!("{APPLY} --engine {engine}")));
        thread::sleep(Duration::from_secs(2));
        is_over.store(true, Ordering::Relaxed);
        moves.into_iter().for_each(|result| drop(result.expect(0, &["in force"])));
        writer.join().unwrap()
    });
    assert!(writes > 10 && !is_free(api, "held") && api.list("ClusterAdmissionPolicy", "", "").is_empty());
    api.label_node("held", &json!({"warm": "1"}));
    assert!(is_free(api, "held"));

    // When the same command removes a gate and changes the engine, the gate is retired on the old engine.
    api.register("late", &json!({}));
    plane
        .placement_with_settings(&format!("{APPLY} --prune --engine kubewarden"), &rule())
        .expect(0, &["Gate warm is retired"]);
    assert!(is_free(api, "late") && installed(&plane).is_empty());
    plane.placement("uninstall --yes").expect(0, &[]);
    eventually("nothing is left", || api.list("MutatingWebhookConfiguration", "", "").is_empty());
}

#[test]
fn the_api_server_takes_every_preset_that_the_manual_says_compiles() {
    let plane = ControlPlane::start_api_server_only();
    let _kubewarden = Kubewarden::start(&plane, &["kubewarden"]);
    plane
        .api
        .add_namespace("placement-controller", &json!({"labels": {"pod-security.kubernetes.io/warn": "restricted"}}));
    for file in files("policy-settings", "yaml") {
        let name = file.file_stem().unwrap().display().to_string();
        let compiles = |flags: &str| {
            let result = plane.placement(&format!("manifests --preset {name} --kube-version 1.34 {flags}"));
            if result.status == 0 && !flags.contains("kyverno") {
                plane.kubectl("apply --dry-run=server --validate=strict --warnings-as-errors -f -", &result.stdout);
            }
            result.status == 0
        };
        assert!(compiles("--image a/b --aks --set aks.caBundle=Cg=="));
        let cell = |engine| match [format!("--engine {engine}"), format!("--engine {engine} --controller-image a/b")]
            .map(|flags| compiles(&flags))
        {
            [true, _] => "yes",
            [false, true] => "with the controller",
            _ if compiles(&format!("--engine {engine} --set kyverno.hiddenNamespaces=[]")) => {
                "if it [sees kube-system](engines.md#kyverno)"
            }
            _ => "no",
        };
        let row = format!("{name}.yaml) | {} | {} |", cell("native"), cell("kyverno"));
        assert!(read("docs/presets.md").contains(&row), "the table of presets needs: {row}");
    }

    let mut helm = plane.command("helm");
    run(
        helm.args(["install", "release", "--set", "image=a/b,timeoutSeconds=7"])
            .arg(path("deploy/chart"))
            .args(["-f", "-"]),
        &rule().to_string(),
    );
    plane.placement_with_settings(APPLY, &rule()).expect(2, &["Helm manages the installation release"]);
    plane.api.register("gpu", &json!({"spec": {"taints": [{"key": "sku", "effect": "NoSchedule"}]}}));
    plane.api.patch("Node", "", "gpu", &json!({"spec": {"taints": [{"key": "sku", "effect": "NoSchedule"}]}}));
    plane.api.create(&pod("default", "web", &json!({})));
    let values = plane
        .placement("why web --fix")
        .expect(0, &["managed by Helm", "timeoutSeconds: 7", "name: spot", "name: web"])
        .stdout;
    run(plane.command("helm").args(["upgrade", "release"]).arg(path("deploy/chart")).args(["-f", "-"]), &values);
}

#[test]
fn apply_adopts_what_kubectl_applied_and_uninstall_removes_a_broken_installation() {
    let plane = ControlPlane::start_api_server_only();
    let (api, kubewarden) = (&plane.api, Kubewarden::start(&plane, &["kubewarden"]));
    let guarded = merged(gated("warm:NoSchedule"), &yaml("pods: {reservedTaints: {taint: 'kept:NoSchedule'}}"));
    plane.kubectl(
        "apply -f -",
        &plane.placement_with_settings("manifests -s settings.yaml --image a/b", &guarded).stdout,
    );
    plane
        .placement_with_settings(&format!("{APPLY} --prune"), &gated("warm:NoSchedule"))
        .expect(0, &["- reservedTaints kept:NoSchedule"]);
    assert_eq!(
        api.get("ClusterAdmissionPolicy", "", "placement-pods")["spec"]["settings"]["pods"]["reservedTaints"],
        Value::Null
    );
    plane.placement(APPLY).expect(0, &["up to date"]);

    api.register("held", &json!({}));
    drop(kubewarden);
    plane.kubectl(
        r#"patch clusteradmissionpolicy placement-pods --type merge -p {"spec":{"settings":{"pods":{"typo":1}}}}"#,
        "",
    );
    plane.placement("uninstall --yes --timeout 2s").expect(0, &["gate warm does not act", "removed"]);
    assert!(is_free(api, "held"));
}
