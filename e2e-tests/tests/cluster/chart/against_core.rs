//! Compares the settings that the chart refuses with those that `core` refuses.
//!
//! Helm is slow, so the schema judges the generated settings in this process first. Helm then gets every invalid set
//! of settings that the schema lets through, and a sample of the valid ones.

use std::collections::BTreeMap;

use e2e_tests::cluster::chart;
use e2e_tests::mistakes::{add_mistake, valid_settings};
use e2e_tests::{announce, merged, number_from_env, read, seed, yaml};
use fastrand::Rng;
use policy_core::{Arena, Json, Settings};
use rayon::prelude::*;
use serde_json::{Value, json};

/// The first reason why the commands refuse the settings.
fn refusal_of_core(settings: &Value) -> Option<String> {
    let errors = Settings::read(Json::from_value(settings, &Arena::new()).unwrap()).err().unwrap_or_default();
    errors.into_iter().chain(Settings::refuse_blanks(settings)).next().map(|error| error.to_string())
}

fn assert_that_helm_agrees(all: &[Value]) {
    let difference = |settings: &Value| {
        let (of_core, of_chart) = (refusal_of_core(settings), chart::try_render(settings).err());
        // A template that crashes also stops the install, but does not say why.
        let has_crashed = of_chart.as_ref().is_some_and(|error| error.contains("executing \""));
        (of_core.is_some() != of_chart.is_some() || has_crashed)
            .then(|| format!("{settings}\n    core: {of_core:?}\n    chart: {of_chart:?}"))
    };
    let differences: Vec<_> = all.par_iter().filter_map(difference).collect();
    assert!(differences.is_empty(), "{} differences:\n{}", differences.len(), differences.join("\n"));
}

/// Generates `count` sets of settings, and gives Helm up to `CHART_SAMPLES` of the valid ones and of the invalid ones
/// that only the templates can refuse.
fn compare(count: usize, mut generate: impl FnMut(&mut Rng) -> Value) {
    let schema = jsonschema::validator_for(&yaml(&read("settings.schema.json"))).unwrap();
    let (mut random, mut valid, mut invalid) = (Rng::with_seed(seed()), BTreeMap::new(), BTreeMap::new());
    for _ in 0..count {
        let settings = generate(&mut random);
        match (refusal_of_core(&settings), schema.is_valid(&settings)) {
            (None, true) => drop(valid.insert(settings.to_string(), settings)),
            (None, false) => panic!("the schema refuses {settings}"),
            // Settings with the same message have the same mistake.
            (Some(message), true) => drop(invalid.insert(message, settings)),
            (Some(_), false) => {}
        }
    }
    announce(&format!("of {count} settings, the schema lets {} different mistakes through to Helm", invalid.len()));
    assert!(valid.len() >= 20 && invalid.len() >= 5, "{} valid and {} invalid", valid.len(), invalid.len());
    let samples = number_from_env("CHART_SAMPLES", 40);
    let sample = |all: BTreeMap<_, _>| random.choose_multiple(all.into_values(), samples);
    assert_that_helm_agrees(&[valid, invalid].map(sample).concat());
}

#[test]
fn the_chart_refuses_the_mistakes_that_core_refuses() {
    let mut valid = valid_settings();
    valid.retain(|settings| settings["nodes"]["installation"].is_null());
    compare(20_000, |random| {
        let mut settings = random.choice(&valid).unwrap().clone();
        for _ in 0..random.usize(1..3) {
            add_mistake(&mut settings, &valid, random);
        }
        settings
    });
}

fn pick(random: &mut Rng, choices: &[&str]) -> Value {
    yaml(random.choice(choices).unwrap())
}

/// Entries that are each valid, and that draw their names, taints and labels from so few that many clash.
#[test]
fn the_chart_refuses_the_clashes_that_core_refuses() {
    #[rustfmt::skip]
    const TAINTS: [&str; 7] = [
        "'a:NoSchedule'", "'a=1:noschedule, b:NoSchedule'", "['a:PreferNoSchedule']", "{Key: b, effect: NOSCHEDULE}",
        "['c:NoSchedule', 'c=1:NoSchedule']", "'d:NoSchedule'", "{key: 7, effect: NoSchedule}",
    ];
    const NAMES: [&str; 5] = ["a", "' a'", "b", "7", "'7'"];
    #[rustfmt::skip]
    const NODE_MATCHES: [&str; 15] = [
        "names: a", "names: b", "names: c", "labels: 'x, !a'", "labels: {b: c}", "annotations: a",
        "labels: {matchExpressions: {key: example.com/c, operator: Exists}}", "labels: taints-and-tolerations/waiting",
        "annotations: 'x in (a, b), node.alpha.kubernetes.io/ttl=0'", "annotations: taints-and-tolerations/cordoned-by",
        "jsonPath: \"$..['example.com/c']\"", "jsonPath: $.metadata.labels.a",
        "annotations: taints-and-tolerations/released-by", "labels: '!held-by.taints-and-tolerations/a'",
        "jsonPath: \"$..['held-by.taints-and-tolerations/a']\"",
    ];
    #[rustfmt::skip]
    const POD_MATCHES: [&str; 6] = [
        "namespaces: a", "labels: a", "nodeSelector: a", "nodeSelector: {b: c}", "jsonPath: $.spec.affinity",
        "jsonPath: [$..nodeSelector, $..a]",
    ];
    #[rustfmt::skip]
    const ACTIONS: [&str; 6] = [
        "{}", "nodeSelector: {a: b}", "nodeSelector: {}", "requireNodes: {anyOf: [a]}", "preferNodes: a",
        "{preferNodes: ' ', requireNodes: {matchLabels: {}}}",
    ];
    let entries = |random: &mut Rng, most: usize, entry: &dyn Fn(&mut Rng) -> Value| -> Value {
        (0..random.usize(..=most)).map(|_| entry(random)).collect()
    };
    let rule = |random: &mut Rng| {
        let key = ["match", "exclude"][random.usize(..2)];
        let rule = json!({"name": pick(random, &NAMES), key: pick(random, &POD_MATCHES), "tolerations": "a"});
        merged(rule, &pick(random, &ACTIONS))
    };
    let gate = |random: &mut Rng| {
        let ready = pick(random, &NODE_MATCHES);
        json!({
            "name": pick(random, &NAMES),
            "taints": pick(random, &TAINTS),
            "readyWhen": if random.bool() { ready } else { json!({"anyOf": ready}) },
            "labels": pick(random, &["{}", "{waiting: {a: b}, ready: {a: c}}", "ready: {b: c}", "waiting: {example.com/c: d}"]),
            "toleratedBy": pick(random, &POD_MATCHES),
        })
    };
    let addition =
        |random: &mut Rng| json!({"match": pick(random, &NODE_MATCHES[..5]), "taints": pick(random, &TAINTS)});
    let removal = |random: &mut Rng| json!({"taints": pick(random, &["a", "'b:NoSchedule-'", "'7-, e'", "{key: d}"])});
    let guard = |random: &mut Rng| json!({"taint": "a:NoSchedule", "allow": pick(random, &POD_MATCHES)});
    compare(3000, |random| {
        let (of_pods, of_nodes) = [(2, 1), (0, 2), (2, 0)][random.usize(..3)];
        json!({
            "pods": {
                "rules": entries(random, of_pods, &rule),
                "reservedTaints": entries(random, of_pods / 2, &guard),
                "namespaceAnnotations": random.usize(..8) == 0,
            },
            "nodes": {
                "gates": entries(random, of_nodes, &gate),
                "addTaints": entries(random, of_nodes, &addition),
                "removeTaints": entries(random, of_nodes, &removal),
            },
        })
    });
}

/// JSONPaths of random steps, of which some are broken, and some reach a field that the settings change.
#[test]
fn the_chart_refuses_the_json_paths_that_core_refuses() {
    #[rustfmt::skip]
    const STEPS: [&str; 24] = [
        ".spec", ".spec", "['spec']", ".*", "[*]", "..*", "..spec", ".affinity", "..affinity", "[\"x\", 'affinity']",
        ".affinity-2", "..['tolerations']", ".x", "[0]", "[-1]", "..[1]", "[1:]", "[0, 1]", "[?(@.x)]",
        "[?(@.affinity)]", "[?(@.x == '@.affinity]')]", "..[?(@['affinity'].x > 1.5)]",
        "[?((@.x[0] || true != @.spec.affinity) && @)]", ".é",
    ];
    const TYPOS: [&str; 14] = ["", ".", "[", "]", "(", ")", "'", " ", "=", "@", "$", ",", ":", "&&"];
    compare(10_000, |random| {
        let steps = (0..random.usize(1..4)).map(|_| random.choice(STEPS).unwrap());
        let mut path: Vec<_> = std::iter::once("$").chain(steps).flat_map(str::chars).collect();
        if random.bool() {
            let at = random.usize(..path.len());
            path.splice(at..at + random.usize(..2), random.choice(TYPOS).unwrap().chars());
        }
        json!({"pods": {"rules": {"match": {"jsonPath": String::from_iter(path)}, "preferNodes": "a"}}})
    });
}

#[test]
fn the_chart_has_the_limits_that_core_has() {
    let with_entries = |rules: usize| {
        let rules: Value = (0..rules).map(|it| json!({"name": format!("r{it}"), "tolerations": "a"})).collect();
        json!({"pods": {"rules": rules}, "nodes": {"removeTaints": {"taints": "a"}}})
    };
    let mut all = vec![with_entries(999), with_entries(1000)];
    let rule = |rule: Value| json!({"pods": {"rules": merged(json!({"tolerations": "a"}), &rule)}});
    for length in [253, 254] {
        let key = format!("{}/a", "a".repeat(length));
        all.extend([rule(json!({"tolerations": key})), rule(json!({"nodeSelector": {key: "a"}}))]);
    }
    all.extend([1022, 1023].map(|length| rule(json!({"match": {"jsonPath": format!("$.{}", "a".repeat(length))}}))));
    all.push(rule(json!({"tolerations": {"key": "a", "Key": "b"}})));
    all.push(rule(json!({"tolerations": {"key": "a", "effect": "NoExecute", "tolerationSeconds": 1_u64 << 63}})));
    let aging = |age| json!({"name": "a", "cordon": true, "readyWhen": {"conditions": "Ready", "maxAge": age}});
    all.extend(["9m59s", "599s", "0h5m", "09m", "9m60s", "600s"].map(|age| json!({"nodes": {"gates": aging(age)}})));
    assert_that_helm_agrees(&all);
}
