//! Builds a value from the parser's events.

use std::collections::HashMap;
use std::ops::Range;

use granit_parser::{Event, Parser, ScalarStyle, ScanError, Span, StructureStyle, Tag};
use serde_json::{Map, Value};

use crate::document::{Document, MAX_DEPTH, Problem, Surprise};
use crate::outline::{self, Entry, Outline};
use crate::repair::Source;
use crate::scalar;
use crate::split::Part;

const BYTES_PER_VALUE: usize = 64;
pub(crate) const ALIAS_BYTES_PER_BYTE: usize = 8;

/// How many bytes the copies for anchors and aliases may take. An alias bomb expands to far more than its own size.
pub(crate) fn alias_budget(text: &str) -> usize {
    (32 << 20) + text.len() * ALIAS_BYTES_PER_BYTE
}

/// Reads one part, and outlines it `outline_depth` levels down.
pub(crate) fn document(
    part: &Part<'_>,
    alias_budget: &mut usize,
    outline_depth: usize,
) -> Result<Option<Document>, Problem> {
    let mut source = Source::new(part.text);
    loop {
        let mut builder = Builder {
            part,
            source: &source,
            outline_depth,
            alias_budget: *alias_budget,
            open: Vec::new(),
            anchors: HashMap::new(),
            root: None,
            surprises: Vec::new(),
        };
        let Some(error) = builder.read()? else {
            *alias_budget = builder.alias_budget;
            let (span, line, surprises) = (part.offset..part.offset + part.text.len(), part.line, builder.surprises);
            return Ok(builder.root.map(|(value, outline)| Document {
                value,
                span,
                line,
                is_json: false,
                surprises,
                outline,
            }));
        };
        let line = builder.line(error.marker().line());
        if !source.repair(&error) {
            return Err(Problem { line, message: syntax_error_message(&error.info(), part.text) });
        }
    }
}

struct Builder<'b> {
    part: &'b Part<'b>,
    source: &'b Source<'b>,
    outline_depth: usize,
    alias_budget: usize,
    open: Vec<Open>,
    anchors: HashMap<usize, Value>,
    root: Option<(Value, Outline)>,
    surprises: Vec<Surprise>,
}

/// A map or list whose end has not been read yet.
struct Open {
    anchor: usize,
    is_flow: bool,
    content: Content,
    outline: Outline,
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

/// A key whose value has not been read yet.
struct Key {
    /// `None` is the merge key, `<<`.
    name: Option<String>,
    outline: Outline,
}

impl Builder<'_> {
    /// Returns the parser's error, if there is one.
    fn read(&mut self) -> Result<Option<ScanError>, Problem> {
        for event in Parser::new_from_str(&self.source.text) {
            let (event, span) = match event {
                Ok(found) => found,
                Err(error) => return Ok(Some(error)),
            };
            let place = self.place(span);
            let line = self.line(span.tag_start().unwrap_or(span.start).line());
            self.take(event, place).map_err(|message| Problem { line, message })?;
        }
        Ok(None)
    }

    fn line(&self, line_in_part: usize) -> usize {
        self.part.line + line_in_part.saturating_sub(1)
    }

    /// The parser's span of a block scalar includes the line endings after it. They are left out here.
    fn place(&self, span: Span) -> Outline {
        let [start, end] =
            [span.start, span.end].map(|mark| self.source.offset_in_original(mark.byte_offset().unwrap_or_default()));
        let length = self.part.text.get(start..end).unwrap_or_default().trim_ascii_end().len();
        let start = self.part.offset + start;
        Outline { line: self.line(span.start.line()), span: start..start + length, content: outline::Content::Opaque }
    }

    fn original(&self, span: &Range<usize>) -> &str {
        &self.part.text[span.start - self.part.offset..span.end - self.part.offset]
    }

    /// The parser places an omitted value at whatever follows. It belongs just after its colon or dash.
    fn omitted(&self, place: Outline) -> Outline {
        let Some(parent) = self.open.last() else { return place };
        let rest = &self.part.text[parent.outline.span.end - self.part.offset..];
        let after = rest.trim_ascii_start().strip_prefix([':', '-']).unwrap_or(rest);
        let end = parent.outline.span.end + rest.len() - after.len();
        Outline { span: end..end, ..place }
    }

    fn take(&mut self, event: Event<'_>, place: Outline) -> Result<(), String> {
        match event {
            Event::Scalar { value: text, style, anchor_id, tag, .. } => {
                let is_plain = matches!(style, ScalarStyle::Plain { .. });
                if let Some(Open { content: Content::Map { key: key @ None, .. }, .. }) = self.open.last_mut()
                    && is_plain
                    && text == "<<"
                {
                    *key = Some(Key { name: None, outline: place });
                    return Ok(());
                }
                let value = match core_type(tag.as_deref())? {
                    Some("str" | "binary" | "timestamp") => Value::from(&*text),
                    None if !is_plain => Value::from(&*text),
                    _ => scalar::resolve(&text)?,
                };
                if let Some(message) = scalar::surprise(&text, &value) {
                    let problem = Problem { line: place.line, message };
                    self.surprises.push(Surprise { problem, keys: Some(self.open_keys()) });
                }
                let is_omitted = is_plain && value.is_null() && (text.is_empty() || self.original(&place.span) != text);
                self.close(value, anchor_id, if is_omitted { self.omitted(place) } else { place })
            }
            Event::SequenceStart { style, anchor_id, tag, .. } => {
                self.start(Content::List(Vec::new()), style, anchor_id, tag.as_deref(), place)
            }
            Event::MappingStart { style, anchor_id, tag, .. } => {
                let content = Content::Map { members: Map::new(), key: None, merged: Vec::new() };
                self.start(content, style, anchor_id, tag.as_deref(), place)
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(Open { anchor, is_flow, content, mut outline }) = self.open.pop() else { return Ok(()) };
                // A block ends with its last child. The parser reports the end only at the next token, so that span is
                // not used.
                if is_flow {
                    outline.span.end = outline.span.end.max(place.span.end);
                }
                match content {
                    Content::List(items) => self.close(Value::Array(items), anchor, outline),
                    Content::Map { members, .. } => self.close(Value::Object(members), anchor, outline),
                }
            }
            Event::Alias { anchor_id, .. } => {
                let recursive = "an alias is used inside its own anchor: move the alias outside";
                let value = self.anchors.get(&anchor_id).ok_or(recursive)?;
                let copy = copy(value, self.open.len(), &mut self.alias_budget)?;
                self.close(copy, 0, place)
            }
            _ => Ok(()),
        }
    }

    fn open_keys(&self) -> Vec<String> {
        let name = |open: &Open| match &open.content {
            Content::Map { key: Some(key), .. } => key.name.clone(),
            _ => None,
        };
        self.open.iter().filter_map(name).collect()
    }

    fn start(
        &mut self,
        content: Content,
        style: StructureStyle,
        anchor: usize,
        tag: Option<&Tag>,
        mut outline: Outline,
    ) -> Result<(), String> {
        core_type(tag)?;
        check_depth(self.open.len())?;
        let is_flow = matches!(style, StructureStyle::Flow);
        if let Some(parent) =
            self.open.last().filter(|parent| !is_flow && matches!(parent.content, Content::Map { .. }))
        {
            // The parser starts a list that is not indented under its key only after the first dash.
            let since_key = self.original(&(parent.outline.span.end..outline.span.start.max(parent.outline.span.end)));
            let last_line = since_key.rsplit(['\n', '\r']).next().unwrap_or_default().trim_ascii_start();
            let start = outline.span.start - if last_line.starts_with('-') { last_line.len() } else { 0 };
            outline.span = start..start;
        }
        if self.open.len() < self.outline_depth {
            outline.content = match content {
                Content::List(_) => outline::Content::List { is_flow, items: Vec::new() },
                Content::Map { .. } => outline::Content::Map { is_flow, entries: Vec::new() },
            };
        }
        self.open.push(Open { anchor, is_flow, content, outline });
        Ok(())
    }

    /// Adds a finished value to the innermost open map or list.
    fn close(&mut self, value: Value, anchor: usize, outline: Outline) -> Result<(), String> {
        if anchor != 0 {
            self.anchors.insert(anchor, copy(&value, 0, &mut self.alias_budget)?);
        }
        let Some(parent) = self.open.last_mut() else {
            let earlier = self.root.replace((value, outline));
            return earlier
                .map_or(Ok(()), |_| Err("a second document starts here: put --- on a line before it".into()));
        };
        parent.outline.span.end = outline.span.end;
        match &mut parent.content {
            Content::List(items) => {
                items.push(value);
                if let outline::Content::List { items, .. } = &mut parent.outline.content {
                    items.push(outline);
                }
            }
            Content::Map { members, key: key @ None, merged } => {
                let name = key_text(value)?;
                if members.contains_key(&name) && !merged.contains(&name) {
                    let message = format!(
                        "the key {name:?} is given twice, and kubectl reads only the last; \
                         remove one of the two keys, or put --- between two objects"
                    );
                    self.surprises.push(Surprise { problem: Problem { line: outline.line, message }, keys: None });
                }
                *key = Some(Key { name: Some(name), outline });
            }
            Content::Map { members, key, merged } => {
                let Some(Key { name, outline: key }) = key.take() else { return Ok(()) };
                if let outline::Content::Map { entries, .. } = &mut parent.outline.content {
                    entries.push(Entry { key: name.clone(), start: key.span.start, line: key.line, value: outline });
                }
                match name {
                    Some(name) => drop(members.insert(name, value)),
                    None => merge(value, members, merged)?,
                }
            }
        }
        Ok(())
    }
}

/// kubectl lets a merge override the keys above it, and an earlier map in a list override a later one.
fn merge(value: Value, members: &mut Map<String, Value>, merged: &mut Vec<String>) -> Result<(), String> {
    let maps = if let Value::Array(maps) = value { maps } else { vec![value] };
    for map in maps.into_iter().rev() {
        let Value::Object(map) = map else { return Err("the merge key << needs a map, or a list of maps".into()) };
        merged.extend(map.keys().cloned());
        members.extend(map);
    }
    Ok(())
}

fn syntax_error_message(cause: &str, text: &str) -> String {
    if cause.contains(" tag") {
        return dropped_tag_message("text that starts with !");
    }
    // Text copied from a web page often has non-breaking spaces, and editors do not show them.
    let hint = if text.contains('\u{a0}') {
        "; the document has non-breaking spaces: replace them with ordinary spaces"
    } else {
        ""
    };
    format!("broken YAML: {cause}{hint}")
}

fn dropped_tag_message(text: &str) -> String {
    format!("{text} is a YAML tag, which kubectl would drop: put a selector that starts with ! in quotes")
}

/// Accepts only YAML's core tags. kubectl silently drops any other tag, which turns `!KernelDeadlock, Ready` into
/// `Ready`.
fn core_type(tag: Option<&Tag>) -> Result<Option<&str>, String> {
    match tag {
        None => Ok(None),
        Some(tag) if tag.handle() == "tag:yaml.org,2002:" => Ok(Some(tag.suffix())),
        Some(tag) => Err(dropped_tag_message(&format!("!{}", tag.suffix()))),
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
    if depth < MAX_DEPTH { Ok(()) } else { Err(format!("nested more than {MAX_DEPTH} levels deep: flatten it")) }
}

fn copy(value: &Value, depth: usize, budget: &mut usize) -> Result<Value, String> {
    charge(value, depth, budget).map(|()| value.clone())
}

fn charge(value: &Value, depth: usize, budget: &mut usize) -> Result<(), String> {
    let text =
        value.as_str().map_or(0, str::len) + value.as_object().map_or(0, |map| map.keys().map(String::len).sum());
    *budget = budget
        .checked_sub(BYTES_PER_VALUE + text)
        .ok_or("aliases expand to far more than the size of the file: replace the aliases with their values")?;
    let mut children =
        value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(Map::values));
    children.try_for_each(|child| check_depth(depth).and_then(|()| charge(child, depth + 1, budget)))
}
