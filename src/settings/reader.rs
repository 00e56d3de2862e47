//! The one reader of settings. It goes on after a problem, so that users see them all at once, each with its path.

use std::cell::RefCell;
use std::fmt::{self, Display};

use crate::json::Json;
use crate::model::wording::{Plain, Quoted, suggestion};

/// Prints as one `path: what is wrong` a line.
#[derive(Debug, Default)]
pub struct Problems(RefCell<Vec<String>>);

impl Problems {
    pub(super) fn add(&self, path: &dyn Display, message: &dyn Display) {
        let mut lines = self.0.take();
        lines.push(format!("{path}: {message}"));
        self.0.replace(lines);
    }

    pub(super) fn count(&self) -> usize {
        self.0.borrow().len()
    }

    pub fn first(&self) -> String {
        self.0.borrow().first().cloned().unwrap_or_default()
    }
}

impl Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.borrow().join("\n"))
    }
}

/// Runs `read` on a whole document, whose own path is `name`.
pub(super) fn read_all<'a, T>(
    json: Option<Json<'a>>,
    name: &'a str,
    read: impl FnOnce(&Field<'a, '_>) -> T,
) -> Result<T, Problems> {
    let problems = Problems::default();
    let content = json.filter(|json| !json.is_null()).map_or(Content::Absent, Content::Json);
    let value = read(&Field { content, step: Step::Key(name), parent: None, problems: &problems });
    if problems.count() == 0 { Ok(value) } else { Err(problems) }
}

#[derive(Clone, Copy)]
enum Content<'a> {
    Absent,
    Json(Json<'a>),
    /// One item of a comma-separated string.
    Piece(&'a str),
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

/// A place in the settings, whether or not anything is written there. It prints as its path.
#[derive(Clone, Copy)]
pub(super) struct Field<'a, 'p> {
    content: Content<'a>,
    step: Step<'a>,
    parent: Option<&'p Field<'a, 'p>>,
    problems: &'p Problems,
}

impl Display for Field<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parent = self.parent.filter(|parent| parent.parent.is_some() || !matches!(parent.step, Step::Key("")));
        match (parent, self.step) {
            (None, Step::Key("")) => f.write_str("settings"),
            (None, Step::Key(key)) => Plain(key).fmt(f),
            (None, Step::Index(index)) => write!(f, "[{index}]"),
            (Some(parent), Step::Key(key)) => write!(f, "{parent}.{}", Plain(key)),
            (Some(parent), Step::Index(index)) => write!(f, "{parent}[{index}]"),
        }
    }
}

impl<'a, 'p> Field<'a, 'p> {
    fn child(&self, step: Step<'a>, content: Content<'a>) -> Field<'a, '_> {
        Field { content, step, parent: Some(self), problems: self.problems }
    }

    pub fn problems(&self) -> &'p Problems {
        self.problems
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
        match self.step {
            Step::Index(index) => index,
            Step::Key(_) => 0,
        }
    }

    #[cold]
    pub fn refuse(&self, message: &dyn Display) {
        self.problems.add(self, message);
    }

    /// Turns an error into a problem at this place.
    pub fn accept<T>(&self, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.refuse(&message)).ok()
    }

    /// Refuses the type of what is written here, if anything is.
    #[cold]
    pub fn expected(&self, wanted: &str) {
        match self.content {
            Content::Absent => {}
            Content::Json(json) if json.is_object() => self.refuse(&format_args!("found a map: write {wanted}")),
            Content::Json(json) if json.is_list() => self.refuse(&format_args!("found a list: write {wanted}")),
            Content::Json(json) => self.refuse(&format_args!("found {}: write {wanted}", Plain(json.raw()))),
            Content::Piece(text) => self.refuse(&format_args!("found {}: write {wanted}", Quoted(text))),
        }
    }

    pub fn required(&self, example: &str) -> &Self {
        if !self.is_present() {
            self.refuse(&format_args!("is missing: add {example}"));
        }
        self
    }

    /// Runs `read`, and also tells whether it went without a problem. An emptiness check after one would only echo it.
    pub fn cleanly<T>(&self, read: impl FnOnce() -> T) -> (T, bool) {
        let before = self.problems.count();
        let value = read();
        (value, self.problems.count() == before)
    }

    /// The known keys of a map. Any other key is a problem.
    #[inline]
    pub fn fields<const N: usize>(&self, keys: [&'static str; N]) -> [Field<'a, '_>; N] {
        let mut fields = [self.child(Step::Index(0), Content::Absent); N];
        self.fill(&keys, &mut fields, false);
        fields
    }

    /// For Kubernetes objects, whose keys Go reads in any letter case.
    pub fn fields_in_any_case<const N: usize>(&self, keys: [&'static str; N]) -> [Field<'a, '_>; N] {
        let mut fields = [self.child(Step::Index(0), Content::Absent); N];
        self.fill(&keys, &mut fields, true);
        fields
    }

    fn fill(&self, keys: &[&'static str], fields: &mut [Field<'a, '_>], any_case: bool) {
        for (field, key) in fields.iter_mut().zip(keys) {
            field.step = Step::Key(key);
        }
        let Some(map) = self.json().filter(|json| json.is_object()) else {
            return self.expected("a map of keys to values");
        };
        for (key, value) in map.members() {
            let place = keys.iter().position(|known| *known == key || (any_case && known.eq_ignore_ascii_case(key)));
            let here = self.child(Step::Key(key), Content::Absent);
            match place.and_then(|place| fields.get_mut(place)) {
                None => here.refuse(&format_args!("unknown key {}: {}", Quoted(key), suggestion(key, keys))),
                Some(field) if field.is_present() => here.refuse(&"is given twice: keep one"),
                Some(_) if value.is_null() => {}
                Some(field) => field.content = Content::Json(value),
            }
        }
    }

    /// One member of a map, without judging the others.
    pub fn member(&self, key: &'a str) -> Field<'a, '_> {
        self.child(Step::Key(key), self.json().and_then(|map| map.get(key)).map_or(Content::Absent, Content::Json))
    }

    /// The entries of a map whose keys are the user's, sorted by key.
    pub fn entries<T>(&self, mut read: impl FnMut(&'a str, &Field<'a, '_>) -> Option<T>) -> Vec<T> {
        let Some(map) = self.json().filter(|json| json.is_object()) else {
            self.expected("a map such as {pool: gpu}");
            return Vec::new();
        };
        let present = map.member_map().into_iter().filter(|(_, value)| !value.is_null());
        present.filter_map(|(key, value)| read(key, &self.child(Step::Key(key), Content::Json(value)))).collect()
    }

    /// A list, or one item alone.
    #[inline]
    pub fn list<T>(&self, mut read: impl FnMut(&Field<'a, '_>) -> Option<T>) -> Vec<T> {
        let mut values = Vec::new();
        self.each_item(false, &mut |item| values.extend(read(item)));
        values
    }

    /// As `list`, or one comma-separated string.
    #[inline]
    pub fn comma_list<T>(&self, mut read: impl FnMut(&Field<'a, '_>) -> Option<T>) -> Vec<T> {
        let mut values = Vec::new();
        self.each_item(true, &mut |item| values.extend(read(item)));
        values
    }

    #[inline]
    fn each_item(&self, commas: bool, visit: &mut dyn FnMut(&Field<'a, '_>)) {
        if let Some(json) = self.json() {
            self.each_item_of(json, commas, visit);
        }
    }

    fn each_item_of(&self, json: Json<'a>, commas: bool, visit: &mut dyn FnMut(&Field<'a, '_>)) {
        if json.is_list() {
            for (index, item) in json.items().enumerate().filter(|(_, item)| !item.is_null()) {
                visit(&self.child(Step::Index(index), Content::Json(item)));
            }
        } else if let Some(text) = json.as_str().filter(|_| commas) {
            for (index, piece) in text.split(',').enumerate().filter(|(_, piece)| !piece.trim_ascii().is_empty()) {
                visit(&self.child(Step::Index(index), Content::Piece(piece)));
            }
        } else {
            visit(&self.child(Step::Index(0), self.content));
        }
    }

    /// Text as it was written. A boolean or a whole number is taken as its text, since YAML types them unasked.
    pub fn exact_text(&self) -> Option<&'a str> {
        let json = match self.content {
            Content::Absent => return None,
            Content::Piece(text) => return Some(text),
            Content::Json(json) => json,
        };
        if json.is_number() && json.raw().contains(['.', 'e', 'E']) {
            self.refuse(&format_args!(
                "{} is a fractional number, which YAML may respell: put it in quotes",
                json.raw()
            ));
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

    pub fn parsed<T>(&self, parse: impl FnOnce(&'a str) -> Result<T, String>) -> Option<T> {
        self.accept(parse(self.text()?))
    }

    pub fn checked_text(&self, check: fn(&str) -> Result<(), String>) -> Option<&'a str> {
        self.parsed(|text| check(text).map(|()| text))
    }

    #[inline]
    pub fn flag(&self) -> Option<bool> {
        self.typed(Json::as_bool, "true or false, without quotes")
    }

    #[inline]
    pub fn integer(&self) -> Option<i64> {
        self.typed(Json::as_i64, "a whole number, without quotes")
    }

    #[inline]
    fn typed<T>(&self, read: impl FnOnce(Json<'a>) -> Option<T>, wanted: &str) -> Option<T> {
        let value = read(self.json()?);
        if value.is_none() {
            self.expected(wanted);
        }
        value
    }

    /// One of a few words; where nothing is written, the first.
    pub fn choice<T: Copy>(&self, default: (&'static str, T), others: &[(&'static str, T)]) -> T {
        let Some(word) = self.text() else { return default.1 };
        let all = || std::iter::once(&default).chain(others);
        all().find(|(name, _)| *name == word).map(|(_, value)| *value).unwrap_or_else(|| {
            let names: Vec<_> = all().map(|(name, _)| *name).collect();
            self.refuse(&format_args!("{} is not one of {}", Quoted(word), names.join(", ")));
            default.1
        })
    }
}
