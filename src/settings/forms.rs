//! The ways to write tolerations, taints, selectors, names and label maps.

use super::reader::{Field, Problems, read_all};
use crate::json::Json;
use crate::model::json_path::JsonPath;
use crate::model::wording::Quoted;
use crate::model::{Effect, Glob, Operator, Relation, Requirement, Selector, Subject, Taint, Toleration, names};

const MOST_GLOB_BYTES: usize = 253;

pub(super) fn toleration<'a>(field: &Field<'a, '_>) -> Option<Toleration<'a>> {
    if field.is_map() { toleration_object(field) } else { field.parsed(Toleration::parse) }
}

fn toleration_object<'a>(field: &Field<'a, '_>) -> Option<Toleration<'a>> {
    let (toleration, clean) = field.cleanly(|| {
        let [key, operator, value, effect, seconds] =
            field.fields_in_any_case(["key", "operator", "value", "effect", "tolerationSeconds"]);
        Toleration {
            key: key.text().unwrap_or_default(),
            operator: unless_blank(&operator, Operator::parse).unwrap_or(Operator::Equal),
            value: value.text().unwrap_or_default(),
            effect: unless_blank(&effect, Effect::parse),
            seconds: seconds.integer(),
        }
    });
    clean.then(|| field.accept(toleration.checked())).flatten()
}

/// The JSON list in one of a Namespace's annotations, whose name is `name`.
pub fn namespace_tolerations<'a>(list: Json<'a>, name: &'a str) -> Result<Vec<Toleration<'a>>, Problems> {
    read_all(Some(list), name, |field| {
        if list.is_list() {
            return field.list(toleration_object);
        }
        field.expected(r#"a JSON list such as [{"key": "spot", "operator": "Exists"}]"#);
        Vec::new()
    })
}

/// A taint whose effect may be left out, with or without kubectl's trailing `-`.
pub(super) fn taint_pattern<'a>(field: &Field<'a, '_>) -> Option<Taint<'a>> {
    if field.is_map() {
        taint_object(field)
    } else {
        field.parsed(|text| Taint::parse(text.strip_suffix('-').unwrap_or(text)))
    }
}

pub(super) fn taint<'a>(field: &Field<'a, '_>) -> Option<Taint<'a>> {
    let taint = if field.is_map() { taint_object(field) } else { field.parsed(Taint::parse) }?;
    if taint.effect.is_none() {
        field.refuse(&format_args!("the taint \"{taint}\" has no effect: write {taint}:NoSchedule, say"));
        return None;
    }
    Some(taint)
}

fn taint_object<'a>(field: &Field<'a, '_>) -> Option<Taint<'a>> {
    let (taint, clean) = field.cleanly(|| {
        // `timeAdded` comes along when a taint is copied from a Node, and says nothing of which taint it is.
        let [key, value, effect, _] = field.fields_in_any_case(["key", "value", "effect", "timeAdded"]);
        Taint {
            key: key.required("the taint's key").text().unwrap_or_default(),
            value: value.text().filter(|value| !value.is_empty()),
            effect: unless_blank(&effect, Effect::parse),
        }
    });
    clean.then(|| field.accept(taint.checked())).flatten()
}

fn unless_blank<'a, T>(field: &Field<'a, '_>, parse: fn(&str) -> Result<T, String>) -> Option<T> {
    field.accept(parse(field.text().filter(|text| !text.is_empty())?))
}

#[inline]
pub(super) fn selector<'a>(field: &Field<'a, '_>, subject: Subject) -> Selector<'a> {
    field.json().map(|json| written_selector(field, json, subject)).unwrap_or_default()
}

fn written_selector<'a>(field: &Field<'a, '_>, json: Json<'a>, subject: Subject) -> Selector<'a> {
    let equalities = |map: &Field<'a, '_>| {
        map.entries(|key, value| value.accept(Requirement::new(key, Relation::In, vec![value.exact_text()?], subject)))
    };
    if json.is_string() {
        field.parsed(|text| Selector::parse(text, subject)).unwrap_or_default()
    } else if !json.is_object() {
        field.expected("a selector, such as \"app=web, tier!=db\" or {app: web}");
        Selector::default()
    } else if json.members().any(|(key, _)| key == "matchLabels" || key == "matchExpressions") {
        let [labels, expressions] = field.fields(["matchLabels", "matchExpressions"]);
        let mut requirements = equalities(&labels);
        requirements.append(&mut expressions.list(|item| expression(item, subject)));
        Selector(requirements)
    } else {
        Selector(equalities(field))
    }
}

fn expression<'a>(field: &Field<'a, '_>, subject: Subject) -> Option<Requirement<'a>> {
    let ((key, relation, values), clean) = field.cleanly(|| {
        let [key, operator, values] = field.fields(["key", "operator", "values"]);
        (
            key.required("the key to test").text(),
            operator.required("In, NotIn, Exists or DoesNotExist").parsed(Relation::parse),
            values.list(|value| value.exact_text()),
        )
    });
    field.accept(Requirement::new(key.filter(|_| clean)?, relation?, values, subject))
}

pub(super) fn label_map<'a>(field: &Field<'a, '_>) -> Vec<(&'a str, &'a str)> {
    if !field.is_present() {
        return Vec::new();
    }
    field.entries(|key, value| {
        let key_is_valid = value.accept(names::check_key(key)).is_some();
        value.checked_text(names::check_value).filter(|_| key_is_valid).map(|text| (key, text))
    })
}

pub(super) fn glob(text: &str) -> Result<Glob<'_>, String> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'*' | b'_' | b':');
    if (1..=MOST_GLOB_BYTES).contains(&text.len()) && text.bytes().all(allowed) {
        return Ok(Glob::new(text));
    }
    Err(format!(
        "{} is not a name: use up to 253 letters, digits, '-' and '.', and * for any run of them",
        Quoted(text)
    ))
}

/// Inside a match, where "nothing" could mean all or none.
#[inline]
pub(super) fn non_empty<'a, T>(field: &Field<'a, '_>, read: impl FnOnce(&Field<'a, '_>) -> Vec<T>) -> Vec<T> {
    if !field.is_present() {
        return Vec::new();
    }
    let (values, clean) = field.cleanly(|| read(field));
    if clean && values.is_empty() {
        field.refuse(&"is empty, which could mean all or none: name what to match, or remove it");
    }
    values
}

#[inline]
pub(super) fn match_selector<'a>(field: &Field<'a, '_>, subject: Subject) -> Selector<'a> {
    Selector(non_empty(field, |field| selector(field, subject).0))
}

pub(super) fn match_globs<'a>(field: &Field<'a, '_>) -> Vec<Glob<'a>> {
    non_empty(field, |field| field.comma_list(|item| item.parsed(glob)))
}

pub(super) fn match_resources<'a>(field: &Field<'a, '_>) -> Vec<&'a str> {
    non_empty(field, |field| field.comma_list(|item| item.checked_text(names::check_key)))
}

pub(super) fn match_json_paths<'a>(field: &Field<'a, '_>) -> Vec<JsonPath<'a>> {
    non_empty(field, |field| field.list(|item| item.parsed(JsonPath::parse)))
}
