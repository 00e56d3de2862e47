//! Prints the plan of `apply` or `uninstall`, and the progress while the plan is carried out.

use anyhow::{Result, ensure};
use policy_analysis::{ClosedNode, Leftover, some_of};
use policy_client::Api;
use policy_install::proof::{Proof, Verdict};
use policy_install::{
    Changes, GateChanges, Inventory, Outcome, Plan, Preview, ProgressMessage, execute_plan, wait_for_other_run,
};

use super::explain::add_differences;
use crate::flags::{Consent, InstallationFlag};
use crate::interruption::ChangeLog;
use crate::output::{self, BOLD, GREEN, PLAIN, Page, ProgressBar, RED, YELLOW, counted};

/// Waits until no other run is changing the installation, then returns its name and what is installed. A dry run does
/// not wait.
pub fn read_inventory(
    api: &Api,
    installation_flag: &InstallationFlag,
    consent: &Consent,
) -> Result<(String, Inventory)> {
    let mut inventory = Inventory::read(api)?;
    let name = installation_flag.name_among(&inventory.installations)?;
    if !consent.dry_run {
        let print = |news| print_progress(news, &ChangeLog::default());
        inventory = wait_for_other_run(api, inventory, &name, consent.deadline(api), &print)?;
    }
    Ok((name, inventory))
}

/// Carries out the plan, and prints its progress.
pub fn execute(api: &Api, plan: &Plan, consent: &Consent, progress: &ProgressBar) -> Result<Outcome> {
    let log = ChangeLog::start()?;
    execute_plan(api, plan, consent.deadline(api), &|news| print_progress(news, &log), progress)
}

fn print_progress(news: ProgressMessage, log: &ChangeLog) {
    match news {
        ProgressMessage::Changing(change) => log.begin(change),
        ProgressMessage::Changed => log.finish(),
        // A run must not stop half-way because nobody reads its output.
        ProgressMessage::Done(message) => drop(output::say(message)),
        ProgressMessage::Waiting(message) => output::note(message),
        ProgressMessage::Warning(message) => output::warn(message),
    }
}

pub fn show(preview: &Preview, server: &str) -> Result<()> {
    let mut page = Page::default();
    page.line(BOLD, format_args!("Installation {}, on {}, at {server}", preview.installation, preview.engine));
    if let Some(command) = preview.unfinished {
        page.line(
            YELLOW,
            format_args!("An earlier `{command}` has not finished. This plan continues from where that run stopped."),
        );
    }
    add_changes(&mut page, "Settings:", &preview.settings);
    add_changes(&mut page, "Objects:", &preview.objects);
    add_changes(&mut page, "Images and permissions:", &preview.images_and_rights);
    add_differences(&mut page, &preview.forecast.differences);
    page.list("These Pending Pods will be updated to get the new tolerations:", &preview.rescues);
    let unless = if preview.rescues.is_empty() { "" } else { ", unless that update is enough" };
    page.list(&format!("Workloads to restart{unless}:"), &preview.restarts);
    add_closed_nodes(&mut page, &preview.forecast.closed_nodes);
    add_leftovers(&mut page, &preview.forecast.leftovers);
    let sentences: Vec<_> = describe_gate_changes(&preview.gates).into_iter().chain(preview.notes.clone()).collect();
    if !sentences.is_empty() {
        page.gap();
    }
    sentences.iter().for_each(|sentence| page.paragraph(PLAIN, 0, sentence));
    page.print()?;
    warn(preview);
    show_harms(preview)
}

/// The harms come last, so that they are next to the question or the refusal.
pub fn show_harms(preview: &Preview) -> Result<()> {
    let mut page = Page::default();
    if !preview.forecast.harms.is_empty() {
        page.line(BOLD, "Harm that needs --force:");
    }
    preview.forecast.harms.iter().for_each(|harm| page.paragraph(RED, 2, format_args!("! {}", harm.message)));
    page.print()
}

pub fn ensure_harmless(preview: &Preview) -> Result<()> {
    ensure!(
        preview.forecast.harms.is_empty(),
        "nothing was changed, because the plan would do the harm that is listed above. To do it anyway, add --force"
    );
    Ok(())
}

/// Names every node that runs Pods, however many there are.
fn add_closed_nodes(page: &mut Page, closed: &[ClosedNode]) {
    if !closed.is_empty() {
        page.gap();
        page.line(BOLD, "These nodes are not ready, so a gate will hold them from their next update, and they will take no new Pods:");
    }
    for of_gate in closed.chunk_by(|a, b| a.gate == b.gate) {
        let (busy, empty): (Vec<_>, Vec<_>) = of_gate.iter().partition(|it| it.pods > 0);
        let busy = busy.iter().map(|it| format!("{} (runs {})", it.node, counted(it.pods, "Pod")));
        let empty = (!empty.is_empty()).then(|| some_of(&Vec::from_iter(empty.iter().map(|it| &it.node))));
        let nodes = Vec::from_iter(busy.chain(empty)).join(", ");
        page.paragraph(YELLOW, 2, format_args!("gate {}: {nodes}", of_gate[0].gate));
    }
}

pub fn add_mode(page: &mut Page, mode: &str) {
    if mode == "monitor" {
        page.line(
            YELLOW,
            "The installation is in monitor mode: it only reports, and does not change or refuse any object.",
        );
    }
}

pub fn warn(preview: &Preview) {
    let Preview { forecast, caveats, not_checked, .. } = preview;
    forecast.warnings.iter().chain(caveats).chain(not_checked).for_each(output::warn);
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

fn add_leftovers(page: &mut Page, leftovers: &[Leftover]) {
    if !leftovers.is_empty() {
        page.gap();
        page.line(
            BOLD,
            "These Pod templates will keep what the policy added to them. To remove those additions later, use the \
             commands below:",
        );
    }
    for Leftover { workload, kept, command } in leftovers {
        page.paragraph(PLAIN, 2, format_args!("{workload} keeps {}", kept.join(", ")));
        page.command(4, command);
    }
}

fn describe_gate_changes(gates: &GateChanges) -> Vec<String> {
    let nodes = |names: &[String]| match names {
        [] => counted(0, "node"),
        _ => format!("{}: {}", counted(names.len(), "node"), some_of(names)),
    };
    let [retired, changed] = [&gates.retired, &gates.changed].map(|it| Vec::from_iter(it.iter().cloned()).join(", "));
    let mut sentences = Vec::new();
    if !retired.is_empty() {
        sentences.push(format!("This retires gate {retired}, and releases {}.", nodes(&gates.released_nodes)));
    }
    for (action, names) in [
        ("A new gate takes the hold over on", &gates.nodes_handed_over),
        ("This removes the marks of earlier gates from", &gates.unmarked_nodes),
        ("This updates the marks, and keeps the hold, on", &gates.nodes_marked_again),
    ] {
        sentences.extend((!names.is_empty()).then(|| format!("{action} {}.", nodes(names))));
    }
    if !changed.is_empty() {
        let held = nodes(&gates.nodes_kept_held);
        sentences.push(format!("Gate {changed} changes how it holds a node, and keeps holding {held}."));
    }
    if !gates.nodes_no_longer_held.is_empty() {
        sentences.push(format!(
            "This releases the nodes that are ready now, or that their gate no longer matches: {}.",
            some_of(&gates.nodes_no_longer_held)
        ));
    }
    sentences
}

/// Describes an installation that the dry runs did not fully test. Returns its state, such as `installed, but not
/// tested`, and how many entries could not be tested.
pub fn describe_partial_proof(proof: &Proof) -> (&'static str, String) {
    let (shown, all) = (proof.count(Verdict::Shown), proof.0.len());
    if all == 0 {
        return ("installed", "it has nothing that a dry run can test".to_owned());
    }
    let state = if shown == 0 { "installed, but not tested" } else { "installed, but only partly tested" };
    (state, format!("{} of {all} tests could not be run", all - shown))
}
