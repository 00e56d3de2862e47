//! The checks that set one entry against another. Only `validate_settings` pays for them.

use std::collections::BTreeMap;

use super::{NodeMatch, NodeSettings, PodMatch, Problems, Settings};
use crate::model::json_path::JsonPath;
use crate::model::wording::Quoted;
use crate::model::{Section, Source, Taint};

const MOST_ENTRIES: usize = 1000;

pub(super) fn check(settings: &Settings<'_>, problems: &Problems) {
    let Settings { pods, nodes } = settings;
    let entries = pods.rules.len()
        + pods.reserved_taints.len()
        + pods.custom_resources.len()
        + nodes.remove_taints.len()
        + nodes.add_taints.len()
        + nodes.gates.len();
    if entries > MOST_ENTRIES {
        let way_out = "merge rules, or split them between two policies";
        problems.add(
            &"settings",
            &format_args!("pods and nodes have {entries} entries, and the limit is 1,000: {way_out}"),
        );
        return;
    }
    unique(pods.rules.iter().filter_map(|rule| Some((rule.source.name?, rule.source))).collect(), "name", problems);
    unique(nodes.gates.iter().filter_map(|gate| Some((gate.source.name?, gate.source))).collect(), "name", problems);
    let labels = nodes.gates.iter().flat_map(|gate| gate.label_keys().map(|key| (key, gate.source)));
    unique(labels.collect(), "labels", problems);
    taints_have_one_owner(nodes, problems);
    pod_matches_are_stable(settings, problems);
    node_matches_are_stable(nodes, problems);
}

fn unique(uses: Vec<(&str, Source<'_>)>, field: &str, problems: &Problems) {
    let mut owners = BTreeMap::new();
    for (text, source) in uses {
        match owners.get(text) {
            None => owners.extend([(text, source)]),
            Some(owner) if *owner == source => {}
            Some(owner) => {
                let message =
                    format_args!("{} is a duplicate, taken by {}: choose another", Quoted(text), owner.path());
                problems.add(&format_args!("{}.{field}", source.path()), &message);
            }
        }
    }
}

/// Two owners would undo each other's work. Only `removeTaints` and `addTaints` may repeat their own kind.
fn taints_have_one_owner(nodes: &NodeSettings<'_>, problems: &Problems) {
    let lists = nodes.remove_taints.iter().chain(&nodes.add_taints).map(|list| (list.source, &list.taints));
    let mut earlier: BTreeMap<&str, Vec<(Source<'_>, Taint<'_>)>> = BTreeMap::new();
    for (source, taints) in lists.chain(nodes.gates.iter().map(|gate| (gate.source, &gate.taints))) {
        for taint in taints {
            let same_key = earlier.entry(taint.key).or_default();
            let clashes = |owner: Source<'_>| match source.section {
                Section::RemoveTaints => false,
                Section::AddTaints => owner == source || owner.section != Section::AddTaints,
                _ => true,
            };
            if let Some((owner, _)) = same_key.iter().find(|(owner, other)| other.names(taint) && clashes(*owner)) {
                let message = format_args!("\"{taint}\" is in {} already, whatever its value: keep one", owner.path());
                problems.add(&format_args!("{}.taints", source.path()), &message);
            }
            // The latest owner of each kind is enough to find a clash, and keeps this list short.
            same_key.retain(|(owner, other)| owner.section != source.section || other.effect != taint.effect);
            same_key.push((source, *taint));
        }
    }
}

fn pod_matches_are_stable(Settings { pods, nodes }: &Settings<'_>, problems: &Problems) {
    let written = pods.written_fields();
    let check_list = |owner: &str, list: &str, matches: &[PodMatch<'_>]| {
        for matcher in matches {
            let index = if list == "match" { String::new() } else { format!("[{}]", matcher.index) };
            json_paths_are_stable(&format!("{owner}.{list}{index}"), &matcher.json_paths, &written, problems);
        }
    };
    for rule in &pods.rules {
        check_list(&rule.source.path(), "match", &rule.matches);
        check_list(&rule.source.path(), "exclude", &rule.exclude);
    }
    for reserved in &pods.reserved_taints {
        check_list(&format!("pods.reservedTaints[{}]", reserved.index), "allow", &reserved.allow);
    }
    for gate in &nodes.gates {
        check_list(&gate.source.path(), "toleratedBy", gate.tolerated_by.as_deref().unwrap_or_default());
    }
}

fn node_matches_are_stable(nodes: &NodeSettings<'_>, problems: &Problems) {
    let written = nodes.written_fields();
    let check = |source: Source<'_>, part: &str, matcher: &NodeMatch<'_>| {
        let path = format!("{}.{part}", source.path());
        json_paths_are_stable(&path, &matcher.json_paths, &written, problems);
        for (map, selector) in [("labels", &matcher.labels), ("annotations", &matcher.annotations)] {
            for requirement in &selector.0 {
                if let Some(field) = written.iter().find(|field| **field == ["metadata", map, requirement.key]) {
                    refuse_feedback(&format!("{path}.{map}"), &requirement.to_string(), field, problems);
                }
            }
        }
    };
    for list in nodes.remove_taints.iter().chain(&nodes.add_taints) {
        check(list.source, "match", &list.matcher);
    }
    for gate in &nodes.gates {
        check(gate.source, "match", &gate.matcher);
        check(gate.source, "readyWhen", &gate.ready_when);
    }
}

fn json_paths_are_stable(path: &str, json_paths: &[JsonPath<'_>], written: &[Vec<&str>], problems: &Problems) {
    for json_path in json_paths {
        if let Some(field) = written.iter().find(|field| json_path.names(field)) {
            refuse_feedback(&format!("{path}.jsonPath"), json_path.text, field, problems);
        }
    }
}

fn refuse_feedback(path: &str, text: &str, field: &[&str], problems: &Problems) {
    let (text, field) = (Quoted(text), field.join("."));
    let way_out = "match on something that the policy does not write";
    problems.add(&path, &format_args!("{text} reads {field}, which these settings can write: {way_out}"));
}
