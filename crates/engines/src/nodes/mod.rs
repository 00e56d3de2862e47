//! The Node half of the settings, in CEL. It follows `policy_core::nodes`, and is tested against the module.

pub mod filter;
mod gates;
mod matching;

use gates::{HOLD, LET_GO, RELEASE, TAINT_AGAIN, WAIT, Write};
use matching::{NodeFacts, is_one_of, is_restricted};
use policy_core::model::{Effect, Taint, marks};
use policy_core::settings::{Gate, NodeSettings};
use serde_json::{Value, json};

use crate::cel::lists::{distinct_by, sorted_set};
use crate::cel::{Expr, Program, all, any, empty_list, empty_map, global, list, map};
use crate::matching::{InDoubt, is_create};
use crate::policy::{Body, Policy, operation, pointer_step, remove_if, set_if};

pub fn policy(settings: &NodeSettings<'_>) -> Policy {
    let mut program = Program::default();
    let write = Write::new(&mut program, settings);
    let steps: Vec<_> = settings.gates.iter().map(|gate| (gate, write.step(&mut program, gate))).collect();
    let (node, steps) = (&write.node, Steps(steps));

    let taints = taints(&mut program, settings, node, &steps);
    let (claims, is_cordoned) = cordon(&mut program, &write, &steps, &taints);
    let (changes_taints, changes_cordon) = (taints.is_not(node.taints()), is_cordoned.is_not(node.is_cordoned()));
    let changes_cordon = changes_cordon.and(!settings.gates.is_empty());
    let patch = set_if(&changes_taints, "/spec/taints", &taints)
        .plus(set_if(&changes_cordon, "/spec/unschedulable", is_cordoned))
        .plus(marks_and_labels(&mut program, &write, &steps, &claims));
    // The filter has made sure that a restricted write has the annotation, and that `wake` is on.
    let wake =
        remove_if(&changes_taints.or(changes_cordon), format!("/metadata/annotations{}", pointer_step(marks::TTL)));
    let patch = program.define("patch", is_restricted().then(wake, patch));
    Policy {
        suffix: "nodes".to_owned(),
        is_for_nodes: true,
        resource_rules: filter::resource_rules(settings),
        condition: filter::is_concerned(settings),
        program,
        body: Body::Mutation(patch),
    }
}

struct Steps<'s>(Vec<(&'s Gate<'s>, Expr)>);

impl Steps<'_> {
    /// The names of the gates that pass `test`, and take one of `steps`.
    fn names(&self, test: impl Fn(&Gate<'_>) -> bool, steps: &[&str]) -> Expr {
        let gates = self.0.iter().filter(|(gate, _)| test(gate));
        chosen(gates.map(|(gate, step)| (is_among(step, steps), gate.name.into())))
    }
}

fn is_among(step: &Expr, steps: &[&str]) -> Expr {
    step.is_in(list(steps.iter().copied()))
}

/// A list of the values whose test holds.
fn chosen(rows: impl Iterator<Item = (Expr, Expr)>) -> Expr {
    let (tests, values): (Vec<_>, Vec<_>) = rows.unzip();
    list(tests).select("holds", |at, holds| (holds.clone(), list(values).at(at)))
}

fn taints(program: &mut Program, settings: &NodeSettings<'_>, node: &NodeFacts<'_>, steps: &Steps<'_>) -> Expr {
    let mut lifted = Vec::new();
    for entry in &settings.remove_taints {
        lifted.push((
            program.define("strips", is_create().and(node.matches(&entry.matcher, InDoubt::Fails))),
            &entry.taints,
        ));
    }
    lifted.extend(steps.0.iter().map(|(gate, step)| (is_among(step, &[RELEASE, LET_GO]), &gate.taints)));
    let goes = |taint: &Expr| any(lifted.iter().map(|(test, taints)| is_one_of(taint, *taints).and(test)));

    let mut placed = Vec::new();
    for entry in &settings.add_taints {
        placed.push((program.define("taints", node.matches(&entry.matcher, InDoubt::Fails)), &entry.taints));
    }
    placed.extend(steps.0.iter().map(|(gate, step)| (is_among(step, &[HOLD, TAINT_AGAIN]), &gate.taints)));
    let wanted = placed.iter().flat_map(|(test, taints)| taints.iter().map(|it| (test.clone(), (&to_json(it)).into())));
    let identity = |taint: &Expr| taint.field("key").plus(":").plus(taint.field("effect"));
    let is_missing = |new: &Expr| node.taints().exists("t", |taint| identity(taint).is(identity(new))).not();
    let added = distinct_by(&chosen(wanted).filter("new", is_missing), identity);
    program.define("taints", node.taints().filter("t", |taint| goes(taint).not()).plus(added))
}

fn to_json(taint: &Taint<'_>) -> Value {
    let mut json = json!({"key": taint.key, "effect": taint.effect.map(Effect::as_str)});
    if let Some(value) = taint.value.filter(|value| !value.is_empty()) {
        json["value"] = value.into();
    }
    json
}

/// The claims, and whether the node is cordoned, after every gate has acted.
fn cordon(program: &mut Program, write: &Write<'_>, steps: &Steps<'_>, taints: &Expr) -> (Expr, Expr) {
    let claiming = program.define("claiming", steps.names(|gate| gate.cordon, &[HOLD]));
    let is_void = |name: &Expr| {
        let is_ours = name.is_in(list(steps.0.iter().map(|(gate, _)| gate.name)));
        all([name.is_in(&write.stale_claims), is_ours, name.is_in(&claiming).not()])
    };
    let valid = program.define("validClaims", write.claims.filter("name", |name| is_void(name).not()));
    let is_foreign = write.node.is_cordoned().and(valid.is_empty());

    let is_deleted = |object| global(object).field("metadata").has("deletionTimestamp");
    let is_drained = taints.exists("t", |taint| taint.field("key").is_in(list(marks::LEAVING_TAINTS)));
    let is_leaving = any([is_deleted("object"), is_create().not().and(is_deleted("oldObject")), is_drained]);
    let lifting = steps.names(|_| true, &[RELEASE, LET_GO]);
    let kept = valid.filter("name", |name| name.is_in(lifting).not().or(is_leaving));
    let claims = program.define("claims", is_foreign.then(empty_list(), kept.plus(claiming)));
    let is_cordoned = program.define("isCordoned", is_foreign.or(claims.is_empty().not()));
    (claims, is_cordoned)
}

fn marks_and_labels(program: &mut Program, write: &Write<'_>, steps: &Steps<'_>, claims: &Expr) -> Expr {
    if steps.0.is_empty() {
        return empty_list();
    }
    let lifting = steps.names(|_| true, &[RELEASE, LET_GO]);
    let waiting = write.waiting.filter("name", |name| name.is_in(lifting).not());
    let waiting = program.define("waiting", waiting.plus(steps.names(|_| true, &[HOLD, WAIT, TAINT_AGAIN])));
    let edit = |key: &str, is_set: Expr, value: Expr| {
        map([("key", key.into()), ("step", pointer_step(key).into()), ("isSet", is_set), ("value", value)])
    };
    let mark = |key, names: &Expr| edit(key, names.is_empty().not(), sorted_set(names).method("join", [",".into()]));
    let annotations = list([mark(marks::WAITING_FOR, &waiting), mark(marks::CORDONED_BY, claims)]);

    let mut labels = vec![(true.into(), edit(marks::WAITING, waiting.is_empty().not(), "true".into()))];
    for (gate, step) in &steps.0 {
        let (waiting, ready) = (gate.labels.waiting.as_slice(), gate.labels.ready.as_slice());
        for (when, wanted, unwanted) in [(HOLD, waiting, ready), (RELEASE, ready, waiting), (LET_GO, &[], waiting)] {
            let others = unwanted.iter().filter(|(key, _)| wanted.iter().all(|(kept, _)| kept != key));
            labels.extend(others.map(|(key, _)| (step.is(when), edit(key, false.into(), "".into()))));
            labels.extend(wanted.iter().map(|&(key, value)| (step.is(when), edit(key, true.into(), value.into()))));
        }
    }
    let labels = program.define("labelPatch", map_patch("labels", &chosen(labels.into_iter())));
    labels.plus(program.define("annotationPatch", map_patch("annotations", &annotations)))
}

/// The operations that carry out those of `edits` that change something.
fn map_patch(name: &'static str, edits: &Expr) -> Expr {
    let (metadata, path) = (global("object").field("metadata"), Expr::from(format!("/metadata/{name}")));
    let current = metadata.field_or(name, empty_map());
    let operations = edits.select("edit", |_, edit| {
        let (key, is_set, value) = (edit.field("key"), edit.field("isSet"), edit.field("value"));
        let changes = key.is_in(&current).then(is_set.not().or(current.at(&key).is_not(&value)), &is_set);
        (changes, operation(is_set.then("add", "remove"), path.plus(edit.field("step")), value))
    });
    operations.bind("operations", |operations| {
        set_if(&metadata.has(name).not().and(operations.is_empty().not()), &path, empty_map()).plus(operations)
    })
}
