//! The changes to a Node's taints, in CEL.

use policy_core::model::{Effect, Taint, marks};
use policy_core::settings::NodeSettings;
use serde_json::{Value, json};

use super::gates::{HOLD, LET_GO, NodeRequest, RELEASE, TAINT_AGAIN};
use super::matching::{NodeFacts, is_one_of};
use super::record::{identity_of, is_stamped};
use super::steps::{HOLDING, Steps, is_among};
use crate::cel::patch::{Operation, Patch, Plain, PlainList, item_of};
use crate::cel::{Expr, Program, any, list};
use crate::matching::{IfUnknown, is_create};
use crate::policy::variable_of;

pub struct Taints {
    /// The node's taints that are removed.
    lifted: Expr,
    /// The indexes of the node's taints that gain the stamp.
    stamped: Expr,
    added: PlainList,
}

impl Taints {
    pub fn new(
        program: &mut Program,
        settings: &NodeSettings<'_>,
        request: &NodeRequest<'_>,
        steps: &Steps<'_>,
    ) -> Self {
        let (NodeRequest { node, record, .. }, gates) = (request, &steps.of_gates);
        let mut lifted = Vec::new();
        for entry in &settings.remove_taints {
            let applies = is_create().and(node.matches(&entry.matcher, IfUnknown::False));
            lifted
                .push((program.define_part(&format!("{}_applies", variable_of(entry.source)), applies), &entry.taints));
        }
        lifted.extend(gates.iter().map(|(gate, step)| (is_among(step, &[RELEASE, LET_GO]), &gate.taints)));
        let kept_entries = record.abandoned_by(&steps.keeping_former);
        let is_removed = |taint: &Expr| {
            let by_entry = lifted.iter().map(|(test, taints)| is_one_of(taint, *taints).and(test));
            any(by_entry).or(record.is_abandoned(taint, &kept_entries))
        };
        let lifted = program.define("taintsToLift", node.taints().filter("t", is_removed));

        let stamp = settings.installation.and(Some(marks::STAMP));
        let of_add_taints = settings
            .add_taints
            .iter()
            .map(|it| (it.source, node.matches(&it.matcher, IfUnknown::False), &it.taints, None));
        let of_gates =
            gates.iter().map(|(gate, step)| (gate.source, is_among(step, &[HOLD, TAINT_AGAIN]), &gate.taints, stamp));
        let wanted = PlainList::joined(of_add_taints.chain(of_gates).map(|(source, test, taints, stamp)| {
            let name = format!("{}_taints", variable_of(source));
            PlainList::literal(taints.iter().map(|it| to_json(it, stamp))).only_if(&test).named_part(program, &name)
        }));
        // `addTaints` may want a taint back that a former gate loses.
        let stays = |taint: &Expr| taint.is_in(&lifted).not().or(settings.add_taints.is_empty());
        let is_there = |new: &Expr| node.taints().exists("t", |it| identity_of(it).is(identity_of(new)).and(stays(it)));
        let mut added = wanted.keep("new", |new| is_there(new).not());
        // Only two entries of `addTaints` can name one taint.
        if settings.add_taints.len() > 1 {
            added = added.distinct_by(identity_of);
        }
        let stamped = node.taints().select("t", |index, taint| {
            let is_held = gates.iter().map(|(gate, step)| is_one_of(taint, &gate.taints).and(is_among(step, &HOLDING)));
            (is_stamped(taint).not().and(any(is_held)).and(stamp.is_some()), index.clone())
        });
        Self { lifted, stamped: program.define("taintsToStamp", stamped), added: added.named(program, "taintsToAdd") }
    }

    pub fn is_changed(&self) -> Expr {
        any([self.lifted.is_not_empty(), self.stamped.is_not_empty(), self.added.is_not_empty()])
    }

    pub fn patch(&self, node: &NodeFacts<'_>) -> Patch {
        let (path, own, stamp) = (Expr::from("/spec/taints"), node.taints(), Plain::literal(&marks::STAMP.into()));
        Patch::repeated(&self.stamped, "at", |index| Operation::add(item_of(&path, index).plus("/timeAdded"), &stamp))
            .followed_by(&Patch::remove_items(&path, &own, |it| it.is_in(&self.lifted)))
            .followed_by(&Patch::append(&path, &own.is_not_empty(), &self.added))
    }

    /// Whether the node will have a taint with one of these keys.
    pub fn has_key(&self, node: &NodeFacts<'_>, keys: &[&str]) -> Expr {
        let is_listed = |taint: &Expr| taint.field("key").is_in(list(keys.iter().copied()));
        let stays = node.taints().exists("t", |it| is_listed(it).and(it.is_in(&self.lifted).not()));
        stays.or(self.added.exists("t", is_listed))
    }
}

fn to_json(taint: &Taint<'_>, stamp: Option<&str>) -> Value {
    let mut json = json!({"key": taint.key, "effect": taint.effect.map(Effect::as_str)});
    json_patch::merge(&mut json, &json!({"value": taint.value.filter(|value| !value.is_empty()), "timeAdded": stamp}));
    json
}
