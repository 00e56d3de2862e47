use std::collections::BTreeSet;

use e2e_tests::{POLICY, case, files, read, yaml};
use serde_json::{Value, json};

pub fn schema() -> Value {
    yaml(&read("settings.schema.json"))
}

#[test]
fn it_accepts_every_preset_and_every_valid_case() {
    let validator = jsonschema::validator_for(&schema()).unwrap();
    let presets =
        files("policy-settings", "yaml").into_iter().map(|file| (file.display().to_string(), yaml(&read(file))));
    let cases =
        case::all().into_iter().filter(|case| !case.is_invalid()).map(|case| (case.name.clone(), case.settings()));
    for (name, settings) in presets.chain(cases) {
        assert_eq!(validator.validate(&settings).map_err(|error| error.to_string()), Ok(()), "{name}");
    }
}

#[test]
fn it_refuses_typos_and_wrong_types() {
    let validator = jsonschema::validator_for(&schema()).unwrap();
    for text in [
        "pod: {}",
        "pods: {rules: [{toleration: a}]}",
        "pods: {rules: {tolerations: {kee: a}}}",
        "nodes: {wake: 'no'}",
        "nodes: {gates: [{name: a}]}",
    ] {
        assert!(!validator.is_valid(&yaml(text)), "{text}");
    }
}

#[test]
fn every_preset_points_to_it() {
    for file in files("policy-settings", "yaml") {
        assert!(
            read(&file).starts_with("# yaml-language-server: $schema=../settings.schema.json\n"),
            "{}",
            file.display()
        );
    }
}

/// The module lists the keys that it knows when it meets one that is far from all of them.
#[test]
fn it_has_the_keys_that_the_module_knows() {
    let definitions = &schema()["definitions"];
    for (path, definition) in [
        ("pods", &definitions["pods"]),
        ("pods.rules", &definitions["rule"]),
        ("pods.rules.match", &definitions["podMatch"]),
        ("pods.reservedTaints", &definitions["reservedTaint"]),
        ("pods.customResources", &definitions["customResource"]),
        ("nodes", &definitions["nodes"]),
        ("nodes.removeTaints", &definitions["taintRemoval"]),
        ("nodes.addTaints", &definitions["taintAddition"]),
        ("nodes.gates", &definitions["gate"]),
        ("nodes.gates.match", &definitions["nodeMatch"]),
        ("nodes.gates.readyWhen", &definitions["gate"]["properties"]["readyWhen"]),
        ("nodes.gates.readyWhen.pods", &definitions["podQuery"]),
    ] {
        let settings = path.rsplit('.').fold(json!({"0000000000": 1}), |inner, key| json!({key: inner}));
        let problems = POLICY.settings_problems(&settings).unwrap().unwrap();
        let known = problems.lines().find_map(|line| line.split_once("\"0000000000\": use one of ")).unwrap().1;
        let described: BTreeSet<_> = definition["properties"].as_object().unwrap().keys().map(String::as_str).collect();
        assert_eq!(described, known.split(", ").collect(), "{path}");
    }
}
