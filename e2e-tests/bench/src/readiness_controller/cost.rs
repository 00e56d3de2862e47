//! Nodes join at a steady rate, and each reports its condition a little later. A watch records when each node is
//! released.

use std::sync::{Arc, Mutex};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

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
const LANES: usize = 8;

#[derive(Clone, Default)]
struct Life {
    was_open_too_early: bool,
    reported: Option<Instant>,
    released: Option<Instant>,
}

type Lives = Arc<Mutex<Vec<Life>>>;

pub fn compare(theirs: &Contender) {
    println!(
        "\n| Nodes | Who | Report to release, ms: median | 99th | Still held | Open before ready | Writes for each: Node | All \
         | Processor seconds | Peak, MiB | Seconds |\n|--:|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|"
    );
    let sizes = std::env::var("NODES").map_or(vec![500, 5000], |nodes| vec![nodes.parse().expect("NODES is a number")]);
    for nodes in sizes {
        [&Contender::Ours, theirs].into_iter().for_each(|contender| measure(contender, nodes));
    }
}

fn measure(contender: &Contender, nodes: usize) {
    let spec = json!({
        "conditions": [{"type": CONDITION, "requiredStatus": "True"}], "enforcementMode": "bootstrap-only",
        "taint": {"key": TAINT, "effect": "NoSchedule"}, "nodeSelector": {"matchLabels": {"kubernetes.io/os": "linux"}},
    });
    let running = contender.start(&[rule("network", spec)]);
    let (api, process) = (&running.plane.api, running.process_id);
    let (lives, before, start) = (follow(api, nodes), writes(api), Instant::now());
    thread::scope(|scope| {
        scope.spawn(|| at_a_steady_rate(nodes, start, |n| join(api, n)));
        at_a_steady_rate(nodes, start + TIME_TO_TURN_READY, |n| report(api, n, &lives));
    });
    let end = start + LONGEST_RUN;
    while Instant::now() < end && lives.lock().unwrap().iter().any(|life| life.released.is_none()) {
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
    let lives = lives.lock().unwrap();
    let tainted = lives.iter().enumerate().filter(|(n, _)| n % UNTAINTED_EVERY != 0);
    let mut waits: Vec<_> =
        tainted.map(|(_, it)| it.released.zip(it.reported).map(|(end, start)| end - start)).collect();
    waits.sort_by_key(|wait| wait.unwrap_or(Duration::MAX));
    let [median, slow] = [50, 99].map(|percent| {
        waits[(waits.len() - 1) * percent / 100].map_or("not released".to_owned(), |wait| wait.as_millis().to_string())
    });
    let still_held = lives.iter().filter(|life| life.released.is_none()).count();
    let open = lives.iter().filter(|life| life.was_open_too_early).count();
    println!(
        "| {nodes} | {} | {median} | {slow} | {still_held} | {open} | {to_nodes:.2} | {to_all:.2} | {processor:.2} | {peak:.0} | {seconds} |",
        contender.name()
    );
}

fn at_a_steady_rate(nodes: usize, start: Instant, step: impl Fn(usize) + Sync) {
    let lane = |first| {
        for n in (first..nodes).step_by(LANES) {
            let due = start + Duration::from_secs(n as u64) / NODES_PER_SECOND;
            sleep(due.saturating_duration_since(Instant::now()));
            step(n);
        }
    };
    thread::scope(|scope| (0..LANES).for_each(|first| drop(scope.spawn(move || lane(first)))));
}

fn join(api: &Api, n: usize) {
    let taints = (!n.is_multiple_of(UNTAINTED_EVERY)).then(|| json!([{"key": TAINT, "effect": "NoSchedule"}]));
    let status = json!({"status": captured("node-status")["object"]["status"]});
    api.register(&format!("node-{n}"), &merged(status, &json!({"spec": {"taints": taints}})));
}

fn report(api: &Api, n: usize, lives: &Lives) {
    let (name, status) =
        (format!("node-{n}"), json!({"status": {"conditions": [{"type": CONDITION, "status": "True"}]}}));
    // Under load, the node may not have joined yet.
    loop {
        lives.lock().unwrap()[n].reported = Some(Instant::now());
        match api.as_kubelet(&name).try_patch("Node", "", &format!("{name}/status"), &status) {
            Ok(_) => return,
            Err(refusal) => assert_eq!(refusal.code, 404, "{}", refusal.message),
        }
        sleep(Duration::from_millis(100));
    }
}

/// The watch ends with the API server.
fn follow(api: &Api, nodes: usize) -> Lives {
    let (lives, events) = (Arc::new(Mutex::new(vec![Life::default(); nodes])), api.watch("Node"));
    let own = Arc::clone(&lives);
    thread::spawn(move || {
        for line in events {
            let node = serde_json::from_str::<Value>(&line).unwrap()["object"].take();
            let n: usize = node["metadata"]["name"].as_str().expect(&line).trim_start_matches("node-").parse().unwrap();
            let is_open = !node["spec"]["taints"].to_string().contains(TAINT);
            let is_ready = node["status"]["conditions"].to_string().contains(CONDITION);
            let life = &mut own.lock().unwrap()[n];
            life.was_open_too_early |= is_open && !is_ready;
            life.released = life.released.or((is_open && is_ready).then(Instant::now));
        }
    });
    lives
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
