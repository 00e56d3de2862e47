//! Notices a List that breaks off. YAML that is cut short is often still valid, but kubectl prints `kind: List` last.

use serde_json::Value;

use crate::document::{Document, Problem};
use crate::split::{self, Part};

pub(crate) const DUMP_AGAIN: &str = "Write the file again, and check that the command which writes it succeeds";

pub(crate) fn breaks_off(line: usize) -> Problem {
    Problem {
        line,
        message: format!(
            "the List breaks off here: a whole List ends with `kind: List` and its metadata. {DUMP_AGAIN}"
        ),
    }
}

pub(crate) fn is_list(value: &Value) -> bool {
    value["kind"].as_str().is_some_and(|kind| kind.ends_with("List"))
}

/// Checks a document that was small enough to be read whole.
pub(crate) fn check_whole(part: &Part<'_>, read: Result<Vec<Document>, Problem>) -> Result<Vec<Document>, Problem> {
    let last_line = || part.line + split::lines(part.text).count() - 1;
    let has_line = |start: &str| split::lines(part.text).any(|line| line.starts_with(start));
    match read {
        Ok(documents) if documents.iter().any(|document| lacks_its_kind(&document.value)) => {
            Err(breaks_off(last_line()))
        }
        Err(_) if has_line("apiVersion:") && has_line("items:") && !has_line("kind:") => Err(breaks_off(last_line())),
        read => read,
    }
}

/// A file of some other tool may have `items` too.
fn lacks_its_kind(value: &Value) -> bool {
    let is_of_kubernetes = value.get("apiVersion").is_some() || value["items"][0].get("metadata").is_some();
    let is_cut_short = value["kind"].is_null() || ["L", "Li", "Lis"].iter().any(|start| value["kind"] == *start);
    value.get("items").is_some() && is_of_kubernetes && is_cut_short
}
