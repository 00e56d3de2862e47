//! Frees held nodes by hand.

use anyhow::{Context, Result, ensure};
use policy_analysis::Step;
use policy_analysis::fix::some_of;
use policy_core::Arena;
use policy_core::model::marks;
use policy_install::cluster::Api;
use policy_install::cluster::snapshot::NODES;
use policy_install::release::{Gates, Release};
use policy_install::{Connection, installed};

use crate::Status;
use crate::install_flags::Consent;
use crate::node_choice::NodeChoice;
use crate::terminal::{self, BOLD, GREEN, PLAIN, Page, YELLOW, counted, grouped};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    nodes: NodeChoice,
    /// Lift only this gate's hold [default: every gate's]
    #[arg(long, value_name = "NAME")]
    gate: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

pub fn run(Arguments { nodes, gate, consent }: &Arguments, connection: &Connection) -> Result<Status> {
    let (api, arena) = (&Api::connect(connection)?, Arena::new());
    let (installations, all) = (installed::policies(api)?, api.list(NODES, "", "")?);
    let gates = Gates::of(&installations, gate.as_deref(), &arena)?;
    if let Some(gate) = gate {
        let names = Vec::from_iter(gates.names(&all));
        let known = if names.is_empty() {
            "No gate is installed".to_owned()
        } else {
            format!("Use one of {}", names.join(", "))
        };
        ensure!(names.contains(&gate.as_str()), "there is no gate {gate}. {known}");
    }
    let plans: Vec<_> = nodes.among(&all)?.into_iter().map(|node| gates.plan(node)).collect();
    show(&plans, gate.as_deref(), api.server())?;

    let mut status = if plans.iter().any(|plan| plan.stays_held) { Status::Found } else { Status::Success };
    let to_write: Vec<_> = plans.iter().filter(|plan| !plan.changes.is_empty()).collect();
    if to_write.is_empty() {
        return terminal::say("Nothing was changed.").map(|()| status);
    }
    let skipping = if to_write.iter().any(|plan| !plan.skipped_for.is_empty()) { ", and set skip" } else { "" };
    if let Some(status) = consent.ask(&format!("Release {}{skipping}?", counted(to_write.len(), "node")))? {
        return Ok(status);
    }
    let mut freed = Vec::new();
    for plan in to_write {
        // One node that cannot be written must not keep the others held.
        match gates.carry_out(api, plan, consent.deadline()).with_context(|| format!("cannot release {}", plan.node)) {
            Ok(held_again) if held_again.is_empty() => freed.push(plan),
            Ok(held_again) => {
                let (node, gates) = (&plan.node, held_again.join(", "));
                terminal::warn(format_args!(
                    "gate {gates} holds {node} again. To see why: kubectl placement why node/{node}"
                ));
                status = status.max(Status::Found);
            }
            Err(error) => {
                terminal::report(&error);
                status = Status::Error;
            }
        }
    }
    report(&freed).map(|()| status)
}

/// Nodes that get the same change are shown together.
fn show(plans: &[Release], gate: Option<&str>, server: &str) -> Result<()> {
    let mut page = Page::default();
    page.line(BOLD, format_args!("Nodes at {server}"));
    for alike in grouped(plans.iter(), |plan| (plan.gates.clone(), plan.changes.clone(), plan.notes.clone())) {
        let (names, plan) = (Vec::from_iter(alike.iter().map(|plan| plan.node.as_str())), alike[0]);
        page.gap();
        match (plan.gates.is_empty(), gate) {
            (true, _) if plan.stays_held => {
                page.paragraph(BOLD, 0, format_args!("{} cannot be released:", names.join(", ")))
            }
            (true, Some(gate)) => {
                page.paragraph(PLAIN, 0, format_args!("Gate {gate} does not hold {}.", some_of(&names)))
            }
            (true, None) => page.paragraph(PLAIN, 0, format_args!("No gate holds {}.", some_of(&names))),
            (false, _) => {
                page.paragraph(BOLD, 0, format_args!("{}, held by gate {}:", names.join(", "), plan.gates.join(", ")))
            }
        }
        plan.changes.iter().for_each(|change| page.paragraph(PLAIN, 2, change));
        if !plan.skipped_for.is_empty() {
            let note = format!(
                "Gate {} is continuous, and would hold the node again at once. The annotation {} prevents that. \
                 It lasts until you remove it, and no gate or addTaints acts on the node meanwhile.",
                plan.skipped_for.join(", "),
                marks::SKIP
            );
            page.paragraph(YELLOW, 2, note);
        }
        plan.notes.iter().for_each(|note| page.paragraph(YELLOW, 2, note));
    }
    add_undoing(&mut page, &Vec::from_iter(plans), "To undo the skip later:");
    page.print()
}

fn report(freed: &[&Release]) -> Result<()> {
    let mut page = Page::default();
    if !freed.is_empty() {
        let names: Vec<_> = freed.iter().map(|plan| &plan.node).collect();
        page.paragraph(GREEN, 0, format_args!("Released {}: {}.", counted(names.len(), "node"), some_of(&names)));
    }
    add_undoing(&mut page, freed, "Once the agent works again, undo the skip:");
    page.print()
}

fn add_undoing(page: &mut Page, plans: &[&Release], title: &str) {
    let skipped: Vec<_> =
        plans.iter().filter(|plan| !plan.skipped_for.is_empty()).map(|plan| plan.node.as_str()).collect();
    let removal = format!("{}-", marks::SKIP);
    let undo = Step::new(title).kubectl(&[&["annotate", "node"], skipped.as_slice(), &[&removal]].concat());
    page.list(title, &Vec::from_iter(undo.command.filter(|_| !skipped.is_empty())));
}
