use e2e_tests::{announce, case, files, number_from_env, read, yaml};
use fastrand::Rng;
use policy_core::{Arena, Json, Settings};
use serde_json::{Value, json};

pub fn schema() -> Value {
    yaml(&read("settings.schema.json"))
}

fn valid_settings() -> Vec<Value> {
    let presets = files("policy-settings", "yaml").into_iter().map(|file| yaml(&read(file)));
    let mut all: Vec<_> =
        presets.chain(case::all().iter().filter(|case| !case.is_invalid()).map(|case| case.settings())).collect();
    all.sort_by_key(Value::to_string);
    all.dedup();
    all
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

/// Collects the JSON Pointer of each value except the root.
fn pointers(value: &Value, at: &str, found: &mut Vec<String>) {
    let members = value.as_object().into_iter().flatten().map(|(key, member)| (key.replace('/', "~1"), member));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (index.to_string(), item));
    for (step, child) in members.chain(items) {
        found.push(format!("{at}/{step}"));
        pointers(child, &format!("{at}/{step}"), found);
    }
}

fn random_pointer(settings: &Value, random: &mut Rng) -> Option<String> {
    let mut found = Vec::new();
    pointers(settings, "", &mut found);
    random.choice(found)
}

/// Makes one mistake: a typo, a value of another type, a value or key from other settings, or a repeated item.
fn add_mistake(settings: &mut Value, others: &[Value], random: &mut Rng) -> Option<()> {
    #[rustfmt::skip]
    const TYPOS: [&str; 22] = [
        "", " ", ",", ":", "=", "!", "*", "/", "-", ".", "(", ")", "A", "e", "0", ">3", ":NoExecute", " for 5m",
        " op=Exists", " op=Equal", " op=Gt", "kubernetes.azure.com/",
    ];
    let other = random.choice(others)?;
    let borrowed_from = random_pointer(other, random)?;
    let borrowed = other.pointer(&borrowed_from)?.clone();
    let target = settings.pointer_mut(&random_pointer(settings, random)?)?;
    match (random.usize(..6), &mut *target) {
        (0..3, Value::String(text)) if text.is_ascii() => {
            let at = [0, text.len(), random.usize(..=text.len())][random.usize(..3)];
            text.replace_range(at..text.len().min(at + random.usize(..2)), random.choice(TYPOS)?);
        }
        (0..3, Value::Object(members)) => {
            drop(members.insert(borrowed_from.rsplit('/').next()?.replace("~1", "/"), borrowed))
        }
        (0..2, Value::Array(items)) => items.push(items.first()?.clone()),
        (..4, _) => {
            *target = random.choice([
                json!(null),
                json!([]),
                json!({}),
                json!(""),
                json!(true),
                json!(7),
                json!(-1),
                json!([*target]),
            ])?
        }
        _ => *target = borrowed,
    }
    Some(())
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
                accepted += 1;
                assert_eq!(validator.validate(&settings).map_err(|error| error.to_string()), Ok(()), "{settings}");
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
    assert!(accepted > 2000 && caught * 100 >= invalid * 98);
}
