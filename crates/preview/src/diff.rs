use anyhow::Result;
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use crate::Status;
use crate::simulation::Simulation;
use crate::terminal::{BOLD, CYAN, GREEN, PLAIN, Page, RED};

pub fn run(simulation: &Simulation) -> Result<Status> {
    let reviews = simulation.review_all()?;
    let mut page = Page::default();
    let mut changed = 0;
    for (manifest, review) in simulation.manifests.iter().zip(&reviews) {
        let Some(mutated) = review.mutated_object.as_ref().filter(|_| !review.patch.is_empty()) else { continue };
        changed += 1;
        page.gap();
        let by = review.applied().map(|names| format!(", changed by {}", names.replace(',', ", "))).unwrap_or_default();
        page.line(BOLD, format_args!("{} ({}){by}", manifest.identity, simulation.location(manifest)));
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
