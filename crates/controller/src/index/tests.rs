//! The index, fed with the events of its watches.

use policy_core::{Arena, Json};
use serde_json::{Value, json};

use super::*;

pub const AGENT_GATE: &str = "nodes: {gates: {name: agent, mode: continuous, taints: 'agent:NoSchedule',
    readyWhen: {pods: {namespace: infra, labels: app=agent}}, labels: {ready: {agent: ready}}}}";

/// The settings live as long as the test.
pub fn index_for(settings: &str) -> Index<'static> {
    let arena: &Arena = Box::leak(Box::default());
    let settings = Settings::read(Json::from_value(&kube_yaml::from_str(settings).unwrap(), arena).unwrap()).unwrap();
    Index::new(Box::leak(Box::new(settings)), &[])
}

pub fn agents() -> Watch {
    Watch::AwaitedPods { namespace: "infra".into(), labels: "app=agent".into() }
}

pub fn daemon_sets() -> Watch {
    Watch::DaemonSets { namespace: "infra".into() }
}

pub fn object(value: Value) -> Box<DynamicObject> {
    serde_json::from_value(value).unwrap()
}

pub fn node(name: &str) -> Value {
    json!({"metadata": {"name": name, "uid": name, "resourceVersion": "1"}})
}

pub fn agent(name: &str, node: &str) -> Value {
    json!({
        "metadata": {"name": name, "namespace": "infra", "labels": {"app": "agent"}},
        "spec": {"nodeName": node},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    })
}

pub fn daemon_set(tolerations: Value) -> Value {
    let template = json!({"metadata": {"labels": {"app": "agent"}}, "spec": {"tolerations": tolerations}});
    json!({"metadata": {"name": "agent", "namespace": "infra"}, "spec": {"template": template}})
}

/// Feeds a whole list to the index. Returns the objects that the end of the list queues.
fn list(index: &mut Index<'_>, watch: &Watch, objects: &[Value]) -> Vec<String> {
    index.apply(watch, Update::Listing);
    objects.iter().for_each(|it| drop(store(index, watch, it.clone())));
    names(&index.apply(watch, Update::Listed))
}

fn store(index: &mut Index<'_>, watch: &Watch, value: Value) -> Vec<String> {
    names(&index.apply(watch, Update::Stored(object(value))))
}

fn names(keys: &[Key]) -> Vec<String> {
    keys.iter().map(ToString::to_string).collect()
}

fn agents_on(index: &Index<'_>, node: &str) -> Option<usize> {
    index.pods("infra", "app=agent", node).ok().map(|pods| pods.len())
}

#[test]
fn it_is_complete_only_while_every_watch_has_listed() {
    let mut index = index_for(AGENT_GATE);
    for watch in index.watches.clone() {
        assert!(!index.is_complete());
        list(&mut index, &watch, &[]);
    }
    assert!(index.is_complete());
    assert_eq!(agents_on(&index, "a"), Some(0));
    index.apply(&agents(), Update::Listing);
    assert!(!index.is_complete() && !index.has_synced_pods_of(&index.settings.nodes.gates[0]));
    assert_eq!(agents_on(&index, "a"), None);
}

#[test]
fn a_new_list_drops_what_was_deleted_meanwhile() {
    let mut index = index_for(AGENT_GATE);
    list(&mut index, &Watch::Nodes, &[node("a"), node("b"), node("c")]);
    list(&mut index, &agents(), &[agent("one", "a"), agent("two", "b")]);
    assert_eq!(list(&mut index, &Watch::Nodes, &[node("b"), node("a")]), ["Node c"]);
    assert!(index.get(&Key::Node("c".into())).is_none() && index.node_listings() == 2);
    assert_eq!(list(&mut index, &agents(), &[agent("two", "b")]), ["Node a", "Node b"]);
    assert_eq!([agents_on(&index, "a"), agents_on(&index, "b")], [Some(0), Some(1)]);
}

#[test]
fn a_pod_that_comes_back_on_another_node_has_left_the_first() {
    let mut index = index_for(AGENT_GATE);
    list(&mut index, &agents(), &[agent("agent-0", "a")]);
    assert_eq!(store(&mut index, &agents(), agent("agent-0", "b")), ["Node a", "Node b"]);
    assert_eq!([agents_on(&index, "a"), agents_on(&index, "b")], [Some(0), Some(1)]);
    assert_eq!(names(&index.apply(&agents(), Update::Deleted(object(agent("agent-0", "b"))))), ["Node b"]);
    assert_eq!(agents_on(&index, "b"), Some(0));
}

#[test]
fn a_daemon_set_matters_only_when_it_begins_or_ceases_to_be_locked_out() {
    let mut index = index_for(AGENT_GATE);
    let gate = &index.settings.nodes.gates[0];
    list(&mut index, &Watch::Nodes, &[node("a")]);
    list(&mut index, &daemon_sets(), &[daemon_set(json!(null))]);
    assert_eq!(index.locked_out_by(gate), Some("daemonset/agent -n infra"));
    assert!(store(&mut index, &daemon_sets(), daemon_set(json!([{"key": "other"}]))).is_empty());
    assert_eq!(store(&mut index, &daemon_sets(), daemon_set(json!([{"operator": "Exists"}]))), ["Node a"]);
    assert_eq!(index.locked_out_by(gate), None);
}

#[test]
fn a_namespace_is_not_a_node_and_concerns_only_its_own_pods() {
    let mut index = index_for("pods: {rules: {match: {namespaceLabels: tier}, tolerations: a}}");
    let pod = |namespace| json!({"metadata": {"name": "web", "namespace": namespace}, "spec": {}});
    list(&mut index, &Watch::UnscheduledPods { namespace: None }, &[pod("shop"), pod("games")]);
    assert!(!index.has_synced_namespaces());
    assert_eq!(list(&mut index, &Watch::Namespaces, &[]), ["Pod games/web", "Pod shop/web"]);
    let shop = json!({"metadata": {"name": "shop", "labels": {"tier": "web"}}});
    assert_eq!(store(&mut index, &Watch::Namespaces, shop), ["Pod shop/web"]);
    assert_eq!(index.namespace("shop").unwrap().label("tier"), Some("web"));
    assert!(index.get(&Key::Node("shop".into())).is_none());
}

#[test]
fn the_answer_to_a_write_does_not_replace_what_the_watch_brought_later() {
    let mut index = index_for(AGENT_GATE);
    let at = |version: &str| json!({"metadata": {"name": "a", "resourceVersion": version}});
    let key = Key::Node("a".into());
    let write = |version: &str| Write {
        key: key.clone(),
        version: version.into(),
        patch: json!({}),
        applied: String::new(),
        newly_matching: Vec::new(),
    };
    list(&mut index, &Watch::Nodes, &[at("1")]);
    assert!(index.store_written(&write("1"), *object(at("2"))));
    store(&mut index, &Watch::Nodes, at("4"));
    assert!(!index.store_written(&write("2"), *object(at("3"))));
    assert_eq!(index.get(&key).unwrap().version, "4");
}
