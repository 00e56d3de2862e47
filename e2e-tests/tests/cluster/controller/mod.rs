//! Tests the controller with the permissions that it is shipped with.

mod chaos;
mod safety;

use std::process::Command;
use std::time::Duration;

use e2e_tests::cluster::controller::{SETTINGS, with_controller};
use e2e_tests::cluster::{Api, ControlPlane, eventually, pod, seconds_ago, taint_keys, workload};
use e2e_tests::{merged, run, yaml};
use policy_engines::Engine;
use serde_json::{Value, json};

/// Each gate holds the nodes that have its name as a label.
fn gates() -> Value {
    yaml(
        "nodes: {gates: [
          {name: agent, match: {labels: agent}, mode: continuous, readyWhen: {pods: {namespace: default, labels: app=agent}}, taints: 'agent:NoSchedule'},
          {name: fresh, match: {labels: fresh}, mode: continuous, readyWhen: {conditions: Warm, maxAge: 4s}, taints: 'fresh:NoSchedule'},
          {name: patient, match: {labels: patient}, readyWhen: {labels: never}, timeout: 5s, taints: 'patient:NoSchedule'},
          {name: warm, match: {labels: gated}, readyWhen: {conditions: Warm}, taints: 'warm:NoSchedule', cordon: true}]}",
    )
}

fn labelled(key: &str) -> Value {
    json!({"metadata": {"labels": {key: "1"}}})
}

#[track_caller]
fn expect_held(api: &Api, node: &str, gate: &str, is_held: bool) {
    eventually(&format!("{node} is held by {gate}: {is_held}"), || {
        let stored = api.node(node);
        let is_marked = stored["metadata"]["annotations"]["taints-and-tolerations/waiting-for"] == gate;
        [taint_keys(&stored).contains(&gate), is_marked] == [is_held; 2]
    });
}

#[track_caller]
fn expect_event(api: &Api, node: &str, reason: &str, words: &str) {
    eventually(&format!("{node} has an Event {reason} with {words}"), || {
        let says_so = |event: &Value| event["reason"] == reason && event["message"].to_string().contains(words);
        api.list("Event", "default", "").iter().any(|event| event["involvedObject"]["name"] == node && says_so(event))
    });
}

#[test]
fn the_controller_releases_holds_again_and_times_out_with_each_engine_and_with_none() {
    let mut plane = ControlPlane::start();
    let api = plane.api.clone();
    plane.prepare_controller(&gates());
    // The nodes of each round stay held, so the default brake would stop the next round.
    let controller = plane.start_controller(&["--max-held", "100%"]);
    for (mode, engine) in [("webhook", Some(Engine::Kubewarden)), ("native", Some(Engine::Native)), ("none", None)] {
        plane.uninstall();
        if let Some(engine) = engine {
            plane.engine = engine;
            plane.install(&with_controller(&gates()));
        }
        let [agent, fresh, patient] = ["agent", "fresh", "patient"].map(|gate| format!("{mode}-{gate}"));
        let registered = api.register(&patient, &labelled("patient"));
        assert_eq!(taint_keys(&registered).contains(&"patient"), engine.is_some());
        expect_held(&api, &patient, "patient", true);

        api.add_node(&agent, &labelled("agent"));
        api.add_agent("default", "agent", &agent);
        expect_held(&api, &agent, "agent", true);
        expect_event(&api, &agent, "Held", "Gate agent holds the node, and waits for a Ready Pod app=agent");
        api.report_ready("default", &agent);
        expect_held(&api, &agent, "agent", false);
        expect_event(&api, &agent, "Released", "a Ready Pod app=agent");
        api.delete("Pod", "default", &agent);
        expect_held(&api, &agent, "agent", true);

        api.add_node(&fresh, &labelled("fresh"));
        expect_held(&api, &fresh, "fresh", true);
        let now = seconds_ago(0);
        api.report(&fresh, &json!({"conditions": [{"type": "Warm", "status": "True", "lastHeartbeatTime": now}]}));
        expect_held(&api, &fresh, "fresh", false);
        expect_held(&api, &fresh, "fresh", true);

        expect_held(&api, &patient, "patient", false);
        expect_event(&api, &patient, "TimedOut", "never");
    }
    assert_eq!(controller.metric(&["placement_nodes_held", "gate=\"agent\""]), 3.0);
    assert_eq!(controller.metric(&["placement_time_to_release_seconds_count", "gate=\"patient\""]), 3.0);
    assert_eq!(
        controller.metric(&["placement_writes", "undone"]) + controller.metric(&["placement_writes", "refused"]),
        0.0
    );
    assert!(controller.log().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
}

#[test]
fn after_an_outage_the_controller_makes_the_missed_changes() {
    let mut plane = ControlPlane::start();
    let api = plane.api.clone();
    let settings = merged(gates(), &yaml("pods: {rules: {match: {labels: app}, tolerations: 'spot:NoSchedule'}}"));
    let mut settings =
        merged(settings, &yaml("nodes: {addTaints: {match: {labels: spot}, taints: 'spot:NoSchedule'}}"));
    settings["nodes"]["gates"][1] = yaml(
        "{name: sound, match: {labels: watched}, mode: continuous, readyWhen: {conditions: '!Broken'}, taints: 'sound:NoSchedule'}",
    );
    plane.prepare_controller(&settings);
    plane.install(&with_controller(&settings));
    let controller = plane.start_controller(&[]);
    let scenarios = ["warms", "breaks", "joins", "warms-at-once", "spot"];
    let join =
        |group: &str, scenario: &str, label: &str| api.add_node(&format!("{group}-{scenario}"), &labelled(label));
    for group in ["seen", "unseen"] {
        join(group, "warms", "gated");
        join(group, "breaks", "watched");
    }
    let run_scenarios = |group: &str| {
        api.report_condition(&format!("{group}-warms"), "Warm", "True");
        api.report_condition(&format!("{group}-breaks"), "Broken", "True");
        [("joins", "gated"), ("warms-at-once", "gated"), ("spot", "spot")]
            .iter()
            .for_each(|(scenario, label)| join(group, scenario, label));
        api.report_condition(&format!("{group}-warms-at-once"), "Warm", "True");
        api.create(&pod("default", group, &json!({"spec": {"nodeSelector": {"spot": "later"}}})));
    };
    let state = |group: &str| {
        let of_node = |scenario| {
            let node = api.node(&format!("{group}-{scenario}"));
            let ours: Vec<_> = taint_keys(&node).into_iter().filter(|key| !key.contains('/')).collect();
            json!([
                ours,
                node["spec"]["unschedulable"],
                node["metadata"]["annotations"]["taints-and-tolerations/waiting-for"]
            ])
        };
        json!([scenarios.map(of_node), api.get("Pod", "default", group)["spec"]["tolerations"]])
    };
    run_scenarios("seen");
    expect_held(&api, "seen-breaks", "sound", true);
    ["seen-warms", "seen-warms-at-once"].iter().for_each(|node| expect_held(&api, node, "warm", false));

    drop(controller);
    plane.stop_webhook();
    run_scenarios("unseen");
    let (seen, missed) = (state("seen"), state("unseen"));
    assert!(
        [0, 1, 2, 4].iter().all(|scenario| seen[0][scenario] != missed[0][scenario]) && seen[1] != missed[1],
        "{missed}"
    );
    let _controller = plane.start_controller(&[]);
    eventually("the controller has caught up", || state("unseen") == seen);
    assert_eq!(state("seen"), seen);
}

#[test]
fn the_controller_reloads_its_settings_never_locks_out_the_agent_and_exits_cleanly() {
    let plane = ControlPlane::start_api_server_only();
    let api = &plane.api;
    plane.prepare_controller(&gates());
    api.register("young", &labelled("gated"));
    let dry = plane.start_controller(&["--dry-run"]);
    eventually("the dry run reports", || dry.log().contains("Node young"));
    assert!(api.node("young")["spec"]["unschedulable"].is_null());
    // The API server records its own Events in this namespace.
    let events = api.list("Event", "default", "");
    assert!(events.iter().all(|event| event["involvedObject"]["kind"] != "Node"), "{events:?}");
    drop(dry);

    let mut controller = plane.start_controller(&[]);
    expect_held(api, "young", "warm", true);
    api.register("served", &labelled("agent"));
    expect_held(api, "served", "agent", true);
    api.create(&workload("DaemonSet", "default", "agent", &json!({})));
    api.add_agent("default", "agent", "served");
    api.report_ready("default", "served");
    expect_held(api, "served", "agent", false);
    api.delete("Pod", "default", "served");
    expect_event(api, "served", "AgentLockedOut", "kubectl rollout restart daemonset/agent -n default");
    expect_held(api, "served", "agent", false);
    api.patch(
        "DaemonSet",
        "default",
        "agent",
        &json!({"spec": {"template": {"spec": {"tolerations": [{"key": "agent", "operator": "Exists"}]}}}}),
    );
    expect_held(api, "served", "agent", true);

    std::fs::write(plane.file(SETTINGS), "nodes: {gates: {name: broken}}").unwrap();
    eventually("the controller refuses the settings", || controller.metric(&["placement_invalid_settings"]) == 1.0);
    api.register("later", &labelled("gated"));
    expect_held(api, "later", "warm", true);
    let mut retired = gates();
    retired["nodes"]["gates"][3]["retired"] = true.into();
    std::fs::write(plane.file(SETTINGS), retired.to_string()).unwrap();
    ["young", "later"].iter().for_each(|node| expect_held(api, node, "warm", false));

    assert!(controller.get("/healthz").contains("200 OK"));
    run(Command::new("kill").arg(controller.process.0.id().to_string()), "");
    assert!(controller.process.0.wait().unwrap().success());
}

/// Waits until no Node has been updated for a while.
fn wait_for_updates_to_stop(api: &Api) {
    api.wait_for_no_node_writes(Duration::from_secs(4));
}

#[test]
fn an_excluded_namespace_is_not_changed_when_namespaces_are_listed() {
    let plane = ControlPlane::start_api_server_only();
    plane.prepare_controller(&yaml(
        "{excludeNamespaces: [default], pods: {rules: {match: {namespaceLabels: '!a'}, tolerations: spot}}}",
    ));
    for namespace in ["default", "kube-system"] {
        plane.api.create(&pod(namespace, "a", &json!({})));
    }
    let _controller = plane.start_controller(&[]);
    let is_changed = |namespace| plane.api.get("Pod", namespace, "a")["spec"].to_string().contains("spot");
    plane.kubectl("label namespaces --all b=c", "");
    eventually("the other Pod is changed", || is_changed("kube-system"));
    wait_for_updates_to_stop(&plane.api);
    assert!(!is_changed("default"));
}

#[test]
fn a_busy_node_that_begins_to_match_ends_as_the_module_would_leave_it() {
    for engine in [Some(Engine::Native), None] {
        let mut plane = ControlPlane::start_api_server_only().on(Engine::Native);
        let api = plane.api.clone();
        let gate = |name: &str, matcher: Value, more: Value| {
            let agent = json!({"pods": {"namespace": "default", "labels": "app=agent"}});
            let gate = json!({"name": name, "match": matcher, "readyWhen": agent, "taints": format!("{name}:NoExecute"), "allowEviction": true});
            merged(gate, &more)
        };
        let values = json!({"nodes": {"gates": [
            gate("old", json!({"labels": "old"}), json!({"timeout": "1s"})),
            gate("served", json!({"labels": "served"}), json!({})),
            gate("reported", json!({"conditions": "example.com/Late"}), json!({})),
            gate("unserved", json!({"labels": "unserved"}), json!({})),
        ]}});
        let names = ["old", "served", "reported", "unserved"];
        for name in names.iter() {
            api.register(name, &json!({}));
        }
        api.add_agent("default", "agent", "served");
        api.report_ready("default", "served");
        if engine.is_some() {
            plane.install(&with_controller(&values));
        }
        plane.prepare_controller(&values);
        let _controller = plane.start_controller(&[]);
        std::thread::sleep(std::time::Duration::from_secs(2));

        api.report_condition("reported", "example.com/Late", "True");
        for name in ["old", "served", "unserved"] {
            assert!(
                !taint_keys(&api.label_node(name, &json!({name: "1"}))).contains(&name),
                "admission evicts on {name}"
            );
        }
        eventually("the controller holds the node", || taint_keys(&api.node("unserved")).contains(&"unserved"));
        wait_for_updates_to_stop(&api);
        assert_eq!(names.map(|name| taint_keys(&api.node(name)).contains(&name)), [false, false, false, true]);
    }
}
