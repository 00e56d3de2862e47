//! Checks that involve several keys of one map. A schema cannot compare two entries of a list.

use policy_core::model::WorkloadKind;
use policy_core::settings::{KUBELET_CONDITIONS, Key, Shape};
use serde_json::{Value, json};

use super::build::{all, any, has, has_key_matching, not, present, refuse, require, some_item, text_with, typed};
use super::empty;
use super::grammar::{END, START, any_case, field, whole};

/// `name` is the name of the map's Rust type.
pub fn for_map(name: &str, keys: &[Key]) -> Vec<Value> {
    let filled = |names: &[&str]| {
        any(keys.iter().filter(|key| names.contains(&key.name)).map(|key| has(key.name, not(empty(&key.shape)))))
    };
    let checks = match name {
        "Rule" => {
            let actions = filled(&["tolerations", "removeTolerations", "nodeSelector", "requireNodes", "preferNodes"]);
            vec![require(actions, "a rule that does something: for example, add tolerations"), wildcard_is_allowed()]
        }
        "Gate" => {
            let holds = require(
                any([filled(&["taints"]), is_on("cordon")]),
                "a gate that can hold a node: add taints, or cordon: true",
            );
            [holds, eviction_is_allowed()].into_iter().chain(continuous_gate()).collect()
        }
        "TaintAddition" => vec![eviction_is_allowed()],
        "PodMatch" => vec![json_path_avoids("tolerations")],
        "NodeMatch" => vec![json_path_avoids("taints|unschedulable")],
        "Readiness" | "ReadyWhen" => [json_path_avoids("taints|unschedulable")].into_iter().chain(max_age()).collect(),
        "CustomResource" => vec![is_not_built_in()],
        "PodSettings" | "NodeSettings" => {
            keys.iter().filter(|key| matches!(key.shape, Shape::List { .. })).map(is_within_limit).collect()
        }
        _ => Vec::new(),
    };
    checks.into_iter().map(|check| json!({"if": typed("object"), "then": check})).collect()
}

fn is_on(key: &str) -> Value {
    has(key, json!({"const": true}))
}

fn wildcard_is_allowed() -> Value {
    let in_text = text_with(&format!("{START}(?:[:=]|{}{END})", any_case(&["op=Exists"])));
    let key = json!({"not": {"type": ["string", "null"], "pattern": r"^\s*$"}});
    let is_wildcard = any([in_text, all([typed("object"), not(has_key_matching(&field("key"), key))])]);
    let daemon_sets = text_with(&format!(r"^(?:\s*(?:{}(?:/[^,]*)?)?{END})*$", any_case(&["DaemonSet"])));
    let only_daemon_sets = json!({"if": typed("array"), "then": {"items": any([daemon_sets.clone(), typed("null")])}, "else": daemon_sets});
    refuse(
        all([
            has("tolerations", some_item(is_wildcard)),
            not(is_on("allowWildcard")),
            not(has("match", has("workloads", only_daemon_sets))),
        ]),
        "a rule with allowWildcard: true or for DaemonSets only, because a toleration has no key",
    )
}

fn evicts() -> Value {
    let no_execute = any_case(&["NoExecute"]);
    let is_evicting =
        any([text_with(&format!(":{no_execute}")), has_key_matching(&field("effect"), text_with(&no_execute))]);
    has("taints", some_item(is_evicting))
}

fn eviction_is_allowed() -> Value {
    refuse(
        all([evicts(), not(is_on("allowEviction"))]),
        "an entry with allowEviction: true, because it has a NoExecute taint",
    )
}

fn continuous_gate() -> [Value; 2] {
    let is_continuous = || has("mode", text_with(&whole("continuous")));
    let follows_an_agent = || any([has("pods", present()), has("maxAge", present())]);
    let ready_when = has("readyWhen", any([follows_an_agent(), has("anyOf", some_item(follows_an_agent()))]));
    [
        refuse(all([is_continuous(), has("timeout", present())]), "a gate without a timeout, because it is continuous"),
        refuse(
            all([is_continuous(), ready_when, evicts()]),
            "a gate without a NoExecute taint, because it is continuous and has pods or maxAge",
        ),
    ]
}

fn max_age() -> [Value; 2] {
    let own = KUBELET_CONDITIONS.join("|");
    let in_map = || has_key_matching(&format!("^(?:{own})$"), present());
    let of_kubelet = any([
        text_with(&format!(r"{START}!?\s*(?:{own})(?:[\s!=,]|$)")),
        in_map(),
        has("matchLabels", in_map()),
        has("matchExpressions", some_item(has("key", text_with(&whole(&own))))),
    ]);
    let is_short = text_with(&whole(&under_ten_minutes()));
    [
        refuse(
            all([has("maxAge", present()), not(has("conditions", present()))]),
            "a readyWhen with conditions, because maxAge is the age of those conditions",
        ),
        refuse(
            all([has("maxAge", is_short), has("conditions", of_kubelet)]),
            "a readyWhen with a maxAge of 10m or more, because the kubelet reports only every five minutes",
        ),
    ]
}

fn under_ten_minutes() -> String {
    let with_minutes = |minutes: u32| {
        let tens: Vec<_> = (0..6 * (10 - minutes)).map(|tens| tens.to_string()).collect();
        let may_lack = if minutes == 0 { "?" } else { "" };
        format!("(?:0*{minutes}m){may_lack}(?:0*(?:{})?[0-9]s)?", tens.join("|"))
    };
    format!("(?:0+h)?(?:{})", (0..10).map(with_minutes).collect::<Vec<_>>().join("|"))
}

/// Refuses a JSONPath into `fields`, which are the fields of `spec` that the policy can change under any settings.
fn json_path_avoids(fields: &str) -> Value {
    let reads = text_with(&format!(r"^\s*\$\.spec\.(?:{fields})(?:[.\[]|\s*$)"));
    refuse(has("jsonPath", some_item(reads)), "a match that does not read a field which the policy changes")
}

fn is_not_built_in() -> Value {
    let built_in = WorkloadKind::BUILT_IN.iter().filter(|(group, ..)| !group.is_empty());
    let is_built_in = built_in
        .map(|(group, kind, ..)| all([has("group", json!({"const": group})), has("kind", json!({"const": kind}))]));
    refuse(any(is_built_in), "a kind that is not built in")
}

fn is_within_limit(key: &Key) -> Value {
    refuse(has(key.name, json!({"type": "array", "minItems": 1001, "items": present()})), "at most 1,000 entries")
}
