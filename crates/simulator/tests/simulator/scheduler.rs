//! Where a replacement lands, and whom it preempts.

use crate::Action::{Delete, Drain, Taint};
use crate::{DEPLOYMENT, cluster, deployment, expect, node, requesting, simulate, with, workload};

#[test]
fn a_replacement_needs_room() {
    let web = deployment("web", "3", &["a"]);
    expect(&cluster(&[&web, &deployment("db", "1", &["b"])]), Drain, &["web-0 to b"]);
    expect(&cluster(&[&web, &deployment("db", "1001m", &["b"])]), Drain, &["web-0 Pending"]);
}

#[test]
fn the_emptier_node_wins_unless_the_pod_prefers_another() {
    let rest = [vec![node("c")], deployment("db", "2", &["b"])].concat();
    expect(&cluster(&[&rest, &deployment("web", "1", &["a"])]), Drain, &["web-0 to c"]);
    let term = "{weight: 1, preference: {matchExpressions: [{key: host, operator: In, values: [b]}]}}";
    let affinity = format!("affinity: {{nodeAffinity: {{preferredDuringSchedulingIgnoredDuringExecution: [{term}]}}}}");
    let web = workload(DEPLOYMENT, "web", &format!("{}, {affinity}", requesting("1")), &["a"]);
    expect(&cluster(&[&rest, &web]), Drain, &["web-0 to b"]);
}

#[test]
fn each_side_of_a_tie_is_tried() {
    expect(&cluster(&[&[node("c")], &deployment("web", "1", &["a"])]), Drain, &["web-0 to b", "web-0 to c"]);
}

#[test]
fn whichever_pod_comes_second_finds_no_room() {
    let snapshot =
        cluster(&[&deployment("api", "2", &["a"]), &deployment("web", "2", &["a"]), &deployment("db", "1", &["b"])]);
    expect(&snapshot, Drain, &["api-0 Pending, web-0 to b", "api-0 to b, web-0 Pending"]);
}

#[test]
fn a_preemption_takes_only_the_pods_that_it_needs() {
    let ranked = |name, cpu, priority: i32, node| {
        workload(DEPLOYMENT, name, &format!("{}, priority: {priority}", requesting(cpu)), &[node])
    };
    let victims = [ranked("low", "2", 1, "b"), ranked("middle", "2", 2, "b")].concat();
    expect(&cluster(&[&victims, &ranked("vital", "2", 9, "a")]), Drain, &["low-0 Pending, vital-0 to b"]);
    expect(&cluster(&[&victims, &ranked("equal", "2", 1, "a")]), Drain, &["equal-0 Pending"]);
}

/// A large workload's counts are kept and updated, while a small one's are made anew.
#[test]
fn replicas_stay_apart_in_a_workload_of_any_size() {
    let term = "{topologyKey: host, labelSelector: {matchLabels: {app: web}}}";
    let apart = format!("affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}}}");
    let spread = "topologySpreadConstraints: [{topologyKey: host, maxSkew: 1, nodeTaintsPolicy: Honor, \
                  whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}]";
    for (rule, size) in [(&*apart, 3), (&apart, 30), (spread, 3), (spread, 30)] {
        let names = Vec::from_iter((1..size).map(|number| format!("n{number}")));
        let nodes = Vec::from_iter(names.iter().map(|name| node(name)));
        let hosts = Vec::from_iter(["a"].into_iter().chain(names.iter().map(String::as_str)));
        expect(&cluster(&[&nodes, &workload(DEPLOYMENT, "web", rule, &hosts)]), Delete, &["web-0 to b"]);
    }
}

#[test]
fn every_write_is_undone() {
    let vital = workload(DEPLOYMENT, "vital", &format!("{}, priority: 9", requesting("3")), &["a"]);
    let snapshot = cluster(&[&vital, &deployment("web", "1", &["a", "b", "b"])]);
    let untouched = policy_simulator::State::new(&snapshot);
    let describe = |state: &policy_simulator::State<'_>| {
        let pod = |it: &policy_simulator::Pod<'_>| (it.name, it.node, it.is_active(), state.obstacles(it).open().len());
        let on_nodes = [0, 1].map(|node| state.pods_on(node).count());
        (Vec::from_iter(state.pods().iter().map(pod)), on_nodes, state.nodes()[0].taints.len())
    };
    for action in [Drain, Delete, Taint("NoExecute"), Taint("NoSchedule")] {
        let mut has_changed = false;
        let after = simulate(&snapshot, action, |it, _| has_changed |= describe(&it.state) != describe(&untouched));
        assert!(has_changed);
        assert_eq!(describe(&after.state), describe(&untouched));
    }
}

#[test]
fn a_pod_that_its_predecessor_repels_is_placed_once_that_pod_is_gone() {
    let term = "{topologyKey: zone, labelSelector: {matchLabels: {app: web}}}";
    let spec = format!("affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}}}");
    let nodes = ["a", "b"].map(|name| with(node(name), "metadata: {labels: {zone: west}}"));
    expect(&cluster(&[&nodes, &workload(DEPLOYMENT, "web", &spec, &["a"])]), Drain, &["web-0 to b"]);
}
