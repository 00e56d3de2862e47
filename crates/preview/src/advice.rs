//! What is legal in the settings, but will hurt.

use bumpalo::Bump;
use policy_native::json::Json;
use policy_native::model::{Effect, Relation, Requirement, Section, Selector, Toleration};
use policy_native::settings::{Gate, Mode, Rule, Settings};
use serde_json::Value;

const TEMPORARY_PREFIXES: [&str; 2] =
    ["startup-taint.cluster-autoscaler.kubernetes.io/", "ignore-taint.cluster-autoscaler.kubernetes.io/"];
/// What every kubelet registers its node with.
const LABELS_AT_BIRTH: [&str; 3] = ["kubernetes.io/hostname", "kubernetes.io/os", "kubernetes.io/arch"];
const RESOURCES_AT_BIRTH: [&str; 3] = ["cpu", "memory", "pods"];

const KINDS_WITH_SHORT_NAMES: [(&str, &str); 7] = [
    ("Pod", "po"),
    ("DaemonSet", "ds"),
    ("Deployment", "deploy"),
    ("StatefulSet", "sts"),
    ("ReplicaSet", "rs"),
    ("CronJob", "cj"),
    ("Job", "jobs"),
];

/// Each piece of advice with its path; none for invalid settings.
pub fn for_settings(written: &Value) -> Vec<(String, String)> {
    let (text, arena) = (written.to_string(), Bump::new());
    let Some(settings) = Json::parse(&text, &arena).ok().and_then(|json| Settings::read(json).ok()) else {
        return Vec::new();
    };
    let Settings { pods, nodes } = &settings;
    if pods.is_idle() && nodes.gates.is_empty() && nodes.add_taints.is_empty() && nodes.remove_taints.is_empty() {
        return vec![("settings".into(), "these change nothing: add pods.rules or nodes.gates, say".into())];
    }
    let mut advice = Vec::new();
    add_blank_matches(written, "", &mut advice);
    for rule in pods.rules.iter().filter(|rule| rule.source.section == Section::Rules) {
        advice.extend(slips(rule).map(|(key, text)| (format!("{}.{key}", rule.source.path()), text)));
    }
    for gate in nodes.gates.iter().filter(|gate| !gate.retired) {
        let mut add =
            |key, text| advice.push((format!("{}.{key}", gate.source.path()), format!("gate {} {text}", gate.name)));
        let blocking = || gate.taints.iter().filter(|taint| taint.effect != Some(Effect::PreferNoSchedule));
        let cost = "so it may add surplus nodes or none";
        if let Some(taint) =
            blocking().find(|taint| !TEMPORARY_PREFIXES.iter().any(|prefix| taint.key.starts_with(prefix)))
        {
            let [prefix, _] = TEMPORARY_PREFIXES;
            add(
                "taints",
                format!(
                    "uses {taint}, which cluster-autoscaler does not treat as temporary, {cost}: use a key under {prefix}"
                ),
            );
        }
        if gate.cordon {
            add(
                "cordon",
                format!(
                    "cordons, which cluster-autoscaler does not treat as temporary, {cost}: with an autoscaler, use a startup taint"
                ),
            );
        }
        let granted = || pods.rules.iter().flat_map(|rule| &rule.tolerations);
        if blocking().any(|taint| !granted().any(|toleration| toleration.tolerates(taint))) {
            add(
                "toleratedBy",
                "lets nothing pass, not even the agent that would make the node ready: list that agent in toleratedBy"
                    .into(),
            );
        }
        if let Some(slip) =
            gate.ready_when.conditions.0.iter().find(|one| one.key != "Ready" && one.key.eq_ignore_ascii_case("Ready"))
        {
            add(
                "readyWhen.conditions",
                format!("reads the condition {}, which no kubelet reports: write Ready", slip.key),
            );
        }
        if gate.mode == Mode::Startup && is_ready_at_birth(gate) {
            add(
                "readyWhen",
                "is passed by every node at birth, so it never holds one: wait for something that appears later".into(),
            );
        }
    }
    advice
}

/// Valid text that surely means something else, each with its key.
fn slips(rule: &Rule<'_>) -> impl Iterator<Item = (&'static str, String)> {
    let effects = rule.tolerations.iter().filter(|toleration| Effect::parse(toleration.key).is_ok());
    let effects =
        effects.map(|Toleration { key, .. }| ("tolerations", format!("{key} is read as a key: write KEY:{key}")));
    let kinds = rule.matches.iter().flat_map(|matcher| &matcher.workloads).filter_map(|workload| {
        let is_alias = |(kind, short): &&(&str, &str)| {
            workload.kind.is_exactly(short) || workload.kind.is_exactly(&format!("{kind}s"))
        };
        let (kind, _) = KINDS_WITH_SHORT_NAMES.iter().find(is_alias)?;
        Some(("match.workloads", format!("kubectl's plurals and short names match nothing here: write {kind}")))
    });
    effects.chain(kinds)
}

/// `namespaces:` with nothing after it is null, and so absent, and so every namespace.
fn add_blank_matches(value: &Value, path: &str, advice: &mut Vec<(String, String)>) {
    let is_in_match =
        path.split(['.', '[']).any(|key| ["match", "exclude", "allow", "toleratedBy", "readyWhen"].contains(&key));
    match value {
        Value::Null if is_in_match => {
            let text = "has no value, so it counts as absent and narrows nothing: give it one, or remove it";
            advice.push((path.trim_start_matches('.').to_owned(), text.to_owned()));
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(at, item)| add_blank_matches(item, &format!("{path}[{at}]"), advice))
        }
        Value::Object(members) => {
            members.iter().for_each(|(key, member)| add_blank_matches(member, &format!("{path}.{key}"), advice))
        }
        _ => {}
    }
}

fn is_ready_at_birth(gate: &Gate<'_>) -> bool {
    let (ready, matcher) = (&gate.ready_when, &gate.matcher);
    let is_given = |wanted: &Selector<'_>, matched: &Selector<'_>, always: &[&str]| {
        let is_always_there = |one: &Requirement<'_>| one.relation == Relation::Exists && always.contains(&one.key);
        wanted.0.iter().all(|one| one.holds(None) || matched.0.contains(one) || is_always_there(one))
    };
    is_given(&ready.labels, &matcher.labels, &LABELS_AT_BIRTH)
        && is_given(&ready.annotations, &matcher.annotations, &[])
        && is_given(&ready.conditions, &matcher.conditions, &[])
        && ready.allocatable.iter().all(|name| RESOURCES_AT_BIRTH.contains(name) || matcher.allocatable.contains(name))
        && (ready.names.is_empty() || ready.names.iter().any(|glob| glob.matches("")))
        && ready.json_paths.is_empty()
        && ready.pods.is_empty()
}
