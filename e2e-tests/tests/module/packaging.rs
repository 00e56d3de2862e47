//! The files that describe the package must agree with each other.

use e2e_tests::{POLICY, items, merged, read, yaml};
use serde_json::{Value, json};

#[test]
fn the_module_carries_its_metadata() {
    let expected = merged(yaml(&read("metadata.yml")), &json!({"protocolVersion": "v1"}));
    assert_eq!(POLICY.metadata().unwrap(), Some(expected));
}

#[test]
fn name_version_licence_and_description_agree() {
    let [metadata, package, chart, plugin] =
        ["metadata.yml", "artifacthub-pkg.yml", "deploy/chart/Chart.yaml", "deploy/helm-post-renderer/plugin.yaml"]
            .map(|file| yaml(&read(file)));
    let annotation = |key: &str| &metadata["annotations"][format!("io.kubewarden.policy.{key}")];
    let cargo = read("Cargo.toml");
    for (key, values) in [
        ("name", vec![annotation("title"), &package["name"], &chart["name"]]),
        (
            "version",
            vec![
                annotation("version"),
                &package["version"],
                &chart["version"],
                &chart["appVersion"],
                &plugin["version"],
            ],
        ),
        ("license", vec![annotation("license"), &package["license"], &chart["annotations"]["artifacthub.io/license"]]),
        ("description", vec![annotation("description"), &package["description"], &chart["description"]]),
    ] {
        let in_cargo = cargo.lines().find_map(|line| line.strip_prefix(&format!("{key} = "))).unwrap();
        values.iter().for_each(|value| assert_eq!(value.to_string(), in_cargo, "{key}"));
    }
    assert_eq!(package["keywords"], chart["keywords"]);
    assert_eq!(
        package["keywords"],
        yaml(&format!("[{}]", metadata["annotations"]["io.artifacthub.keywords"].as_str().unwrap()))
    );
    assert_eq!(package["displayName"], metadata["annotations"]["io.artifacthub.displayName"]);
}

#[test]
fn the_artifact_hub_package_repeats_the_metadata_and_the_form() {
    let [metadata, package, form] =
        ["metadata.yml", "artifacthub-pkg.yml", "questions-ui.yml"].map(|file| yaml(&read(file)));
    let annotation = |key: &str| package["annotations"][format!("kubewarden/{key}")].as_str().unwrap();
    assert_eq!(yaml(annotation("rules")), metadata["rules"]);
    assert_eq!(yaml(annotation("contextAwareResources")), metadata["contextAwareResources"]);
    assert_eq!(yaml(annotation("mutation")), metadata["mutating"]);
    assert_eq!(annotation("resources"), metadata["annotations"]["io.artifacthub.resources"]);
    assert_eq!(yaml(annotation("questions-ui")), form);
    assert!(package["createdAt"].is_string() && package["containersImages"][0]["name"] == "policy");
}

/// The settings from Rancher's form when each question has its default answer and each sequence has one item.
fn answers(questions: &Value) -> Value {
    items(questions).iter().fold(json!({}), |answers_so_far, question| {
        let value = question
            .get("sequence_questions")
            .map_or_else(|| question["default"].clone(), |inner| json!([answers(inner)]));
        let nested = question["variable"].as_str().unwrap().rsplit('.').fold(value, |inner, key| json!({key: inner}));
        merged(answers_so_far, &nested)
    })
}

#[test]
fn the_form_gives_valid_settings() {
    let settings = answers(&yaml(&read("questions-ui.yml"))["questions"]);
    assert_eq!(settings["pods"]["rules"][0]["match"]["namespaces"], json!(["kubeflow"]));
    assert_eq!(POLICY.settings_problems(&settings).unwrap(), None);
}

#[test]
fn the_charts_schema_has_every_value() {
    let chart = yaml(&read("deploy/chart/values.schema.json"));
    assert!(jsonschema::is_valid(&chart, &yaml(&read("deploy/chart/values.yaml"))));
}
