//! The sentences of a forecast that the terminal and Markdown share.

use std::collections::BTreeSet;

use policy_analysis::some_of;
use policy_analysis::what_if::{Change, Count, Effect, Impact, Needed, NewPods, Prediction, Question, When};

use super::nodes::taints_in;
use crate::output::{counted, doubt};

pub fn title(effect: Effect) -> &'static str {
    match effect {
        Effect::Pending => "Would be Pending",
        Effect::Lost => "Would be lost",
        Effect::Refused => "Would be refused",
        Effect::Stuck => "Would be stuck",
        Effect::Down => "Would have no Ready Pod",
        Effect::MissesNodes => "Would miss nodes",
        Effect::BlocksDrain => "Would block the drain",
        Effect::Fits => "Would fit",
        Effect::Moves => "Would move",
        Effect::GainsNodes => "Would gain nodes",
    }
}

/// The entries that add something to the workload's worse ones.
pub fn worth_showing(prediction: &Prediction) -> Vec<&Impact> {
    let with = |is_counted: fn(&Impact) -> bool| {
        BTreeSet::from_iter(prediction.workloads.iter().filter(|it| is_counted(it)).map(|it| it.workload))
    };
    let down = with(|it| it.effect == Effect::Down);
    let counted_already = with(|it| it.effect <= Effect::Stuck && it.new_pods.is_some() && !it.depends_on_order);
    let is_repeated = |it: &Impact| match it.effect {
        Effect::Moves => down.contains(&it.workload),
        Effect::Fits => counted_already.contains(&it.workload),
        _ => false,
    };
    prediction.workloads.iter().filter(|it| !is_repeated(it)).collect()
}

pub fn verdict(prediction: &Prediction, question: &Question<'_>) -> String {
    let (nodes, names) = (&prediction.nodes, |all: &[_]| some_of(&Vec::from_iter(all.iter().map(ToString::to_string))));
    let change = match &question.change {
        Change::Drain { .. } => format!("drain {nodes}"),
        Change::Delete => format!("delete {nodes} without a drain"),
        Change::Taint(_) => format!("taint {nodes} with {}", taints_in(&question.change).join(" ")),
        Change::Lose => format!("lose {nodes}"),
        Change::Upgrade(_) => format!("upgrade {nodes}"),
        Change::Apply(_) => "apply these manifests".to_owned(),
        Change::Scale(workloads, Count::Exactly(count)) => format!("scale {} to {count}", names(workloads)),
        Change::Scale(workloads, _) => {
            format!("scale {} to {}, the most that fit", names(workloads), prediction.max_replicas.unwrap_or_default())
        }
        Change::Restart(workloads) => format!("restart {}", names(workloads)),
    };
    let added = if prediction.nodes_added.is_empty() {
        String::new()
    } else {
        format!("add {}, and then ", listed(&prediction.nodes_added))
    };
    let harms = prediction.workloads.iter().filter(|it| it.effect.is_harm());
    let certain = BTreeSet::from_iter(harms.clone().filter(|it| !it.depends_on_order).map(|it| it.workload)).len();
    let verdict = match BTreeSet::from_iter(harms.map(|it| it.workload)).len() {
        0 if prediction.workloads.is_empty()
            && !matches!(question.change, Change::Apply(_) | Change::Scale(..) | Change::Restart(_)) =>
        {
            "no workload would be affected".to_owned()
        }
        0 => "nothing would break".to_owned(),
        count => {
            let rest = match count - certain {
                0 => String::new(),
                _ if certain == 0 => " in some orders of events".to_owned(),
                rest => format!(", {rest} of them only in some orders of events"),
            };
            format!("{} would be in trouble{rest}", counted(count, "workload"))
        }
    };
    let doubt = doubt(prediction.not_checked.is_empty());
    format!("If you {added}{change}, {verdict}.{doubt}")
}

fn listed(nodes: &[Needed]) -> String {
    Vec::from_iter(nodes.iter().map(ToString::to_string)).join(", ")
}

/// What comes right below the verdict.
pub fn notes(prediction: &Prediction) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(upgrade) = &prediction.upgrade {
        let is_certain = prediction.workloads.iter().any(|it| it.effect == Effect::BlocksDrain && !it.depends_on_order);
        notes.extend(
            upgrade
                .stops_at
                .map(|node| format!("The upgrade {} stop at {node}.", if is_certain { "would" } else { "may" })),
        );
        if upgrade.surge_zone_decides {
            notes.push(
                "The zone of a surge node decides this, and is not known beforehand. A surge that is a \
                multiple of the number of zones gives each zone a node."
                    .to_owned(),
            );
        }
    }
    notes.extend_from_slice(&prediction.notes);
    notes
}

pub fn nodes_needed(prediction: &Prediction) -> Option<String> {
    let is_helped = |it: &Impact| it.effect == Effect::Pending && it.autoscaler_may_help;
    let which = if prediction.workloads.iter().all(|it| it.effect != Effect::Pending || is_helped(it)) {
        "the"
    } else {
        "the other"
    };
    let caveat = if prediction.are_nodes_needed_least { "" } else { " Fewer may be enough." };
    (!prediction.nodes_needed.is_empty() && prediction.workloads.iter().any(is_helped)).then(|| {
        format!(
            "Adding {} first would place {which} Pods that this change leaves Pending.{caveat}",
            listed(&prediction.nodes_needed)
        )
    })
}

/// What follows the workload's name.
pub fn extent(impact: &Impact) -> String {
    let Impact { effect, pods, nodes, when, replicas, depends_on_order, .. } = impact;
    let pods = if pods.is_empty() { "a new Pod".to_owned() } else { counted(pods.len(), "Pod") };
    let time = match (*when, effect) {
        (When::NOW, _) => String::new(),
        (When::AfterSeconds(seconds), _) => format!(", after {seconds}s"),
        (When::NextRollout, Effect::MissesNodes) => {
            ", where its Pods keep running, but would not be recreated".to_owned()
        }
        (When::NextRollout, _) => ", at its next rollout".to_owned(),
        (When::NextPod, _) => return "its next Pod".to_owned(),
    };
    let doubt = if *depends_on_order && !effect.is_harm() { ", but not in every order of events" } else { "" };
    match (effect, &impact.new_pods) {
        (Effect::Pending | Effect::Refused | Effect::Stuck | Effect::Fits, Some(new)) => {
            of_new_pods(impact, new) + doubt
        }
        (Effect::GainsNodes, _) => nodes.to_string(),
        (Effect::MissesNodes, None) if *when == When::NOW => format!("{nodes}, evicted at once"),
        (Effect::MissesNodes, _) => format!("{nodes}{time}"),
        (Effect::Moves | Effect::BlocksDrain | Effect::Down, _) => format!("{pods}{time}{doubt}"),
        _ if replicas.after >= replicas.wanted => format!("{pods}{time}"),
        _ => format!("{pods}{time} ({} of {} left)", replicas.after, replicas.wanted),
    }
}

/// Such as `4 of 20 fit, in the pool apps`.
fn of_new_pods(Impact { replicas, .. }: &Impact, NewPods { scheduled, nodes, is_rollout, stalls }: &NewPods) -> String {
    let place = match nodes.pools().as_deref() {
        _ if nodes.is_empty() => String::new(),
        Some([(pool, _)]) => format!(", in the pool {pool}"),
        Some(pools) => format!(", in the pools {}", Vec::from_iter(pools.iter().map(|(pool, _)| *pool)).join(", ")),
        None => format!(", on {nodes}"),
    };
    match (is_rollout, stalls) {
        (true, true) => format!("the rollout stops with {scheduled} of {} new Pods scheduled{place}", replicas.wanted),
        (true, false) if replicas.after >= replicas.wanted => {
            format!("rolls out {}{place}", counted(*scheduled, "Pod"))
        }
        _ => format!("{} of {} fit{place}", replicas.after, replicas.wanted),
    }
}

/// The cause, and then the notes.
pub fn reasons(impact: &Impact) -> Vec<String> {
    let lead = if impact.effect == Effect::Fits { "One more does not fit. " } else { "" };
    impact.cause.iter().map(|cause| format!("{lead}{cause}")).chain(impact.notes.iter().cloned()).collect()
}

pub const ALREADY: &str = "In trouble already, which does not count against this change";

/// One line for a harm that the cluster has without the change.
pub fn already(impact: &Impact) -> String {
    let state = title(impact.effect).trim_start_matches("Would be ").trim_start_matches("Would ");
    format!("{state}. {}", impact.cause.as_deref().unwrap_or_default())
}
