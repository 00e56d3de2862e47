use e2e_tests::mistakes::{add_mistake, pointers, valid_settings};
use e2e_tests::{announce, files, number_from_env, read, yaml};
use fastrand::Rng;
use policy_core::{Arena, Json, Settings};
use serde_json::{Value, json};

pub fn schema() -> Value {
    yaml(&read("settings.schema.json"))
}

#[test]
fn the_schema_accepts_every_preset_and_every_valid_case() {
    let validator = jsonschema::validator_for(&schema()).unwrap();
    for settings in valid_settings() {
        assert_eq!(validator.validate(&settings).map_err(|error| error.to_string()), Ok(()), "{settings}");
    }
}

#[test]
fn the_schema_refuses_typos_and_wrong_types() {
    let validator = jsonschema::validator_for(&schema()).unwrap();
    for text in [
        "pod: {}",
        "pods: {rules: [{toleration: a}]}",
        "pods: {rules: {tolerations: {kee: a}}}",
        "nodes: {wake: 'no'}",
        "nodes: {gates: [{name: a}]}",
        "nodes: {gates: {name: a, readyWhen: {labels: a}, cordon: true, labels: {ready: {held-by.taints-and-tolerations/a: b}}}}",
        "pods: {rules: {tolerations: 'a:NoShedule'}}",
        "pods: {rules: {tolerations: op=Exists}}",
        "pods: {rules: [{name: a}]}",
        "nodes: {gates: {name: a, readyWhen: {labels: a}, taints: b}}",
        "nodes: {gates: {name: a, readyWhen: {labels: a}, taints: 'b:NoExecute'}}",
    ] {
        assert!(!validator.is_valid(&yaml(text)), "{text}");
    }
}

#[test]
fn every_preset_points_to_the_schema() {
    for file in files("policy-settings", "yaml") {
        assert!(
            read(&file).starts_with("# yaml-language-server: $schema=../settings.schema.json\n"),
            "{}",
            file.display()
        );
    }
}

/// What the module makes of the settings, if it accepts them.
fn meaning(settings: &Value) -> Option<Value> {
    Settings::read(Json::from_value(settings, &Arena::new()).unwrap()).ok().map(|read| read.to_value())
}

#[test]
fn a_blank_is_refused_only_where_its_absence_would_select_more() {
    let validator = jsonschema::validator_for(&schema()).unwrap();
    let rule = |text: &str| format!("pods: {{rules: [{{removeTolerations: z, {text}}}]}}");
    let gate = |text: &str| format!("nodes: {{gates: [{{name: a, cordon: true, {text}}}]}}");
    let ready = "readyWhen: {labels: a}";
    for (text, refused_at) in [
        (rule("match: {namespaces: null}"), "pods.rules[0].match.namespaces"),
        (rule("match: null"), "pods.rules[0].match"),
        (rule("match: {namespaces: [a, null]}"), "pods.rules[0].match.namespaces[1]"),
        (rule("match: {labels: {a: b, c: null}}"), "pods.rules[0].match.labels.c"),
        (rule("match: {labels: {matchLabels: {a: b}, matchExpressions: null}}"), "labels.matchExpressions"),
        (rule("exclude: null"), "pods.rules[0].exclude"),
        (rule("exclude: {namespaces: a, labels: null}"), "pods.rules[0].exclude[0].labels"),
        (rule("nodeSelector: {a: null}"), "pods.rules[0].nodeSelector.a"),
        (rule("requireNodes: null"), "pods.rules[0].requireNodes"),
        (rule("requireNodes: {anyOf: [a, null]}"), "pods.rules[0].requireNodes.anyOf[1]"),
        (rule("tolerations: {key: a, Effect: null}"), "tolerations[0].Effect"),
        (rule("tolerations: {key: a, effect: NoExecute, tolerationSeconds: null}"), "tolerationSeconds"),
        ("pods: {rules: [null]}".to_owned(), "pods.rules[0]"),
        ("pods: {allowedTolerations: {tolerations: {key: null, operator: Exists}}}".to_owned(), "tolerations[0].key"),
        (
            "pods: {reservedTaints: {taint: 'a:NoSchedule', allow: {namespaces: null}}}".to_owned(),
            "allow[0].namespaces",
        ),
        ("pods: {reservedTaints: {taint: {key: a, value: null, effect: NoSchedule}}}".to_owned(), "taint.value"),
        ("nodes: {removeTaints: {taints: {key: a, effect: null}}}".to_owned(), "taints[0].effect"),
        (gate("readyWhen: {labels: a, pods: null}"), "nodes.gates[0].readyWhen.pods"),
        (gate("readyWhen: {anyOf: {conditions: a, maxAge: null}}"), "readyWhen.anyOf[0].maxAge"),
        (gate(&format!("{ready}, toleratedBy: null")), "nodes.gates[0].toleratedBy"),
        (gate(&format!("{ready}, labels: {{ready: {{a: null}}}}")), "nodes.gates[0].labels.ready.a"),
        ("{pods: null, nodes: {gates: null, wake: null}}".to_owned(), ""),
        (rule("name: null, onConflict: null, tolerations: {key: a, value: null, tolerationSeconds: null}"), ""),
        (rule("match: {labels: {matchExpressions: {key: a, operator: Exists, values: null}}}"), ""),
        (gate(&format!("{ready}, timeout: null, taints: {{key: a, effect: NoSchedule, timeAdded: null}}")), ""),
    ] {
        let mut settings = yaml(&text);
        let paths: Vec<_> = Settings::refuse_blanks(&settings).iter().map(|it| it.path.to_string()).collect();
        assert_eq!(paths.len(), usize::from(!refused_at.is_empty()), "{text}");
        assert!(paths.iter().all(|path| path.ends_with(refused_at)), "{text}: {paths:?}");
        assert_eq!(validator.is_valid(&settings), paths.is_empty(), "{text}");

        let installed = meaning(&settings).expect(&text);
        Settings::remove_blanks(&mut settings);
        assert_eq!(meaning(&settings), Some(installed), "{text}");
        assert!(validator.is_valid(&settings), "{text}");
    }
}

#[test]
fn the_schema_and_the_commands_refuse_the_same_blanks() {
    let (validator, mut refused) = (jsonschema::validator_for(&schema()).unwrap(), 0);
    for valid in valid_settings() {
        for pointer in pointers(&valid) {
            let mut settings = valid.clone();
            *settings.pointer_mut(&pointer).unwrap() = json!(null);
            if meaning(&settings).is_some() {
                let is_refused = !Settings::refuse_blanks(&settings).is_empty();
                assert_eq!(validator.is_valid(&settings), !is_refused, "{settings}");
                refused += usize::from(is_refused);
            }
        }
    }
    assert!(refused > 100, "only {refused} blanks were refused");
}

/// docs/settings.md quotes the percentage that this test prints.
#[test]
fn the_schema_refuses_nearly_all_mistakes_and_no_valid_settings() {
    let (validator, valid) = (jsonschema::validator_for(&schema()).unwrap(), valid_settings());
    let mut random = Rng::with_seed(number_from_env("PROPERTY_SEED", 1) as u64);
    let (mut accepted, mut invalid, mut caught) = (0, 0, 0);
    for _ in 0..20_000 {
        let mut settings = random.choice(&valid).unwrap().clone();
        for _ in 0..random.usize(1..3) {
            add_mistake(&mut settings, &valid, &mut random);
        }
        let arena = Arena::new();
        match Settings::read(Json::from_value(&settings, &arena).unwrap()) {
            Ok(read) => {
                let has_no_blank = Settings::refuse_blanks(&settings).is_empty();
                accepted += usize::from(has_no_blank);
                assert_eq!(validator.is_valid(&settings), has_no_blank, "{settings}");
                let written = read.to_value();
                let again = Settings::read(Json::from_value(&written, &arena).unwrap());
                assert_eq!(again.map(|again| again.to_value()), Ok(written), "{settings}");
            }
            Err(_) => {
                invalid += 1;
                caught += usize::from(!validator.is_valid(&settings));
            }
        }
    }
    announce(&format!("the schema refuses {caught} of {invalid} invalid settings, and none of {accepted} valid ones"));
    assert!(accepted > 1500 && caught * 100 >= invalid * 98);
}
