//! Tests races with `kubectl taint`, which reads a Node and then replaces all its taints without a precondition.

use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use e2e_tests::cluster::{ControlPlane, taint_keys};
use e2e_tests::{announce, number_from_env, yaml};
use policy_engines::Engine;
use serde_json::{Value, json};

on_each_engine![kubectl_taint_neither_strands_nor_releases_a_node,];

const GATE: &str = "{name: warm, match: {labels: gated}, readyWhen: {labels: warm}, taints: 'warm:NoSchedule'}";

/// How often each race runs, with and without AKS's label. `native` needs fewer rounds, because the parity tests cover
/// it.
fn rounds(engine: Engine) -> usize {
    number_from_env("RACE_ROUNDS", if engine == Engine::Native { 20 } else { 200 })
}

fn kubectl_taint_neither_strands_nor_releases_a_node(engine: Engine) {
    let mut plane = ControlPlane::start().on(engine);
    let api = plane.api.clone();
    plane.install(&json!({"nodes": {"gates": yaml(GATE)}}));
    let (release, hold) = (json!({"gated": "1", "warm": "1"}), json!({"gated": "1", "warm": null}));
    let idle = json!({"gated": null, "warm": null});

    for (node, labels) in [("plain", json!({})), ("aks", json!({"kubernetes.azure.com/cluster": "c"}))] {
        api.add_node(node, &json!({"metadata": {"labels": labels}}));
        // Measure how long kubectl runs, so that the other update can be sent at a random moment within that time.
        let start = Instant::now();
        plane.kubectl(&format!("taint node {node} first:NoSchedule"), "");
        let (run_time, mut random) = (start.elapsed(), fastrand::Rng::with_seed(1));
        for (race, before, during, is_held) in [("release", &hold, &release, false), ("hold", &idle, &hold, true)] {
            for round in 0..rounds(engine) {
                api.patch("Node", "", node, &json!({"metadata": {"labels": idle}, "spec": {"taints": null}}));
                let stale = api.label_node(node, before)["spec"]["taints"].take();
                let mut kubectl = plane.command("kubectl");
                let mut kubectl =
                    kubectl.args(["taint", "node", node, "added:NoSchedule"]).stdout(Stdio::null()).spawn().unwrap();
                thread::sleep(run_time.mul_f64(random.f64()).min(Duration::from_millis(150)));
                api.label_node(node, during);
                assert!(kubectl.wait().unwrap().success());
                expect(&api.node(node), is_held, "added", &format!("{node}, {race}, round {round}"));

                // Timing decides whether kubectl's copy of the taints was stale. This copy is always stale.
                let taints = [e2e_tests::items(&stale), &[json!({"key": "late", "effect": "NoSchedule"})]].concat();
                let written = api.patch("Node", "", node, &json!({"spec": {"taints": taints}}));
                expect(&written, is_held, "late", &format!("{node}, {race}, round {round}, surely stale"));
            }
        }
    }
    announce(&format!(
        "On {engine}, {} rounds of each race, with and without AKS's label, left no node stranded or released too early",
        rounds(engine)
    ));
}

fn expect(node: &Value, is_held: bool, added: &str, when: &str) {
    let (taints, is_marked) =
        (taint_keys(node), node["metadata"]["labels"]["taints-and-tolerations/waiting"] == "true");
    assert_eq!((taints.contains(&"warm"), is_marked, taints.contains(&added)), (is_held, is_held, true), "{when}");
}
