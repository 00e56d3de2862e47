//! Tests gates that CEL cannot evaluate. With the controller, `native` and the module must reach the same final state.

use anyhow::{Context, Result, ensure};
use e2e_tests::{announce, items, merged, seed};
use policy_core::nodes::{self, Watcher};
use policy_core::settings::Gate;
use policy_core::{Arena, Cluster, Json, Metadata, Pod, Request, Settings};
use serde_json::{Value, json};

use super::generate::Generator;
use super::harness::{Harness, Outcome, Verb, comparable, write};

const NODES: usize = 60;

/// What the controller knows after an update of a Node.
struct ControllerView {
    agent: Option<Value>,
    /// The gates that the node began to match with this update.
    started: Vec<String>,
}

impl Cluster for ControllerView {
    fn namespace(&self, _: &str) -> Result<Metadata, String> {
        Err("no gate reads one".to_owned())
    }

    fn pods(&self, _: &str, _: &str, _: &str) -> Result<Vec<Pod>, String> {
        Ok(self.agent.iter().map(|pod| serde_json::from_value(pod.clone()).unwrap()).collect())
    }
}

impl Watcher for ControllerView {
    fn may_hold_for_pods(&self, _: &Gate<'_>) -> bool {
        true
    }

    fn has_not_seen_match(&self, _: &Gate<'_>) -> bool {
        false
    }

    fn has_seen_start_of(&self, gate: &Gate<'_>) -> bool {
        self.started.iter().any(|name| name == gate.name)
    }
}

impl ControllerView {
    fn matching(&self, settings: &Value, node: &Value) -> Vec<String> {
        let arena = Arena::new();
        let settings = Settings::read(Json::from_value(settings, &arena).unwrap()).unwrap();
        let request = Request::empty_update("", "Node", "", Json::from_value(node, &arena).unwrap());
        let gates = nodes::inspect(&request, &settings.nodes, self).unwrap().gates;
        gates.iter().filter(|it| it.matches).map(|it| it.gate.name.to_owned()).collect()
    }

    /// The taints, the cordon and the marks after the controller has updated the node.
    fn final_state(&self, settings: &Value, node: &Value) -> Value {
        let arena = Arena::new();
        let settings = Settings::read(Json::from_value(settings, &arena).unwrap()).unwrap();
        let plan = nodes::reconcile(Json::from_value(node, &arena).unwrap(), &settings.nodes, self, self, &arena);
        let node = plan.decision.changed_object().map_or(node.clone(), |text| serde_json::from_str(&text).unwrap());
        let mut taints: Vec<_> =
            items(&node["spec"]["taints"]).iter().map(|it| format!("{} {}", it["key"], it["effect"])).collect();
        taints.sort();
        let marks = ["waiting-for", "cordoned-by"]
            .map(|it| &node["metadata"]["annotations"][format!("taints-and-tolerations/{it}")]);
        json!({"taints": taints, "cordon": node["spec"]["unschedulable"] == true, "marks": marks})
    }
}

fn gate_needing_controller(random: &mut Generator, name: &str) -> Value {
    let agent = json!({"namespace": "default", "labels": "app=agent"});
    let ready_when = random.one_of(json!([{"labels": "warm"}, {"pods": agent}, {"labels": "warm", "pods": agent}, {"conditions": "Warm", "maxAge": "1m"}]));
    let (is_startup, evicts) = (random.chance(80), random.chance(60));
    json!({
        "name": name, "match": {"labels": "pool=gpu"}, "readyWhen": ready_when, "allowEviction": true,
        "mode": if is_startup { "startup" } else { "continuous" },
        "taints": format!("{name}:{}", if is_startup && evicts { "NoExecute" } else { "NoSchedule" }),
        "timeout": if is_startup { random.one_of(json!([null, "1s", "1h"])) } else { Value::Null },
    })
}

fn evicting(node: &Value) -> impl Iterator<Item = &Value> {
    items(&node["spec"]["taints"]).iter().filter(|taint| taint["effect"] == "NoExecute")
}

#[test]
fn with_the_controller_native_ends_as_the_module_does_and_never_evicts_in_doubt() {
    let (mut harness, mut random) = (Harness::start(), Generator(fastrand::Rng::with_seed(seed())));
    let mut install = |id| {
        let gates = ["one", "two"].map(|name| gate_needing_controller(&mut random, name));
        harness.install(id, &json!({"nodes": {"gates": gates}, "controller": {"image": "a/b"}}), &["Node"])
    };
    let installed: Vec<_> = (0..NODES / 2).map(&mut install).collect();
    harness.activate();
    let api = &harness.api;
    let join = |number| {
        let name = format!("node-{number}");
        let node = api.register(&name, &random.status());
        let agent = random.chance(50).then(|| {
            api.add_agent("default", "agent", &name);
            api.report_ready("default", &name);
            api.get("Pod", "default", &name)
        });
        (node, agent)
    };
    let nodes: Vec<_> = (0..NODES).map(join).collect();
    // Every node is then older than the short timeout.
    std::thread::sleep(std::time::Duration::from_secs(3));

    let (mut writes, mut left_to_controller) = (0, 0);
    for (installed, (mut node, agent)) in installed.iter().cycle().zip(nodes) {
        assert!(installed.is_native);
        let mut step = || -> Result<()> {
            let labels = json!({"pool": random.one_of(json!(["gpu", "gpu", null])), "warm": random.one_of(json!(["yes", null]))});
            let request = merged(node.clone(), &json!({"metadata": {"labels": labels}}));
            let mut known = ControllerView { agent: agent.clone(), started: Vec::new() };
            let [before, after] = [&node, &request].map(|it| known.matching(&installed.settings, it));
            known.started = after.into_iter().filter(|gate| !before.contains(gate)).collect();
            let check = |(_, expected): (Outcome, &Value), result: &Value| {
                let is_due =
                    |taint: &Value| evicting(expected).chain(evicting(&node)).any(|it| it["key"] == taint["key"]);
                ensure!(evicting(result).all(is_due), "native evicts, and the module does not");
                let [ours, modules] =
                    [&comparable(result), expected].map(|it| known.final_state(&installed.settings, it));
                ensure!(ours == modules, "native ends with {ours}, and the module with {modules}");
                left_to_controller += usize::from(comparable(result) != *expected);
                Ok(())
            };
            let (_, result) = harness.compare_by(installed, (api, Verb::Update, &request), check)?;
            (node, writes) = (write(api, Verb::Update, &result, "").ok().context("the write is refused")?, writes + 1);
            Ok(())
        };
        (0..6).try_for_each(|_| step()).unwrap_or_else(|fault| panic!("{fault:#}\n    under {}", installed.settings));
    }
    announce(&format!(
        "With the controller, {writes} writes end as the module's; {left_to_controller} answers left work to it"
    ));
    assert!(left_to_controller > writes / 20);
}
