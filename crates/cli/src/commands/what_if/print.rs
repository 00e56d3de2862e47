//! The text output of `what-if`.

use policy_analysis::fix::some_of;
use policy_analysis::what_if::{Change, Effect, Impact, PodOnNode, Prediction, When};

use super::question::Question;
use crate::cluster::ClusterFlags;
use crate::output::{BOLD, GREEN, PLAIN, Page, RED, YELLOW, counted, grouped};

/// The most items that each list shows. `-o json` shows all items.
const MOST_SHOWN: usize = 20;

pub fn page(prediction: &Prediction, question: &Question<'_>, inputs: &ClusterFlags) -> Page {
    let (mut page, nodes) =
        (Page::default(), format!("{} ({})", counted(prediction.nodes.len(), "node"), some_of(&prediction.nodes)));
    match question.change {
        Change::Drain { .. } => page.paragraph(BOLD, 0, format_args!("If you drain or delete {nodes}:")),
        Change::Taint(_) => {
            page.paragraph(BOLD, 0, format_args!("If you taint {nodes} with {}:", question.taints().join(" ")))
        }
    }
    prediction.notes.iter().for_each(|note| page.paragraph(YELLOW, 2, note));
    for impacts in prediction.workloads.chunk_by(|one, other| one.effect == other.effect) {
        add_effect(&mut page, impacts);
    }
    let victims: Vec<_> = prediction.may_be_preempted.iter().map(ToString::to_string).collect();
    add_list(&mut page, "May be preempted, if a Pod with a higher priority finds no room:", &victims);
    let pod = |it: &PodOnNode| format!("{}/{} on {}", it.namespace, it.pod, it.node);
    let empty_dirs: Vec<_> =
        prediction.empty_dirs.iter().map(|it| format!("{}: {}", pod(it), it.volumes.join(", "))).collect();
    add_list(&mut page, "The data in these emptyDir volumes would be deleted:", &empty_dirs);
    let returning: Vec<_> = prediction.come_back.iter().map(pod).collect();
    add_list(
        &mut page,
        "These Pods tolerate a cordon or set nodeName, so their replacements can start again on a drained node:",
        &returning,
    );
    add_verdict(&mut page, prediction);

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

/// Workloads with the same obstacles and notes are shown together.
fn add_effect(page: &mut Page, impacts: &[Impact]) {
    let (style, title) = match impacts[0].effect {
        Effect::Pending => (RED, "Would be Pending"),
        Effect::Lost => (RED, "Would be lost"),
        Effect::MissesNodes => (RED, "Would miss nodes"),
        Effect::BlocksDrain => (RED, "Would block the drain"),
        Effect::Moves => (GREEN, "Would move"),
        Effect::GainsNodes => (GREEN, "Would gain nodes"),
    };
    page.gap();
    page.paragraph(style.bold(), 0, title);
    for alike in
        grouped(impacts.iter().take(MOST_SHOWN), |it| (it.obstacles.clone(), it.notes.clone(), it.depends_on_order))
    {
        alike.iter().for_each(|impact| page.paragraph(PLAIN, 2, headline(impact)));
        for obstacle in &alike[0].obstacles {
            let nodes = if let [only] = obstacle.nodes.as_slice() {
                only.clone()
            } else {
                counted(obstacle.node_count, "node")
            };
            page.paragraph(PLAIN, 4, format_args!("On {nodes}: {}", obstacle.message));
        }
        alike[0].notes.iter().for_each(|note| page.paragraph(PLAIN, 4, note));
        if alike[0].depends_on_order {
            let otherwise =
                if alike[0].effect.is_harm() { "the result may be better" } else { "a Pod may stay Pending" };
            page.paragraph(
                YELLOW,
                4,
                format_args!(
                    "This depends on the order in which the Pods are scheduled. In another order, {otherwise}."
                ),
            );
        }
    }
    add_rest(page, impacts.len());
}

fn headline(Impact { workload, effect, pods, nodes, when, .. }: &Impact) -> String {
    if pods.is_empty() && (*effect, *when) == (Effect::Pending, When::NOW) {
        return format!("{workload}: a new Pod");
    }
    let (pods, names) = (counted(pods.len(), "Pod"), some_of(&Vec::from_iter(nodes)));
    let time = match (*when, effect) {
        (When::NOW, _) => "evicted at once".to_owned(),
        (When::AfterSeconds(seconds), _) => format!("evicted after {seconds}s"),
        (When::NextRollout, Effect::MissesNodes) => {
            "where its Pods keep running, but would not be recreated".to_owned()
        }
        (When::NextRollout, _) => "at its next rollout".to_owned(),
        (When::NextPod, _) => return format!("{workload}: its next Pod"),
    };
    match effect {
        Effect::BlocksDrain => format!("{workload}: {pods}"),
        Effect::GainsNodes => format!("{workload}: {} ({names})", counted(nodes.len(), "node")),
        Effect::MissesNodes => format!("{workload}: {} ({names}), {time}", counted(nodes.len(), "node")),
        Effect::Pending | Effect::Lost | Effect::Moves => format!("{workload}: {pods}, {time}"),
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

fn add_verdict(page: &mut Page, prediction: &Prediction) {
    let mut broken: Vec<_> =
        prediction.workloads.iter().filter(|it| it.effect.is_harm()).map(|it| &it.workload).collect();
    broken.sort();
    broken.dedup();
    let is_unsure =
        !prediction.may_be_preempted.is_empty() || prediction.workloads.iter().any(|it| it.depends_on_order);
    let (style, verdict) = match broken.len() {
        0 if is_unsure => (
            YELLOW,
            "All Pods fit in the scheduling order that was tried. In another order, some Pods may not fit.".to_owned(),
        ),
        0 if prediction.workloads.is_empty() => (GREEN, "No workload would be affected.".to_owned()),
        0 => (GREEN, "Nothing would break.".to_owned()),
        count => (RED, format!("{} would be in trouble.", counted(count, "workload"))),
    };
    let doubt =
        if prediction.not_checked.is_empty() { "" } else { " Some things could not be checked: see the warnings." };
    page.gap();
    page.paragraph(style, 0, format_args!("{verdict}{doubt} This is a forecast, and nothing was changed."));
}
