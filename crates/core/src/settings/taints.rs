//! The ways to write tolerations and taints.

use serde_json::Value;

use super::forms::list;
use super::keys::Form;
use super::reader::{Field, Members, Scope, read_all};
use super::{Diagnostic, Shape, Syntax};
use crate::json::Json;
use crate::model::{Effect, Invalid, Operator, Taint, Toleration, marks};

/// Kubernetes adds and removes these itself, and would fight any other writer.
const MANAGED_PREFIXES: [&str; 2] = ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/"];

#[derive(PartialEq)]
pub(super) enum TolerationForm {
    InSettings,
    /// Only the object, whose unknown fields Kubernetes ignores.
    InNamespace,
}

impl<'a> Form<'a> for TolerationForm {
    type Value = Toleration<'a>;

    fn read(&self, field: &Field<'a, '_>) -> Option<Toleration<'a>> {
        if !field.is_map() && *self == Self::InSettings {
            return field.parsed(Toleration::parse);
        }
        let mut members = field.members()?.in_any_case();
        let (toleration, is_clean) = field.cleanly(|| {
            let toleration = Toleration {
                key: filled(&mut members, "key").unwrap_or_default(),
                operator: filled(&mut members, "operator").map_or(Operator::Equal, Operator::typed),
                value: filled(&mut members, "value").unwrap_or_default(),
                effect: filled(&mut members, "effect").map(Effect::typed),
                seconds: members.take("tolerationSeconds").typed(Json::as_i64, "a whole number, without quotes"),
            };
            if *self == Self::InSettings {
                members.refuse_others(|| vec!["key", "operator", "value", "effect", "tolerationSeconds"]);
            }
            toleration
        });
        // A field that could not be read is not missing, so only what was read is judged then.
        let faults = if is_clean { toleration.checked().map(drop) } else { toleration.check_spelling() };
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
fn filled<'a>(members: &mut Members<'a, '_>, key: &'static str) -> Option<&'a str> {
    members.take(key).text().filter(|text| !text.is_empty())
}

#[derive(PartialEq)]
pub(super) enum TaintForm {
    Reserved,
    /// By a gate or by `addTaints`.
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
            let help = format_args!("write {taint}:NoSchedule, say");
            Invalid::new(format_args!("the taint \"{taint}\" has no effect"), help)
        })
    }

    fn key_fault(&self, taint: &Taint<'_>) -> Option<Invalid> {
        let (manager, help) = match self {
            Self::Reserved => return None,
            _ if MANAGED_PREFIXES.iter().any(|prefix| taint.key.starts_with(prefix)) => {
                ("Kubernetes", "use a key of your own, or tolerate it in pods.rules")
            }
            Self::Added if taint.key.starts_with(marks::AKS_PREFIX) => {
                ("AKS", "use a key of your own or, to strip it as nodes register, nodes.removeTaints")
            }
            _ => return None,
        };
        Some(Invalid::new(format_args!("{manager} manages \"{taint}\""), help))
    }
}

fn taint_object<'a>(field: &Field<'a, '_>) -> Option<Taint<'a>> {
    let mut members = field.members()?.in_any_case();
    let (taint, is_clean) = field.cleanly(|| {
        let key = members.take("key").required("the taint's key").text();
        let (value, effect) = (filled(&mut members, "value"), filled(&mut members, "effect").map(Effect::typed));
        // This comes along when a taint is copied from a Node, and says nothing of which taint it is.
        members.take("timeAdded");
        members.refuse_others(|| vec!["key", "value", "effect", "timeAdded"]);
        Some(Taint { key: key?, value, effect })
    });
    field.accept(taint?.checked()).filter(|_| is_clean)
}

/// Refuses each NoExecute taint in the map's `taints`, for which the caller has found no consent.
pub(super) fn refuse_evicting(map: &Field<'_, '_>, taints: &[Taint<'_>], help: &str) {
    let evicts = |taint: &Taint<'_>| taint.effect == Some(Effect::NoExecute);
    if taints.iter().any(evicts) {
        map.member("taints").refuse_items(&TaintForm::Added, |taint| {
            evicts(taint)
                .then(|| Invalid::new(format_args!("\"{taint}\" is NoExecute, which evicts running Pods"), help))
        });
    }
}

pub(super) const ASK_FOR_EVICTION: &str = "use NoSchedule, or set allowEviction: true";
