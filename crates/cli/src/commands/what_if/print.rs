//! The text output of `what-if`.

use std::collections::BTreeSet;

use policy_analysis::what_if::{Effect, Impact, PodOnNode, Prediction, Question};

use super::nodes::{edits_in, taints_in};
use super::{Arguments, words};
use crate::output::{GREEN, PLAIN, Page, RED, YELLOW, grouped};

/// The most items that each list shows. `-o json` shows all items.
pub const MOST_SHOWN: usize = 20;

pub fn page(prediction: &Prediction, question: &Question<'_>, arguments: &Arguments) -> Page {
    let (mut page, style) = (Page::default(), if prediction.breaks_something() { RED } else { GREEN });
    page.paragraph(style.bold(), 0, words::verdict(prediction, question));
    words::notes(prediction).iter().for_each(|note| page.paragraph(YELLOW, 2, note));
    for impacts in words::worth_showing(prediction).chunk_by(|one, other| one.effect == other.effect) {
        add_effect(&mut page, impacts);
        if let Some(nodes) = words::nodes_needed(prediction).filter(|_| impacts[0].effect == Effect::Pending) {
            page.paragraph(GREEN, 2, nodes);
        }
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
    add_already(&mut page, prediction);
    page.gap();
    page.paragraph(PLAIN, 0, "This is a forecast, and nothing was changed.");

    let misses_nodes = prediction.workloads.iter().any(|impact| impact.effect == Effect::MissesNodes);
    if prediction.breaks_something() && edits_in(&question.change).iter().any(|it| it.added().is_some()) {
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
            arguments.kubectl.taint_command(&taints_in(&question.change)),
            arguments.inputs.as_command_line()
        );
        page.command(2, &command);
    }
    page
}

/// Workloads with the same cause and notes are shown together.
fn add_effect(page: &mut Page, impacts: &[&Impact]) {
    let (style, title) = (if impacts[0].effect.is_harm() { RED } else { GREEN }, words::title(impacts[0].effect));
    page.gap();
    page.paragraph(style.bold(), 0, title);
    for alike in grouped(impacts.iter().take(MOST_SHOWN), |it| (&it.cause, &it.notes, it.order)) {
        alike.iter().for_each(|impact| {
            page.paragraph(PLAIN, 2, format_args!("{}: {}", impact.workload, words::extent(impact)))
        });
        words::reasons(alike[0]).iter().for_each(|sentence| page.paragraph(PLAIN, 4, sentence));
        alike[0].order_in_words.iter().for_each(|order| page.paragraph(YELLOW, 4, order));
        for remedy in alike.iter().flat_map(|impact| &impact.remedy).collect::<BTreeSet<_>>() {
            page.paragraph(GREEN, 4, &remedy.text);
            remedy.command.iter().for_each(|command| page.command(6, command));
        }
    }
    add_rest(page, impacts.len());
}

pub fn add_already(page: &mut Page, prediction: &Prediction) {
    let lines = prediction.already_in_trouble.iter().map(|it| format!("{}: {}", it.workload, words::already(it)));
    add_list(page, &format!("{}:", words::ALREADY), &Vec::from_iter(lines));
}

pub fn add_list(page: &mut Page, title: &str, lines: &[String]) {
    if !lines.is_empty() {
        page.gap();
        page.paragraph(YELLOW.bold(), 0, title);
        lines.iter().take(MOST_SHOWN).for_each(|line| page.paragraph(PLAIN, 2, line));
        add_rest(page, lines.len());
    }
}

pub fn add_rest(page: &mut Page, count: usize) {
    if count > MOST_SHOWN {
        page.paragraph(PLAIN, 2, format_args!("And {} more: -o json lists them all.", count - MOST_SHOWN));
    }
}
