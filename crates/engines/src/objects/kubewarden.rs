//! ClusterAdmissionPolicies that run the module, named as the chart names them.

use policy_core::Settings;
use policy_core::needs::Needs;
use serde_json::{Value, json};

use super::ADMISSION;
use crate::cel::{self, Expr};
use crate::installation::{Installation, KUBE_SYSTEM};
use crate::nodes;
use crate::options::Mode;
use crate::pods::filter::{Purpose, for_kind_groups, named};
use crate::pods::kind_group::{KindGroup, checked_kind_groups, kind_groups};

/// The prefix of a policy's name in the policy server's URL path: first up to Kubewarden 1.37.1, then in later
/// versions.
pub const PATH_PREFIXES: [&str; 2] = ["clusterwide-", "kw.cap."];

pub fn objects(installation: &Installation<'_>) -> Vec<Value> {
    let (settings, mut objects) = (installation.settings, Vec::new());
    if settings.changes_pods() || settings.pods.has_guards() {
        objects.extend(for_pods(installation));
        objects.extend(for_workloads(installation));
    }
    for (settings, mode) in &installation.node_policies() {
        let reads_pods = !Needs::of(settings).awaited_pods.is_empty();
        let spec = json!({
            // With Fail, no node could join while the policy server is down, not even a node for the policy server.
            "failurePolicy": "Ignore",
            "rules": nodes::filter::resource_rules(settings),
            "mode": name_of(*mode),
            "objectSelector": nodes::filter::object_selector(&settings.nodes),
            "matchConditions": conditions(installation, &nodes::filter::is_concerned(&settings.nodes)),
            "contextAwareResources": reads_pods.then(|| json!([{"apiVersion": "v1", "kind": "Pod"}])),
            "settings": {"nodes": settings.to_value()["nodes"]},
        });
        objects.push(policy(installation, installation.node_policy_suffix(&settings.nodes, *mode), &spec));
    }
    objects
}

fn for_pods(installation: &Installation<'_>) -> Vec<Value> {
    let Installation { settings, options, .. } = installation;
    let is_closed = installation.fails_closed_on_kubewarden();
    let sent = requests_for(installation, &kind_groups(settings, options));
    let for_namespaces = |suffix, failure_policy: &str, selector: Value| {
        let mut spec = json!({"failurePolicy": failure_policy, "namespaceSelector": selector});
        json_patch::merge(&mut spec, &sent);
        json_patch::merge(&mut spec, &settings_for_pods(settings));
        policy(installation, suffix, &spec)
    };
    let only = |names: Vec<String>| json!({"matchExpressions": [named("In", names)]});

    // Failing closed on kube-system could keep a node's network from starting, and then the policy server too.
    let excluded =
        options.exclude_namespaces.iter().cloned().chain(is_closed.then(|| KUBE_SYSTEM.to_owned())).collect();
    let selector = installation.namespace_selector(Purpose::Both, excluded);
    let mut objects = vec![for_namespaces("pods", if is_closed { "Fail" } else { "Ignore" }, selector)];
    let is_included = |name: &String| !options.exclude_namespaces.contains(name);
    let has_system_policy = is_closed && settings.changes_pods() && is_included(&KUBE_SYSTEM.to_owned());
    objects.extend(has_system_policy.then(|| for_namespaces("system", "Ignore", only(vec![KUBE_SYSTEM.to_owned()]))));

    let hidden: Vec<_> =
        options.aks.namespaces.iter().cloned().chain([KUBE_SYSTEM.to_owned()]).filter(is_included).collect();
    if options.aks.enabled && settings.changes_pods() && !hidden.is_empty() {
        objects.push(for_aks(installation, if has_system_policy { "system" } else { "pods" }, &only(hidden), &sent));
    }
    objects
}

/// The policy that judges the workloads that no rule changes.
fn for_workloads(installation: &Installation<'_>) -> Option<Value> {
    let Installation { settings, options, .. } = installation;
    let kind_groups = checked_kind_groups(options);
    if kind_groups.is_empty() || !settings.pods.may_judge() {
        return None;
    }
    let skips_system = installation.fails_closed_on_kubewarden() && !settings.changes_pods();
    let excluded = options.exclude_namespaces.iter().cloned().chain(skips_system.then(|| KUBE_SYSTEM.to_owned()));
    let mut spec = json!({
        // A workload that gets through during an outage avoids no guard, because its Pods are judged too.
        "failurePolicy": "Ignore",
        "namespaceSelector": installation.namespace_selector(Purpose::Guards, excluded.collect()),
    });
    json_patch::merge(&mut spec, &requests_for(installation, &kind_groups));
    json_patch::merge(&mut spec, &settings_for_pods(settings));
    spec["settings"]["pods"]["checkOnly"] = options.unchanged_kinds().into();
    Some(policy(installation, "workloads", &spec))
}

fn requests_for(installation: &Installation<'_>, kind_groups: &[KindGroup<'_>]) -> Value {
    json!({
        "rules": kind_groups.iter().flat_map(KindGroup::resource_rules).collect::<Value>(),
        "matchConditions": conditions(installation, &for_kind_groups(installation.settings, kind_groups)),
    })
}

/// The module's settings for Pods and workloads, and the look-ups that it needs for them.
fn settings_for_pods(settings: &Settings<'_>) -> Value {
    let mut given = settings.to_value();
    if settings.gate_rules().is_empty() {
        given["nodes"] = Value::Null;
    }
    let grants = settings.reads_namespaces().then(|| json!([{"apiVersion": "v1", "kind": "Namespace"}]));
    json!({"contextAwareResources": grants, "settings": given})
}

/// A condition that is too long for the API server is left out. The module then receives every request.
fn conditions(installation: &Installation<'_>, condition: &Expr) -> Value {
    installation.match_conditions(vec![(
        "may-be-changed-or-refused",
        condition.or(!cel::is_within_limits(&condition.to_string())),
    )])
}

fn name_of(mode: Mode) -> &'static str {
    if mode == Mode::Monitor { "monitor" } else { "protect" }
}

fn policy(installation: &Installation<'_>, suffix: &str, own: &Value) -> Value {
    let options = installation.options;
    let image = &options.image;
    let mut spec = json!({
        "module": if image.contains("://") { image.clone() } else { format!("registry://{image}") },
        "policyServer": options.kubewarden.policy_server,
        "mode": name_of(options.mode),
        "mutating": true,
        "backgroundAudit": false,
        "timeoutSeconds": options.timeout_seconds,
        "timeoutEvalSeconds": options.timeout_seconds,
    });
    json_patch::merge(&mut spec, own);
    installation.object("policies.kubewarden.io/v1", "ClusterAdmissionPolicy", suffix, "", json!({"spec": spec}))
}

/// AKS hides its namespaces from every webhook that lacks an annotation. Kubewarden overwrites the annotations of the
/// webhooks that it manages, so this is a separate webhook configuration.
fn for_aks(installation: &Installation<'_>, policy: &str, namespaces: &Value, sent: &Value) -> Value {
    let Installation { name, options, .. } = installation;
    let webhook = |(label, prefix): (&str, &str)| {
        let service = json!({
            "namespace": options.kubewarden.namespace,
            "name": format!("policy-server-{}", options.kubewarden.policy_server),
            "port": 443,
            "path": format!("/validate/{prefix}{name}-{policy}"),
        });
        json!({
            "name": format!("{name}.{label}.taints-and-tolerations"),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            // This webhook can outlive the policy that it calls. Also, one of the two paths always fails at once.
            "failurePolicy": "Ignore",
            "timeoutSeconds": options.timeout_seconds,
            "clientConfig": {"service": service, "caBundle": options.aks.ca_bundle},
            "namespaceSelector": namespaces,
            "rules": sent["rules"],
            "matchConditions": sent["matchConditions"],
        })
    };
    let webhooks: Value = ["kube-system", "kw-cap.kube-system"].into_iter().zip(PATH_PREFIXES).map(webhook).collect();
    let body = json!({
        "metadata": {
            "annotations": {"admissions.enforcer/disabled": "true"},
            // Kubewarden's controller refreshes the CA bundle of every webhook configuration with this label.
            "labels": {"app.kubernetes.io/part-of": "kubewarden"},
        },
        "webhooks": webhooks,
    });
    installation.object(&format!("{ADMISSION}/v1"), "MutatingWebhookConfiguration", KUBE_SYSTEM, "", body)
}
