//! From the parser's events to a value.

use std::collections::HashMap;

use granit_parser::{Event, Parser, ScalarStyle, Span, Tag};
use serde_json::{Map, Value};

use crate::split::Part;
use crate::{Document, Problem, scalar};

/// As deep as serde_json reads, and so as deep as policy-server does.
const MOST_DEPTH: usize = 128;
const BYTES_PER_VALUE: usize = 64;
const PROGRESS_EVERY_LINES: usize = 10_000;

/// How many bytes the copies behind anchors and aliases may take. An alias bomb asks for far more than it is.
pub(crate) fn alias_budget(text: &str) -> usize {
    (32 << 20) + text.len() * 8
}

pub(crate) fn document(
    part: &Part<'_>,
    alias_budget: &mut usize,
    lines: Option<&mut HashMap<String, usize>>,
    progress: &mut dyn FnMut(usize),
) -> Result<Option<Document>, Problem> {
    let mut builder =
        Builder { part, open: Vec::new(), anchors: HashMap::new(), alias_budget, lines, root: None, traps: Vec::new() };
    let mut next_report = PROGRESS_EVERY_LINES;
    for event in Parser::new_from_str(part.text) {
        let (event, span) =
            event.map_err(|error| builder.problem(error.marker().line(), broken(&error.info(), part.text)))?;
        if span.start.line() > next_report {
            next_report += PROGRESS_EVERY_LINES;
            progress(part.offset + span.start.byte_offset().unwrap_or_default());
        }
        let line = span.tag_start().unwrap_or(span.start).line();
        builder.take(event, span).map_err(|message| builder.problem(line, message))?;
    }
    let span = part.offset..part.offset + part.text.len();
    Ok(builder.root.map(|value| Document { value, span, line: part.line, is_json: false, traps: builder.traps }))
}

struct Builder<'b> {
    part: &'b Part<'b>,
    open: Vec<Open>,
    anchors: HashMap<usize, Value>,
    alias_budget: &'b mut usize,
    lines: Option<&'b mut HashMap<String, usize>>,
    root: Option<Value>,
    traps: Vec<Problem>,
}

struct Open {
    anchor: usize,
    content: Content,
}

enum Content {
    List(Vec<Value>),
    /// `merged` holds the keys that `<<` brought, which may be given again.
    Map {
        members: Map<String, Value>,
        key: Option<Key>,
        merged: Vec<String>,
    },
}

enum Key {
    Merge,
    Named(String),
}

impl Builder<'_> {
    fn problem(&self, line_in_part: usize, message: String) -> Problem {
        Problem { line: self.part.line + line_in_part.saturating_sub(1), message }
    }

    fn take(&mut self, event: Event<'_>, span: Span) -> Result<(), String> {
        let line = span.start.line();
        match event {
            Event::Scalar { value: text, style, anchor_id, tag, .. } => {
                let is_plain = matches!(style, ScalarStyle::Plain { .. });
                if let Some(Open { content: Content::Map { key: key @ None, .. }, .. }) = self.open.last_mut()
                    && is_plain
                    && text == "<<"
                {
                    *key = Some(Key::Merge);
                    return Ok(());
                }
                let value = match core_type(tag.as_deref())? {
                    Some("str" | "binary" | "timestamp") => Value::from(&*text),
                    None if !is_plain => Value::from(&*text),
                    _ => scalar::resolve(&text)?,
                };
                self.traps.extend(scalar::trap(&text, &value).map(|message| self.problem(line, message)));
                self.close(value, anchor_id, line)?;
                self.note_key_line(line);
                Ok(())
            }
            Event::SequenceStart { anchor_id, tag, .. } => {
                self.start(Content::List(Vec::new()), anchor_id, tag.as_deref(), line)
            }
            Event::MappingStart { anchor_id, tag, .. } => self.start(
                Content::Map { members: Map::new(), key: None, merged: Vec::new() },
                anchor_id,
                tag.as_deref(),
                line,
            ),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => match self.open.pop() {
                Some(Open { anchor, content: Content::List(items) }) => self.close(Value::Array(items), anchor, line),
                Some(Open { anchor, content: Content::Map { members, .. } }) => {
                    self.close(Value::Object(members), anchor, line)
                }
                None => Ok(()),
            },
            Event::Alias { anchor_id, .. } => {
                let value = self.anchors.get(&anchor_id).ok_or("an alias stands inside its own anchor: move it out")?;
                let copy = copy(value, self.open.len(), self.alias_budget)?;
                self.close(copy, 0, line)
            }
            _ => Ok(()),
        }
    }

    fn start(&mut self, content: Content, anchor: usize, tag: Option<&Tag>, line: usize) -> Result<(), String> {
        core_type(tag)?;
        check_depth(self.open.len())?;
        self.note_item_line(line);
        self.open.push(Open { anchor, content });
        Ok(())
    }

    /// Puts a finished value into what is open.
    fn close(&mut self, value: Value, anchor: usize, line: usize) -> Result<(), String> {
        if anchor != 0 {
            self.anchors.insert(anchor, copy(&value, 0, self.alias_budget)?);
        }
        self.note_item_line(line);
        match self.open.last_mut().map(|open| &mut open.content) {
            None if self.root.is_some() => {
                return Err("a second document starts here: put --- on a line before it".into());
            }
            None => self.root = Some(value),
            Some(Content::List(items)) => items.push(value),
            Some(Content::Map { members, key, merged }) => match key.take() {
                None => {
                    let name = key_text(value)?;
                    if members.contains_key(&name) && !merged.contains(&name) {
                        let message = format!(
                            "the key {name:?} is given twice, and kubectl reads only the last; \
                             keep one, or put --- between two objects"
                        );
                        self.traps.push(Problem { line: self.part.line + line - 1, message });
                    }
                    *key = Some(Key::Named(name));
                }
                Some(Key::Named(name)) => drop(members.insert(name, value)),
                // kubectl lets a merge override the keys above it, and an earlier map in a list override a later one.
                Some(Key::Merge) => {
                    let maps = if let Value::Array(maps) = value { maps } else { vec![value] };
                    for map in maps.into_iter().rev() {
                        let Value::Object(map) = map else { return Err("<< merges maps only".into()) };
                        merged.extend(map.keys().cloned());
                        members.extend(map);
                    }
                }
            },
        }
        Ok(())
    }

    fn note_item_line(&mut self, line: usize) {
        if matches!(self.open.last(), Some(Open { content: Content::List(_), .. })) {
            self.note_line(line);
        }
    }

    fn note_key_line(&mut self, line: usize) {
        if matches!(self.open.last(), Some(Open { content: Content::Map { key: Some(_), .. }, .. })) {
            self.note_line(line);
        }
    }

    fn note_line(&mut self, line: usize) {
        let Some(lines) = &mut self.lines else { return };
        let step = |open: &Open| match &open.content {
            Content::List(items) => format!("[{}]", items.len()),
            Content::Map { key: Some(Key::Named(name)), .. } => format!(".{name}"),
            Content::Map { .. } => String::new(),
        };
        let path: String = self.open.iter().map(step).collect();
        lines.entry(path.strip_prefix('.').unwrap_or(&path).to_owned()).or_insert(self.part.line + line - 1);
    }
}

fn broken(cause: &str, text: &str) -> String {
    if cause.contains(" tag") {
        return tag_trap("text that starts with !");
    }
    // Text that was copied from a web page has these, and no editor shows them.
    let hint =
        if text.contains('\u{a0}') { "; the document has non-breaking spaces: make them plain ones" } else { "" };
    format!("broken YAML: {cause}{hint}")
}

fn tag_trap(text: &str) -> String {
    format!("{text} is a YAML tag, which kubectl would drop: put a selector that starts with ! in quotes")
}

/// kubectl silently drops any other tag, which turns `!KernelDeadlock, Ready` into `Ready`.
fn core_type(tag: Option<&Tag>) -> Result<Option<&str>, String> {
    match tag {
        None => Ok(None),
        Some(tag) if tag.handle() == "tag:yaml.org,2002:" => Ok(Some(tag.suffix())),
        Some(tag) => Err(tag_trap(&format!("!{}", tag.suffix()))),
    }
}

fn key_text(key: Value) -> Result<String, String> {
    match key {
        Value::String(text) => Ok(text),
        Value::Bool(_) | Value::Number(_) => Ok(key.to_string()),
        _ => Err("a key must be text; if this is a Helm template, render it first".into()),
    }
}

fn check_depth(depth: usize) -> Result<(), String> {
    if depth < MOST_DEPTH { Ok(()) } else { Err(format!("nested more than {MOST_DEPTH} levels deep: flatten it")) }
}

fn copy(value: &Value, depth: usize, budget: &mut usize) -> Result<Value, String> {
    charge(value, depth, budget).map(|()| value.clone())
}

fn charge(value: &Value, depth: usize, budget: &mut usize) -> Result<(), String> {
    let text =
        value.as_str().map_or(0, str::len) + value.as_object().map_or(0, |map| map.keys().map(String::len).sum());
    *budget = budget
        .checked_sub(BYTES_PER_VALUE + text)
        .ok_or("aliases expand to far more than the file: write the values out")?;
    let mut children =
        value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(Map::values));
    children.try_for_each(|child| check_depth(depth).and_then(|()| charge(child, depth + 1, budget)))
}
