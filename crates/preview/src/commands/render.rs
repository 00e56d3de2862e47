use std::collections::HashMap;

use anyhow::Result;
use serde_json::Value;

use crate::Status;
use crate::files::TextFile;
use crate::inputs::Run;
use crate::terminal::{self, Page};

pub fn run(run: &Run<'_>) -> Result<Status> {
    let verdicts = run.simulation.verdicts()?;
    let mut messages = Page::default();
    run.list_messages(&verdicts, &mut messages);
    messages.print_to_stderr();
    // Part of a release is worse than none.
    if verdicts.iter().any(|verdict| verdict.rejection.is_some()) {
        return Ok(Status::Rejected);
    }

    let mut changed: HashMap<(usize, usize), Value> = HashMap::new();
    for (place, verdict) in run.places.iter().zip(verdicts) {
        let Some(result) = verdict.changed else { continue };
        let original = || run.files[place.file].documents[place.document].value.clone();
        let document = changed.entry((place.file, place.document)).or_insert_with(original);
        *document.pointer_mut(&place.pointer).expect("the pointer was made from this document") = result;
    }

    // kubectl reads a stream as JSON or as YAML, and only YAML has separators.
    let is_json = run.files.iter().all(is_plain_json);
    let mut out = String::new();
    for (index, file) in run.files.iter().enumerate() {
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
        match changed(index) {
            Some(value) => out.push_str(&kube_yaml::edit(&file.text, document, value)),
            None => out.push_str(&file.text[document.span.clone()]),
        }
        copied = document.span.end;
    }
    out.push_str(&file.text[copied..]);
}
