//! Nodes join at a steady rate, and each reports its condition a little later. A watch records when each node is
//! released.

use std::sync::{Arc, Mutex};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::Result;
use e2e_tests::cluster::Api;
use e2e_tests::{captured, merged};
use serde_json::{Value, json};

use super::{Contender, rule};
use crate::process::{peak_mebibytes, processor_seconds};

const TAINT: &str = "readiness.k8s.io/network";
const CONDITION: &str = "example.com/NetworkReady";
const NODES_PER_SECOND: u32 = 20;
const TIME_TO_TURN_READY: Duration = Duration::from_secs(5);
/// This is one minute longer than 5,000 nodes need to join and report.
const LONGEST_RUN: Duration = Duration::from_secs(315);
/// One node in this many joins without the taint. The other nodes register with the taint.
const UNTAINTED_EVERY: usize = 10;
const THREADS: usize = 8;

#[derive(Clone, Default)]
struct Timeline {
    was_open_too_early: bool,
    reported: Option<Instant>,
    released: Option<Instant>,
}

type Timelines = Arc<Mutex<Vec<Timeline>>>;

pub fn compare(theirs: &Contender) -> Result<()> {
    println!(
        "\n| Nodes | Who | Report to release, ms: median | 99th | Still held | Open before ready | Writes for each: Node | All \
         | Processor seconds | Peak, MiB | Seconds |\n|--:|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|"
    );
    for nodes in crate::sizes([500, 5000])? {
        [&Contender::Ours, theirs].into_iter().for_each(|contender| measure(contender, nodes));
    }
    Ok(())
}

fn measure(contender: &Contender, nodes: usize) {
    let spec = json!({
        "conditions": [{"type": CONDITION, "requiredStatus": "True"}], "enforcementMode": "bootstrap-only",
        "taint": {"key": TAINT, "effect": "NoSchedule"}, "nodeSelector": {"matchLabels": {"kubernetes.io/os": "linux"}},
    });
    let running = contender.start(&[rule("network", spec)]);
    let (api, process) = (&running.plane.api, running.process_id);
    let (timelines, before, start) = (watch_nodes(api, nodes), writes(api), Instant::now());
    thread::scope(|scope| {
        scope.spawn(|| at_a_steady_rate(nodes, start, |n| join(api, n)));
        at_a_steady_rate(nodes, start + TIME_TO_TURN_READY, |n| report(api, n, &timelines));
    });
    let end = start + LONGEST_RUN;
    while Instant::now() < end && timelines.lock().unwrap().iter().any(|timeline| timeline.released.is_none()) {
        sleep(Duration::from_millis(100));
    }
    // Events and the rule's status can lag behind.
    let mut after = before;
    while std::mem::replace(&mut after, writes(api)) != after && Instant::now() < end {
        sleep(Duration::from_secs(2));
    }

    let seconds = start.elapsed().as_secs();
    // Subtract the two writes that each node's kubelet makes.
    let [to_nodes, to_all] = [0, 1].map(|at| (after[at] - before[at]) as f64 / nodes as f64 - 2.0);
    let (processor, peak) = (processor_seconds(process), peak_mebibytes(process).unwrap());
    let timelines = timelines.lock().unwrap();
    let tainted = timelines.iter().enumerate().filter(|(n, _)| n % UNTAINTED_EVERY != 0);
    let mut waits: Vec<_> =
        tainted.map(|(_, it)| it.released.zip(it.reported).map(|(end, start)| end - start)).collect();
    waits.sort_by_key(|wait| wait.unwrap_or(Duration::MAX));
    let [median, slow] = [50, 99].map(|percent| {
        waits[(waits.len() - 1) * percent / 100].map_or("not released".to_owned(), |wait| wait.as_millis().to_string())
    });
    let still_held = timelines.iter().filter(|timeline| timeline.released.is_none()).count();
    let open = timelines.iter().filter(|timeline| timeline.was_open_too_early).count();
    println!(
        "| {nodes} | {} | {median} | {slow} | {still_held} | {open} | {to_nodes:.2} | {to_all:.2} | {processor:.2} | {peak:.0} | {seconds} |",
        contender.name()
    );
}

fn at_a_steady_rate(nodes: usize, start: Instant, step: impl Fn(usize) + Sync) {
    let worker = |first| {
        for n in (first..nodes).step_by(THREADS) {
            let due = start + Duration::from_secs(n as u64) / NODES_PER_SECOND;
            sleep(due.saturating_duration_since(Instant::now()));
            step(n);
        }
    };
    thread::scope(|scope| (0..THREADS).for_each(|first| drop(scope.spawn(move || worker(first)))));
}

fn join(api: &Api, n: usize) {
    let taints = (!n.is_multiple_of(UNTAINTED_EVERY)).then(|| json!([{"key": TAINT, "effect": "NoSchedule"}]));
    let status = json!({"status": captured("node-status")["object"]["status"]});
    api.register(&format!("node-{n}"), &merged(status, &json!({"spec": {"taints": taints}})));
}

fn report(api: &Api, n: usize, timelines: &Timelines) {
    let (name, status) =
        (format!("node-{n}"), json!({"status": {"conditions": [{"type": CONDITION, "status": "True"}]}}));
    // Under load, the node may not have joined yet.
    loop {
        timelines.lock().unwrap()[n].reported = Some(Instant::now());
        match api.as_kubelet(&name).try_patch("Node", "", &format!("{name}/status"), &status) {
            Ok(_) => return,
            Err(refusal) => assert_eq!(refusal.code, 404, "{}", refusal.message),
        }
        sleep(Duration::from_millis(100));
    }
}

/// The watch ends with the API server.
fn watch_nodes(api: &Api, nodes: usize) -> Timelines {
    let (timelines, events) = (Arc::new(Mutex::new(vec![Timeline::default(); nodes])), api.watch("Node"));
    let own = Arc::clone(&timelines);
    thread::spawn(move || {
        for line in events {
            let node = serde_json::from_str::<Value>(&line).unwrap()["object"].take();
            let n: usize = node["metadata"]["name"].as_str().expect(&line).trim_start_matches("node-").parse().unwrap();
            let is_open = !node["spec"]["taints"].to_string().contains(TAINT);
            let is_ready = node["status"]["conditions"].to_string().contains(CONDITION);
            let timeline = &mut own.lock().unwrap()[n];
            timeline.was_open_too_early |= is_open && !is_ready;
            timeline.released = timeline.released.or((is_open && is_ready).then(Instant::now));
        }
    });
    timelines
}

/// Returns two counts: the writes of Nodes, and the writes of Nodes, Events and rules together.
fn writes(api: &Api) -> [u64; 2] {
    let count = |resource: &str| {
        let of_verb = |verb| {
            api.metric("apiserver_request_total", &[&format!("resource=\"{resource}\""), &format!("verb=\"{verb}\"")])
        };
        ["POST", "PUT", "PATCH"].map(of_verb).iter().sum::<u64>()
    };
    [count("nodes"), ["nodes", "events", "nodereadinessrules"].map(count).iter().sum()]
}
