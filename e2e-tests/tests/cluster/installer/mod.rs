//! Tests `apply`, `uninstall`, `status`, `get` and `release`.

mod apply;
mod conflicts;
mod controller_start;
mod faults;
mod harms;
mod held_nodes;
mod interruptions;
mod locks;
mod outcomes;
mod released;
mod status;
mod tenants;
mod upgrades;
mod values;

use std::collections::BTreeMap;
use std::time::Duration;

use e2e_tests::cluster::{Api, BackgroundLoop, ControlPlane, eventually, pod, taint_keys};
use e2e_tests::{items, merged, yaml};
use serde_json::{Value, json};

const APPLY: &str = "apply -s settings.yaml --yes";
const INSTALLATION_SELECTOR: &str = "app.kubernetes.io/name=taints-and-tolerations-policy";
const KINDS: &str = "mutatingadmissionpolicies,mutatingadmissionpolicybindings,validatingadmissionpolicies,validatingadmissionpolicybindings,\
                     clusterroles,clusterrolebindings,serviceaccounts,configmaps,deployments,cronjobs,poddisruptionbudgets";

fn rule() -> Value {
    yaml("pods: {rules: {name: spot, match: {namespaces: default}, tolerations: 'spot:NoSchedule'}}")
}

fn gated(taints: &str) -> Value {
    let gate = json!({"name": "warm", "readyWhen": {"labels": "warm"}, "taints": taints, "cordon": true});
    merged(rule(), &json!({"nodes": {"gates": gate}}))
}

/// The UID and generation of each object that belongs to an installation.
fn installed(plane: &ControlPlane) -> BTreeMap<String, String> {
    let list = yaml(&plane.kubectl(&format!("get {KINDS} -A -l {INSTALLATION_SELECTOR} -o json"), ""));
    let entry = |it: &Value| {
        let metadata = &it["metadata"];
        (format!("{} {}", it["kind"], metadata["name"]), format!("{} {}", metadata["uid"], metadata["generation"]))
    };
    items(&list["items"]).iter().map(entry).collect()
}

/// The node's taint keys, except those that Kubernetes adds.
fn taints_of(node: &Value) -> Vec<&str> {
    taint_keys(node).into_iter().filter(|key| !key.starts_with("node.kubernetes.io/")).collect()
}

fn is_free(api: &Api, name: &str) -> bool {
    let node = api.node(name);
    let marks = json!([node["metadata"]["annotations"], node["metadata"]["labels"]]).to_string();
    taints_of(&node).is_empty() && node["spec"]["unschedulable"].is_null() && !marks.contains("taints-and-tolerations")
}

/// Whether a new Pod in the namespace gets a toleration with this key. Panics if the Pod is refused.
#[track_caller]
fn gets_toleration(api: &Api, namespace: &str, key: &str) -> bool {
    let result = api.try_create(&pod(namespace, "new", &json!({})), "?dryRun=All").unwrap();
    items(&result["spec"]["tolerations"]).iter().any(|it| it["key"] == key)
}

/// Fails the test if the cluster ever refuses a plain Pod in the namespace.
fn keep_creating_pods(api: &Api, namespace: &str, pause: Duration) -> BackgroundLoop {
    let (api, pod) = (api.clone(), pod(namespace, "new", &json!({})));
    BackgroundLoop::every(pause, move || drop(api.try_create(&pod, "?dryRun=All").unwrap()))
}

/// A control plane without a controller manager never finishes deleting a Namespace.
fn finish_deleting_namespace(api: &Api, name: &str) {
    let namespace = json!({"kind": "Namespace", "metadata": {"name": name}, "spec": {"finalizers": []}});
    let _ = api.send_json("PUT", &format!("/api/v1/namespaces/{name}/finalize"), Some(&namespace));
}

/// Adds a policy for `resource` that belongs to no installation, and waits until the policy refuses `offender`.
fn add_platform_policy(api: &Api, name: &str, resource: &str, expression: &str, offender: &Value) {
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": Vec::from_iter(resource.split(' '))});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": expression}]});
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)] {
        api.create(&json!({"kind": kind, "metadata": {"name": name}, "spec": spec}));
    }
    eventually("the policy acts", || {
        api.try_create(offender, "?dryRun=All").is_err_and(|it| it.message.contains(name))
    });
}

/// Repeats `status` until it has this exit status and these words, because the API server needs a moment to act on a
/// change.
#[track_caller]
fn expect_status(plane: &ControlPlane, status: i32, words: &[&str]) {
    let start = std::time::Instant::now();
    eventually("status has the expected output", || {
        let result = plane.placement("status");
        if start.elapsed().as_secs() > 30 {
            // This is the last attempt. If it fails, `expect` prints the output.
            result.expect(status, words);
            return true;
        }
        result.status == status && words.iter().all(|word| result.stdout.contains(word))
    });
}

/// Allows no second Pod in a namespace that has one.
fn fill_quota(api: &Api, namespace: &str) {
    let metadata = json!({"name": "one", "namespace": namespace});
    api.create(&json!({"kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": {"pods": 1}}}));
    eventually("the quota is full", || {
        api.try_create(&pod(namespace, "a", &json!({})), "?dryRun=All").is_err_and(|it| it.message.contains("exceeded"))
    });
}
