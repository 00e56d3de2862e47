//! The ways to write selectors and maps of labels.

use serde_json::{Value, json};

use super::forms::{NotEmpty, list, match_part};
use super::keys::Form;
use super::reader::Field;
use super::{Shape, Syntax};
use crate::json::Json;
use crate::model::messages::Quoted;
use crate::model::{Invalid, Relation, Requirement, Selector, Subject, marks, names};

pub(super) struct SelectorForm(pub Subject);

/// A selector inside a match.
pub(super) fn match_selector(subject: Subject) -> NotEmpty<SelectorForm> {
    match_part(SelectorForm(subject))
}

impl<'a> Form<'a> for SelectorForm {
    type Value = Selector<'a>;

    fn read(&self, field: &Field<'a, '_>) -> Option<Selector<'a>> {
        let json = field.json()?;
        if json.is_string() {
            return field.parsed(|text| Selector::parse(text, self.0));
        }
        if !json.is_object() {
            field.expected("a selector, such as \"app=web, tier!=db\" or {app: web}");
            return None;
        }
        if !json.members().any(|(key, _)| key == "matchLabels" || key == "matchExpressions") {
            return Some(Selector(self.equalities(field)));
        }
        let mut members = field.members()?;
        let mut requirements = self.equalities(&members.take("matchLabels"));
        members.take("matchExpressions").each_item(false, &mut |item| requirements.extend(self.expression(item)));
        members.refuse_unknown_keys(|| vec!["matchLabels", "matchExpressions"]);
        Some(Selector(requirements))
    }

    fn write(&self, selector: &Selector<'a>) -> Value {
        let text = selector.to_string();
        // An annotation's value may have commas, or spaces at its ends.
        if Selector::parse(text.trim_ascii(), self.0).is_ok_and(|read| read == *selector) {
            return text.into();
        }
        json!({"matchExpressions": selector.0.iter().map(Requirement::to_api).collect::<Vec<_>>()})
    }

    fn shape(&self) -> Shape {
        Shape::Value(Syntax::Selector(self.0))
    }
}

impl SelectorForm {
    fn equalities<'a>(&self, map: &Field<'a, '_>) -> Vec<Requirement<'a>> {
        map.entries(|key, value| value.accept(Requirement::new(key, Relation::In, vec![value.exact_text()?], self.0)))
    }

    fn expression<'a>(&self, field: &Field<'a, '_>) -> Option<Requirement<'a>> {
        let mut members = field.members()?;
        let mut values = Vec::new();
        let ((key, relation), is_clean) = field.read_and_check(|| {
            let key = members.take("key").required("the key to test").text();
            let operator = members.take("operator");
            let relation =
                operator.required("In, NotIn, Exists or DoesNotExist").parsed(|text| Relation::parse(text, self.0));
            members.take("values").each_item(false, &mut |value| values.extend(value.exact_text()));
            members.refuse_unknown_keys(|| vec!["key", "operator", "values"]);
            (key, relation)
        });
        field.accept(Requirement::new(key.filter(|_| is_clean)?, relation?, values, self.0))
    }
}

/// One selector over nodes, or `{anyOf: […]}` of several. An empty selector gives no alternative.
pub(super) struct Alternatives;

const ANY_OF: &str = "anyOf";
const AFFINITY: SelectorForm = SelectorForm(Subject::NodeAffinity);

impl Alternatives {
    /// With a plain value, `anyOf` is the key of a label.
    fn is_any_of(field: &Field<'_, '_>) -> bool {
        field.member(ANY_OF).json().is_some_and(|json: Json<'_>| json.is_list() || json.is_object())
    }
}

impl<'a> Form<'a> for Alternatives {
    type Value = Vec<Selector<'a>>;

    fn read(&self, field: &Field<'a, '_>) -> Option<Self::Value> {
        if !Self::is_any_of(field) {
            return AFFINITY.read(field).filter(|selector| !selector.is_empty()).map(|selector| vec![selector]);
        }
        let mut members = field.members()?;
        let alternatives = members.read(ANY_OF, &any_of(match_part(AFFINITY), Self::is_any_of));
        members.refuse_unknown_keys(|| vec![ANY_OF]);
        alternatives
    }

    fn write(&self, alternatives: &Self::Value) -> Value {
        match alternatives.as_slice() {
            [] => Value::Null,
            [only] => AFFINITY.write(only),
            _ => json!({ANY_OF: list(AFFINITY).write(alternatives)}),
        }
    }

    fn shape(&self) -> Shape {
        Shape::Value(Syntax::Alternatives)
    }
}

/// The list under an `anyOf`. `is_nested` detects an item that is itself an `anyOf`.
pub(super) fn any_of<'a, F: Form<'a>>(
    item: F,
    is_nested: fn(&Field<'_, '_>) -> bool,
) -> impl Form<'a, Value = Vec<F::Value>> {
    let help = "list the alternatives, or remove anyOf";
    NotEmpty { form: list(Alternative { item, is_nested }), message: "is empty, so it could never match", help }
}

struct Alternative<F> {
    item: F,
    is_nested: fn(&Field<'_, '_>) -> bool,
}

impl<'a, F: Form<'a>> Form<'a> for Alternative<F> {
    type Value = F::Value;

    fn read(&self, field: &Field<'a, '_>) -> Option<F::Value> {
        if (self.is_nested)(field) {
            field.refuse(&"has an anyOf inside an anyOf", &"move the inner alternatives to the outer anyOf");
            return None;
        }
        self.item.read(field)
    }

    fn write(&self, value: &F::Value) -> Value {
        self.item.write(value)
    }

    fn shape(&self) -> Shape {
        self.item.shape()
    }
}

/// Keys and values, sorted by key.
#[derive(PartialEq)]
pub(super) enum LabelMap {
    NodeSelector,
    /// Labels that a gate sets on a Node.
    OfGate,
}

impl<'a> Form<'a> for LabelMap {
    type Value = Vec<(&'a str, &'a str)>;

    fn read(&self, field: &Field<'a, '_>) -> Option<Self::Value> {
        Some(field.entries(|key, value| {
            let key = value.accept(if *self == Self::OfGate { check_gate_label(key) } else { names::check_key(key) });
            key.zip(value.parsed(names::check_value))
        }))
    }

    fn write(&self, labels: &Self::Value) -> Value {
        labels.iter().copied().collect()
    }

    fn shape(&self) -> Shape {
        Shape::Value(if *self == Self::OfGate { Syntax::GateLabels } else { Syntax::LabelMap })
    }
}

fn check_gate_label(key: &str) -> Result<&str, Invalid> {
    names::check_key(key)?;
    let reason = if !names::can_kubelet_set(key) {
        "a kubelet may not set this label, so nodes could not register"
    } else if key.starts_with(marks::AKS_PREFIX) {
        "AKS manages this label"
    } else if key == marks::WAITING || key.starts_with(marks::HELD_BY) {
        "the policy uses this label as its own mark"
    } else {
        return Ok(key);
    };
    Err(Invalid::new(format_args!("a gate cannot use {}, because {reason}", Quoted(key)), "use a key of your own"))
}
