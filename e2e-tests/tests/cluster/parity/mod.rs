//! Compares the other engines with the module, and checks that Kubewarden's filters skip nothing that the module acts
//! on.

mod controller;
mod generate;
mod harness;
mod kyverno;

use std::collections::BTreeMap;

use anyhow::Result;
use e2e_tests::cluster::{engines, pod, taint_keys};
use e2e_tests::{announce, case, items, merged, seed};
use generate::{Generator, KINDS, NAMESPACES, record};
use harness::{Harness, Installed, Outcome, Verb, as_update_of, with_required_fields, write};
use policy_engines::{Engine, MAX_GATES, MAX_TOLERATIONS_IN_A_NAMESPACE, MAX_TOLERATIONS_OF_A_POD};
use serde_json::{Value, json};

#[derive(Default)]
struct Tally {
    outcomes: BTreeMap<Outcome, usize>,
    on_native: usize,
    faults: Vec<String>,
}

impl Tally {
    fn record(&mut self, name: &str, installed: &Installed, result: Result<(Outcome, Value)>) -> Option<Value> {
        let (outcome, object) = result
            .map_err(|fault| self.faults.push(format!("{name}: {fault:#}\n    under {}", installed.settings)))
            .ok()?;
        *self.outcomes.entry(outcome).or_default() += 1;
        self.on_native += usize::from(installed.is_native && outcome != Outcome::NotSent);
        Some(object)
    }

    fn check(&self, what: &str, at_least: usize) {
        announce(&format!("{what}: {} are the module's on native, of {:?}", self.on_native, self.outcomes));
        assert!(
            self.faults.is_empty(),
            "{} faults:\n{}",
            self.faults.len(),
            self.faults[..self.faults.len().min(8)].join("\n")
        );
        assert!(self.on_native >= at_least && self.outcomes[&Outcome::Changed] >= at_least / 5);
    }
}

#[test]
fn every_case_gives_the_modules_result_on_native() {
    let (mut harness, mut tally) = (Harness::start(), Tally::default());
    let is_a_write = |request: &Value| {
        let is_plain = [json!("CREATE"), json!("UPDATE")].contains(&request["operation"])
            && request["object"]["metadata"].is_object();
        is_plain && request["kind"]["kind"] == request["object"]["kind"]
    };
    let cases: Vec<_> =
        case::all().into_iter().filter(|case| !case.is_invalid() && is_a_write(&case.request())).collect();
    let installed: Vec<_> =
        cases.iter().enumerate().map(|(id, case)| harness.install(id, &case.settings(), &[case.kind()])).collect();
    harness.activate();
    for (case, installed) in cases.iter().zip(&installed) {
        let request = case.request();
        if let Some(name) = request["namespace"].as_str() {
            let found = items(&case.spec["cluster"]).iter().find(|it| it["metadata"]["name"] == name);
            set_namespace(&harness, name, &found.map(|it| it["metadata"].clone()).unwrap_or_default());
        }
        let mut object = with_required_fields(request["object"].clone());
        let verb = match (request["operation"] == "CREATE", request["subResource"] == "status") {
            (true, _) => Verb::Create,
            (false, is_status) => {
                let Some(stored) = harness.store(&with_required_fields(request["oldObject"].clone())) else {
                    tally.record(&case.name, installed, Ok((Outcome::NotSent, object)));
                    continue;
                };
                object = as_update_of(&object, &stored);
                if is_status { Verb::Status } else { Verb::Update }
            }
        };
        if verb == Verb::Create {
            harness.delete_if_stored(&object);
        }
        let api = if case.spec["kubelet"] == true { harness.api.as_kubelet("node-1") } else { harness.api.clone() };
        tally.record(&case.name, installed, harness.compare(installed, &api, verb, &object));
    }
    tally.check("cases", 150);
}

fn set_namespace(harness: &Harness, name: &str, metadata: &Value) {
    let labels = merged(
        json!({"kubernetes.io/metadata.name": name}),
        &json!(metadata["labels"].as_object().cloned().unwrap_or_default()),
    );
    let wanted = json!({"name": name, "labels": labels, "annotations": metadata["annotations"]});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": wanted});
    let stored = harness.api.try_get("Namespace", "", name).ok();
    if stored.as_ref().is_none_or(|it| ["labels", "annotations"].iter().any(|key| it["metadata"][key] != wanted[key])) {
        let _ = write(&harness.api, if stored.is_some() { Verb::Update } else { Verb::Create }, &namespace, "");
        // Admission reads Namespaces from a cache, and the test cannot see when that cache is updated.
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
}

#[test]
fn generated_pods_and_workloads_give_the_modules_result_on_native() {
    let (mut harness, mut tally, mut random) =
        (Harness::start(), Tally::default(), Generator(fastrand::Rng::with_seed(seed())));
    NAMESPACES.iter().for_each(|(name, tier)| harness.api.add_namespace(name, &json!({"labels": {"tier": tier}})));
    let mut install = |id: usize| {
        let kinds = ["Pod", KINDS[id % KINDS.len()]];
        (harness.install(id, &random.pod_settings(), &kinds), kinds)
    };
    let installed: Vec<_> = (0..48).map(&mut install).collect();
    harness.activate();
    for (round, (installed, kinds)) in installed.iter().cycle().take(installed.len() * 15).enumerate() {
        let kind = kinds[usize::from(random.chance(35))];
        let (object, pointer) = random.workload(kind);
        let (object, name) = (with_required_fields(object), format!("round {round}"));
        harness.delete_if_stored(&object);
        let Some(mut created) =
            tally.record(&name, installed, harness.compare(installed, &harness.api, Verb::Create, &object))
        else {
            continue;
        };
        // Most objects were created under these settings, and some before the settings existed. Most updates apply the
        // manifest again.
        if random.chance(25) {
            created = object.clone();
        }
        created["metadata"]["deletionTimestamp"] =
            json!(random.chance(10).then_some("now").filter(|_| object["kind"] == "Pod"));
        if random.chance(30) && object["kind"] == "Pod" {
            created["spec"]["nodeName"] = "node-1".into();
        }
        let Some(stored) = harness.store(&created) else { continue };
        for edits in [json!({}), random.placement(), json!({"tolerations": random.placement()["tolerations"]})] {
            let mut update = as_update_of(if random.chance(20) { &stored } else { &object }, &stored);
            let spec = update.pointer_mut(pointer).unwrap();
            *spec =
                merged(merged(spec.take(), &edits), &json!({"nodeName": stored.pointer(pointer).unwrap()["nodeName"]}));
            if edits == json!({}) || random.chance(30) {
                tally.record(&name, installed, harness.compare(installed, &harness.api, Verb::Update, &update));
            }
        }
    }
    tally.check("generated Pods and workloads", 1400);
}

#[test]
fn generated_node_updates_give_the_modules_result_on_native() {
    let (mut harness, mut tally, mut random) =
        (Harness::start(), Tally::default(), Generator(fastrand::Rng::with_seed(seed())));
    let installed: Vec<_> = (0..40).map(|id| harness.install(id, &random.node_settings(), &["Node"])).collect();
    harness.activate();
    let ttl = json!({"metadata": {"annotations": {"node.alpha.kubernetes.io/ttl": "0"}}});
    let all = &installed;
    for (number, mut installed) in all.iter().cycle().take(100).enumerate() {
        let (name, api) = (format!("node-{number}"), &harness.api);
        let mut node =
            merged(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}), &random.status());
        (0..3).for_each(|_| node = merged(node.take(), &random.node_edit()));
        // The policy that only cleans up sees no registration.
        node = merged(node, &record(Value::Null, Value::Null));
        let Some(created) = tally.record(&name, installed, harness.compare(installed, api, Verb::Create, &node)) else {
            continue;
        };
        node = api.create(&created);
        for _ in 0..12 {
            if random.chance(25) {
                installed = random.0.choice(all).unwrap();
            }
            let (verb, edit) =
                if random.chance(30) { (Verb::Status, random.status()) } else { (Verb::Update, random.node_edit()) };
            let writer = if random.chance(10) { api.as_kubelet(&name) } else { api.clone() };
            let request = merged(merged(node.clone(), &edit), &if random.chance(90) { ttl.clone() } else { json!({}) });
            let Some(result) = tally.record(&name, installed, harness.compare(installed, &writer, verb, &request))
            else {
                break;
            };
            // Sometimes a request is stored unchanged, as during an outage of admission.
            node = write(api, verb, if random.chance(15) { &request } else { &result }, "").unwrap();
        }
    }
    tally.check("generated Node lives", 900);
}

#[test]
fn a_hundred_rules_run_within_the_cost_limits_and_more_than_fits_is_refused() {
    let mut harness = Harness::start();
    let rules = |count: usize| {
        let rule = |n: usize| {
            let tolerations = format!("a{n}=x:NoSchedule, b{n}:NoExecute for {n}s, c{n}");
            let on_conflict = ["extend", "keep", "replace"][n % 3];
            json!({"match": {"labels": format!("!skip-{n}"), "workloads": "*/w*"}, "tolerations": tolerations, "onConflict": on_conflict,
                   "removeTolerations": format!("gone{n}"), "nodeSelector": {format!("s{n}"): "v"}, "requireNodes": format!("r{n}"), "preferNodes": format!("p{n}")})
        };
        json!({"pods": {"rules": (0..count).map(rule).collect::<Value>(), "reservedTaints": {"taint": "kept:NoSchedule"}}})
    };
    let most = MAX_TOLERATIONS_IN_A_NAMESPACE / 3;
    assert!(most >= 100);
    let refusal = engines::compile(Engine::Native, "many", &rules(most + 1)).unwrap_err();
    assert!(refusal.contains("cost limit") && refusal.contains("pods.rules"), "{refusal}");

    let installed = harness.install(0, &rules(most), &["Pod"]);
    harness.activate();
    let own = json!([{"key": "c1", "value": "other"}, {"key": "b2", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1}]);
    let manifest = pod("default", "web", &json!({"spec": {"tolerations": own}}));
    let (outcome, created) = harness.compare(&installed, &harness.api, Verb::Create, &manifest).unwrap();
    assert!(installed.is_native && outcome == Outcome::Changed && items(&created["spec"]["tolerations"]).len() > 290);
    let stored = harness.store(&created).unwrap();
    assert_eq!(
        harness.compare(&installed, &harness.api, Verb::Update, &as_update_of(&manifest, &stored)).unwrap().0,
        Outcome::Changed
    );
}

#[test]
fn a_guard_judges_up_to_its_limit_and_above_it_refuses_no_update_that_adds_nothing() {
    let mut harness = Harness::start();
    let many = |count: usize| -> Value {
        (0..count).map(|n| json!({"key": format!("k{n}"), "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60})).collect()
    };
    let tolerating = |tolerations: Value| pod("default", "web", &json!({"spec": {"tolerations": tolerations}}));
    let rules: Value = (0..100).map(|n| json!({"tolerations": format!("given{n}=x:NoExecute for 5s")})).collect();
    let allowed = json!({"tolerations": "op=Exists"});
    let settings = json!({"pods": {"rules": rules, "reservedTaints": {"taint": "kept:NoSchedule"}, "allowedTolerations": allowed}, "podFailurePolicy": "Fail"});
    let installed = harness.install(0, &settings, &["Pod"]);
    harness.activate();
    // Kubernetes adds two tolerations, and the rules add a hundred.
    let manifest = tolerating(many(MAX_TOLERATIONS_OF_A_POD - 102));
    let created = harness.send_to_native(&installed, Verb::Create, &manifest).unwrap();
    let stored = harness.store(&tolerating(created["spec"]["tolerations"].clone())).unwrap();
    let applied_again = harness.send_to_native(&installed, Verb::Update, &as_update_of(&manifest, &stored)).unwrap();
    assert_eq!(
        [created, applied_again].map(|it| items(&it["spec"]["tolerations"]).len()),
        [MAX_TOLERATIONS_OF_A_POD; 2]
    );

    for count in [MAX_TOLERATIONS_OF_A_POD - 1, 3000] {
        harness.delete_if_stored(&manifest);
        let refusal = harness.send_to_native(&installed, Verb::Create, &tolerating(many(count))).unwrap_err();
        assert!(refusal.code == 403 && refusal.message.contains("cannot judge more than"), "{refusal:?}");
        let mut stored = harness.store(&tolerating(many(count))).unwrap();
        stored["spec"]["tolerations"].as_array_mut().unwrap().reverse();
        stored["spec"]["tolerations"][5]["tolerationSeconds"] = 1.into();
        harness.send_to_native(&installed, Verb::Update, &stored).unwrap();
    }
}

#[test]
fn a_hundred_gates_hold_one_node_and_twenty_are_renamed_within_the_cost_limits() {
    let mut harness = Harness::start();
    const RENAMED: usize = 20;
    let gates = |count: usize, renamed: usize| {
        let gate = |n| {
            let prefix = if n < renamed { "new" } else { "old" };
            let taint = format!("example.com/{prefix}-{n}:NoSchedule");
            json!({"name": format!("{prefix}-{n}"), "readyWhen": {"labels": "ready"}, "taints": taint, "labels": {"waiting": {format!("w{n}"): "1"}}})
        };
        json!({"nodes": {"installation": "ours", "gates": (0..count).map(gate).collect::<Value>()}})
    };
    let refusal = engines::compile(Engine::Native, "ours", &gates(MAX_GATES + 1, 0)).unwrap_err();
    assert!(refusal.contains("cost limit allows 100"), "{refusal}");

    let steps = [gates(MAX_GATES, 0), gates(MAX_GATES, RENAMED), gates(0, 0)];
    let installed: Vec<_> = steps.iter().enumerate().map(|(id, it)| harness.install(id, it, &["Node"])).collect();
    harness.activate();
    let api = &harness.api;
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node-1"}});
    let mut node = api.create(&harness.compare(&installed[0], api, Verb::Create, &node).unwrap().1);
    assert_eq!(harness.compare(&installed[0], api, Verb::Update, &node).unwrap().0, Outcome::Unchanged);
    for (installed, holding) in installed[1..].iter().zip([RENAMED, 0]) {
        let (_, result) = harness.compare(installed, api, Verb::Update, &node).unwrap();
        node = write(api, Verb::Update, &result, "").unwrap();
        assert!(installed.is_native && taint_keys(&node).iter().filter(|key| key.contains("/new-")).count() == holding);
    }
}
