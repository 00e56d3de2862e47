//! The most expensive known requests within the limits. Add a request when you add a loop over a list.

use std::sync::Arc;

use policy_host::{Grant, Lookups, Objects};
use serde_json::{Value, json};

use crate::{captured, merged};

/// policy-server's limit on the size of a request body.
pub const MAX_BYTES: usize = 2 << 20;
const USABLE_BYTES: usize = MAX_BYTES - 30_000;

pub struct WorstCase {
    pub name: &'static str,
    pub request: Value,
    pub settings: Value,
    pub outcome: Outcome,
    pub lookups: Lookups,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Changed,
    Unchanged,
    /// Accepted unchanged with a warning, because the work budget ran out.
    TooCostly,
    Rejected,
}

/// As many items as fit in `bytes`.
fn items_filling(bytes: usize, item: impl Fn(usize) -> Value) -> Value {
    let mut left = bytes;
    (0..)
        .map(item)
        .take_while(|item| left.checked_sub(item.to_string().len() + 1).map(|rest| left = rest).is_some())
        .collect()
}

fn thousand(entry: impl Fn(usize) -> Value) -> Value {
    (0..1000).map(entry).collect()
}

fn pod(spec: Value) -> Value {
    merged(captured("pod-create"), &json!({"object": {"spec": spec}}))
}

fn updated(mut request: Value) -> Value {
    request["oldObject"] = request["object"].clone();
    merged(request, &json!({"operation": "UPDATE"}))
}

/// An update of a held node whose agent Pod is not Ready. The look-up returns `agents` Pods.
pub fn look_up(agents: usize) -> WorstCase {
    let held = json!({"object": {"spec": {"taints": [{"key": "warm", "effect": "NoSchedule"}]}}, "userInfo": null});
    let (request, agent) = (updated(merged(captured("node-create"), &held)), captured("pod-create")["object"].take());
    let node =
        |n: usize| if n == 0 { request["object"]["metadata"]["name"].clone() } else { format!("other-{n}").into() };
    let agents = (0..agents).map(|n| merged(agent.clone(), &json!({"spec": {"nodeName": node(n)}}))).collect();
    let awaited = json!({"pods": {"namespace": "shop", "labels": "app.kubernetes.io/name"}});
    WorstCase {
        name: "a look-up of an agent on each of 5,000 nodes",
        settings: json!({"nodes": {"gates": {"name": "warm", "readyWhen": awaited, "taints": "warm:NoSchedule", "adopt": true}}}),
        lookups: Lookups::new(Arc::new(Objects(agents)), Grant::namespaces_and_pods()),
        request,
        outcome: Outcome::Changed,
    }
}

#[rustfmt::skip]
pub fn all() -> Vec<WorstCase> {
    use Outcome::{Changed, Rejected, TooCostly, Unchanged};
    let case = |name, request, settings, outcome| WorstCase { name, request, settings, outcome, lookups: Lookups::none() };
    let rules = |rules: Value| json!({"pods": {"rules": rules}});
    let one_rule = |matcher: Value| rules(json!({"match": matcher, "tolerations": "a"}));
    let adding = || rules(thousand(|n| json!({"tolerations": format!("rule-{n:04}:NoExecute")})));
    let tolerating = |bytes| pod(json!({"tolerations": items_filling(bytes, |n| json!({"key": format!("own-{n:05}"), "operator": "Exists"}))}));
    let long_key = |n: usize| format!("{}/{}{n:05}", "a".repeat(253), "b".repeat(58));
    let container = captured("pod-create")["object"]["spec"]["containers"][0].clone();
    let containers = || pod(json!({"containers": items_filling(USABLE_BYTES, |_| container.clone())}));
    let labels: Value = (0..USABLE_BYTES / 16).map(|n| (format!("l{n:07}"), json!("v"))).collect();
    let resources: Value = (0..USABLE_BYTES / 16).map(|n| (format!("r{n:07}"), json!("1"))).collect();
    let gates = || json!({"nodes": {"gates": thousand(|n| {
        json!({"name": format!("g{n}"), "readyWhen": {"labels": "ready"}, "taints": format!("gate-{n:05}:NoSchedule"), "labels": {"waiting": {format!("w{n}"): "1"}}})
    })}});
    let node = |object: Value| merged(captured("node-create"), &json!({"object": object}));
    let mut stale_copy = updated(node(json!({"spec": {"taints": items_filling(USABLE_BYTES / 2, |n| json!({"key": format!("own-{n:06}")}))}})));
    stale_copy["userInfo"] = Value::Null;
    stale_copy["oldObject"]["spec"]["taints"][0] = json!({"key": "a", "effect": "NoSchedule"});
    stale_copy["object"]["spec"]["taints"].as_array_mut().unwrap().rotate_left(1);
    let named = |settings: Value| merged(settings, &json!({"nodes": {"installation": "ours"}}));
    let record = |entry: fn(usize) -> String| {
        let mark = Vec::from_iter((0..USABLE_BYTES / 2 / 40).map(entry)).join(",");
        node(json!({"metadata": {"annotations": {"held-by.taints-and-tolerations/ours": mark, "held-by.taints-and-tolerations/theirs": mark}}}))
    };
    let terms = items_filling(USABLE_BYTES, |_| json!({"matchExpressions": [{"key": "a", "operator": "Exists"}]}));
    let nested = (0..120).fold(items_filling(USABLE_BYTES / 8, |_| json!({"a": 1})), |inner, _| json!({"a": inner}));
    let templates: Value = (0..USABLE_BYTES / 2 / 24).map(|n| (format!("t{n:06}"), json!({"spec": {}}))).collect();
    let custom = json!({"kind": {"group": "example.com", "kind": "Fleet"}, "object": {"spec": templates}});
    vec![
        look_up(5000),
        case("2 MiB of containers", containers(), one_rule(json!({"requests": "cpu"})), Changed),
        case("2 MiB of containers, with a JSONPath", containers(), one_rule(json!({"jsonPath": "$..env[?(@.name == 'POD_NAME')]"})), Changed),
        case("2 MiB of containers, with 1,000 JSONPaths", containers(), rules(thousand(|n| json!({"match": {"jsonPath": format!("$..x{n}")}, "tolerations": "a"}))), TooCostly),
        case("2 MiB of zeros, with a JSONPath", pod(json!({"x": items_filling(USABLE_BYTES, |_| json!(0))})), one_rule(json!({"jsonPath": "$.spec.x[?(@ == 1)]"})), TooCostly),
        case("a deeply nested object, with a JSONPath that has `..` twice", pod(json!({"x": nested})), one_rule(json!({"jsonPath": "$..*..*"})), TooCostly),
        case("a JSONPath with many unions such as `[0,0]` in a row", pod(json!({"x": (0..40).fold(json!(1), |inner, _| json!([inner]))})), one_rule(json!({"jsonPath": format!("$.spec.x{}", "[0,0,0,0]".repeat(40))})), TooCostly),
        case("a long name, with name patterns that have many `*`", merged(pod(json!({})), &json!({"object": {"metadata": {"ownerReferences": null, "name": "a".repeat(USABLE_BYTES)}}})), rules(thousand(|_| json!({"match": {"workloads": format!("Pod/{}b*", "*a".repeat(120))}, "tolerations": "a"}))), TooCostly),
        case("2 MiB of labels, with 1,000 selectors", merged(pod(json!({})), &json!({"object": {"metadata": {"labels": labels}}})), rules(thousand(|n| json!({"match": {"labels": format!("x{n}")}, "tolerations": "a"}))), Unchanged),
        case("a 2 MiB annotation of escapes, with 1,000 selectors", merged(pod(json!({})), &json!({"object": {"metadata": {"annotations": {"a": "\"".repeat(USABLE_BYTES / 2)}}}})), rules(thousand(|_| json!({"match": {"annotations": "a=b"}, "tolerations": "a"}))), Unchanged),
        case("1,000 rules that all add a toleration", pod(json!({})), adding(), Changed),
        case("1,000 rules that all add `preferNodes`", pod(json!({})), rules(thousand(|n| json!({"preferNodes": format!("zone=z{n}")}))), Changed),
        case("2 MiB of tolerations, with one rule", tolerating(USABLE_BYTES), one_rule(json!({})), Changed),
        case("2 MiB of tolerations, with 1,000 rules", tolerating(USABLE_BYTES), adding(), TooCostly),
        case("2 MiB of empty tolerations", pod(json!({"tolerations": items_filling(USABLE_BYTES, |_| json!({}))})), one_rule(json!({})), TooCostly),
        case("2 MiB of tolerations, with 1,000 guards", tolerating(USABLE_BYTES), json!({"pods": {"reservedTaints": thousand(|n| json!({"taint": format!("r{n}=x:NoSchedule")}))}}), Rejected),
        case("long toleration keys that differ only at the end", pod(json!({"tolerations": items_filling(USABLE_BYTES, |n| json!({"key": long_key(n)}))})), rules(thousand(|n| json!({"tolerations": long_key(90_000 + n), "onConflict": "replace"}))), TooCostly),
        case("an UPDATE with 1 MiB of tolerations on each side", updated(tolerating(USABLE_BYTES / 2)), merged(adding(), &json!({"pods": {"rules": {"removeTolerations": "own-00001"}}})), TooCostly),
        case("2 MiB of affinity terms, with 1,000 rules", pod(json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}})), rules(thousand(|n| json!({"requireNodes": format!("k{n}")}))), TooCostly),
        case("1,000 rules that each double the affinity terms", pod(json!({})), rules(thousand(|n| json!({"requireNodes": {"anyOf": [format!("a{n}"), format!("b{n}")]}}))), TooCostly),
        case("2 MiB of resources, with 1,000 name patterns", pod(json!({"containers": [{"resources": {"limits": resources}}]})), rules(thousand(|n| json!({"match": {"requests": format!("*x{n}")}, "tolerations": "a"}))), TooCostly),
        case("2 MiB of tolerations, with 1,000 `allowedTolerations` entries", tolerating(USABLE_BYTES), json!({"pods": {"allowedTolerations": thousand(|_| json!({"match": {"namespaceLabels": "a"}, "tolerations": "op=Exists"}))}}), Rejected),
        case("an UPDATE of 40,000 templates", updated(merged(pod(json!({})), &custom)), merged(one_rule(json!({})), &json!({"pods": {"customResources": {"group": "example.com", "kind": "Fleet", "templates": "$.spec.*"}}})), TooCostly),
        case("a Node with 2 MiB of labels, with 1,000 gates", node(json!({"metadata": {"labels": labels}})), gates(), Changed),
        case("1,000 gates that record their holds", node(json!({})), named(gates()), Changed),
        case("2 MiB of marks from two installations", record(|n| format!("gone-{n:05} taint own-{n:06}:NoSchedule")), named(json!({})), TooCostly),
        case("2 MiB of marks, with 1,000 gates", record(|n| format!("gone-{n:05} label own-{n:06}=waiting-now")), named(gates()), TooCostly),
        case("an update from a stale writer, with 1 MiB of taints", stale_copy, json!({"nodes": {"gates": {"name": "a", "adopt": true, "readyWhen": {"labels": "a"}, "taints": "a:NoSchedule"}}}), TooCostly),
        case("a Node with 2 MiB of taints, with 1,000 gates", node(json!({"spec": {"taints": items_filling(USABLE_BYTES, |n| json!({"key": format!("own-{n:06}")}))}})), gates(), TooCostly),
    ]
}
