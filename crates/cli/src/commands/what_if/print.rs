//! The text output of `what-if`.

use std::collections::BTreeSet;

use policy_analysis::what_if::{Change, Effect, Impact, PodOnNode, Prediction, When};

use super::question::Question;
use crate::cluster::ClusterFlags;
use crate::output::{GREEN, PLAIN, Page, RED, YELLOW, counted, grouped};

/// The most items that each list shows. `-o json` shows all items.
const MOST_SHOWN: usize = 20;

pub fn page(prediction: &Prediction, question: &Question<'_>, inputs: &ClusterFlags) -> Page {
    let (mut page, nodes) = (Page::default(), &prediction.nodes);
    let change = match question.change {
        Change::Drain { .. } => format!("If you drain {nodes}"),
        Change::Delete => format!("If you delete {nodes} without a drain"),
        Change::Taint(_) => format!("If you taint {nodes} with {}", question.taints().join(" ")),
    };
    add_verdict(&mut page, &change, prediction);
    prediction.notes.iter().for_each(|note| page.paragraph(YELLOW, 2, note));
    let down =
        BTreeSet::from_iter(prediction.workloads.iter().filter(|it| it.effect == Effect::Down).map(|it| it.workload));
    let shown = prediction.workloads.iter().filter(|it| it.effect != Effect::Moves || !down.contains(&it.workload));
    for impacts in Vec::from_iter(shown).chunk_by(|one, other| one.effect == other.effect) {
        add_effect(&mut page, impacts);
    }
    let victims: Vec<_> = prediction.may_be_preempted.iter().map(ToString::to_string).collect();
    add_list(&mut page, "May be preempted, if a Pod with a higher priority finds no room:", &victims);
    let pod = |it: &PodOnNode| format!("{}/{} on {}", it.namespace, it.pod, it.node);
    let empty_dirs: Vec<_> = prediction
        .empty_dirs
        .iter()
        .map(|it| format!("{}: {}", pod(it), Vec::from_iter(it.volumes.iter().map(|it| it.as_str())).join(", ")))
        .collect();
    add_list(&mut page, "The data in these emptyDir volumes would be deleted:", &empty_dirs);
    let returning: Vec<_> = prediction.come_back.iter().map(pod).collect();
    add_list(
        &mut page,
        "These Pods tolerate a cordon or set nodeName, so their replacements can start again on a drained node:",
        &returning,
    );
    page.gap();
    page.paragraph(PLAIN, 0, "This is a forecast, and nothing was changed.");

    let misses_nodes = prediction.workloads.iter().any(|impact| impact.effect == Effect::MissesNodes);
    if prediction.breaks_something() && !question.added_taints().is_empty() {
        let (text, keep) = match misses_nodes {
            true => (
                "To keep the DaemonSets on these nodes (add --keep KIND/NAME for each other workload that must stay):",
                "",
            ),
            false => ("To keep a workload on these nodes:", " --keep KIND/NAME"),
        };
        page.paragraph(PLAIN, 0, text);
        let command = format!(
            "kubectl placement what-if {}{} --fix --write placement.yaml{keep}",
            question.taint_command(),
            inputs.as_command_line()
        );
        page.command(2, &command);
    }
    page
}

/// Workloads with the same cause and notes are shown together.
fn add_effect(page: &mut Page, impacts: &[&Impact]) {
    let (style, title) = match impacts[0].effect {
        Effect::Pending => (RED, "Would be Pending"),
        Effect::Lost => (RED, "Would be lost"),
        Effect::Refused => (RED, "Would be refused"),
        Effect::Stuck => (RED, "Would be stuck"),
        Effect::Down => (RED, "Would have no Ready Pod"),
        Effect::MissesNodes => (RED, "Would miss nodes"),
        Effect::BlocksDrain => (RED, "Would block the drain"),
        Effect::Moves => (GREEN, "Would move"),
        Effect::GainsNodes => (GREEN, "Would gain nodes"),
    };
    page.gap();
    page.paragraph(style.bold(), 0, title);
    for alike in grouped(impacts.iter().take(MOST_SHOWN), |it| (&it.cause, &it.notes, it.order)) {
        alike.iter().for_each(|impact| page.paragraph(PLAIN, 2, headline(impact)));
        alike[0].cause.iter().chain(&alike[0].notes).for_each(|sentence| page.paragraph(PLAIN, 4, sentence));
        alike[0].order_in_words.iter().for_each(|order| page.paragraph(YELLOW, 4, order));
        for remedy in alike.iter().flat_map(|impact| &impact.remedy).collect::<BTreeSet<_>>() {
            page.paragraph(GREEN, 4, &remedy.text);
            remedy.command.iter().for_each(|command| page.command(6, command));
        }
    }
    add_rest(page, impacts.len());
}

fn headline(Impact { workload, effect, pods, nodes, when, replicas, depends_on_order, .. }: &Impact) -> String {
    let pods = if pods.is_empty() { "a new Pod".to_owned() } else { counted(pods.len(), "Pod") };
    let time = match (*when, effect) {
        (When::NOW, _) => String::new(),
        (When::AfterSeconds(seconds), _) => format!(", after {seconds}s"),
        (When::NextRollout, Effect::MissesNodes) => {
            ", where its Pods keep running, but would not be recreated".to_owned()
        }
        (When::NextRollout, _) => ", at its next rollout".to_owned(),
        (When::NextPod, _) => return format!("{workload}: its next Pod"),
    };
    let left = format!("{} of {} left", replicas.after, replicas.wanted);
    match effect {
        Effect::GainsNodes => format!("{workload}: {nodes}"),
        Effect::MissesNodes if *when == When::NOW => format!("{workload}: {nodes}, evicted at once"),
        Effect::MissesNodes => format!("{workload}: {nodes}{time}"),
        Effect::Moves if *depends_on_order => format!("{workload}: {pods}{time}, but not in every order of events"),
        Effect::Moves | Effect::BlocksDrain | Effect::Down => format!("{workload}: {pods}{time}"),
        _ if replicas.after >= replicas.wanted => format!("{workload}: {pods}{time}"),
        _ => format!("{workload}: {pods}{time} ({left})"),
    }
}

fn add_list(page: &mut Page, title: &str, lines: &[String]) {
    if !lines.is_empty() {
        page.gap();
        page.paragraph(YELLOW.bold(), 0, title);
        lines.iter().take(MOST_SHOWN).for_each(|line| page.paragraph(PLAIN, 2, line));
        add_rest(page, lines.len());
    }
}

fn add_rest(page: &mut Page, count: usize) {
    if count > MOST_SHOWN {
        page.paragraph(PLAIN, 2, format_args!("And {} more: -o json lists them all.", count - MOST_SHOWN));
    }
}

fn add_verdict(page: &mut Page, change: &str, prediction: &Prediction) {
    let harms = prediction.workloads.iter().filter(|it| it.effect.is_harm());
    let certain = BTreeSet::from_iter(harms.clone().filter(|it| !it.depends_on_order).map(|it| it.workload)).len();
    let (style, verdict) = match BTreeSet::from_iter(harms.map(|it| it.workload)).len() {
        0 if prediction.workloads.is_empty() => (GREEN, "no workload would be affected".to_owned()),
        0 => (GREEN, "nothing would break".to_owned()),
        count => {
            let rest = match count - certain {
                0 => String::new(),
                _ if certain == 0 => " in some orders of events".to_owned(),
                rest => format!(", {rest} of them only in some orders of events"),
            };
            (RED, format!("{} would be in trouble{rest}", counted(count, "workload")))
        }
    };
    let doubt =
        if prediction.not_checked.is_empty() { "" } else { " Some things could not be checked: see the warnings." };
    page.paragraph(style.bold(), 0, format_args!("{change}, {verdict}.{doubt}"));
}
