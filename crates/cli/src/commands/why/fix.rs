//! `why --fix`: settings with a rule for each workload, or a patch for each.

use anyhow::Result;
use policy_analysis::fix::{Fixed, Fixer, NoFix, some_of};
use policy_analysis::{Finding, shell_word, spec_pointer_of};
use serde_json::{Value, json};

use super::Arguments;
use super::print::add_steps;
use crate::Status;
use crate::case::{Base, Case};
use crate::settings::SettingsFile;
use crate::terminal::{self, PLAIN, Page, RED, counted};

pub fn run(
    arguments: &Arguments,
    case: &Case,
    fixer: &Fixer<'_>,
    findings: &[Finding<'_>],
    file: Option<&SettingsFile>,
) -> Result<Status> {
    if findings.is_empty() {
        terminal::note("Nothing is wrong, so there is nothing to fix.");
    }
    if arguments.patch {
        return print_patches(fixer, findings);
    }
    let in_file = file.and_then(|it| it.loaded.as_ref());
    let (mut base, mut any_is_fixed) = (Base::of(&arguments.inputs.which, case, in_file)?, false);
    for finding in findings {
        let mut settings = base.loaded.settings.clone();
        match fixer.fix_finding(finding, &mut settings) {
            Ok(_) if !base.sees(&finding.workload) => {
                refuse(finding, "the policy does not see its namespace: use --patch, and change its own manifest")
                    .print_to_stderr();
            }
            Ok(fixed) => {
                let by = fixed
                    .rule
                    .as_ref()
                    .map_or("once it is next written, the present settings".to_owned(), |it| format!("the rule {it}"));
                announce(finding, &fixed, &by);
                if finding.is_queued() {
                    terminal::warn(format_args!(
                        "{}: Kueue reads only its template, so prefer --patch",
                        finding.workload
                    ));
                }
                (base.loaded.settings, any_is_fixed) = (settings, true);
            }
            Err(no_fix) => explain(finding, &no_fix),
        }
    }
    // Run again, it gives the same settings, and does not empty the file that they were saved in.
    let is_fixed_already = findings.is_empty() && (base.is_installed || in_file.is_some());
    if !any_is_fixed && !is_fixed_already {
        return Ok(Status::Found);
    }
    base.hand_over(file, any_is_fixed).map(|()| Status::Success)
}

/// Each is a strategic merge patch, as Kustomize and `kubectl patch` take it. For a custom kind it is only the fields.
fn print_patches(fixer: &Fixer<'_>, findings: &[Finding<'_>]) -> Result<Status> {
    let mut documents = Vec::new();
    for finding in findings {
        let Ok((fixed, fields)) = fixer.patch(finding).inspect_err(|no_fix| explain(finding, no_fix)) else { continue };
        announce(finding, &fixed, "the patch");
        if finding.workload.is("", "Pod") || (finding.workload.is("batch", "Job") && !finding.pods.is_empty()) {
            terminal::note(format_args!(
                "{}: change its manifest, and create it again. The stored object cannot take this patch",
                finding.workload
            ));
        }
        let (identity, group) = (&finding.workload.identity, &finding.workload.group);
        let patch = spec_pointer_of(&finding.workload).map_or(fields.clone(), |pointer| {
            let api_version = if group.is_empty() { "v1".to_owned() } else { format!("{group}/v1") };
            let metadata = json!({"name": identity.name, "namespace": identity.namespace});
            let mut patch = json!({"apiVersion": api_version, "kind": identity.kind, "metadata": metadata});
            let keys = pointer.rsplit('/').filter(|key| !key.is_empty());
            json_patch::merge(&mut patch, &keys.fold(fields, |inner: Value, key| json!({key: inner})));
            patch
        });
        documents.push(kube_yaml::to_yaml(&patch));
    }
    terminal::print_data(&documents.join("---\n"))?;
    Ok(if documents.is_empty() { Status::Found } else { Status::Success })
}

fn announce(finding: &Finding<'_>, Fixed { rule, nodes, notes }: &Fixed, by: &str) {
    let (workload, ending) = (&finding.workload, if rule.is_some() { "s" } else { "" });
    terminal::note(match nodes.len() {
        0 if finding.daemon_set.is_some() => format!("{workload}: {by} keep{ending} it off virtual and Fargate nodes"),
        0 => format!("{workload}: {by} let{ending} it onto a pool that has no node yet"),
        count => format!("{workload}: {by} let{ending} it onto {}: {}", counted(count, "node"), some_of(nodes)),
    });
    notes.iter().chain(&finding.not_checked).for_each(|note| terminal::warn(format_args!("{workload}: {note}")));
}

fn refuse(finding: &Finding<'_>, reason: impl std::fmt::Display) -> Page {
    let mut page = Page::default();
    page.line(RED, format_args!("{}: {reason}", finding.workload));
    page
}

/// Says why there is no fix, and what would help instead.
fn explain(finding: &Finding<'_>, no_fix: &NoFix) {
    let mut page = refuse(finding, no_fix);
    for choice in no_fix.alternatives() {
        page.line(PLAIN, format_args!("  --to {}  for {choice}", shell_word(&choice.selector)));
    }
    if matches!(no_fix, NoFix::NotByToleration | NoFix::AlreadyFits { .. }) {
        finding.situations.iter().for_each(|situation| page.paragraph(PLAIN, 2, situation));
        if let Some(node) = finding.nodes.first() {
            node.causes.iter().for_each(|cause| page.paragraph(PLAIN, 2, format_args!("on {}, {cause}", node.name())));
        }
        add_steps(&mut page, &finding.advice());
    }
    page.print_to_stderr();
}
