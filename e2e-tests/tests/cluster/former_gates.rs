//! Gates that are deleted, renamed or changed through Git or Helm, while they hold nodes. No command helps.

use std::sync::mpsc;

use e2e_tests::cluster::controller::{SETTINGS, with_controller};
use e2e_tests::cluster::{Api, ControlPlane, chart, engines, eventually, pod, taint_keys};
use e2e_tests::{merged, yaml};
use policy_engines::Engine;
use serde_json::{Value, json};

on_each_engine![a_hold_passes_on_without_a_gap_and_ends_with_the_last_gate, a_kubelets_marks_lift_nothing];

const HELD_BY: &str = "held-by.taints-and-tolerations/placement";

/// `hold` is a taint's key, or `cordon`.
fn gate(name: &str, hold: &str) -> Value {
    let taints = (hold != "cordon").then(|| format!("{hold}:NoSchedule"));
    let gate = json!({"name": name, "match": {"labels": "gated"}, "readyWhen": {"labels": "ready"}, "taints": taints});
    let more = json!({"cordon": hold == "cordon", "labels": {"waiting": {hold: "waiting"}}});
    merged(json!({}), &json!({"nodes": {"gates": merged(gate, &more)}}))
}

/// Each step has settings, and what then holds a node.
pub fn changes() -> [(Value, &'static str); 6] {
    [
        (gate("one", "a"), "a one"),
        (gate("one", "b"), "b one"),
        (gate("two", "b"), "b two"),
        (gate("three", "cordon"), "cordon three"),
        (gate("four", "c"), "c four"),
        (yaml("nodes: {gates: []}"), ""),
    ]
}

/// The node's own taints, its cordon, and the gates in its marks.
pub fn what_holds(node: &Value) -> String {
    let taints = taint_keys(node).into_iter().filter(|key| !key.starts_with("node.kubernetes.io/"));
    let cordon = (node["spec"]["unschedulable"] == true).then_some("cordon");
    let gates = node["metadata"]["annotations"]["taints-and-tolerations/waiting-for"].as_str();
    Vec::from_iter(taints.chain(cordon).chain(gates)).join(" ")
}

/// Registers a plain node and one in an AKS pool, where a gate adopts no taint.
fn join(api: &Api) -> [&'static str; 2] {
    api.add_node("plain", &json!({"metadata": {"labels": {"gated": "1"}}}));
    api.add_node("pooled", &json!({"metadata": {"labels": {"gated": "1", "kubernetes.azure.com/cluster": "c"}}}));
    let nodes = ["plain", "pooled"];
    eventually("the nodes are held", || nodes.iter().all(|name| what_holds(&api.node(name)) == "a one"));
    nodes
}

/// Runs `change` for each later step, and checks that no version of a node is open before the last gate goes.
pub fn follow_changes(api: &Api, mut change: impl FnMut(&Value)) {
    let (nodes, (sender, versions), events) = (join(api), mpsc::channel(), api.watch("Node"));
    std::thread::spawn(move || events.map(|it| yaml(&it)["object"].take()).try_for_each(|it| sender.send(it)));
    let is_gated = |node: &Value| node["metadata"]["labels"]["gated"].is_string();
    for (settings, expected) in &changes()[1..] {
        change(settings);
        for name in nodes {
            eventually(&format!("{name} is held by {expected:?}"), || {
                // A kubelet's heartbeat is the only write that a quiet node gets.
                api.report_condition(name, "Ready", "True");
                what_holds(&api.node(name)) == *expected
            });
        }
        if !expected.is_empty() {
            let mut seen = versions.try_iter().filter(is_gated).map(|node| what_holds(&node));
            assert_eq!(seen.find(|holds| !holds.contains(' ')), None, "on the way to {expected}");
        }
    }
    for node in nodes.map(|name| api.node(name)) {
        let marks = json!([node["metadata"]["labels"], node["metadata"]["annotations"]]).to_string();
        assert!(!marks.contains("taints-and-tolerations") && !marks.contains("waiting"), "{marks}");
    }
}

fn a_hold_passes_on_without_a_gap_and_ends_with_the_last_gate(engine: Engine) {
    let mut plane = ControlPlane::start().on(engine);
    let api = plane.api.clone();
    plane.install(&changes()[0].0);
    follow_changes(&api, |settings| drop(plane.install(settings)));

    if engine == Engine::Kubewarden {
        let calls = plane.calls_to("placement-nodes");
        api.add_node("other", &json!({}));
        api.label_node("plain", &json!({"any": "write"}));
        assert!(calls > 0 && plane.calls_to("placement-nodes") == calls, "the clean-up is called for other nodes");
    }
}

#[test]
fn on_kyverno_the_controller_passes_holds_on_and_cleans_up() {
    let plane = ControlPlane::start();
    let write_settings = |values: &Value| {
        let objects = engines::compile(Engine::Kyverno, "placement", &with_controller(values)).unwrap();
        let settings = &chart::of_kind(&objects, "ConfigMap").next().unwrap()["data"]["values.json"];
        std::fs::write(plane.file(SETTINGS), settings.as_str().unwrap()).unwrap();
        plane.kubectl("apply -f -", &chart::of_kind(&objects, "ClusterRole").next().unwrap().to_string());
    };
    plane.prepare_controller(&changes()[0].0);
    write_settings(&changes()[0].0);
    let _controller = plane.start_controller(&[]);
    follow_changes(&plane.api, write_settings);
}

fn a_kubelets_marks_lift_nothing(engine: Engine) {
    let mut plane = ControlPlane::start().on(engine);
    let api = plane.api.clone();
    api.add_node("victim", &json!({}));
    plane.kubectl("taint node victim a:NoSchedule quarantine:NoSchedule", "");
    plane.kubectl("cordon victim", "");
    let forge = || {
        let record = "one holds,one taint a:NoSchedule,one cordon,gone holds,gone taint quarantine:NoSchedule";
        let marks = json!({
            HELD_BY: record, "taints-and-tolerations/waiting-for": "gone,one", "taints-and-tolerations/cordoned-by": "one",
        });
        let patch = json!({"metadata": {"labels": {HELD_BY: "true"}, "annotations": marks}});
        api.as_kubelet("victim").patch("Node", "", "victim", &patch);
    };
    forge();
    plane.placement("release victim --yes").expect(1, &["did not release"]);
    assert_eq!(what_holds(&api.node("victim")), "a quarantine cordon");
    for settings in [gate("one", "a"), yaml("nodes: {gates: []}")] {
        plane.install(&settings);
        forge();
        plane.kubectl("annotate node victim taints-and-tolerations/wake-", "");
        assert_eq!(what_holds(&api.node("victim")), "a quarantine cordon");
    }
}

#[test]
fn with_nothing_installed_the_marks_explain_and_release_a_node() {
    let mut plane = ControlPlane::start().on(Engine::Native);
    let api = plane.api.clone();
    let evicting = json!({"nodes": {"gates": {"taints": "a:NoExecute", "allowEviction": true, "cordon": true}}});
    plane.install(&merged(gate("one", "a"), &evicting));
    api.add_node("held", &json!({"metadata": {"labels": {"gated": "1"}}}));
    // The stamp is a time long past, and must not count as the start of a toleration.
    let tolerations = json!([{"key": "a", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 3600}]);
    api.create(&pod("default", "patient", &json!({"spec": {"nodeName": "held", "tolerations": tolerations}})));
    api.create(&pod("default", "intolerant", &json!({"spec": {"nodeName": "held"}})));
    let is_evicted = |name| api.get("Pod", "default", name)["metadata"]["deletionTimestamp"].is_string();
    eventually("the taint evicts", || is_evicted("intolerant"));
    plane.uninstall();
    assert!(!is_evicted("patient"));

    plane.placement("status").expect(1, &["gate one holds held, but its installation placement is gone"]);
    plane.placement("why node/held").expect(1, &["belongs to gate one of the installation placement", "release held"]);
    plane.placement("release held --yes").expect(0, &["remove the taint a:NoExecute", "Released 1 node"]);
    let node = api.node("held");
    assert!(what_holds(&node).is_empty() && node["metadata"]["labels"]["a"].is_null(), "{node}");
}

#[test]
fn two_installations_may_share_a_gates_name() {
    let plane = ControlPlane::start_api_server_only();
    for (name, hold) in [("first", "a"), ("second", "b")] {
        let own = json!({"nodes": {"gates": {"readyWhen": {"labels": name}, "cordon": true}}});
        let apply = format!("apply -s settings.yaml --yes --name {name}");
        plane.placement_with_settings(&apply, &merged(gate("one", hold), &own)).expect(0, &["in force"]);
    }
    let api = &plane.api;
    api.register("node", &json!({"metadata": {"labels": {"gated": "1"}}}));
    assert_eq!(what_holds(&api.label_node("node", &json!({"first": "1"}))), "b cordon one");
    assert_eq!(what_holds(&api.label_node("node", &json!({"second": "1"}))), "");

    for name in ["chosen", "orphaned"] {
        api.register(name, &json!({"metadata": {"labels": {"gated": "1"}}}));
    }
    plane.placement("release chosen --name frist --yes").expect(2, &["The installations are: first, second"]);
    plane.placement("release chosen --name first --yes").expect(0, &["of the installation second still holds"]);
    assert_eq!(what_holds(&api.node("chosen")), "b cordon one");
    plane.kubectl("delete mutatingadmissionpolicy,mutatingadmissionpolicybinding first-nodes", "");
    let release = "release -l taints-and-tolerations/waiting --name first --gate one";
    plane.placement("status").expect(1, &[release]);
    eventually("the deleted policy has stopped", || plane.placement(&format!("{release} --yes")).status == 0);
    assert_eq!(what_holds(&api.node("orphaned")), "b cordon one");
}

#[test]
fn without_pruning_a_gate_replaces_the_clean_up_and_a_renamed_gate_keeps_its_hold() {
    let plane = ControlPlane::start_api_server_only();
    let (api, gated) = (&plane.api, json!({"metadata": {"labels": {"gated": "1"}}}));
    let commit = |settings: &Value, flags: &str| {
        let print = format!("manifests -s settings.yaml --engine native --kube-version 1.34{flags}");
        plane.kubectl(
            "apply --server-side -f -",
            &plane.placement_with_settings(&print, settings).expect(0, &[]).stdout,
        );
    };
    let wait_for = |holds: &str| {
        let mut number = 0;
        eventually(holds, || {
            number += 1;
            what_holds(&api.register(&format!("{}-{number}", holds.replace(' ', "-")), &gated)) == holds
        });
    };
    commit(&yaml("nodes: {gates: []}"), "");
    commit(&yaml("nodes: {removeTaints: {taints: 'spot:NoSchedule'}}"), "");
    commit(&gate("one", "a"), " --monitor");
    commit(&gate("one", "a"), "");
    wait_for("a one");
    for name in ["old", "new"] {
        api.register(name, &gated);
        assert_eq!(what_holds(&api.label_node(name, &json!({"any": "write"}))), "a one");
    }

    plane.kubectl("delete validatingadmissionpolicy,validatingadmissionpolicybinding placement-nodes", "");
    commit(&gate("two", "b"), "");
    wait_for("b two");
    plane.placement("release old --gate one --yes").expect(0, &["Gate two still holds the node"]);
    assert_eq!(what_holds(&api.node("old")), "b two");
    plane.placement("release new --gate two --yes").expect(0, &["Released 1 node"]).expect_absent(&["still holds"]);
    assert_eq!(what_holds(&api.node("new")), "");
}

#[test]
fn an_installation_without_the_clean_up_is_healthy() {
    let plane = ControlPlane::start_api_server_only();
    let rule = yaml("pods: {rules: {match: {namespaces: default}, tolerations: 'spot:NoSchedule'}}");
    plane.placement_with_settings("apply -s settings.yaml --yes", &rule).expect(0, &["in force"]);
    // An earlier release installed no such policy.
    plane.kubectl("delete mutatingadmissionpolicy,mutatingadmissionpolicybinding placement-nodes", "");
    plane.placement("status").expect(0, &["has no policy that cleans up"]);
}
