//! Settings, Namespaces and Pods.

use policy_core::model::{Effect, Operator, Toleration};
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use crate::harness::World;

pub const KEYS: [&str; 3] = ["a", "b", "example.com/gpu"];
pub const VALUES: [&str; 3] = ["", "x", "y"];
pub const EFFECTS: [Effect<'static>; 2] = [Effect::NoSchedule, Effect::NoExecute];

pub fn one_of(choices: Value) -> impl Strategy<Value = Value> + Clone {
    select(choices.as_array().unwrap().clone())
}

/// Valid, with Equal or Exists.
pub fn toleration() -> impl Strategy<Value = Toleration<'static>> + Clone {
    let parts =
        (weighted(0.85, select(&KEYS[..])), weighted(0.5, select(&VALUES[..])), weighted(0.8, select(&EFFECTS[..])));
    (parts, weighted(0.6, select(&[0, 30, 300][..]))).prop_map(|((key, value, effect), seconds)| Toleration {
        key: key.unwrap_or_default(),
        operator: if key.and(value).is_some() { Operator::Equal } else { Operator::Exists },
        value: key.and(value).unwrap_or_default(),
        effect,
        seconds: seconds.filter(|_| effect == Some(Effect::NoExecute)),
    })
}

pub fn tolerations(most: usize) -> impl Strategy<Value = Value> + Clone {
    vec(toleration(), 0..=most).prop_map(|list| json!(list.into_iter().map(Toleration::to_api).collect::<Vec<_>>()))
}

fn pod_match() -> impl Strategy<Value = Value> + Clone {
    one_of(json!([
        {"namespaces": "sh*"}, {"namespaces": "other"}, {"labels": "app=web"}, {"labels": "!app"}, {"namespaceLabels": "tier=batch"},
        {"workloads": "Deployment/web, DaemonSet"}, {"requests": "example.com/*"}, {"jsonPath": "$..effect"}, {"jsonPath": "$.spec..pool"},
    ]))
}

pub fn rule() -> impl Strategy<Value = Value> + Clone {
    let matching = (weighted(0.4, pod_match()), weighted(0.2, pod_match()));
    let lists = (tolerations(3), weighted(0.3, tolerations(2)), select(&["extend", "extend", "keep", "replace"][..]));
    let selector = weighted(0.2, select(&["zone=a", "zone in (a,b), !slow"][..]));
    let required =
        weighted(0.25, one_of(json!(["zone=a", "zone in (a,b), !slow", {"anyOf": ["zone=a", "cores>8, !slow"]}])));
    let steering = (weighted(0.3, one_of(json!([{"pool": "p"}, {"pool": "q", "os": "linux"}]))), required, selector);
    (matching, lists, steering).prop_map(|((matcher, exclude), (add, remove, mode), (select, require, prefer))| {
        json!({
            "match": matcher, "exclude": exclude, "tolerations": add, "removeTolerations": remove, "onConflict": mode,
            "allowWildcard": true, "nodeSelector": select, "requireNodes": require, "preferNodes": prefer,
        })
    })
}

fn namespace() -> impl Strategy<Value = Value> {
    let parts = (
        select(&["batch", "web"][..]),
        tolerations(2),
        weighted(0.3, tolerations(4)),
        select(&["", "", "pool=p", "broken"][..]),
    );
    parts.prop_map(|(tier, defaults, whitelist, selector)| {
        json!({"labels": {"tier": tier}, "annotations": {
            "scheduler.alpha.kubernetes.io/defaultTolerations": defaults.to_string(),
            "scheduler.alpha.kubernetes.io/tolerationsWhitelist": json!(whitelist).to_string(),
            "scheduler.alpha.kubernetes.io/node-selector": selector,
        }})
    })
}

pub fn world() -> impl Strategy<Value = World> {
    let reserved = (select(&["a=x:NoSchedule", "b:NoExecute"][..]), weighted(0.5, pod_match()));
    let options =
        (weighted(0.3, reserved), prop::bool::weighted(0.4), any::<bool>(), select(&["allow", "allow", "deny"][..]));
    let allowed = (weighted(0.7, pod_match()), tolerations(3), select(&["deny", "warn"][..])).prop_map(
        |(matcher, tolerations, action)| json!({"match": matcher, "tolerations": tolerations, "action": action}),
    );
    let world = (vec(rule(), 0..4), options, weighted(0.3, vec(allowed, 1..3)), weighted(0.9, namespace()));
    let world = world.prop_map(|(rules, (reserved, annotations, extended, on_error), allowed, namespace)| {
        let pods = json!({
            "rules": rules,
            "reservedTaints": reserved.map(|(taint, allow)| json!({"taint": taint, "allow": allow})),
            "allowedTolerations": allowed,
            "namespaceAnnotations": annotations,
            "extendedResources": extended,
            "onNamespaceError": on_error,
        });
        World { settings: json!({"pods": pods}), namespace, ..World::default() }
    });
    world.prop_filter("valid settings", World::is_valid)
}

pub fn template() -> impl Strategy<Value = Value> + Clone {
    let zone = json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]});
    let affinity = one_of(json!([
        null, null, {"podAffinity": {}},
        {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [zone, {}, {"matchFields": [{"key": "metadata.name"}]}]}}},
        {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": zone}]}},
    ]));
    let placement =
        (weighted(0.8, tolerations(4)), one_of(json!([null, null, {}, {"pool": "p"}, {"pool": "r"}])), affinity);
    (placement, one_of(json!([{"app": "web"}, {}])), 0..2, weighted(0.2, Just("node-1"))).prop_map(
        |((tolerations, selector, affinity), labels, gpus, node)| {
            json!({"metadata": {"labels": labels}, "spec": {
                "containers": [{"resources": {"limits": {"example.com/gpu": gpus}}}],
                "tolerations": tolerations, "nodeSelector": selector, "affinity": affinity, "nodeName": node,
            }})
        },
    )
}

pub fn kind() -> impl Strategy<Value = &'static str> {
    select(&["Pod", "Pod", "Deployment", "DaemonSet", "Job"][..])
}

/// The JSON Pointer to the pod spec.
pub fn spec_of(object: &Value) -> &'static str {
    if object["kind"] == "Pod" { "/spec" } else { "/spec/template/spec" }
}

pub fn object(kind: &str, template: &Value) -> Value {
    match kind {
        "Pod" => json!({"apiVersion": "v1", "kind": kind, "metadata": template["metadata"], "spec": template["spec"]}),
        _ => {
            let version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": "web"}, "spec": {"template": template}})
        }
    }
}
