//! Cuts a stream into documents, and each large List into its items, so that a dump need not fit in memory.

mod json;
mod window;
mod yaml;

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;
use window::Window;

use crate::batch::{Batch, List, Piece};
use crate::build;
use crate::compact::{Writer, Written};
use crate::document::Problem;
use crate::list_end::{breaks_off, is_list};

const BATCH_BYTES: usize = 512 << 10;
/// A smaller document stays whole, so that the full parser can read any syntax in it.
const MIN_BYTES_TO_CUT: usize = 64 << 10;

/// The batches of a stream in UTF-8 or UTF-16, in order. A problem is the last item.
pub struct Batches<R> {
    window: Window<R>,
    state: State,
    /// The batch that is being filled.
    pieces: Vec<(Piece, Option<Written>)>,
    compacted: Writer,
    list: Option<List>,
    alias_budget: Arc<AtomicUsize>,
}

enum State {
    BetweenDocuments,
    /// Another value may follow, as `jq` prints them.
    AfterJson,
    InJsonList(json::OpenList),
    InYamlList(yaml::OpenList),
    /// The pieces before the problem go first, because one of them may have an earlier problem.
    Failed(Problem),
    Ended,
}

impl<R: Read> Batches<R> {
    pub fn new(source: R) -> Self {
        Self {
            window: Window::new(source),
            state: State::BetweenDocuments,
            pieces: Vec::new(),
            compacted: Writer::default(),
            list: None,
            alias_budget: Arc::new(build::alias_budget("").into()),
        }
    }

    fn step(&mut self, state: State) -> Result<State, Problem> {
        self.window.fill(MIN_BYTES_TO_CUT)?;
        match state {
            State::BetweenDocuments => self.find_document(),
            State::AfterJson => self.after_json(),
            State::InJsonList(list) => self.json_item(list),
            State::InYamlList(list) => self.yaml_item(list),
            State::Failed(_) | State::Ended => Ok(state),
        }
    }

    /// The piece of this length that starts here.
    fn piece(&self, length: usize, is_json: bool) -> Piece {
        let start = self.window.position();
        Piece { span: start..start + length, line: self.window.line, is_json, index: None }
    }

    fn too_large(&self) -> Problem {
        let message = "this object or document is over 32 MiB. Only a List may be larger: \
                       write it with `kubectl get -o yaml` or `-o json`";
        Problem { line: self.window.line, message: message.into() }
    }

    /// Ends the List that began with `start`, and ends here. `head` is the List without its items.
    fn close_list(&mut self, start: &Piece, head: Value) {
        let whole = Piece { span: start.span.start..self.window.position(), ..start.clone() };
        self.list = Some(List { head, whole: Some(whole) });
    }
}

impl State {
    fn head_of_list(&self) -> Option<&Value> {
        match self {
            Self::InJsonList(list) => Some(&list.head),
            Self::InYamlList(list) => Some(&list.head),
            _ => None,
        }
    }
}

impl<R: Read> Iterator for Batches<R> {
    type Item = Result<Batch, Problem>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut state = match std::mem::replace(&mut self.state, State::Ended) {
            State::Ended => return None,
            State::Failed(problem) => return Some(Err(problem)),
            state => state,
        };
        self.list = state.head_of_list().map(|head| List { head: head.clone(), whole: None });
        while self.window.passed() < BATCH_BYTES
            && state.head_of_list().is_some() == self.list.is_some()
            && !matches!(state, State::Failed(_) | State::Ended)
        {
            state = self.step(state).unwrap_or_else(State::Failed);
        }
        self.state = state;
        let (text, offset) = self.window.take_passed();
        self.alias_budget.fetch_add(text.len() * build::ALIAS_BYTES_PER_BYTE, Ordering::Relaxed);
        Some(Ok(Batch {
            text,
            offset,
            list: self.list.take(),
            pieces: std::mem::take(&mut self.pieces),
            compacted: std::mem::take(&mut self.compacted),
            alias_budget: self.alias_budget.clone(),
        }))
    }
}

/// Whether the members before `items` allow the document to be a List.
fn may_be_list(head: &Value) -> bool {
    head["kind"].is_null() || is_list(head)
}

/// Checks the kind of a document whose items have been handed on. `line` is its last line.
fn check_kind(head: &Value, line: usize) -> Result<(), Problem> {
    match head["kind"].as_str() {
        _ if is_list(head) => Ok(()),
        Some(kind) if !"List".starts_with(kind) => {
            let message = format!(
                "the items of a List are followed by `kind: {kind}`. If the file breaks off here, write it again. \
                 If this is one object, put `kind` before `items`"
            );
            Err(Problem { line, message })
        }
        _ => Err(breaks_off(line)),
    }
}
