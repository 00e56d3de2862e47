//! Runs the policies offline with Kyverno's CLI. The CLI exits with 0 after many failures, so the test reads its
//! output.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use e2e_tests::case::{self, Case, without_empty_fields};
use e2e_tests::cluster::engines;
use e2e_tests::{POLICY, announce, items, merged, output, yaml_documents};
use policy_engines::Engine;
use serde_json::{Value, json};

use super::harness::with_required_fields;

#[test]
fn kyverno_apply_gives_the_modules_result_for_pod_cases() {
    let (mut passed, mut faults) = (0, Vec::new());
    for case in case::all().iter().filter(|case| !case.is_invalid()) {
        match run(case) {
            Ok(has_run) => passed += usize::from(has_run),
            Err(fault) => faults.push(format!("{}: {fault:#}", case.name)),
        }
    }
    announce(&format!("{passed} cases give the module's result in kyverno apply"));
    assert!(faults.is_empty() && passed >= 70, "{} faults:\n{}", faults.len(), faults.join("\n"));
}

/// Returns false for a case that the CLI cannot run. The CLI supports only the creation of a valid, built-in kind.
fn run(case: &Case) -> Result<bool> {
    let (mut request, kind, settings) = (case.request(), case.kind(), case.settings());
    let values = json!({"pods": settings["pods"], "nodes": settings["nodes"], "kinds": [kind], "controller": {"image": "unused"}, "kyverno": {"hiddenNamespaces": []}});
    let is_plain =
        request["operation"] == "CREATE" && case.spec.get("request").is_none() && case.spec.get("warns").is_none();
    if !is_plain || ["Node", "PyTorchJob", "ConfigMap"].contains(&kind) {
        return Ok(false);
    }
    let Ok(objects) = engines::compile(Engine::Kyverno, "case", &values) else { return Ok(false) };
    // The YAML output of Kyverno's CLI loses digits of a long number.
    request["object"] = merged(with_required_fields(request["object"].take()), &json!({"spec": {"futureField": null}}));
    let review = case.review(&POLICY, &request)?.0;
    let is_unreadable = review.rejection.as_ref().is_some_and(|reason| reason.contains("cannot"));
    if is_unreadable || request["object"]["metadata"]["name"].is_null() {
        return Ok(false);
    }

    let folder = tempfile::tempdir()?;
    let write = |name: &str, documents: &[&Value]| {
        fs::write(
            folder.path().join(name),
            documents.iter().map(|it| format!("---\n{}", kube_yaml::to_yaml(it))).collect::<String>(),
        )
    };
    let namespaces = items(&case.spec["cluster"]).iter().filter(|it| it["kind"] == "Namespace");
    // In a cluster the Namespace always exists. A case lists the Namespace only if the module looks it up.
    let bare = json!({"kind": "Namespace", "metadata": {"name": request["namespace"]}});
    let is_listed = namespaces.clone().any(|it| it["metadata"]["name"] == request["namespace"]);
    let namespaces = namespaces.chain((!is_listed).then_some(&bare));
    let namespaces: Value = namespaces.map(|it| merged(json!({"apiVersion": "v1", "metadata": {"labels": {"kubernetes.io/metadata.name": it["metadata"]["name"]}}}), it)).collect();
    write(
        "values.yaml",
        &[
            &json!({"apiVersion": "cli.kyverno.io/v1alpha1", "kind": "Values", "metadata": {"name": "values"}, "namespaces": namespaces}),
        ],
    )?;
    let apply = |kind: &str, object: &Value| -> Result<Option<String>> {
        let is_for_it = |policy: &&Value| {
            let plural = format!("\"{}s\"", object["kind"].as_str().unwrap_or_default().to_lowercase());
            policy["kind"] == kind
                && policy["spec"]["matchConstraints"].to_string().contains(&plural)
                && policy["spec"]["validationActions"][0] != "Warn"
        };
        let policies: Vec<_> = objects.iter().filter(is_for_it).collect();
        if policies.is_empty() {
            return Ok(None);
        }
        write("policies.yaml", &policies)?;
        write("object.yaml", &[object])?;
        let mut command = Command::new("kyverno");
        command.current_dir(folder.path()).env("KUBECONFIG", "none");
        command.args([
            "apply",
            "policies.yaml",
            "--resource",
            "object.yaml",
            "--values-file",
            "values.yaml",
            "--output",
            "results",
        ]);
        let printed = output(&mut command, "");
        let text = String::from_utf8_lossy(&[printed.stdout, printed.stderr].concat()).into_owned();
        ensure!(text.contains("error: 0") && !text.contains("Applying 0 policy"), "{text}");
        Ok(Some(text))
    };
    let name = request["object"]["metadata"]["name"].as_str().unwrap_or_default();
    fs::create_dir(folder.path().join("results"))?;
    apply("MutatingPolicy", &request["object"])?;
    let result = fs::read_to_string(folder.path().join(format!("results/{name}-mutated.yaml"))).unwrap_or_default();
    let result =
        yaml_documents(&result).into_iter().rfind(Value::is_object).unwrap_or_else(|| request["object"].clone());
    let is_refused = apply("ValidatingPolicy", &result)?.is_some_and(|text| !text.contains("fail: 0"));
    ensure!(is_refused == review.rejection.is_some(), "refused: {is_refused}");
    let missing = json_patch::diff(
        &without_empty_fields(&result),
        &without_empty_fields(review.mutated_object.as_ref().unwrap_or(&request["object"])),
    );
    ensure!(is_refused || missing.is_empty(), "the result still needs {missing}");
    Ok(true)
}
