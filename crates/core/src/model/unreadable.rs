//! Reading an object's fields with their types checked.

use std::cell::OnceCell;
use std::fmt;

use super::messages::Plain;
use crate::json::Json;

/// Why the policy cannot judge an object. It names a field, and never repeats a value.
#[derive(Clone, Debug, PartialEq)]
pub enum Unreadable {
    Field { path: String, problem: &'static str },
    TooCostly,
}

impl Unreadable {
    #[cold]
    pub(crate) fn new(path: &str, problem: &'static str) -> Self {
        Self::Field { path: path.to_owned(), problem }
    }

    /// Prefixes the field's path with the path of its parent.
    #[cold]
    pub(crate) fn under(self, parent: &str) -> Self {
        match self {
            Self::Field { path, problem } if path.is_empty() => Self::new(parent, problem),
            Self::Field { path, problem } if !parent.is_empty() => Self::new(&format!("{parent}.{path}"), problem),
            _ => self,
        }
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Field { path, problem } => write!(f, "{} {problem}", Plain(path)),
            Self::TooCostly => f.write_str(
                "the object needs more comparisons than the policy allows for one request; \
                 shorten the object's lists, or use fewer rules and JSONPaths",
            ),
        }
    }
}

impl std::error::Error for Unreadable {}

/// A field of an object that is parsed when it is first needed.
pub struct Lazy<'a, T> {
    pub json: Option<Json<'a>>,
    parsed: OnceCell<Result<T, Unreadable>>,
}

impl<'a, T> Lazy<'a, T> {
    pub fn new(json: Option<Json<'a>>) -> Self {
        Self { json, parsed: OnceCell::new() }
    }

    pub fn get(&self, parse: impl FnOnce(Option<Json<'a>>) -> Result<T, Unreadable>) -> Result<&T, Unreadable> {
        self.parsed.get_or_init(|| parse(self.json)).as_ref().map_err(Unreadable::clone)
    }
}

pub fn object<'a>(value: Option<Json<'a>>, field: &str) -> Result<Option<Json<'a>>, Unreadable> {
    typed(value, field, "is not a map", |value| value.is_object().then_some(value))
}

pub fn required_object<'a>(value: Option<Json<'a>>, field: &str) -> Result<Json<'a>, Unreadable> {
    object(value, field)?.ok_or_else(|| Unreadable::new(field, "is missing"))
}

/// The items of a list of objects. An absent list has no items.
pub fn objects<'a>(value: Option<Json<'a>>, field: &str) -> Result<Vec<Json<'a>>, Unreadable> {
    let items = typed(value, field, "is not a list of maps", |value| {
        Some(value.items().collect::<Vec<_>>()).filter(|items| value.is_list() && items.iter().all(|i| i.is_object()))
    });
    Ok(items?.unwrap_or_default())
}

/// An absent string is empty, as it is to the API server.
pub fn text<'a>(value: Option<Json<'a>>, field: &str) -> Result<&'a str, Unreadable> {
    Ok(typed(value, field, "is not a string", Json::as_str)?.unwrap_or_default())
}

pub fn flag(value: Option<Json<'_>>, field: &str) -> Result<bool, Unreadable> {
    Ok(typed(value, field, "is not true or false", Json::as_bool)?.unwrap_or_default())
}

pub fn integer(value: Option<Json<'_>>, field: &str) -> Result<Option<i64>, Unreadable> {
    typed(value, field, "is not a whole number", Json::as_i64)
}

/// Picks members of an object that may be absent.
pub fn members<'a, const N: usize>(object: Option<Json<'a>>, keys: [&str; N]) -> [Option<Json<'a>>; N] {
    object.map_or([None; N], |object| object.pick(keys))
}

fn typed<'a, T>(
    value: Option<Json<'a>>,
    field: &str,
    problem: &'static str,
    read: impl FnOnce(Json<'a>) -> Option<T>,
) -> Result<Option<T>, Unreadable> {
    value.map(|value| read(value).ok_or_else(|| Unreadable::new(field, problem))).transpose()
}
