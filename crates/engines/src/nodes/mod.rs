//! The Node half of the settings, in CEL. It follows `policy_core::nodes`, and is tested against the module.

pub mod filter;
mod gates;
mod matching;

use gates::{HOLD, LET_GO, NodeRequest, RELEASE, TAINT_AGAIN, WAIT};
use matching::{NodeFacts, is_one_of, is_restricted};
use policy_core::Settings;
use policy_core::model::{Effect, Taint, marks};
use policy_core::settings::{Gate, NodeSettings};
use serde_json::{Value, json};

use crate::cel::lists::sorted_set;
use crate::cel::patch::{Operation, Patch, Plain, PlainList, pointer_step, pointer_step_of};
use crate::cel::{Expr, Program, all, any, empty_list, empty_map, global, list};
use crate::matching::{IfUnknown, is_create};
use crate::policy::{Body, Policy, variable_of};

pub fn policy(all: &Settings<'_>) -> Policy {
    let (settings, mut program) = (&all.nodes, Program::default());
    let request = NodeRequest::new(&mut program, settings);
    let steps: Vec<_> = settings.gates.iter().map(|gate| (gate, request.step(&mut program, gate))).collect();
    let (node, steps) = (&request.node, Steps(steps));

    let taints = Taints::new(&mut program, settings, node, &steps);
    let (claims, is_cordoned) = cordon(&mut program, &request, &steps, &taints);
    let changes_cordon = is_cordoned.is_not(node.is_cordoned()).and(!settings.gates.is_empty());
    let [yes, no] = [true, false].map(|flag| Plain::literal(&flag.into()));
    let patch = taints
        .patch(node)
        .followed_by(
            &Operation::add("/spec/unschedulable", &Plain::choose(&is_cordoned, &yes, &no)).only_if(&changes_cordon),
        )
        .followed_by(&marks_and_labels(&mut program, &request, &steps, &claims));
    // The match condition ensures that `wake` is on, and that a restricted request has the TTL annotation.
    let wake = Operation::remove(format!("/metadata/annotations{}", pointer_step(marks::TTL))).only_if(&any([
        taints.lifted.is_not_empty(),
        taints.added.is_not_empty(),
        changes_cordon,
    ]));
    Policy {
        suffix: "nodes".to_owned(),
        is_for_nodes: true,
        resource_rules: filter::resource_rules(all),
        conditions: vec![("may-be-changed", filter::is_concerned(settings))],
        program,
        body: Body::Mutation(Patch::choose(&is_restricted(), &wake, &patch)),
    }
}

struct Steps<'s>(Vec<(&'s Gate<'s>, Expr)>);

impl Steps<'_> {
    /// The names of the gates that pass `test`, and take one of `steps`.
    fn names(&self, test: impl Fn(&Gate<'_>) -> bool, steps: &[&str]) -> Expr {
        let gates = self.0.iter().filter(|(gate, _)| test(gate));
        let names = gates.map(|(gate, step)| PlainList::literal([gate.name.into()]).only_if(&is_among(step, steps)));
        (&PlainList::joined(names)).into()
    }

    /// The names of the gates that stop holding the node.
    fn lifting(&self, program: &mut Program) -> Expr {
        program.define("gatesLifting", self.names(|_| true, &[RELEASE, LET_GO]))
    }
}

fn is_among(step: &Expr, steps: &[&str]) -> Expr {
    step.is_in(list(steps.iter().copied()))
}

struct Taints {
    /// The node's taints that are removed.
    lifted: Expr,
    added: PlainList,
}

impl Taints {
    fn new(program: &mut Program, settings: &NodeSettings<'_>, node: &NodeFacts<'_>, steps: &Steps<'_>) -> Self {
        let mut lifted = Vec::new();
        for entry in &settings.remove_taints {
            let applies = is_create().and(node.matches(&entry.matcher, IfUnknown::False));
            lifted
                .push((program.define_part(&format!("{}_applies", variable_of(entry.source)), applies), &entry.taints));
        }
        lifted.extend(steps.0.iter().map(|(gate, step)| (is_among(step, &[RELEASE, LET_GO]), &gate.taints)));
        let is_removed = |taint: &Expr| any(lifted.iter().map(|(test, taints)| is_one_of(taint, *taints).and(test)));

        let of_add_taints =
            settings.add_taints.iter().map(|it| (it.source, node.matches(&it.matcher, IfUnknown::False), &it.taints));
        let of_gates =
            steps.0.iter().map(|(gate, step)| (gate.source, is_among(step, &[HOLD, TAINT_AGAIN]), &gate.taints));
        let wanted = PlainList::joined(of_add_taints.chain(of_gates).map(|(source, test, taints)| {
            let name = format!("{}_taints", variable_of(source));
            PlainList::literal(taints.iter().map(to_json)).only_if(&test).named_part(program, &name)
        }));
        let identity = |taint: &Expr| taint.field("key").plus(":").plus(taint.field("effect"));
        let mut added = wanted.keep("new", |new| node.taints().exists("t", |it| identity(it).is(identity(new))).not());
        // Only two entries of `addTaints` can name one taint.
        if settings.add_taints.len() > 1 {
            added = added.distinct_by(identity);
        }
        Self {
            lifted: program.define("taintsToLift", node.taints().filter("t", is_removed)),
            added: added.named(program, "taintsToAdd"),
        }
    }

    fn patch(&self, node: &NodeFacts<'_>) -> Patch {
        let (path, own) = (Expr::from("/spec/taints"), node.taints());
        Patch::remove_items(&path, &own, |it| it.is_in(&self.lifted)).followed_by(&Patch::append(
            &path,
            &own.is_not_empty(),
            &self.added,
        ))
    }

    /// Whether the node will have a taint with one of these keys.
    fn has_key(&self, node: &NodeFacts<'_>, keys: &[&str]) -> Expr {
        let is_listed = |taint: &Expr| taint.field("key").is_in(list(keys.iter().copied()));
        let stays = node.taints().exists("t", |it| is_listed(it).and(it.is_in(&self.lifted).not()));
        stays.or(self.added.exists("t", is_listed))
    }
}

fn to_json(taint: &Taint<'_>) -> Value {
    let mut json = json!({"key": taint.key, "effect": taint.effect.map(Effect::as_str)});
    if let Some(value) = taint.value.filter(|value| !value.is_empty()) {
        json["value"] = value.into();
    }
    json
}

/// The claims, and whether the node is cordoned, after every gate has acted.
fn cordon(program: &mut Program, request: &NodeRequest<'_>, steps: &Steps<'_>, taints: &Taints) -> (Expr, Expr) {
    let claiming = program.define("gatesCordoning", steps.names(|gate| gate.cordon, &[HOLD]));
    let is_stale = |name: &Expr| {
        let is_ours = name.is_in(list(steps.0.iter().map(|(gate, _)| gate.name)));
        all([name.is_in(&request.stale_claims), is_ours, name.is_in(&claiming).not()])
    };
    let valid = program.define("validClaims", request.claims.filter("name", |name| is_stale(name).not()));
    let is_foreign = request.node.is_cordoned().and(valid.is_empty());

    let is_deleted = |object| global(object).field("metadata").has("deletionTimestamp");
    let is_drained = taints.has_key(&request.node, &marks::LEAVING_TAINTS);
    let is_leaving = any([is_deleted("object"), is_create().not().and(is_deleted("oldObject")), is_drained]);
    let lifting = steps.lifting(program);
    let kept = valid.filter("name", |name| name.is_in(lifting).not().or(is_leaving));
    let claims = program.define("newCordonClaims", is_foreign.then(empty_list(), kept.plus(claiming)));
    let is_cordoned = program.define("staysCordoned", is_foreign.or(claims.is_empty().not()));
    (claims, is_cordoned)
}

fn marks_and_labels(program: &mut Program, request: &NodeRequest<'_>, steps: &Steps<'_>, claims: &Expr) -> Patch {
    if steps.0.is_empty() {
        return Patch::empty();
    }
    let lifting = steps.lifting(program);
    let waiting = request.waiting.filter("name", |name| name.is_in(lifting).not());
    let waiting = program.define("gatesToWaitFor", waiting.plus(steps.names(|_| true, &[HOLD, WAIT, TAINT_AGAIN])));

    let mut annotations = MapEdits::default();
    for (key, names) in [(marks::WAITING_FOR, &waiting), (marks::CORDONED_BY, claims)] {
        let value = Plain::text(&sorted_set(names).method("join", [",".into()]));
        let mark = Plain::map([("key", Plain::literal(&key.into())), ("value", value)]);
        annotations.set.push(PlainList::of([mark]).only_if(&names.is_not_empty()));
        annotations.remove(&names.is_empty(), [key]);
    }
    let mut labels = MapEdits::default();
    labels.set(&waiting.is_not_empty(), &[(marks::WAITING, "true")]);
    labels.remove(&waiting.is_empty(), [marks::WAITING]);
    for (gate, step) in &steps.0 {
        let (waiting, ready) = (gate.labels.waiting.as_slice(), gate.labels.ready.as_slice());
        for (when, wanted, unwanted) in [(HOLD, waiting, ready), (RELEASE, ready, waiting), (LET_GO, &[], waiting)] {
            let others = unwanted.iter().map(|(key, _)| *key).filter(|key| wanted.iter().all(|(kept, _)| kept != key));
            labels.remove(&step.is(when), others);
            labels.set(&step.is(when), wanted);
        }
    }
    labels.patch(program, "labels").followed_by(&annotations.patch(program, "annotations"))
}

/// Changes to a Node's labels or annotations. Each change is a CEL list that is empty unless the change applies.
#[derive(Default)]
struct MapEdits {
    /// Each item has a `key` and a `value`.
    set: Vec<PlainList>,
    removed: Vec<PlainList>,
}

impl MapEdits {
    fn set(&mut self, when: &Expr, members: &[(&str, &str)]) {
        self.set.push(
            PlainList::literal(members.iter().map(|(key, value)| json!({"key": key, "value": value}))).only_if(when),
        );
    }

    fn remove<'k>(&mut self, when: &Expr, keys: impl IntoIterator<Item = &'k str>) {
        self.removed.push(PlainList::literal(keys.into_iter().map(Value::from)).only_if(when));
    }

    /// Leaves out the edits that change nothing.
    fn patch(self, program: &mut Program, name: &str) -> Patch {
        let (metadata, path) = (global("object").field("metadata"), Expr::from(format!("/metadata/{name}")));
        let current = metadata.field_or(name, empty_map());
        let differs =
            |it: &Expr| it.field("key").is_in(&current).not().or(current.at(it.field("key")).is_not(it.field("value")));
        let set = PlainList::joined(self.set).keep("new", differs).named(program, &format!("{name}ToSet"));
        let removed = PlainList::joined(self.removed).keep("key", |key| key.is_in(&current));
        let removed = removed.named(program, &format!("{name}ToRemove"));
        let at = |key: &Expr| path.plus(pointer_step_of(key));
        Operation::add(&path, &Plain::literal(&json!({})))
            .only_if(&metadata.has(name).not().and(set.is_not_empty()))
            .followed_by(&Patch::for_each(&removed, "key", |key| Operation::remove(at(key))))
            .followed_by(&Patch::for_each(&set, "new", |it| Operation::add(at(&it.field("key")), &it.member("value"))))
    }
}
