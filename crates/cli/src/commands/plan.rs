//! Showing a plan, and what a run says while it carries the plan out.

use anyhow::Result;
use policy_analysis::Keeper;
use policy_analysis::fix::some_of;
use policy_core::model::marks;
use policy_install::cluster::Api;
use policy_install::proof::{Proof, Verdict};
use policy_install::{Changes, GateChanges, Inventory, News, Preview, wait_for_other_run};

use super::explain::add_differences;
use crate::install_flags::Consent;
use crate::terminal::{self, BOLD, GREEN, PLAIN, Page, RED, YELLOW, counted};
use crate::which::Which;

/// The installation's name, and what is installed once no other run is at work on it. A dry run does not wait.
pub fn read_inventory(api: &Api, which: &Which, consent: &Consent) -> Result<(String, Inventory)> {
    let mut inventory = Inventory::read(api)?;
    let name = which.name_among(&inventory.installations)?;
    if !consent.dry_run {
        inventory = wait_for_other_run(api, inventory, &name, consent.deadline(), &tell)?;
    }
    Ok((name, inventory))
}

pub fn tell(news: News) {
    match news {
        // A run must not stop half-way because nobody reads its output.
        News::Done(message) => drop(terminal::say(message)),
        News::Waiting(message) => terminal::note(message),
        News::Warning(message) => terminal::warn(message),
    }
}

pub fn show(preview: &Preview, server: &str) -> Result<()> {
    let mut page = Page::default();
    page.line(BOLD, format_args!("Installation {}, on {}, at {server}", preview.installation, preview.engine));
    if let Some(command) = preview.unfinished {
        page.line(YELLOW, format_args!("An earlier {command} has not finished. This plan goes on from what it left."));
    }
    add_changes(&mut page, "Settings:", &preview.settings);
    add_changes(&mut page, "Objects:", &preview.objects);
    add_changes(&mut page, "Images and rights:", &preview.images_and_rights);
    add_differences(&mut page, &preview.forecast.differences);
    page.list("These Pending Pods will be updated to get the new tolerations:", &preview.rescues);
    let unless = if preview.rescues.is_empty() { "" } else { ", unless that update is enough" };
    page.list(&format!("Workloads to restart{unless}:"), &preview.restarts);
    add_keepers(&mut page, &preview.forecast.keepers);
    let sentences: Vec<_> = of_gates(&preview.gates).into_iter().chain(preview.notes.clone()).collect();
    if !sentences.is_empty() {
        page.gap();
    }
    sentences.iter().for_each(|sentence| page.paragraph(PLAIN, 0, sentence));
    page.print()?;
    warn(preview);
    Ok(())
}

pub fn add_mode(page: &mut Page, mode: &str) {
    if mode == "monitor" {
        page.line(YELLOW, "It is in monitor mode: it only reports, and changes or refuses nothing.");
    }
}

pub fn warn(preview: &Preview) {
    let Preview { forecast, caveats, not_checked, gates, .. } = preview;
    forecast.warnings.iter().chain(caveats).chain(not_checked).chain(&gates.evictions).for_each(terminal::warn);
}

fn add_changes(page: &mut Page, title: &str, changes: &Changes) {
    if !changes.is_empty() {
        page.gap();
        page.line(BOLD, title);
    }
    for (style, sign, lines) in
        [(GREEN, '+', &changes.added), (YELLOW, '~', &changes.changed), (RED, '-', &changes.dropped)]
    {
        lines.iter().for_each(|line| page.paragraph(style, 2, format_args!("{sign} {line}")));
    }
}

fn add_keepers(page: &mut Page, keepers: &[Keeper]) {
    if !keepers.is_empty() {
        page.gap();
        page.line(
            BOLD,
            "These templates keep what a dropped rule gave them. To clean one, run its command afterwards:",
        );
    }
    for Keeper { workload, kept, command } in keepers {
        page.paragraph(PLAIN, 2, format_args!("{workload} keeps {}", kept.join(", ")));
        page.line(PLAIN, format_args!("    {command}"));
    }
}

fn of_gates(gates: &GateChanges) -> Vec<String> {
    let nodes = |names: &[String]| match names {
        [] => counted(0, "node"),
        _ => format!("{}: {}", counted(names.len(), "node"), some_of(names)),
    };
    let [retired, changed] = [&gates.retired, &gates.changed].map(|it| Vec::from_iter(it.iter().cloned()).join(", "));
    let of_retired = format!("This retires gate {retired}, and releases {}.", nodes(&gates.released_nodes));
    let of_changed =
        format!("Gate {changed} changes how it holds a node, and keeps holding {}.", nodes(&gates.nodes_kept_held));
    let of_ended = format!(
        "This releases the nodes that are ready now, or that their gate no longer matches: {}.",
        some_of(&gates.nodes_no_longer_held)
    );
    let of_marks = format!("This removes the annotation {} from {}.", marks::RELEASED_BY, nodes(&gates.unmarked_nodes));
    let all = [
        (retired.len(), of_retired),
        (gates.unmarked_nodes.len(), of_marks),
        (changed.len(), of_changed),
        (gates.nodes_no_longer_held.len(), of_ended),
    ];
    all.into_iter().filter(|(count, _)| *count > 0).map(|(_, sentence)| sentence).collect()
}

/// For an installation of which not everything was shown, such as `installed, not proven`.
pub fn short_of_proof(proof: &Proof) -> (&'static str, String) {
    let (shown, all) = (proof.count(Verdict::Shown), proof.0.len());
    let state = if shown == 0 { "installed, not proven" } else { "installed, and proven in part" };
    (state, format!("{shown} of {all} {} passed the dry runs", if all == 1 { "entry" } else { "entries" }))
}
