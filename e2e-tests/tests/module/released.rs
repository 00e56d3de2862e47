//! Tests the settings and marks that users stored with an earlier release. Never edit the files in
//! `e2e-tests/released`.

use e2e_tests::{POLICY, captured, files, merged, read, yaml};
use policy_host::Lookups;
use serde_json::json;

use crate::schema::schema;

const VERSION_1: &str = "e2e-tests/released/version-1";

#[test]
fn the_presets_of_version_1_are_valid() {
    let (presets, validator) = (files(VERSION_1, "yaml"), jsonschema::validator_for(&schema()).unwrap());
    assert_eq!(presets.len(), 14);
    for file in presets {
        let settings = yaml(&read(&file));
        assert!(
            POLICY.settings_problems(&settings).unwrap().is_none() && validator.is_valid(&settings),
            "{}",
            file.display()
        );
    }
}

#[test]
fn the_marks_of_version_1_hold_a_node_until_it_is_ready() {
    let gate = |name| yaml(&read(format!("{VERSION_1}/{name}.yaml")))["nodes"]["gates"][0].take();
    let settings = json!({"nodes": {"gates": [gate("mig"), gate("startup-taint")]}});
    let held = merged(
        yaml(&read(format!("{VERSION_1}/marks.json"))),
        &json!({"metadata": {"labels": {"nvidia.com/mig.config": "a"}}}),
    );
    let after_labelling = |labels| {
        let mut request =
            merged(captured("node-create"), &json!({"operation": "UPDATE", "userInfo": null, "oldObject": held}));
        request["object"] = merged(held.clone(), &json!({"metadata": {"labels": labels}}));
        POLICY.review(&request, &settings, &Lookups::none()).unwrap().mutated_object
    };
    assert_eq!(after_labelling(json!({})), None);
    let ready =
        json!({"nvidia.com/mig.config": "a", "nvidia.com/mig.config.state": "success", "example.com/ready": "true"});
    assert_eq!(after_labelling(ready.clone()), Some(json!({"metadata": {"labels": ready}, "spec": {}})));
}

#[test]
fn the_marks_of_version_2_are_kept_as_they_are_and_are_enough_to_clean_up() {
    let labels = json!({"warming": "1", "nvidia.com/mig.config": "a", "networked": "1", "network": "up"});
    let held = merged(yaml(&read("e2e-tests/released/marks-2/node.json")), &json!({"metadata": {"labels": labels}}));
    let mut request = merged(captured("node-create"), &json!({"operation": "UPDATE", "userInfo": null}));
    (request["oldObject"], request["object"]) = (held.clone(), held);
    let under = |settings| {
        let named = merged(settings, &json!({"nodes": {"installation": "placement"}}));
        POLICY.review(&request, &named, &Lookups::none()).unwrap().mutated_object
    };
    assert_eq!(under(yaml(&read("e2e-tests/released/held-1/settings.yaml"))), None);
    assert_eq!(under(json!({})), Some(json!({"metadata": {"labels": labels}, "spec": {}})));
}
