//! Tests that `apply` and `uninstall` do no harm that they can foresee, unless they are forced.

use std::process::Stdio;

use e2e_tests::cluster::kubewarden::Kubewarden;
use e2e_tests::cluster::{ControlPlane, Process, eventually, kyverno, pod, workload};
use e2e_tests::{items, merged, preset, yaml};
use serde_json::{Value, json};

use super::{APPLY, fill_quota, installed, rule, taints_of};

/// Checks that the dry run lists exactly these kinds of harm, and that the real run says `words` and changes nothing.
#[track_caller]
fn expect_refusal(plane: &ControlPlane, flags: &str, settings: &Value, kinds: &[&str], words: &[&str]) {
    let (apply, before) = (format!("{APPLY} {flags}").trim_end().to_owned(), installed(plane));
    let plan = plane.placement_with_settings(&format!("{apply} --dry-run -o json"), settings).expect(0, &[]).json();
    assert_eq!(Vec::from_iter(items(&plan["harms"]).iter().map(|it| &it["kind"])), kinds, "{:#}", plan["harms"]);
    plane.placement(&format!("{apply} --dry-run")).expect(0, words);
    plane.placement(&apply).expect(2, words).expect(2, &["nothing was changed", "add --force"]);
    assert_eq!(installed(plane), before);
}

fn gate(members: &str) -> Value {
    json!({"nodes": {"gates": merged(yaml("{name: warm, taints: 'warm:NoSchedule'}"), &yaml(members))}})
}

#[test]
fn no_workload_loses_its_last_node_and_no_pod_is_evicted() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    api.add_node("tainted", &yaml("{metadata: {labels: {pool: a}}, spec: {taints: [{key: a, effect: NoSchedule}]}}"));
    let anywhere = yaml("spec: {tolerations: [{operator: Exists}]}");
    api.create(&workload("Deployment", "default", "web", &anywhere));
    expect_refusal(&plane, "", &preset("drainable"), &["noNodes"], &["Deployment default/web would have no node left"]);

    api.add_node("plain", &yaml("metadata: {labels: {pool: b}}"));
    api.create(&pod("default", "job", &yaml("spec: {nodeName: plain}")));
    let evicting = yaml("nodes: {addTaints: {match: {labels: pool=b}, taints: 'b:NoExecute', allowEviction: true}}");
    expect_refusal(
        &plane,
        "",
        &evicting,
        &["eviction"],
        &["Pod default/job would have job evicted, by the taint b:NoExecute"],
    );

    api.create(&workload("DaemonSet", "default", "logs", &anywhere));
    let on_tainted = api.expect_on("default", "logs", "tainted")["metadata"]["name"].take();
    let narrowing = yaml("pods: {rules: {match: {workloads: DaemonSet}, removeTolerations: op=Exists}}");
    expect_refusal(&plane, "--restart", &narrowing, &["eviction"], &["The restart of", on_tainted.as_str().unwrap()]);

    // With another node to go to, the same settings do no harm.
    plane.placement_with_settings(APPLY, &preset("drainable")).expect(0, &["in force"]);
    plane.placement_with_settings(&format!("{APPLY} --prune --force"), &evicting).expect(0, &["in force"]);
}

#[test]
fn no_pod_is_evicted_through_a_label_that_goes() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    let waiting_for = |label: &str| {
        let labels = "labels: {waiting: {state: cold}, ready: {state: warm}}, toleratedBy: {labels: app=warmer}";
        gate(&format!("{{mode: continuous, readyWhen: {{labels: {label}}}, {labels}}}"))
    };
    plane.placement_with_settings(APPLY, &waiting_for("one")).expect(0, &[]);
    for (node, labels) in [("first", "{one: x}"), ("both", "{one: x, two: x}"), ("none", "{other: x}")] {
        api.add_node(node, &json!({"metadata": {"labels": yaml(labels)}}));
    }
    api.create(&pod("default", "game", &yaml("spec: {nodeName: first, nodeSelector: {state: warm}}")));
    api.create(&workload("DaemonSet", "default", "warmer", &yaml("spec: {nodeSelector: {state: cold}}")));
    api.expect_on("default", "warmer", "none");

    let by_hold = "Pod default/game would have game evicted, by the loss of the node's label state=warm";
    expect_refusal(&plane, "", &waiting_for("two"), &["eviction"], &[by_hold]);
    let by_release = ["DaemonSet default/warmer would have warmer-", "the loss of the node's label state=cold"];
    expect_refusal(&plane, "", &waiting_for("'!absent'"), &["noNodes", "eviction"], &by_release);
    // The label of a ready node stays when its gate goes.
    expect_refusal(&plane, "--prune", &rule(), &["noNodes", "eviction"], &by_release);
    plane.placement("uninstall --yes").expect(2, &by_release).expect_absent(&["game evicted"]);
    plane.placement("uninstall --yes --force").expect(0, &["removed"]);
}

#[test]
fn on_each_engine_no_gate_closes_every_node_and_the_plan_names_the_nodes_that_close() {
    let plane = ControlPlane::start_api_server_only();
    kyverno::add_kinds(&plane);
    let (api, _kubewarden, _kyverno) = (&plane.api, Kubewarden::start(&plane, &["kubewarden"]), kyverno::start(&plane));
    let typo = ["Did you mean Ready?"];
    expect_refusal(&plane, "", &gate("readyWhen: {conditions: Raedy}"), &["closesEveryNode"], &typo);
    for name in ["busy", "idle"] {
        api.register(name, &json!({}));
        api.report_condition(name, "Ready", "True");
    }
    api.create(&pod("default", "web", &yaml("spec: {nodeName: busy}")));
    let all = ["would close every node that it matches, 2 in all"];
    let on_pods = "readyWhen: {pods: {namespace: default, labels: app=agent}}";
    for engine in ["native", "kubewarden --image a/b", "kyverno"] {
        let flags = format!("--controller-image a/b --engine {engine}");
        let misspelt = gate("{mode: continuous, readyWhen: {conditions: Raedy}}");
        expect_refusal(&plane, &flags, &misspelt, &["closesEveryNode"], &[all[0], typo[0]]);
        // Only the controller would hold these nodes: they are young, or lack the Pod.
        for members in ["readyWhen: {labels: warm}".to_owned(), format!("{{mode: continuous, {on_pods}}}")] {
            expect_refusal(&plane, &flags, &gate(&members), &["closesEveryNode"], &all);
        }
    }
    // A first install before the agent is right: without the controller, a startup gate holds no node that exists.
    let startup = gate("readyWhen: {labels: warm}");
    plane.placement_with_settings(APPLY, &startup).expect(0, &["in force"]).expect_absent(&["--force", "busy"]);

    api.label_node("idle", &json!({"warm": "1"}));
    let with_controller = format!("{APPLY} --controller-image a/b");
    let plan = plane.placement(&format!("{with_controller} --dry-run -o json")).json();
    assert_eq!(plan["closedNodes"], json!([{"node": "busy", "gate": "warm", "pods": 1}]));
    plane.placement(&with_controller).expect(0, &["gate warm: busy (runs 1 Pod)", "in force"]);
    let mut controller = plane.placement_command("controller -s settings.yaml --kubeconfig kubeconfig");
    let _controller = Process(controller.stderr(Stdio::null()).spawn().unwrap());
    eventually("the controller holds the named node", || taints_of(&api.node("busy")) == ["warm"]);
    assert!(taints_of(&api.node("idle")).is_empty());
}

#[test]
fn a_typo_in_a_gates_match_releases_no_node() {
    let plane = ControlPlane::start_api_server_only();
    let matching = |labels| gate(&format!("{{match: {{labels: {labels}}}, readyWhen: {{labels: warm}}}}"));
    plane.placement_with_settings(APPLY, &matching("pool=gpu")).expect(0, &["in force"]);
    plane.api.register("held", &yaml("metadata: {labels: {pool: gpu}}"));
    expect_refusal(
        &plane,
        "",
        &matching("pool=gpuu"),
        &["opensHeldNodes"],
        &["release held", "Did you mean pool=gpu?"],
    );
}

#[test]
fn no_gate_keeps_off_the_agent_that_it_needs() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    api.add_node("old", &json!({}));
    api.create(&workload("DaemonSet", "default", "agent", &json!({})));
    api.create(&workload(
        "DaemonSet",
        "default",
        "windows",
        &yaml("spec: {nodeSelector: {kubernetes.io/os: windows}}"),
    ));
    let (startup, locked_out) = (preset("startup-taint"), ["agentLockedOut"]);
    expect_refusal(&plane, "", &startup, &locked_out, &["keep DaemonSet default/agent off", "Add --restart"]);
    let unseen = "--restart --set excludeNamespaces=[default]";
    expect_refusal(&plane, unseen, &startup, &locked_out, &["its namespace is excluded"]);

    let awaiting = |members: &str| {
        let pods = gate("{match: {labels: new}, readyWhen: {pods: {namespace: default, labels: app=agent}}}");
        merged(pods, &json!({"nodes": {"gates": yaml(members)}}))
    };
    let cured = "--restart --controller-image a/b";
    expect_refusal(
        &plane,
        cured,
        &awaiting("toleratedBy: []"),
        &locked_out,
        &["Add the DaemonSet to the gate's toleratedBy"],
    );
    let two = |more: &str| {
        let gate = |name: &str, app: &str| {
            yaml(&format!(
                "{{name: {name}, match: {{labels: new}}, taints: '{name}:NoSchedule', {more}\
                 readyWhen: {{pods: {{namespace: default, labels: app={app}}}}}}}"
            ))
        };
        json!({"nodes": {"gates": [gate("a", "agent"), gate("b", "not-installed")]}})
    };
    expect_refusal(&plane, cured, &two(""), &["gatesWaitForEachOther"], &["The gates a and b would never open"]);
    plane
        .placement_with_settings(&format!("{APPLY} {cured} --dry-run"), &two("toleratedBy: {namespaces: default}, "))
        .expect(0, &[])
        .expect_absent(&["--force", "each other"]);

    plane
        .placement_with_settings(&format!("{APPLY} --force"), &startup)
        .expect(0, &["may then never open"])
        .expect_absent(&["in force"]);
    plane
        .placement(APPLY)
        .expect(2, &["already installed", "Add --restart"])
        .expect_absent(&["in force", "up to date"]);
    plane.placement(&format!("{APPLY} --restart")).expect(0, &["in force"]);
    plane.placement(APPLY).expect(0, &["up to date"]);
    api.add_node("next", &json!({}));
    assert_eq!(taints_of(&api.node("next")).len(), 1);
    api.expect_on("default", "agent", "next");
}

#[test]
fn an_agent_that_needs_the_gates_ready_label_is_locked_out_and_the_controller_is_no_workload() {
    let plane = ControlPlane::start_api_server_only();
    let api = &plane.api;
    api.register("only", &json!({}));
    api.patch("Node", "", "only", &json!({"spec": {"taints": []}}));
    api.create(&workload("DaemonSet", "default", "agent", &yaml("spec: {nodeSelector: {warm: 'yes'}}")));
    let settings = gate("{readyWhen: {pods: {namespace: default, labels: app=agent}}, labels: {ready: {warm: 'yes'}}}");
    expect_refusal(
        &plane,
        "--restart --controller-image a/b",
        &settings,
        &["agentLockedOut"],
        &["only on a ready node"],
    );

    plane.placement_with_settings(&format!("{APPLY} --controller-image a/b"), &rule()).expect(0, &[]);
    let tainting = merged(rule(), &yaml("nodes: {addTaints: {match: {names: only}, taints: 'a:NoSchedule'}}"));
    plane.placement_with_settings(APPLY, &tainting).expect(0, &["in force"]);
}

#[test]
fn a_hold_that_passes_to_a_changed_gate_does_harm_only_if_it_evicts() {
    let plane = ControlPlane::start_api_server_only();
    let api = &plane.api;
    let changed = |members: &str| {
        merged(
            gate("{readyWhen: {labels: warm}, labels: {waiting: {state: cold}}}"),
            &json!({"nodes": {"gates": yaml(members)}}),
        )
    };
    plane.placement_with_settings(APPLY, &changed("{}")).expect(0, &[]);
    api.register("ready", &yaml("metadata: {labels: {warm: x}}"));
    api.register("cold", &json!({}));
    api.create(&pod("default", "warmer", &yaml("spec: {nodeName: cold, nodeSelector: {state: cold}}")));

    let evicting = changed("{taints: 'warm:NoExecute', allowEviction: true}");
    expect_refusal(&plane, "", &evicting, &["eviction"], &["warmer evicted, by the taint warm:NoExecute"]);
    let relabelled = changed("{labels: {waiting: {state: null, phase: cold}}}");
    expect_refusal(&plane, "", &relabelled, &["eviction"], &["the loss of the node's label state=cold"]);
    plane
        .placement_with_settings(&format!("{APPLY} --prune"), &changed("{name: renamed, taints: 'renamed:NoSchedule'}"))
        .expect(0, &["in force"])
        .expect_absent(&["--force", "will hold them"]);
    assert_eq!(api.node("cold")["metadata"]["labels"]["state"], "cold");
}

#[test]
fn no_rollout_is_started_that_cannot_finish() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    api.add_node("a", &json!({}));
    api.create(&workload("Deployment", "default", "web", &json!({})));
    api.report_ready("default", api.expect_on("default", "web", "a")["metadata"]["name"].as_str().unwrap());
    fill_quota(api, "default");
    expect_refusal(
        &plane,
        "--restart",
        &rule(),
        &["noNodes"],
        &["--restart would harm Deployment default/web", "uota"],
    );

    api.delete("ResourceQuota", "default", "one");
    plane.placement(&format!("{APPLY} --restart")).expect(0, &["in force"]);
}
