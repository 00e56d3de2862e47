//! One toleration in CEL, and the relations of `policy_core::model::Toleration`.
//!
//! An entry is a map of `key`, `operator`, `value` and `effect`, all present; `lasts`; `name`, which is alike for
//! entries that differ only in duration; `id`; `json`, as written; and `at`, its index in the request's list, or -1.

use policy_core::model::{Effect, Toleration};
use serde_json::json;

use crate::cel::{Expr, all, any, call, list, map, null};

/// `more` are further members.
pub fn read(json: &Expr, at: impl Into<Expr>, more: &[(&'static str, Expr)]) -> Expr {
    let (at, seconds) = (at.into(), seconds(json));
    let operator = json.field_or("operator", "");
    let operator = operator.is("").then("Equal", &operator);
    let fields = list([json.field_or("key", ""), operator, json.field_or("value", ""), json.field_or("effect", "")]);
    fields.bind("f", |fields| {
        let name = fields.method("join", [" ".into()]);
        let lasts = seconds.is(null()).then(u64::MAX, seconds.below(0).then(0_u64, call("uint", [&seconds])));
        let id = seconds.is(null()).then(&name, name.plus(" ").plus(call("string", [&seconds])));
        let named = ["key", "operator", "value", "effect"].into_iter().zip(0..).map(|(key, at)| (key, fields.at(at)));
        let derived = [("lasts", lasts), ("name", name), ("id", id), ("json", json.clone()), ("at", at)];
        map(named.chain(derived).chain(more.iter().cloned()))
    })
}

pub fn seconds(json: &Expr) -> Expr {
    // The checker takes a literal without a duration for a map of texts.
    call("dyn", [json]).field_or("tolerationSeconds", null())
}

pub fn to_json(toleration: &Toleration<'_>) -> Expr {
    (&json!(toleration.to_api())).into()
}

/// The `name` of an entry.
pub fn name(toleration: &Toleration<'_>) -> String {
    let effect = toleration.effect.map_or("", Effect::as_str);
    [toleration.key, toleration.operator.as_str(), toleration.value, effect].join(" ")
}

pub fn same(a: &Expr, b: &Expr, member: &'static str) -> Expr {
    a.field(member).is(b.field(member))
}

pub fn applies_to_no_execute(entry: &Expr) -> Expr {
    entry.field("effect").is_in(list(["", "NoExecute"]))
}

pub fn covers(a: &Expr, b: &Expr) -> Expr {
    let values = a.field("operator").is("Exists");
    let values = values.or(all([a.field("operator").is("Equal"), same(a, b, "operator"), same(a, b, "value")]));
    let effects = a.field("effect").is("").or(same(a, b, "effect"));
    let durations = applies_to_no_execute(b).not().or(a.field("lasts").at_least(b.field("lasts")));
    same(a, b, "key").or(a.field("key").is("")).and(all([values, effects, durations]).or(same(a, b, "id")))
}

/// Whether `entry` tolerates a taint with this value. `may_be_number` is false where the value surely is none.
pub fn tolerates_value(entry: &Expr, value: &Expr, may_be_number: bool) -> Expr {
    let (operator, own) = (entry.field("operator"), entry.field("value"));
    let [number, limit] = [value, &own].map(|text| call("int", [text]));
    let is_within = operator.is("Lt").then(number.below(&limit), number.above(&limit));
    let by_number = all([may_be_number.into(), is_integer(value), is_integer(&own), is_within]);
    operator.is("Equal").then(own.is(value), operator.is_in(list(["Lt", "Gt"])).not().or(by_number))
}

/// Canonical, and within 64 bits.
fn is_integer(text: &Expr) -> Expr {
    let has_form = |pattern: &str| text.method("matches", [pattern.into()]);
    any([
        has_form("^(0|-?[1-9][0-9]{0,17})$"),
        has_form("^[1-9][0-9]{18}$").and(text.above("9223372036854775807").not()),
        has_form("^-[1-9][0-9]{18}$").and(text.above("-9223372036854775808").not()),
    ])
}

/// Takes a toleration as written.
pub fn is_kubernetes_own(json: &Expr, is_daemon: &Expr) -> Expr {
    let text = json.field_or("key", "").plus(":").plus(json.field_or("effect", ""));
    let is_among = |own: &[Toleration<'_>]| {
        text.is_in(list(own.iter().map(|it| format!("{}:{}", it.key, it.effect.map_or("", Effect::as_str)))))
    };
    let is_listed = is_among(&Toleration::ADDED_TO_ANY_POD).or(is_daemon.and(is_among(&Toleration::ADDED_TO_DAEMONS)));
    all([is_listed, json.field_or("operator", "").is("Exists"), json.field_or("value", "").is("")])
}

/// As people write it, for messages.
pub fn describe(entry: &Expr) -> Expr {
    let part = |prefix: &str, member| entry.field(member).is("").then("", Expr::from(prefix).plus(entry.field(member)));
    let key = entry.field("key").is("").then("op=Exists", entry.field("key"));
    key.plus(part("=", "value")).plus(part(":", "effect"))
}
