use anyhow::Result;
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use crate::simulation::Simulation;
use crate::terminal::{BOLD, CYAN, GREEN, PLAIN, Page, RED};
use crate::{Status, manifests};

pub fn run(simulation: &Simulation) -> Result<Status> {
    let reviews = simulation.review_all()?;
    let mut page = Page::default();
    let mut changed = 0;
    for (manifest, review) in simulation.manifests.iter().zip(&reviews) {
        let Some(mutated) = review.mutated_object.as_ref().filter(|_| !review.patch.is_empty()) else { continue };
        changed += 1;
        page.gap();
        let by = review.applied().map(|names| format!(", changed by {}", names.replace(',', ", "))).unwrap_or_default();
        let is_fixed = ["Pod", "Job"].contains(&manifest.identity.kind.as_str()) && manifest.request_pointer.is_none();
        let when =
            if is_fixed && manifests::is_stored(simulation.object(manifest)) { " when it is next created" } else { "" };
        page.line(BOLD, format_args!("{} ({}){by}{when}", manifest.identity, simulation.location(manifest)));
        add_hunks(&mut page, simulation.object(manifest), mutated);
    }
    page.gap();
    simulation.list_messages(&reviews, &mut page);
    let rejected = reviews.iter().filter(|review| review.rejection.is_some()).count();
    let is_quiet = changed == 0 && rejected == 0 && reviews.iter().all(|review| review.warnings.is_empty());
    if !is_quiet {
        page.print()?;
    }
    // Like kubectl diff, standard output stays empty when there is nothing to show.
    let mut summary = Page::default();
    summary.line(
        PLAIN,
        format_args!("{changed} changed, {rejected} rejected, {} unchanged", reviews.len() - changed - rejected),
    );
    let has_gates = !simulation.settings["nodes"]["gates"].is_null();
    if changed == 0 && has_gates && simulation.manifests.iter().any(|manifest| simulation.is_existing_node(manifest)) {
        summary.line(PLAIN, "A startup gate holds only new nodes; add --new-nodes to treat these as new.");
    }
    summary.print_aside();
    Ok(match (rejected, changed) {
        (0, 0) => Status::Success,
        (0, _) => Status::Found,
        _ => Status::Rejected,
    })
}

fn add_hunks(page: &mut Page, before: &Value, after: &Value) {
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
