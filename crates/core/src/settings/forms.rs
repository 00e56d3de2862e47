//! The general ways to write a value: flags, texts, choices and lists.

use std::fmt::Display;

use serde_json::Value;

use super::keys::{Form, Keys};
use super::reader::Field;
use super::{Shape, Syntax};
use crate::json::Json;
use crate::model::messages::Quoted;
use crate::model::{Invalid, Selector, names};

pub(super) struct Flag;

impl<'a> Form<'a> for Flag {
    type Value = bool;

    fn read(&self, field: &Field<'a, '_>) -> Option<bool> {
        field.typed(Json::as_bool, "true or false, without quotes")
    }

    fn write(&self, value: &bool) -> Value {
        Value::Bool(*value)
    }

    fn shape(&self) -> Shape {
        Shape::Value(Syntax::Flag)
    }
}

/// Text that is parsed by a function, and printed by `Display`.
pub(super) struct Text<'a, T>(pub Syntax, pub fn(&'a str) -> Result<T, Invalid>);

impl<'a, T: Display> Form<'a> for Text<'a, T> {
    type Value = T;

    fn read(&self, field: &Field<'a, '_>) -> Option<T> {
        field.parsed(self.1)
    }

    fn write(&self, value: &T) -> Value {
        value.to_string().into()
    }

    fn shape(&self) -> Shape {
        Shape::Value(self.0)
    }
}

pub(super) fn dns_label<'a>() -> Text<'a, &'a str> {
    Text(Syntax::DnsLabel, names::check_dns_label)
}

/// One of a few words.
pub(super) struct Choice<T: 'static>(pub &'static [(&'static str, T)]);

impl<T> Choice<T> {
    fn words(&self) -> Vec<&'static str> {
        self.0.iter().map(|(word, _)| *word).collect()
    }
}

impl<'a, T: Copy + PartialEq> Form<'a> for Choice<T> {
    type Value = T;

    fn read(&self, field: &Field<'a, '_>) -> Option<T> {
        let text = field.text()?;
        let found = self.0.iter().find(|(word, _)| *word == text);
        if found.is_none() {
            let help = format_args!("use one of {}", self.words().join(", "));
            field.refuse(&format_args!("{} is not an allowed value", Quoted(text)), &help);
        }
        found.map(|(_, value)| *value)
    }

    fn write(&self, value: &T) -> Value {
        self.0.iter().find(|(_, known)| known == value).map(|(word, _)| *word).into()
    }

    fn shape(&self) -> Shape {
        Shape::Choice(self.words())
    }
}

pub(super) struct List<F> {
    item: F,
    commas: bool,
}

/// A list, or one item alone.
pub(super) fn list<F>(item: F) -> List<F> {
    List { item, commas: false }
}

/// Like `list`, but also accepts one comma-separated string.
pub(super) fn comma_list<F>(item: F) -> List<F> {
    List { item, commas: true }
}

impl<'a, F: Form<'a>> Form<'a> for List<F> {
    type Value = Vec<F::Value>;

    fn read(&self, field: &Field<'a, '_>) -> Option<Self::Value> {
        let mut values = Vec::new();
        field.each_item(self.commas, &mut |item| values.extend(self.item.read(item)));
        Some(values)
    }

    fn write(&self, values: &Self::Value) -> Value {
        values.iter().map(|value| self.item.write(value)).collect()
    }

    fn shape(&self) -> Shape {
        Shape::List { item: Box::new(self.item.shape()), commas: self.commas }
    }
}

/// For a key whose absence differs in meaning from every value.
pub(super) struct Optional<F>(pub F);

impl<'a, F: Form<'a>> Form<'a> for Optional<F> {
    type Value = Option<F::Value>;

    fn read(&self, field: &Field<'a, '_>) -> Option<Self::Value> {
        Some(self.0.read(field))
    }

    fn write(&self, value: &Self::Value) -> Value {
        value.as_ref().map_or(Value::Null, |value| self.0.write(value))
    }

    fn shape(&self) -> Shape {
        self.0.shape()
    }
}

/// For a key that must be given, with an example of what to add.
pub(super) struct Required<F>(pub F, pub &'static str);

impl<'a, F: Form<'a>> Form<'a> for Required<F> {
    type Value = F::Value;

    fn read(&self, field: &Field<'a, '_>) -> Option<Self::Value> {
        self.0.read(field)
    }

    fn write(&self, value: &Self::Value) -> Value {
        self.0.write(value)
    }

    fn shape(&self) -> Shape {
        Shape::Required(Box::new(self.0.shape()))
    }

    fn required(&self) -> Option<&'static str> {
        Some(self.1)
    }
}

/// For a value that may be omitted, but must not be empty if it is given.
pub(super) struct NotEmpty<F> {
    pub form: F,
    pub message: &'static str,
    pub help: &'static str,
}

/// A part of a match. It must not be empty, because an empty list or selector could mean all or none.
pub(super) fn match_part<F>(form: F) -> NotEmpty<F> {
    NotEmpty { form, message: "is empty, which could mean all or none", help: "name what to match, or remove this key" }
}

impl<'a, F: Form<'a, Value: MayBeEmpty>> Form<'a> for NotEmpty<F> {
    type Value = F::Value;

    fn read(&self, field: &Field<'a, '_>) -> Option<Self::Value> {
        let (value, is_clean) = field.read_and_check(|| self.form.read(field));
        if is_clean && value.as_ref().is_some_and(MayBeEmpty::has_no_content) {
            field.refuse(&self.message, &self.help);
        }
        value
    }

    fn write(&self, value: &Self::Value) -> Value {
        self.form.write(value)
    }

    fn shape(&self) -> Shape {
        Shape::NotEmpty(Box::new(self.form.shape()))
    }
}

pub(super) trait MayBeEmpty {
    fn has_no_content(&self) -> bool;
}

impl<T> MayBeEmpty for Vec<T> {
    fn has_no_content(&self) -> bool {
        self.is_empty()
    }
}

impl MayBeEmpty for Selector<'_> {
    fn has_no_content(&self) -> bool {
        self.is_empty()
    }
}

impl<'a, M: Keys<'a>> MayBeEmpty for M {
    fn has_no_content(&self) -> bool {
        self.has_only_defaults()
    }
}
