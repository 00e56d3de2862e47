//! Walks the settings' JSON. Reading continues after a problem, so that users see all problems at once, each with its
//! path.

use std::cell::RefCell;
use std::fmt::Display;

use super::keys::Form;
use super::{Diagnostic, Path, Step};
use crate::json::{Json, same_key};
use crate::model::Invalid;
use crate::model::messages::{Plain, Quoted, suggestion};

/// The kind of request for which the settings are read.
#[derive(Clone, Copy)]
pub(super) enum Scope<'s> {
    Everything,
    Pod {
        namespace: &'s str,
    },
    /// `can_skip_gate` takes a label that a gate requires. It returns true only if that gate cannot affect this
    /// request.
    Node {
        can_skip_gate: &'s dyn Fn(&str, &str) -> bool,
    },
}

#[derive(Default)]
pub(super) struct Problems(RefCell<Vec<Diagnostic>>);

impl Problems {
    pub fn add(&self, problem: Diagnostic) {
        let mut problems = self.0.take();
        problems.push(problem);
        self.0.replace(problems);
    }

    fn count(&self) -> usize {
        self.0.borrow().len()
    }
}

/// Runs `read` on a whole document.
pub(super) fn read_all<'a, T>(
    json: Option<Json<'a>>,
    scope: Scope<'_>,
    read: impl FnOnce(&Field<'a, '_>) -> T,
) -> Result<T, Vec<Diagnostic>> {
    let reading = Reading { scope, problems: Problems::default() };
    let content = json.filter(|json| !json.is_null()).map_or(Content::Absent, Content::Json);
    let value = read(&Field { content, place: Place::Index(0), parent: None, reading: &reading });
    if reading.problems.count() == 0 { Ok(value) } else { Err(reading.problems.0.into_inner()) }
}

struct Reading<'s> {
    scope: Scope<'s>,
    problems: Problems,
}

#[derive(Clone, Copy)]
enum Content<'a> {
    Absent,
    Json(Json<'a>),
    /// One item of a comma-separated string.
    Piece(&'a str),
}

/// Where a field is in its parent.
#[derive(Clone, Copy)]
enum Place<'a> {
    Key(&'a str),
    Index(usize),
}

/// A place in the settings, whether or not anything is written there.
#[derive(Clone, Copy)]
pub(super) struct Field<'a, 'p> {
    content: Content<'a>,
    place: Place<'a>,
    parent: Option<&'p Field<'a, 'p>>,
    reading: &'p Reading<'p>,
}

impl<'a, 'p> Field<'a, 'p> {
    fn child(&self, place: Place<'a>, content: Content<'a>) -> Field<'a, '_> {
        Field { content, place, parent: Some(self), reading: self.reading }
    }

    fn path(&self) -> Path {
        match (self.parent, self.place) {
            (None, _) => Path::default(),
            (Some(parent), Place::Key(key)) => parent.path().key(key),
            (Some(parent), Place::Index(index)) => parent.path().index(index),
        }
    }

    pub fn problems(&self) -> &'p Problems {
        &self.reading.problems
    }

    pub fn scope(&self) -> Scope<'p> {
        self.reading.scope
    }

    pub fn is_present(&self) -> bool {
        !matches!(self.content, Content::Absent)
    }

    pub fn json(&self) -> Option<Json<'a>> {
        match self.content {
            Content::Json(json) => Some(json),
            _ => None,
        }
    }

    pub fn is_map(&self) -> bool {
        self.json().is_some_and(Json::is_object)
    }

    /// The place of this item in its list.
    pub fn index(&self) -> usize {
        match self.place {
            Place::Index(index) => index,
            Place::Key(_) => 0,
        }
    }

    #[cold]
    pub fn refuse(&self, message: &dyn Display, help: &dyn Display) {
        self.problems().add(Diagnostic::error(self.path(), message, help));
    }

    #[cold]
    fn refuse_invalid(&self, invalid: Invalid) {
        invalid.0.iter().for_each(|fault| self.refuse(&fault.message, &fault.help));
    }

    /// Turns an error into problems at this place.
    pub fn accept<T>(&self, result: Result<T, Invalid>) -> Option<T> {
        result.map_err(|invalid| self.refuse_invalid(invalid)).ok()
    }

    /// Refuses the type of what is written here, if anything is.
    #[cold]
    pub fn expected(&self, wanted: &str) {
        let found = match self.content {
            Content::Absent => return,
            Content::Json(json) if json.is_object() => "a map".to_owned(),
            Content::Json(json) if json.is_list() => "a list".to_owned(),
            Content::Json(json) => Plain(json.raw()).to_string(),
            Content::Piece(text) => Quoted(text).to_string(),
        };
        self.refuse(&format_args!("found {found}"), &format_args!("write {wanted}"));
    }

    pub fn required(&self, example: &str) -> &Self {
        if !self.is_present() {
            self.refuse(&"is missing", &format_args!("add {example}"));
        }
        self
    }

    /// Runs `read`, and also returns whether it found no problem. After a problem, an empty value need not be reported
    /// too.
    pub fn read_and_check<T>(&self, read: impl FnOnce() -> T) -> (T, bool) {
        let before = self.problems().count();
        let value = read();
        (value, self.problems().count() == before)
    }

    /// For a map that has just been read: whether any of these keys had a problem.
    #[cold]
    pub fn had_problem_in(&self, keys: &[&str]) -> bool {
        let (own, problems) = (self.path(), self.problems().0.borrow());
        let mut below = problems.iter().rev().map_while(|problem| problem.path.0.strip_prefix(own.0.as_slice()));
        below.any(|steps| matches!(steps.first(), Some(Step::Key(key)) if keys.contains(&key.as_str())))
    }

    /// Refuses each item of an already read comma list for which `fault` gives a reason, at the item's own path.
    #[cold]
    pub fn refuse_items<F: Form<'a>>(&self, form: &F, fault: impl Fn(&F::Value) -> Option<Invalid>) {
        let reported_already = Reading { scope: self.scope(), problems: Problems::default() };
        self.each_item(true, &mut |item| {
            let value = form.read(&Field { reading: &reported_already, ..*item });
            if let Some(invalid) = value.as_ref().and_then(&fault) {
                item.refuse_invalid(invalid);
            }
        });
    }

    /// The members of a map with fixed keys; `None` for anything else.
    pub fn members(&self) -> Option<Members<'a, '_>> {
        let Some(map) = self.json().filter(|json| json.is_object()) else {
            self.expected("a map of keys to values");
            return None;
        };
        Some(Members { map: self, unread: map.members().collect(), in_any_case: false })
    }

    /// One member of a map. The other members are not checked.
    pub fn member(&self, key: &'a str) -> Field<'a, '_> {
        self.child(Place::Key(key), self.json().and_then(|map| map.get(key)).map_or(Content::Absent, Content::Json))
    }

    /// The entries of a map whose keys are the user's, sorted by key.
    pub fn entries<T>(&self, mut read: impl FnMut(&'a str, &Field<'a, '_>) -> Option<T>) -> Vec<T> {
        let Some(map) = self.json().filter(|json| json.is_object()) else {
            self.expected("a map such as {pool: gpu}");
            return Vec::new();
        };
        let present = map.member_map().into_iter().filter(|(_, value)| !value.is_null());
        present.filter_map(|(key, value)| read(key, &self.child(Place::Key(key), Content::Json(value)))).collect()
    }

    /// Visits the items of a list, or one item alone. With `commas`, a string is a list too.
    pub fn each_item(&self, commas: bool, visit: &mut dyn FnMut(&Field<'a, '_>)) {
        let Some(json) = self.json() else { return };
        if json.is_list() {
            for (index, item) in json.items().enumerate().filter(|(_, item)| !item.is_null()) {
                visit(&self.child(Place::Index(index), Content::Json(item)));
            }
        } else if let Some(text) = json.as_str().filter(|_| commas) {
            for (index, piece) in text.split(',').enumerate().filter(|(_, piece)| !piece.trim_ascii().is_empty()) {
                visit(&self.child(Place::Index(index), Content::Piece(piece)));
            }
        } else {
            visit(&self.child(Place::Index(0), self.content));
        }
    }

    /// Text as it was written. A boolean or a whole number is taken as text, because YAML converts unquoted values by
    /// itself.
    pub fn exact_text(&self) -> Option<&'a str> {
        let json = match self.content {
            Content::Absent => return None,
            Content::Piece(text) => return Some(text),
            Content::Json(json) => json,
        };
        if json.is_number() && json.raw().contains(['.', 'e', 'E']) {
            let message =
                format_args!("{} is a fractional number, which YAML may change (1.10 becomes 1.1)", json.raw());
            self.refuse(&message, &"put the number in quotes");
            return None;
        }
        let text = json.as_str().or_else(|| (json.is_number() || json.as_bool().is_some()).then(|| json.raw()));
        if text.is_none() {
            self.expected("text");
        }
        text
    }

    pub fn text(&self) -> Option<&'a str> {
        self.exact_text().map(str::trim_ascii)
    }

    pub fn parsed<T>(&self, parse: impl FnOnce(&'a str) -> Result<T, Invalid>) -> Option<T> {
        self.accept(parse(self.text()?))
    }

    /// Reads a value of one JSON type. For any other type, the error tells the user to write `wanted`.
    pub fn typed<T>(&self, read: impl FnOnce(Json<'a>) -> Option<T>, wanted: &str) -> Option<T> {
        let value = read(self.json()?);
        if value.is_none() {
            self.expected(wanted);
        }
        value
    }
}

/// The members of a map with fixed keys. They are taken one by one, and any key that is left over is unknown.
pub(super) struct Members<'a, 'p> {
    map: &'p Field<'a, 'p>,
    unread: Vec<(&'a str, Json<'a>)>,
    in_any_case: bool,
}

impl<'a, 'p> Members<'a, 'p> {
    /// For Kubernetes objects, whose keys Go reads in any letter case.
    pub fn in_any_case(self) -> Self {
        Self { in_any_case: true, ..self }
    }

    fn is_key(&self, written: &str, key: &str) -> bool {
        same_key(written, key) || (self.in_any_case && written.eq_ignore_ascii_case(key))
    }

    fn take_json(&mut self, key: &str) -> Option<Json<'a>> {
        loop {
            let at = self.unread.iter().position(|(written, _)| self.is_key(written, key))?;
            let (_, value) = self.unread.remove(at);
            if !value.is_null() {
                return Some(value);
            }
        }
    }

    pub fn take(&mut self, key: &'static str) -> Field<'a, 'p> {
        self.map.child(Place::Key(key), self.take_json(key).map_or(Content::Absent, Content::Json))
    }

    /// `None` for a key that is absent or refused.
    #[inline]
    pub fn read<F: Form<'a>>(&mut self, key: &'static str, form: &F) -> Option<F::Value> {
        if self.unread.is_empty() && form.required().is_none() {
            return None;
        }
        let field = self.take(key);
        if let Some(example) = form.required() {
            field.required(example);
        }
        form.read_if_present(&field)
    }

    pub fn refuse_unknown_keys(&self, known: fn() -> Vec<&'static str>) {
        for (written, _) in &self.unread {
            let (known, field) = (known(), self.map.child(Place::Key(written), Content::Absent));
            if known.iter().any(|key| self.is_key(written, key)) {
                field.refuse(&"is given twice", &"remove one of the two keys");
            } else {
                field.refuse(&format_args!("unknown key {}", Quoted(written)), &suggestion(written, &known));
            }
        }
    }
}
