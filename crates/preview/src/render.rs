use std::collections::HashMap;

use anyhow::Result;
use kube_yaml::Document;
use serde_json::Value;

use crate::Status;
use crate::files::TextFile;
use crate::simulation::Simulation;
use crate::terminal::{self, Page};

pub fn run(simulation: &Simulation) -> Result<Status> {
    let reviews = simulation.review_all()?;
    let mut messages = Page::default();
    simulation.list_messages(&reviews, &mut messages);
    messages.print_aside();
    // Part of a release is worse than none.
    if reviews.iter().any(|review| review.rejection.is_some()) {
        return Ok(Status::Rejected);
    }

    let mut changed: HashMap<(usize, usize), Value> = HashMap::new();
    for (manifest, review) in simulation.manifests.iter().zip(reviews) {
        let Some(mutated) = review.mutated_object.filter(|_| !review.patch.is_empty()) else { continue };
        let place = &manifest.place;
        let original = || simulation.files[place.file].documents[place.document].value.clone();
        let document = changed.entry((place.file, place.document)).or_insert_with(original);
        *document.pointer_mut(&place.pointer).expect("the pointer was made from this document") = mutated;
    }

    // kubectl reads a stream as JSON or as YAML, and only YAML has separators.
    let is_json = simulation.files.iter().all(is_plain_json);
    let mut out = String::new();
    for (index, file) in simulation.files.iter().enumerate() {
        if !out.is_empty() && !out.ends_with('\n') {
            out.push('\n');
        }
        let separates_values = !is_json && is_plain_json(file);
        if !is_json && !separates_values && !out.is_empty() && !file.text.starts_with("---") {
            out.push_str("---\n");
        }
        write_file(&mut out, file, separates_values, |document| changed.get(&(index, document)));
    }
    terminal::print_data(&out).map(|()| Status::Success)
}

/// Whether the file holds JSON values and nothing else.
fn is_plain_json(file: &TextFile) -> bool {
    let ends = std::iter::once(0).chain(file.documents.iter().map(|document| document.span.end));
    let starts = file.documents.iter().map(|document| document.span.start).chain([file.text.len()]);
    file.documents.iter().all(|document| document.is_json)
        && ends.zip(starts).all(|(end, start)| file.text[end..start].trim().is_empty())
}

fn write_file<'a>(
    out: &mut String,
    file: &TextFile,
    separates_values: bool,
    changed: impl Fn(usize) -> Option<&'a Value>,
) {
    let mut copied = 0;
    for (index, document) in file.documents.iter().enumerate() {
        out.push_str(&file.text[copied..document.span.start]);
        let is_mid_line = !out.is_empty() && !out.ends_with('\n');
        if separates_values {
            out.push_str(if is_mid_line { "\n---\n" } else { "---\n" });
        }
        let original = &file.text[document.span.clone()];
        match changed(index) {
            Some(value) => out.push_str(&rewritten(document, original, value, is_mid_line)),
            None => out.push_str(original),
        }
        copied = document.span.end;
    }
    out.push_str(&file.text[copied..]);
}

/// The document in the format and with the line ends that it had.
fn rewritten(document: &Document, original: &str, value: &Value, is_mid_line: bool) -> String {
    let text = match (document.is_json, is_mid_line) {
        (true, _) if original.contains('\n') => format!("{value:#}"),
        (true, _) => value.to_string(),
        // Block style cannot start on the line of its `---`.
        (false, true) => format!("\n{}", kube_yaml::to_yaml(value)),
        (false, false) => kube_yaml::to_yaml(value),
    };
    if original.contains("\r\n") { text.replace('\n', "\r\n") } else { text }
}
