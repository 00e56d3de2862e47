//! The simulator, on small clusters that are written out here.

mod controllers;
mod evictions;
mod next_pod;
mod scheduler;

use std::collections::BTreeSet;

use policy_cluster::{Node, Object, Origin, Snapshot};
use policy_simulator::{Block, Change, Fate, NoPolicy, Outcome, Simulator};
use serde_json::{Value, json};

fn yaml(text: &str) -> Value {
    kube_yaml::from_str(&format!("{{{text}}}")).unwrap()
}

fn object(kind: &str, name: &str, members: &str) -> Value {
    let (api_version, kind) = kind.split_once(' ').unwrap();
    let mut value = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "uid": name}});
    json_patch::merge(&mut value, &yaml(members));
    value
}

/// A Ready node with 4 CPUs. Its name is its label `host`.
fn node(name: &str) -> Value {
    let status = "status: {allocatable: {cpu: 4, memory: 8Gi, pods: 20}, conditions: [{type: Ready, status: 'True'}]}";
    object("v1 Node", name, &format!("metadata: {{labels: {{host: {name}}}}}, {status}"))
}

fn with(mut value: Value, members: &str) -> Value {
    json_patch::merge(&mut value, &yaml(members));
    value
}

fn requesting(cpu: &str) -> String {
    format!("containers: [{{name: main, resources: {{requests: {{cpu: {cpu}}}}}}}]")
}

/// A workload, and a Ready Pod of it on each of these nodes. The Pods are `NAME-0`, `NAME-1` and so on.
fn workload(kind: &str, name: &str, pod_spec: &str, nodes: &[&str]) -> Vec<Value> {
    let labels = format!("labels: {{app: {name}}}");
    let template = format!("template: {{metadata: {{{labels}}}, spec: {{{pod_spec}}}}}");
    let spec = format!("spec: {{replicas: {}, selector: {{matchLabels: {{app: {name}}}}}, {template}}}", nodes.len());
    let owned_by = |kind: &str, name: &str| {
        let (api_version, kind) = kind.split_once(' ').unwrap();
        format!("ownerReferences: [{{apiVersion: {api_version}, kind: {kind}, name: {name}, controller: true}}]")
    };
    let (mut all, mut owner) = (vec![object(kind, name, &spec)], owned_by(kind, name));
    if kind == DEPLOYMENT {
        all.push(object("apps/v1 ReplicaSet", &format!("{name}-x"), &format!("metadata: {{{owner}}}, {spec}")));
        owner = owned_by("apps/v1 ReplicaSet", &format!("{name}-x"));
    }
    let status = "status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}";
    all.extend(nodes.iter().enumerate().map(|(number, node)| {
        let members = format!("metadata: {{{labels}, {owner}}}, spec: {{nodeName: {node}, {pod_spec}}}, {status}");
        object("v1 Pod", &format!("{name}-{number}"), &members)
    }));
    all
}

const DEPLOYMENT: &str = "apps/v1 Deployment";
const STATEFUL_SET: &str = "apps/v1 StatefulSet";

fn deployment(name: &str, cpu: &str, nodes: &[&str]) -> Vec<Value> {
    workload(DEPLOYMENT, name, &requesting(cpu), nodes)
}

/// The nodes `a` and `b`, and these objects. A later object replaces an earlier one of the same name.
fn cluster(parts: &[&[Value]]) -> Snapshot {
    let read = |value: &Value| {
        let kind = (value["apiVersion"].as_str().unwrap(), value["kind"].as_str().unwrap());
        let object = Object::from_value(value, kind, "shop", Origin::in_cluster()).unwrap();
        assert_eq!(object.why_unreadable(), None);
        object
    };
    Snapshot::of_newest([node("a"), node("b")].iter().chain(parts.concat().iter()).map(read).collect())
}

/// What is done to the node `a`.
#[derive(Clone, Copy)]
enum Action {
    Drain,
    Delete,
    /// The taint `sku`, with this effect.
    Taint(&'static str),
}

fn simulate(snapshot: &Snapshot, action: Action, see: impl FnMut(&mut Simulator<'_>, Outcome)) -> Simulator<'_> {
    let mut simulator = Simulator::new(snapshot, &NoPolicy);
    let a = simulator.state.nodes().id_of("a".into()).unwrap();
    let plan = simulator.plan(match action {
        Action::Drain => Change::Drain { nodes: vec![a], selects: &|_| true, ignores_budgets: false },
        Action::Delete => Change::Delete([a].into_iter().collect()),
        Action::Taint(effect) => {
            let tainted = with(node("a"), &format!("spec: {{taints: [{{key: sku, effect: {effect}}}]}}"));
            let tainted: Node = serde_json::from_value(tainted).unwrap();
            Change::Update { nodes: vec![(a, tainted)], earlier_policy: None, restarts_daemon_sets: false }
        }
    });
    simulator.simulate(&plan, see);
    simulator
}

/// Compares with the distinct outcomes of all orders. An outcome lists each Pod's fate, then the workloads that are down.
#[track_caller]
fn expect(snapshot: &Snapshot, action: Action, expected: &[&str]) {
    let mut outcomes = BTreeSet::new();
    simulate(snapshot, action, |simulator, outcome| {
        let variant = |debug: String| debug.split(['(', ' ']).next().unwrap().to_owned();
        let fates = outcome.departures.iter().map(|it| {
            let fate = match (&it.block, &it.fate) {
                (Some(Block::Budget(_)), _) => "kept by a budget".to_owned(),
                (_, Fate::Scheduled(node)) => format!("to {}", simulator.state.nodes()[*node].name),
                (_, Fate::Lost(loss)) => format!("{loss:?}"),
                (_, Fate::Stuck(stall)) => variant(format!("{stall:?}")),
                (_, Fate::Refused(refusal)) => format!("refused by {}", variant(format!("{refusal:?}"))),
                (_, fate) => variant(format!("{fate:?}")),
            };
            format!("{} {fate}", simulator.state[it.pod].name)
        });
        let down =
            outcome.down.iter().map(|it| format!("{} down", simulator.controllers()[it.0].workload.identity.name));
        outcomes.insert(Vec::from_iter(BTreeSet::from_iter(fates).into_iter().chain(down)).join(", "));
    });
    assert_eq!(Vec::from_iter(outcomes), expected);
}
