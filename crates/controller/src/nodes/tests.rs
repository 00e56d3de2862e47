//! Tests the controller's updates to nodes. The tests feed it watch events instead of using a cluster.

use policy_core::model::marks;
use serde_json::{Value, json};

use super::*;
use crate::index::tests::{AGENT_GATE, agent, agents, daemon_set, daemon_sets, index_for, node, object};
use crate::stored::Key;
use crate::watches::Update;

const STARTUP_GATE: &str = "nodes: {gates: {name: agent, taints: 'agent:NoSchedule',
    readyWhen: {pods: {namespace: infra, labels: app=agent}}}}";

/// A controller whose writes are stored only when the test says so.
struct TestController {
    index: Index<'static>,
    brake: Brake,
    history: BTreeMap<String, History>,
    nodes: BTreeMap<String, Value>,
    events: usize,
}

impl TestController {
    /// Starts a controller that has listed these nodes and the DaemonSets, but not yet the Pods.
    fn start(settings: &str, limit: Option<&str>, nodes: impl IntoIterator<Item = Value>) -> Self {
        let brake = Brake::new(limit.map_or(crate::DEFAULT_MAX_HELD, |it| it.parse().unwrap()));
        let mut controller =
            Self { index: index_for(settings), brake, history: [].into(), nodes: [].into(), events: 0 };
        nodes.into_iter().for_each(|node| controller.put(node));
        controller.feed(&Watch::Nodes, Update::Listed);
        controller.feed(&daemon_sets(), Update::Listed);
        controller
    }

    fn feed(&mut self, watch: &Watch, update: Update) {
        for key in self.index.apply(watch, update) {
            if let Some(node) = self.index.get(&key) {
                let history = self.history.entry(key.name().to_owned()).or_default();
                history.observe(&self.index, node, &Metrics::default(), &mut self.brake);
            }
        }
    }

    fn put(&mut self, node: Value) {
        self.nodes.insert(node["metadata"]["name"].as_str().unwrap().to_owned(), node.clone());
        self.feed(&Watch::Nodes, Update::Stored(object(node)));
    }

    fn add_agent(&mut self, node: &str) {
        self.feed(&agents(), Update::Stored(object(agent(node, node))));
    }

    fn delete_agent(&mut self, node: &str) {
        self.feed(&agents(), Update::Deleted(object(agent(node, node))));
    }

    /// Reconciles every node before any update is stored, as in a burst. Returns the updated nodes.
    fn work(&mut self) -> Vec<String> {
        let mut writes = Vec::new();
        for (name, history) in &mut self.history {
            let plan = history.plan(&self.index, self.index.get(&Key::Node(name.clone())).unwrap(), &mut self.brake);
            self.events += plan.events.len();
            writes.extend(plan.write);
        }
        for write in &writes {
            let mut node = self.nodes[write.key.name()].clone();
            json_patch::merge(&mut node, &write.patch);
            self.history.get_mut(write.key.name()).unwrap().mark_matched(&write.newly_matching);
            self.put(node);
        }
        writes.iter().map(|write| write.key.name().to_owned()).collect()
    }

    fn held(&self) -> Vec<&str> {
        let held = self.nodes.iter().filter(|(_, node)| !node["spec"]["taints"].is_null());
        held.map(|(name, _)| name.as_str()).collect()
    }

    fn restart(self, settings: &str, limit: Option<&str>) -> Self {
        let mut controller = Self::start(settings, limit, self.nodes.into_values());
        controller.feed(&agents(), Update::Listed);
        controller
    }
}

#[test]
fn a_node_without_its_agent_is_never_labelled_ready() {
    let mut controller = TestController::start(AGENT_GATE, None, ["bare", "served"].map(node));
    controller.add_agent("served");
    assert!(controller.work().is_empty(), "the view of Pods is incomplete");

    controller.feed(&daemon_sets(), Update::Stored(object(daemon_set(json!([])))));
    controller.feed(&agents(), Update::Listed);
    assert_eq!(controller.work(), ["served"], "the agent is locked out");
    assert_eq!(controller.nodes["served"]["metadata"]["labels"]["agent"], "ready");
}

#[test]
fn a_restart_does_not_hold_a_node_again_whoever_let_it_go() {
    let mut controller = TestController::start(STARTUP_GATE, None, ["by-agent", "by-hand", "unheld"].map(node));
    controller.add_agent("unheld");
    controller.feed(&agents(), Update::Listed);
    assert_eq!(controller.work(), ["by-agent", "by-hand"]);

    controller.add_agent("by-agent");
    controller.put(node("by-hand"));
    assert_eq!(controller.work(), ["by-agent", "by-hand"], "the mark goes with the release");
    controller.delete_agent("unheld");
    assert_eq!(controller.work(), ["unheld"]);
    controller.put(node("unseen"));

    let mut controller = controller.restart(STARTUP_GATE, None);
    assert_eq!(controller.work(), ["unseen"]);
    assert_eq!(controller.held(), ["unseen"]);

    let mut controller = controller.restart(&STARTUP_GATE.replace("name: agent", "name: agent, retired: true"), None);
    controller.work();
    assert!(controller.nodes.values().all(|node| !node.to_string().contains(marks::RELEASED_BY)));
}

#[test]
fn the_brake_counts_writes_under_way_and_outlasts_a_restart() {
    let names = ["a", "b", "c", "d", "e"];
    let mut controller = TestController::start(AGENT_GATE, Some("30%"), names.map(node));
    names.iter().for_each(|name| controller.add_agent(name));
    controller.feed(&agents(), Update::Listed);
    controller.work();

    names.iter().for_each(|name| controller.delete_agent(name));
    assert_eq!(controller.work(), ["a", "b"]);
    assert!(controller.work().is_empty());
    assert_eq!((controller.events, Vec::from_iter(controller.brake.kept_open())), (3, vec![("agent", 3)]));

    let mut controller = controller.restart(AGENT_GATE, Some("30%"));
    assert!(controller.work().is_empty());
    controller.add_agent("b");
    assert_eq!(controller.work(), ["b"]);
    assert_eq!(Vec::from_iter(controller.brake.next_in_line()), ["c"]);
    controller.work();
    assert_eq!(controller.held(), ["a", "c"]);

    controller.put(node("joins"));
    assert_eq!(controller.work(), ["joins"], "a new node has lost no Pod");
}

#[test]
fn the_brake_does_not_stop_a_hold_for_anything_but_a_pod() {
    let settings = AGENT_GATE.replace("readyWhen: {", "readyWhen: {labels: warm, ");
    let mut controller = TestController::start(&settings, Some("0"), ["a", "b"].map(node));
    controller.feed(&agents(), Update::Listed);
    assert_eq!(controller.work(), ["a", "b"]);
    assert_eq!(controller.events, 0);
}

#[test]
fn by_default_a_deleted_daemon_set_closes_half_of_the_nodes() {
    let names = ["a", "b", "c", "d"];
    let mut controller = TestController::start(AGENT_GATE, None, names.map(node));
    names.iter().for_each(|name| controller.add_agent(name));
    controller.feed(&agents(), Update::Listed);
    controller.work();

    names.iter().for_each(|name| controller.delete_agent(name));
    controller.work();
    assert_eq!(controller.held(), ["a", "b"]);
}

#[test]
fn the_hold_of_an_unknown_gate_is_ended_unless_admission_cleans_up() {
    let named = STARTUP_GATE.replace("nodes: {", "nodes: {installation: placement, ");
    let mut controller = TestController::start(&named, None, [node("a")]);
    controller.feed(&agents(), Update::Listed);
    controller.work();
    assert_eq!(controller.held(), ["a"]);

    let mut controller =
        TestController::start("nodes: {installation: placement}", None, controller.nodes.into_values());
    controller.index.cleans_up = false;
    assert!(controller.work().is_empty());
    controller.index.cleans_up = true;
    assert_eq!(controller.work(), ["a"]);
    assert!(controller.held().is_empty() && !controller.nodes["a"].to_string().contains("taints-and-tolerations"));
}
