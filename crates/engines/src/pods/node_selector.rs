//! A rule's `nodeSelector`, in CEL.

use policy_core::settings::OnConflict;
use serde_json::json;

use super::{FieldChange, MatchedRule, Review};
use crate::cel::patch::{Operation, Patch, Plain, PlainList, pointer_step_of};
use crate::cel::{Expr, Program, empty_map};

pub fn field_change(program: &mut Program, review: &Review<'_>) -> Option<FieldChange> {
    // For each key, the last `replace` rule wins. Without a `replace` rule, the first rule wins.
    let selecting = review.rules.iter().filter(|it| !it.rule.node_selector.is_empty());
    let (mut replacing, others): (Vec<_>, Vec<_>) =
        selecting.clone().partition(|it| it.rule.on_conflict == OnConflict::Replace);
    replacing.reverse();
    let mut offers = |rules: Vec<&MatchedRule<'_>>| {
        let part = |it: &MatchedRule<'_>| {
            let labels = it.rule.node_selector.iter().map(|(key, value)| json!({"key": key, "value": value}));
            it.part(program, "_nodeSelector", &PlainList::literal(labels))
        };
        PlainList::joined(rules.into_iter().map(part))
    };
    let (replacing, others) = (offers(replacing), offers(others));
    let requested = review.facts.in_spec(&review.pod, "nodeSelector", empty_map());
    let key = |label: &Expr| label.field("key");
    let mut labels = replacing.followed_by(&others.keep("label", |label| key(label).is_in(&requested).not()));
    if labels.is_empty_list() {
        return None;
    }
    let keys: Vec<_> = selecting.flat_map(|it| &it.rule.node_selector).map(|(key, _)| key).collect();
    if keys.iter().enumerate().any(|(at, key)| keys[..at].contains(key)) {
        labels = labels.distinct_by(key);
    }
    if !replacing.is_empty_list() {
        labels = labels.keep("label", |label| {
            key(label).is_in(&requested).not().or(requested.at(key(label)).is_not(label.field("value")))
        });
    }
    let labels = labels.named(program, "labelsToSelect");

    let path = review.pointer.plus("/spec/nodeSelector");
    let start =
        Operation::add(&path, &Plain::literal(&json!({}))).only_if(&requested.is_empty().and(labels.is_not_empty()));
    let set = Patch::for_each(&labels, "label", |label| {
        Operation::add(path.plus(pointer_step_of(&key(label))), &label.member("value"))
    });
    let result = labels.to_map("label", |label| (key(label), label.field("value"))).bind("new", |new| {
        let keys = requested.filter("key", |key| key.is_in(new).not()).plus(new.map("key", Expr::clone));
        keys.to_map("key", |key| (key.clone(), key.is_in(new).then(new.at(key), requested.at(key))))
    });
    Some(FieldChange { patch: start.followed_by(&set), result: program.define("nodeSelectorIfNew", result) })
}
