//! Kubewarden and Kyverno copy a policy's match conditions into a webhook, which the API server checks with its own CEL.

use e2e_tests::cluster::{ControlPlane, engines};
use e2e_tests::{case, files, merged, read, yaml};
use policy_engines::Engine;
use serde_json::{Value, json};

#[test]
fn kubernetes_1_31_accepts_the_match_conditions_of_every_preset_and_case() {
    let plane = ControlPlane::start_with(&[("API_ONLY", "1"), ("EMULATED_VERSION", "1.31")]);
    let try_out = |conditions: &Value| {
        let webhook = json!({
            "name": "a.b.c", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"url": "https://127.0.0.1/"}, "matchConditions": conditions,
        });
        let configuration =
            json!({"kind": "MutatingWebhookConfiguration", "metadata": {"name": "a"}, "webhooks": [webhook]});
        plane.api.try_create(&configuration, "?dryRun=All")
    };
    assert!(try_out(&json!([{"name": "newer", "expression": "[1].exists(i, v, v > i)"}])).is_err());

    let presets = files("policy-settings", "yaml").into_iter().map(|file| yaml(&read(file)));
    let cases = case::all().into_iter().filter(|case| !case.is_invalid()).map(|case| case.settings());
    let (options, mut tried) =
        (json!({"kinds": ["Job"], "controller": {"image": "a/b"}, "kyverno": {"hiddenNamespaces": []}}), Vec::new());
    for values in presets.chain(cases).map(|settings| merged(options.clone(), &settings)) {
        let compiled = [Engine::Kubewarden, Engine::Kyverno].map(|engine| engines::compile(engine, "a", &values));
        for conditions in compiled.iter().flatten().flatten().map(|object| &object["spec"]["matchConditions"]) {
            if !tried.contains(conditions) {
                try_out(conditions).unwrap_or_else(|refusal| panic!("{values}: {}", refusal.message));
                tried.push(conditions.clone());
            }
        }
    }
    assert!(tried.len() > 100);
}
