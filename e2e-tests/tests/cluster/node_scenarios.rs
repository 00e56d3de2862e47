//! Each scenario first shows the problem without the policy.

use std::thread;
use std::time::Duration;

use e2e_tests::cluster::{Api, ControlPlane, chart, eventually, pod, taint_keys, workload};
use e2e_tests::{announce, items, merged, preset, read, run, yaml, yaml_documents};
use policy_engines::Engine;
use serde_json::{Value, json};

on_each_engine![
    a_status_report_releases_a_node_and_nothing_is_bound_before,
    mig_holds_repeatedly_and_keeps_the_cordon_of_a_drain,
    a_gate_cordons_repeatedly_and_keeps_the_cordon_of_anybody_else,
    nodes_register_during_an_outage_and_a_retired_gate_leaves_nothing,
    a_node_that_joins_tainted_in_an_outage_is_released_by_its_report,
    two_hundred_nodes_are_released_with_few_writes,
];

const WARM: &str = "startup-taint.cluster-autoscaler.kubernetes.io/warm-cache";

fn condition_gate() -> Value {
    json!({"name": "warm", "readyWhen": {"conditions": "example.com/Warm"}, "taints": format!("{WARM}:NoSchedule")})
}

fn with_gate(gate: Value) -> Value {
    json!({"nodes": {"gates": [gate]}})
}

fn is_held(node: &Value) -> bool {
    taint_keys(node).contains(&WARM)
}

fn is_unmarked_and_open(node: &Value) -> bool {
    let metadata = &node["metadata"];
    !is_held(node)
        && node["spec"]["unschedulable"].is_null()
        && !format!("{}{}", metadata["labels"], metadata["annotations"]).contains("taints-and-tolerations/")
}

/// Without the policy, a workload lands on a node that is Ready but not warm.
fn show_cold_start(api: &Api) {
    api.create(&pod("default", "too-early", &json!({})));
    api.add_node("cold", &json!({}));
    api.expect_on("default", "too-early", "cold");
    api.delete_all("Node", "");
}

fn a_status_report_releases_a_node_and_nothing_is_bound_before(engine: Engine) {
    let mut plane = ControlPlane::start().on(engine);
    let api = plane.api.clone();
    show_cold_start(&api);

    plane.install(&with_gate(condition_gate()));
    api.create(&pod("default", "waiting", &json!({})));
    api.add_node("node-1", &json!({}));
    // A Pod is never unbound from its node, so a Pod that is Pending now was never scheduled.
    api.create(&pod("default", "after-ready", &json!({})));
    api.expect_pending("default", "after-ready");
    api.expect_pending("default", "waiting");
    let by_hand = api.as_kubelet("node-1").try_patch("Node", "", "node-1", &json!({"spec": {"taints": null}}));
    assert_eq!(by_hand.unwrap_err().code, 403, "NodeRestriction must be on");

    assert!(is_held(&api.report_condition("node-1", "example.com/Warm", "True")));
    api.expect_on("default", "waiting", "node-1");
    assert!(is_unmarked_and_open(&api.node("node-1")));
}

#[test]
fn the_waker_releases_a_node_once_its_image_warmer_is_ready() {
    let mut plane = ControlPlane::start();
    let api = plane.api.clone();
    show_cold_start(&api);

    api.add_namespace("games", &json!({}));
    api.add_namespace("kubewarden", &json!({"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}));
    let manifests = plane.install(&preset("image-warmer"));
    // The test runs the job itself, so that it knows which run released the node.
    for manifest in manifests.iter().filter(|manifest| manifest["kind"] != "ClusterAdmissionPolicy") {
        let suspended = if manifest["kind"] == "CronJob" { json!({"spec": {"suspend": true}}) } else { json!({}) };
        plane.kubectl("apply -f -", &merged(manifest.clone(), &suspended).to_string());
    }
    let job = &chart::of_kind(&manifests, "CronJob").next().unwrap()["spec"]["jobTemplate"]["spec"]["template"]["spec"];
    let token =
        plane.kubectl(&format!("create token {} -n kubewarden", job["serviceAccountName"].as_str().unwrap()), "");
    let token = format!("--token={}", token.trim());
    let words: Vec<_> = items(&job["containers"][0]["command"]).iter().map(|word| word.as_str().unwrap()).collect();
    let wake = || run(plane.command(words[0]).args(&words[1..]).arg(&token), "");
    eventually("the role is in force", || plane.try_kubectl(&format!("get nodes {token}"), "").is_ok());
    assert!(plane.try_kubectl(&format!("get pods -A {token}"), "").unwrap_err().contains("Forbidden"));
    wake();

    api.create(&workload("DaemonSet", "games", "image-warmer", &json!({})));
    api.add_node("node-1", &json!({}));
    let warmer = api.expect_on("games", "image-warmer", "node-1");
    api.create(&pod("games", "game", &json!({})));
    api.expect_pending("games", "game");
    assert!(
        job["affinity"].to_string().contains(r#""key":"taints-and-tolerations/waiting","operator":"DoesNotExist""#)
    );
    plane.kubectl("create job by-hand --from=cronjob/placement-waker -n kubewarden", "");
    eventually("the job runs on the gated node", || {
        api.list("Pod", "kubewarden", "").iter().any(|pod| pod["spec"]["nodeName"] == "node-1")
    });
    wake();
    assert!(is_held(&api.node("node-1")));

    api.report_ready("games", warmer["metadata"]["name"].as_str().unwrap());
    assert!(is_held(&api.node("node-1")));
    // policy-server learns of the Pod through a watch, so the first run may be too early.
    eventually("a run releases the node", || {
        wake();
        is_unmarked_and_open(&api.node("node-1"))
    });
    api.expect_on("games", "game", "node-1");
}

fn mig_holds_repeatedly_and_keeps_the_cordon_of_a_drain(engine: Engine) {
    let mut plane = ControlPlane::start().on(engine);
    let api = plane.api.clone();
    let is_held_in = |state| {
        let node = api.label_node("gpu", &json!({"nvidia.com/mig.config.state": state}));
        taint_keys(&node).contains(&"startup-taint.cluster-autoscaler.kubernetes.io/mig")
    };
    api.add_node("gpu", &json!({"metadata": {"labels": {"nvidia.com/mig.config": "all-1g.5gb"}}}));
    plane.install(&preset("mig"));
    for round in ["preset", "policy"] {
        if round == "policy" && engine == Engine::Kubewarden {
            plane.install_manifests(&yaml_documents(&read("deploy/nodes-policy.yaml")));
        }
        assert!(is_held_in("pending"));
        api.create(&workload("DaemonSet", "default", round, &json!({})));
        api.expect_on("default", round, "gpu");
        plane.kubectl("cordon gpu", "");
        assert!(!is_held_in("success") && api.node("gpu")["spec"]["unschedulable"] == true);
        plane.kubectl("uncordon gpu", "");
    }
}

fn a_gate_cordons_repeatedly_and_keeps_the_cordon_of_anybody_else(engine: Engine) {
    let mut plane = ControlPlane::start().on(engine);
    let api = plane.api.clone();
    let is_cordoned_in =
        |state| api.label_node("gpu", &json!({"nvidia.com/mig.config.state": state}))["spec"]["unschedulable"] == true;
    api.add_node("gpu", &json!({"metadata": {"labels": {"nvidia.com/mig.config": "all-1g.5gb"}}}));
    assert!(!is_cordoned_in("pending"));
    api.create(&pod("default", "too-early", &json!({})));
    api.expect_on("default", "too-early", "gpu");

    plane.install(&yaml(&read("examples/cordon.yaml")));
    for round in 0..2 {
        assert!(is_cordoned_in("pending"));
        // Kubernetes adds a taint after a cordon. When the taint is visible, the scheduler has seen the cordon.
        eventually("the cordon is a taint", || {
            taint_keys(&api.node("gpu")).contains(&"node.kubernetes.io/unschedulable")
        });
        let name = format!("trainer-{round}");
        api.create(&pod("default", &name, &json!({})));
        api.expect_pending("default", &name);
        assert!(!is_cordoned_in("success"));
        api.expect_on("default", &name, "gpu");
    }

    assert!(is_cordoned_in("pending"));
    plane.kubectl("uncordon gpu", "");
    assert_eq!(api.node("gpu")["spec"]["unschedulable"], true);
    assert!(!is_cordoned_in("success"));
    plane.kubectl("cordon gpu", "");
    assert!(is_cordoned_in("pending") && is_cordoned_in("success"));

    plane.kubectl("uncordon gpu", "");
    assert!(is_cordoned_in("pending"));
    let applied =
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "gpu"}, "spec": {"unschedulable": true}});
    plane.kubectl("apply --server-side --field-manager drainer -f -", &applied.to_string());
    assert!(is_cordoned_in("success"));
}

fn nodes_register_during_an_outage_and_a_retired_gate_leaves_nothing(engine: Engine) {
    let mut plane = ControlPlane::start().on(engine);
    let api = plane.api.clone();
    let gate = merged(condition_gate(), &json!({"cordon": true, "labels": {"waiting": {"cache": "cold"}}}));
    plane.install(&with_gate(gate.clone()));
    api.add_node("before", &json!({}));

    plane.stop_webhook();
    api.add_node("during", &json!({}));
    assert!(is_unmarked_and_open(&api.node("during")));

    // Removing the policy without retiring the gate leaves the node held, even after the node is ready.
    plane.uninstall();
    api.report_condition("before", "example.com/Warm", "True");
    let stranded = api.label_node("before", &json!({"any": "write"}));
    assert!(is_held(&stranded) && stranded["spec"]["unschedulable"] == true);
    api.report_condition("before", "example.com/Warm", "False");

    plane.install(&with_gate(merged(gate, &json!({"retired": true}))));
    plane.kubectl("annotate nodes --all taints-and-tolerations/wake-", "");
    eventually("no taint is left", || taint_keys(&api.node("before")).is_empty());
    for node in api.list("Node", "", "") {
        assert!(is_unmarked_and_open(&node) && node["metadata"]["labels"]["cache"].is_null(), "{node}");
    }
}

fn a_node_that_joins_tainted_in_an_outage_is_released_by_its_report(engine: Engine) {
    let mut plane = ControlPlane::start().on(engine);
    let api = plane.api.clone();
    let tainted = json!({"spec": {"taints": [{"key": WARM, "effect": "NoSchedule"}]}});
    let karpenter =
        json!({"metadata": {"labels": {"kubernetes.azure.com/cluster": "c", "karpenter.sh/nodepool": "a"}}});
    api.add_node("plain", &tainted);
    api.add_node("karpenter", &merged(tainted.clone(), &karpenter));
    ["skipped", "retired"].iter().for_each(|name| api.add_node(name, &tainted));

    plane.install(&with_gate(condition_gate()));
    for name in ["plain", "karpenter"] {
        let reported = api.report_condition(name, "example.com/Warm", "False");
        assert!(is_held(&reported) && !reported["metadata"].to_string().contains("taints-and-tolerations/"));
        api.report_condition(name, "example.com/Warm", "True");
        eventually("the report releases the node", || is_unmarked_and_open(&api.node(name)));
    }
    plane.kubectl("annotate node skipped taints-and-tolerations/skip=true", "");
    assert!(!is_held(&api.node("skipped")) && is_held(&api.node("retired")));
    plane.install(&with_gate(merged(condition_gate(), &json!({"retired": true}))));
    plane.kubectl("annotate nodes --all taints-and-tolerations/wake-", "");
    assert!(is_unmarked_and_open(&api.node("retired")));
}

fn two_hundred_nodes_are_released_with_few_writes(engine: Engine) {
    const NODES: usize = 200;
    let mut plane = ControlPlane::start().on(engine);
    let api = plane.api.clone();
    let writes = || api.node_writes();
    let for_all = |step: &(dyn Fn(&str) + Sync)| {
        thread::scope(|scope| {
            (0..10).for_each(|worker| {
                drop(scope.spawn(move || (worker..NODES).step_by(10).for_each(|n| step(&format!("node-{n}")))))
            })
        });
    };
    let join_all_nodes = |is_gated: bool| {
        let before = writes();
        for_all(&|name| assert_eq!(is_held(&api.register(name, &json!({}))), is_gated));
        for_all(&|name| drop(api.report_condition(name, "Ready", "True")));
        for_all(&|name| drop(api.report_condition(name, "example.com/Warm", "True")));
        eventually("every node is free", || {
            api.list("Node", "", "")
                .iter()
                .filter(|node| taint_keys(node).is_empty() && is_unmarked_and_open(node))
                .count()
                == NODES
        });
        api.wait_for_no_node_writes(Duration::from_secs(2));
        writes() - before
    };
    let ungated = join_all_nodes(false);
    api.delete_all("Node", "");
    plane.install(&with_gate(condition_gate()));
    let gated = join_all_nodes(true);
    announce(&format!("On {engine}, {NODES} nodes took {gated} Node writes with the gate, and {ungated} without"));
    assert!(gated <= ungated + 3 * NODES as u64);
}
