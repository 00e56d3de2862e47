//! Conflicts between two installations: gates that would interfere, and guards that would refuse what a rule adds.

use anyhow::{Result, ensure};
use policy_analysis::admit;
use policy_client::text;
use policy_cluster::Snapshot;
use policy_core::{Arena, Settings};
use policy_engines::probes::{self, Expectation, Namespaces, Role};
use serde_json::{Value, json};

use crate::Target;
use crate::samples::{self, namespaces_of};

pub fn ensure_none(ours: &Target, others: &[Target], snapshot: &Snapshot) -> Result<()> {
    let conflicts = find(ours, others, snapshot);
    ensure!(conflicts.is_empty(), "nothing was changed, because {}", conflicts.join("\n"));
    Ok(())
}

/// Returns a message, with advice, for each conflict between `ours` and one of `others`.
pub fn find(ours: &Target, others: &[Target], snapshot: &Snapshot) -> Vec<String> {
    let mut conflicts = Vec::new();
    for other in others.iter().filter(|other| ours.acts() && other.acts()) {
        let arena = Arena::new();
        conflicts.extend(node_conflict(&ours.settings(&arena), &other.settings(&arena), &other.name));
        conflicts.extend(rule_refused_by_guard(ours, other, snapshot));
        conflicts.extend(rule_refused_by_guard(other, ours, snapshot));
    }
    conflicts.dedup();
    conflicts
}

/// Two owners of the same taint remove it for each other.
fn node_conflict(ours: &Settings<'_>, theirs: &Settings<'_>, other: &str) -> Option<String> {
    let shared = |gating: &Settings<'_>, adding: &Settings<'_>| {
        let mut of_gates = gating.nodes.gates.iter().flat_map(|gate| &gate.taints);
        of_gates.find(|taint| adding.nodes.added_taints().any(|it| it.names(taint))).map(ToString::to_string)
    };
    let taint = shared(ours, theirs).or_else(|| shared(theirs, ours))?;
    Some(format!(
        "the installation {other} also uses the taint {taint}, and a gate would remove the taint for both \
         installations. Use another taint key"
    ))
}

/// Looks for a Pod that a rule of `mutating` changes and a guard of `guarding` then refuses. This can happen because a
/// guard allows only the tolerations that the rules of its own installation add. The candidates are real workloads, and
/// made-up Pods in each namespace.
fn rule_refused_by_guard(mutating: &Target, guarding: &Target, snapshot: &Snapshot) -> Option<String> {
    let arena = Arena::new();
    let (rules, guards) = (mutating.settings(&arena), guarding.settings(&arena));
    if !rules.changes_pods() || !(guards.pods.has_denying_guard() || guards.pods.namespace_annotations) {
        return None;
    }
    let namespaces = with_namespaces_named_in(namespaces_of(snapshot), [&rules, &guards]);
    let entries = mutating.with(|it| probes::entries(it, &namespaces));
    let real = samples::of_workloads(snapshot).into_iter().flat_map(|sample| {
        entries.iter().filter_map(|it| it.made_from(&rules, &namespaces, sample.object())).collect::<Vec<_>>()
    });
    let synthetic = namespaces
        .0
        .iter()
        .flat_map(|namespace| pods_matching_rule_and_guard(mutating, guarding, &Namespaces(vec![namespace.clone()])));
    real.chain(synthetic).find_map(|object| refusal_after_mutation(mutating, guarding, &namespaces, &object))
}

/// Returns a message if `guarding` admits the object as it is, but refuses the object after `mutating` has changed it.
pub fn refusal_after_mutation(
    mutating: &Target,
    guarding: &Target,
    namespaces: &Namespaces,
    object: &Value,
) -> Option<String> {
    let (arena, namespace) = (Arena::new(), text(&object["metadata"]["namespace"]));
    if [mutating, guarding].iter().any(|it| it.unseen_namespaces().iter().any(|unseen| unseen == namespace)) {
        return None;
    }
    let (rules, guards) = (mutating.acting_settings(&arena), guarding.acting_settings(&arena));
    let verdict = |settings, object| admit(&samples::creation_of(object), settings, namespaces).ok();
    let given = verdict(&rules, object)?;
    let reason = verdict(&guards, given.changed.as_ref()?)?.rejection?;
    verdict(&guards, object)?.rejection.is_none().then(|| {
        format!(
            "a guard of the installation {} refuses what the rule {} of the installation {} adds \
             to a {} in {namespace}.\n\
             The guard says: {reason}.\n\
             Allow the toleration in the guard, or move the rule and the guard into the same installation",
            guarding.name,
            given.applied.join(", "),
            mutating.name,
            text(&object["kind"]),
        )
    })
}

/// Adds the namespaces that the settings name, and that do not exist yet.
fn with_namespaces_named_in(mut namespaces: Namespaces, settings: [&Settings<'_>; 2]) -> Namespaces {
    let matches = settings.into_iter().flat_map(Settings::pod_matches);
    for name in matches.flat_map(|(_, matcher)| &matcher.namespaces).map(|glob| glob.as_str().replace('*', "x")) {
        if namespaces.0.iter().all(|(known, _)| *known != name) {
            namespaces.0.push((name, Default::default()));
        }
    }
    namespaces
}

/// Returns the probe Pod of each rule, both alone and merged with each guard's probe so that the guard matches too.
fn pods_matching_rule_and_guard(mutating: &Target, guarding: &Target, namespaces: &Namespaces) -> Vec<Value> {
    let synthetic = |target: &Target, is_wanted: fn(&probes::Entry) -> bool| -> Vec<Value> {
        let entries = target.with(|it| probes::entries(it, namespaces)).into_iter().filter(is_wanted);
        entries.flat_map(|entry| entry.synthetic.unwrap_or_default()).filter(|it| it["kind"] == "Pod").collect()
    };
    let of_rules = synthetic(mutating, |entry| entry.role != Role::Guard);
    let of_guards = synthetic(guarding, |entry| entry.expected == Expectation::Refused);
    let mut pods = of_rules.clone();
    for (for_rule, for_guard) in of_rules.iter().flat_map(|rule| of_guards.iter().map(move |guard| (rule, guard))) {
        let mut pod = for_guard.clone();
        json_patch::merge(&mut pod, &json!({"spec": {"tolerations": null}}));
        json_patch::merge(&mut pod, for_rule);
        pods.push(pod);
    }
    pods
}
