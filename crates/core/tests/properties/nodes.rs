//! Random sequences of events on a node, with a model of the API server and of the controller that restores the TTL
//! annotation.

use policy_core::model::marks::{CORDONED_BY, SKIP, TTL, WAITING, WAITING_FOR};
use proptest::collection::vec;
use proptest::option::{of, weighted};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use crate::generate::one_of;
use crate::harness::{Answer, World, config, items, request};

#[derive(Clone, Debug)]
enum Event {
    Label {
        key: &'static str,
        value: Option<&'static str>,
        by_kubelet: bool,
    },
    Skip(bool),
    Cordon,
    Uncordon,
    RemoveTaints,
    /// `kubectl taint`, from a copy of the list that is older than the last event.
    TaintFromStaleCopy,
    Report(bool),
    PodIsReady(bool),
    TimePasses,
    Outage(bool),
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        4 => (select(&["pool", "ready"][..]), of(Just("1")), any::<bool>()).prop_map(|(key, value, by_kubelet)| Event::Label { key, value, by_kubelet }),
        3 => any::<bool>().prop_map(Event::Report),
        3 => select(vec![Event::Cordon, Event::Cordon, Event::Uncordon, Event::Uncordon, Event::RemoveTaints, Event::TimePasses]),
        2 => Just(Event::TaintFromStaleCopy),
        1 => prop::bool::weighted(0.3).prop_map(Event::Skip),
        1 => any::<bool>().prop_map(Event::PodIsReady),
        2 => prop::bool::weighted(0.4).prop_map(Event::Outage),
    ]
}

fn gate(name: &'static str) -> impl Strategy<Value = Value> {
    let matcher = one_of(json!([null, {"labels": "pool"}, {"conditions": "!Warm"}]));
    let pods = json!({"pods": {"namespace": "a", "labels": "!b"}});
    let ready =
        one_of(json!([{"labels": "ready"}, {"conditions": "Warm"}, pods, {"anyOf": [pods, {"labels": "ready"}]}]));
    let options = (any::<bool>(), 0..3, weighted(0.3, Just("10m")), of(any::<bool>()), prop::bool::weighted(0.1));
    (matcher, ready, options).prop_map(move |(matcher, ready, (continuous, hold, timeout, adopt, retired))| {
        json!({
            "name": name, "match": matcher, "readyWhen": ready, "mode": if continuous { "continuous" } else { "startup" },
            "taints": (hold != 0).then(|| format!("{name}:NoSchedule")), "cordon": hold != 1,
            "labels": {"waiting": {name: "waiting"}, "ready": {name: "ready"}},
            "timeout": timeout.filter(|_| !continuous), "adopt": adopt, "retired": retired,
        })
    })
}

struct Simulation {
    world: World,
    node: Value,
    earlier_taints: Value,
    is_down: bool,
    /// The cordon is an administrator's, who set it on a schedulable node.
    is_cordoned_by_hand: bool,
}

impl Simulation {
    fn admit(&self, object: Value, mut request: Value) -> Value {
        request["object"] = object;
        if self.is_down {
            return request["object"].take();
        }
        let result = self.world.admit(&request).expect("a Node is never rejected");
        request["object"] = result.clone();
        assert_eq!(self.world.answer(&request), Answer::Unchanged, "the result, sent again, needs no change");
        result
    }

    /// `user` is "admin", "kubelet", or "status" for a kubelet's status report.
    fn write(&mut self, user: &str, edit: impl FnOnce(&mut Value)) {
        let mut sent = self.node.clone();
        edit(&mut sent);
        let mut request = request(&sent, Some(&self.node));
        request["userInfo"] = json!({"groups": [if user == "admin" { "system:masters" } else { "system:nodes" }]});
        request["subResource"] = json!((user == "status").then_some("status"));
        self.node = self.admit(sent.clone(), request);
        if user != "admin" {
            assert_eq!(self.node["spec"], sent["spec"], "a kubelet's write never changes taints or cordon");
            assert_eq!(self.node["metadata"]["labels"], sent["metadata"]["labels"]);
        } else if !self.is_down {
            let metadata = &self.node["metadata"];
            assert_eq!(metadata["labels"][WAITING].is_null(), metadata["annotations"][WAITING_FOR].is_null());
        }
        assert!(
            !self.is_cordoned_by_hand || self.node["spec"]["unschedulable"] == true,
            "an administrator's cordon is never lifted"
        );
    }

    /// Returns whether there was anything to restore.
    fn restore_ttl(&mut self) -> bool {
        let is_missing = self.node["metadata"]["annotations"][TTL].is_null();
        if is_missing {
            self.write("admin", |node| node["metadata"]["annotations"][TTL] = "0".into());
        }
        is_missing
    }

    fn apply(&mut self, event: &Event) {
        let set = |map: &mut Value, key: &str, value: Option<&str>| match value {
            Some(value) => map[key] = value.into(),
            None => drop(map.as_object_mut().map(|map| map.remove(key))),
        };
        let stale = std::mem::replace(&mut self.earlier_taints, self.node["spec"]["taints"].clone());
        match *event {
            Event::TaintFromStaleCopy => {
                let added = json!({"key": format!("by-hand-{}", items(&stale).len()), "effect": "NoSchedule"});
                self.write("admin", |node| node["spec"]["taints"] = [items(&stale), &[added]].concat().into());
            }
            Event::Label { key, value, by_kubelet } => self
                .write(if by_kubelet { "kubelet" } else { "admin" }, |node| {
                    set(&mut node["metadata"]["labels"], key, value)
                }),
            Event::Skip(skip) => {
                self.write("admin", |node| set(&mut node["metadata"]["annotations"], SKIP, skip.then_some("true")))
            }
            // kubectl sends no update for a node that is already cordoned, so the policy cannot know about this cordon.
            Event::Cordon if self.node["spec"]["unschedulable"] == true => {}
            Event::Cordon => {
                // A claim that an outage left behind makes this cordon look like the gate's own.
                self.is_cordoned_by_hand = self.node["metadata"]["annotations"][CORDONED_BY].is_null();
                self.write("admin", |node| node["spec"]["unschedulable"] = true.into());
                self.is_cordoned_by_hand |=
                    !self.is_down && self.node["metadata"]["annotations"][CORDONED_BY].is_null();
            }
            Event::Uncordon => {
                self.is_cordoned_by_hand = false;
                self.write("admin", |node| set(&mut node["spec"], "unschedulable", None));
            }
            Event::RemoveTaints => self.write("admin", |node| set(&mut node["spec"], "taints", None)),
            Event::Report(warm) => self.write("status", |node| {
                node["status"] =
                    json!({"conditions": [{"type": "Warm", "status": if warm { "True" } else { "False" }}]})
            }),
            Event::PodIsReady(ready) => {
                let pod = json!({"spec": {"nodeName": "node-1"}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
                self.world.pods = ready.then_some(pod).into_iter().collect();
            }
            Event::TimePasses => self.world.now += 400,
            Event::Outage(is_down) => self.is_down = is_down,
        }
        self.restore_ttl();
        // The next heartbeat may find a change to make, but the update that it triggers must finish the change.
        self.write("status", |_| {});
        self.restore_ttl();
        self.write("status", |_| {});
        assert!(!self.restore_ttl(), "wake always settles");
    }
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn a_node_comes_to_no_harm(
        gates in (gate("a"), gate("b")),
        labels in one_of(json!([{}, {"pool": "1"}, {"pool": "1", "kubernetes.azure.com/cluster": "c"}])),
        spec in one_of(json!([{}, {}, {"taints": [{"key": "a", "effect": "NoSchedule"}]}, {"unschedulable": true}])),
        events in vec(event(), 0..20),
    ) {
        let lasting = json!({"match": {"conditions": "Warm", "labels": "pool"}, "taints": "lasting:NoSchedule"});
        let world = World { settings: json!({"nodes": {"gates": [gates.0, gates.1], "addTaints": lasting}}), ..World::default() };
        prop_assert!(world.is_valid());
        let metadata = json!({"name": "node-1", "labels": labels, "creationTimestamp": "1970-01-01T00:00:00Z"});
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec});
        let is_cordoned_by_hand = spec["unschedulable"] == true;
        let mut simulation =
            Simulation { world, node: node.clone(), earlier_taints: Value::Null, is_down: false, is_cordoned_by_hand };
        simulation.node = simulation.admit(node.clone(), request(&node, None));
        events.iter().for_each(|event| simulation.apply(event));

        // Whatever happened, retiring the gates removes every taint, cordon and mark that they own.
        let holders = simulation.node["metadata"]["annotations"][WAITING_FOR].as_str().unwrap_or_default().to_owned();
        let mut held_by = Vec::new();
        for gate in simulation.world.settings["nodes"]["gates"].as_array_mut().unwrap() {
            gate["retired"] = true.into();
            if gate["taints"].is_string() && holders.contains(gate["name"].as_str().unwrap()) {
                held_by.push(gate["name"].clone());
            }
        }
        simulation.is_down = false;
        simulation.write("admin", |_| {});
        let annotations = &simulation.node["metadata"]["annotations"];
        prop_assert!([WAITING_FOR, CORDONED_BY].iter().all(|mark| annotations[mark].is_null()));
        prop_assert!(items(&simulation.node["spec"]["taints"]).iter().all(|taint| !held_by.contains(&taint["key"])));
        prop_assert_eq!(simulation.node["spec"]["unschedulable"] == true, simulation.is_cordoned_by_hand);
    }
}

proptest! {
    #![proptest_config(config(500))]

    /// `World::answer` compares the answer with that of all the settings.
    #[test]
    fn a_report_passes_over_only_the_gates_that_cannot_act(
        selector in select(&["pool=a", "pool=a,b", "pool=", "pool==a", "pool = a", "pool!=a", "pool=b", "pool"][..]),
        pool in of(select(&["a", "b", ""][..])),
        is_held in any::<bool>(),
    ) {
        let gate = json!({"name": "g", "mode": "continuous", "match": {"labels": selector}, "readyWhen": {"labels": "b"}, "taints": "g:NoSchedule"});
        let world = World { settings: json!({"nodes": {"gates": gate}}), ..World::default() };
        let mut node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"labels": {}, "annotations": {TTL: "0"}}});
        pool.into_iter().for_each(|pool| node["metadata"]["labels"]["pool"] = pool.into());
        if is_held {
            node["metadata"]["annotations"][WAITING_FOR] = "g".into();
            node["spec"] = json!({"taints": [{"key": "g", "effect": "NoSchedule"}]});
        }
        let mut report = request(&node, Some(&node));
        report["subResource"] = "status".into();
        let answer = world.answer(&report);
        prop_assert!(selector != "pool=a" || (answer == Answer::Unchanged) == (is_held == (pool == Some("a"))));
    }
}
