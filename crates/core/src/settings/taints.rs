//! The ways to write tolerations and taints.

use serde_json::Value;

use super::forms::list;
use super::keys::Form;
use super::reader::{Field, Members, Scope, read_all};
use super::{Diagnostic, Shape, Syntax};
use crate::json::Json;
use crate::model::{Effect, Invalid, Operator, Taint, Toleration, marks};

/// Kubernetes adds and removes the taints with these prefixes itself, and would undo any other change to them.
const MANAGED_PREFIXES: [&str; 2] = ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/"];

#[derive(PartialEq)]
pub(super) enum TolerationForm {
    InSettings,
    /// In a Namespace annotation. Only the map form is allowed, and unknown fields are ignored, as Kubernetes does.
    InNamespace,
}

impl<'a> Form<'a> for TolerationForm {
    type Value = Toleration<'a>;

    fn read(&self, field: &Field<'a, '_>) -> Option<Toleration<'a>> {
        if !field.is_map() && *self == Self::InSettings {
            return field.parsed(Toleration::parse);
        }
        let mut members = field.members()?.in_any_case();
        let (toleration, is_clean) = field.read_and_check(|| {
            let toleration = Toleration {
                key: non_blank_text(&mut members, "key").unwrap_or_default(),
                operator: non_blank_text(&mut members, "operator").map_or(Operator::Equal, Operator::parse_or_unknown),
                value: non_blank_text(&mut members, "value").unwrap_or_default(),
                effect: non_blank_text(&mut members, "effect").map(Effect::parse_or_unknown),
                seconds: members.take("tolerationSeconds").typed(Json::as_i64, "a whole number, without quotes"),
            };
            if *self == Self::InSettings {
                members.refuse_unknown_keys(|| vec!["key", "operator", "value", "effect", "tolerationSeconds"]);
            }
            toleration
        });
        // An unreadable field must not be reported as missing too, so in that case only the other fields are checked.
        let faults = if is_clean { toleration.checked().map(drop) } else { toleration.check_each_field() };
        field.accept(faults).filter(|()| is_clean).map(|()| toleration)
    }

    fn write(&self, toleration: &Toleration<'a>) -> Value {
        toleration.to_string().into()
    }

    fn shape(&self) -> Shape {
        Shape::Value(Syntax::Toleration)
    }
}

/// The JSON list in one of a Namespace's annotations.
pub(crate) fn namespace_tolerations(json: Json<'_>) -> Result<Vec<Toleration<'_>>, Vec<Diagnostic>> {
    read_all(Some(json), Scope::Everything, |field| {
        if !json.is_list() {
            field.expected(r#"a JSON list such as [{"key": "spot", "operator": "Exists"}]"#);
            return Vec::new();
        }
        list(TolerationForm::InNamespace).read(field).unwrap_or_default()
    })
}

/// A member's text, unless it is absent or blank.
fn non_blank_text<'a>(members: &mut Members<'a, '_>, key: &'static str) -> Option<&'a str> {
    members.take(key).text().filter(|text| !text.is_empty())
}

#[derive(PartialEq)]
pub(super) enum TaintForm {
    Reserved,
    /// A taint that a gate or `addTaints` adds.
    Added,
    /// The effect may be left out, and kubectl's trailing `-` may be there.
    Removed,
}

impl<'a> Form<'a> for TaintForm {
    type Value = Taint<'a>;

    fn read(&self, field: &Field<'a, '_>) -> Option<Taint<'a>> {
        let taint = match self {
            _ if field.is_map() => taint_object(field),
            Self::Removed => field.parsed(|text| Taint::parse(text.strip_suffix('-').unwrap_or(text))),
            _ => field.parsed(Taint::parse),
        }?;
        field.accept(Invalid::all([self.effect_fault(&taint), self.key_fault(&taint)])).map(|()| taint)
    }

    fn write(&self, taint: &Taint<'a>) -> Value {
        taint.to_string().into()
    }

    fn shape(&self) -> Shape {
        Shape::Value(match self {
            Self::Reserved => Syntax::ReservedTaint,
            Self::Added => Syntax::AddedTaint,
            Self::Removed => Syntax::RemovedTaint,
        })
    }
}

impl TaintForm {
    fn effect_fault(&self, taint: &Taint<'_>) -> Option<Invalid> {
        (taint.effect.is_none() && *self != Self::Removed).then(|| {
            let help = format_args!("add an effect, for example {taint}:NoSchedule");
            Invalid::new(format_args!("the taint \"{taint}\" has no effect"), help)
        })
    }

    fn key_fault(&self, taint: &Taint<'_>) -> Option<Invalid> {
        let (manager, help) = match self {
            Self::Reserved => return None,
            _ if MANAGED_PREFIXES.iter().any(|prefix| taint.key.starts_with(prefix)) => {
                ("Kubernetes", "use a key of your own, or tolerate this taint in pods.rules")
            }
            Self::Added if taint.key.starts_with(marks::AKS_PREFIX) => {
                ("AKS", "use a key of your own; to remove this taint when nodes register, use nodes.removeTaints")
            }
            _ => return None,
        };
        Some(Invalid::new(format_args!("{manager} manages \"{taint}\""), help))
    }
}

fn taint_object<'a>(field: &Field<'a, '_>) -> Option<Taint<'a>> {
    let mut members = field.members()?.in_any_case();
    let (taint, is_clean) = field.read_and_check(|| {
        let key = members.take("key").required("the taint's key").text();
        let (value, effect) = (
            non_blank_text(&mut members, "value"),
            non_blank_text(&mut members, "effect").map(Effect::parse_or_unknown),
        );
        // `timeAdded` is present when a taint is copied from a Node. It does not identify the taint, so it is ignored.
        members.take("timeAdded");
        members.refuse_unknown_keys(|| vec!["key", "value", "effect", "timeAdded"]);
        Some(Taint { key: key?, value, effect })
    });
    field.accept(taint?.checked()).filter(|_| is_clean)
}

/// Refuses each NoExecute taint in the map's `taints`. Call this when the settings do not allow eviction.
pub(super) fn refuse_evicting(map: &Field<'_, '_>, taints: &[Taint<'_>], help: &str) {
    let evicts = |taint: &Taint<'_>| taint.effect == Some(Effect::NoExecute);
    if taints.iter().any(evicts) {
        map.member("taints").refuse_items(&TaintForm::Added, |taint| {
            evicts(taint)
                .then(|| Invalid::new(format_args!("\"{taint}\" is NoExecute, which evicts running Pods"), help))
        });
    }
}

pub(super) const EVICTION_HELP: &str = "use NoSchedule, or set allowEviction: true";
