//! Compares the controller with the waker's command, on nodes that `native` holds until an agent's Pod is Ready.

use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use e2e_tests::cluster::controller::with_controller;
use e2e_tests::cluster::{Api, ControlPlane, eventually};
use e2e_tests::{captured, yaml};
use policy_engines::Engine;
use serde_json::json;

use crate::percentile;
use crate::process::{measure, peak_mebibytes, processor_seconds};

const GATE: &str = "nodes: {gates: {name: warm, readyWhen: {pods: {namespace: default, labels: app=agent}}, taints: 'warm:NoSchedule'}}";
const WAITING: &str = "taints-and-tolerations/waiting";
const NODES_PER_SECOND: u32 = 20;

pub fn run() -> Result<()> {
    time_to_release(600);
    println!(
        "\n| Nodes and agents | Who | Node writes per node | Seconds | Processor seconds | Peak, MiB |\n|--:|---|--:|--:|--:|--:|"
    );
    [500, 5000].into_iter().for_each(at_scale);
    Ok(())
}

fn name(n: usize) -> String {
    format!("node-{n}")
}

fn for_each(nodes: usize, step: impl Fn(&str) + Sync) {
    const THREADS: usize = 4;
    let worker = |first| (first..nodes).step_by(THREADS).for_each(|n| step(&name(n)));
    thread::scope(|scope| (0..THREADS).for_each(|first| drop(scope.spawn(move || worker(first)))));
}

/// Starts a cluster of held nodes. Each has the status of the captured Node, and an agent Pod that is not yet Ready.
fn held(nodes: usize) -> ControlPlane {
    let mut plane = ControlPlane::start_api_server_only().on(Engine::Native);
    plane.install(&with_controller(&yaml(GATE)));
    plane.prepare_controller(&yaml(GATE));
    let (api, status) = (&plane.api, json!({"status": captured("node-status")["object"]["status"]}));
    for_each(nodes, |node| {
        assert_eq!(api.register(node, &status)["metadata"]["labels"][WAITING], "true");
        api.add_agent("default", "agent", node);
    });
    plane
}

fn time_to_release(nodes: usize) {
    let plane = held(nodes);
    let (api, _controller) = (&plane.api, plane.start_controller(&[]));
    let release = |node: String| {
        let start = Instant::now();
        api.report_ready("default", &node);
        eventually("the node is released", || api.node(&node)["metadata"]["labels"][WAITING].is_null());
        start.elapsed()
    };
    let mut times: Vec<_> = thread::scope(|scope| {
        let paced = (0..nodes).inspect(|_| thread::sleep(Duration::from_secs(1) / NODES_PER_SECOND));
        let running: Vec<_> = paced.map(|n| scope.spawn(move || release(name(n)))).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let [median, slow] = [50, 99].map(|percent| percentile(&mut times, percent) / 1000);
    println!(
        "From Ready to released, {nodes} nodes at {NODES_PER_SECOND} a second: median {median} ms, 99th percentile {slow} ms"
    );
}

fn at_scale(nodes: usize) {
    let plane = held(nodes);
    let api: &Api = &plane.api;
    let writes_since = |before: u64| (api.node_writes() - before) as f64 / nodes as f64;
    let before = api.node_writes();
    let mut waker = plane.command("kubectl");
    let (seconds, peak) = measure(
        waker.args(["annotate", "nodes", "--selector", WAITING, "taints-and-tolerations/wake-"]).stdout(Stdio::null()),
    );
    println!("| {nodes} | one run of the waker's command | {:.2} | {seconds:.1} | | {peak:.0} |", writes_since(before));

    let (before, start) = (api.node_writes(), Instant::now());
    let controller = plane.start_controller(&[]);
    for_each(nodes, |node| api.report_ready("default", node));
    while controller.metric(&["placement_nodes_held"]) > 0.0 {
        assert!(start.elapsed().as_secs() < 1800, "some nodes are still held");
        thread::sleep(Duration::from_millis(500));
    }
    let (seconds, process) = (start.elapsed().as_secs_f64(), controller.process.0.id());
    assert!(api.list("Node", "", WAITING).is_empty());
    let (processor, peak) = (processor_seconds(process), peak_mebibytes(process).unwrap());
    println!("| {nodes} | the controller | {:.2} | {seconds:.1} | {processor:.2} | {peak:.0} |", writes_since(before));
}
