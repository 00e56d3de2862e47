use anyhow::Result;
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use crate::Status;
use crate::inputs::Run;
use crate::terminal::{BOLD, CYAN, GREEN, PLAIN, Page, RED};

pub fn run(run: &Run<'_>) -> Result<Status> {
    let verdicts = run.simulation.verdicts()?;
    let mut page = Page::default();
    let mut changed = 0;
    for (object, verdict) in run.simulation.snapshot.objects.iter().zip(&verdicts) {
        let Some(result) = &verdict.changed else { continue };
        changed += 1;
        page.gap();
        let by = if verdict.applied.is_empty() {
            String::new()
        } else {
            format!(", changed by {}", verdict.applied.join(", "))
        };
        let is_fixed = ["Pod", "Job"].contains(&object.identity.kind.as_str()) && object.request.is_none();
        let when = if is_fixed && object.is_stored() { " when it is next created" } else { "" };
        page.line(BOLD, format_args!("{object}{by}{when}"));
        add_hunks(&mut page, object.value, result);
    }
    page.gap();
    run.list_messages(&verdicts, &mut page);
    let rejected = verdicts.iter().filter(|verdict| verdict.rejection.is_some()).count();
    let is_quiet = changed == 0 && rejected == 0 && verdicts.iter().all(|verdict| verdict.warnings.is_empty());
    if !is_quiet {
        page.print()?;
    }
    // Like kubectl diff, standard output stays empty when there is nothing to show.
    let mut summary = Page::default();
    summary.line(
        PLAIN,
        format_args!("{changed} changed, {rejected} rejected, {} unchanged", verdicts.len() - changed - rejected),
    );
    let has_gates = run.settings.as_ref().is_ok_and(|settings| !settings.nodes.gates.is_empty());
    if changed == 0 && has_gates && run.simulation.has_existing_nodes() {
        summary.line(PLAIN, "A startup gate holds only new nodes; add --new-nodes to treat these as new.");
    }
    summary.print_to_stderr();
    Ok(match (rejected, changed) {
        (0, 0) => Status::Success,
        (0, _) => Status::Found,
        _ => Status::Rejected,
    })
}

pub fn add_hunks(page: &mut Page, before: &Value, after: &Value) {
    let (before, after) = (kube_yaml::to_yaml(before), kube_yaml::to_yaml(after));
    let diff = TextDiff::from_lines(&before, &after);
    for hunk in diff.unified_diff().iter_hunks() {
        page.line(CYAN, hunk.header());
        for change in hunk.iter_changes() {
            let style = match change.tag() {
                ChangeTag::Equal => PLAIN,
                ChangeTag::Delete => RED,
                ChangeTag::Insert => GREEN,
            };
            page.line(style, format_args!("{}{}", change.tag(), change.value().trim_end_matches('\n')));
        }
    }
}
