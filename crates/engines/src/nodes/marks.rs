//! The changes to a Node's marks and to the gates' labels, in CEL.

use policy_core::model::held_by::Fact;
use policy_core::model::marks;
use policy_core::settings::{Gate, Mode, NodeSettings};
use serde_json::{Value, json};

use super::Cordon;
use super::gates::{HOLD, LET_GO, NodeRequest, RELEASE, TAINT_AGAIN};
use super::matching::NodeFacts;
use super::record::{ending, entry};
use super::steps::{HOLDING, Steps, is_among};
use crate::cel::lists::sorted_set;
use crate::cel::patch::{Operation, Patch, Plain, PlainList, pointer_step_of};
use crate::cel::{Expr, Program, empty_map, global};
use crate::matching::IfUnknown;

pub struct Marks {
    pub patch: Patch,
    /// Whether `released-by` or the installation's record changes. That is worth waking the node for.
    pub must_be_written: Expr,
}

impl Marks {
    pub fn new(
        program: &mut Program,
        settings: &NodeSettings<'_>,
        request: &NodeRequest<'_>,
        steps: &Steps<'_>,
        cordon: &Cordon,
    ) -> Self {
        let NodeRequest { node, record, .. } = request;
        let is_ending = |name: &Expr| name.is_in(&steps.lifting).or(record.is_former(name, Fact::Holds));
        let waiting = record.waiting.filter("name", |name| is_ending(name).not());
        let waiting = waiting.plus(steps.names(|_| true, &HOLDING)).plus(&record.others_waiting);
        let waiting = program.define("gatesToWaitFor", waiting);
        let claims = program.define("gatesToClaim", cordon.claims.plus(&record.others_claims));

        let (mut annotations, mut labels) = (MapEdits::default(), MapEdits::default());
        for (key, names) in [(marks::WAITING_FOR, &waiting), (marks::CORDONED_BY, &claims)] {
            annotations.set_list(key, &sorted_set(names), &names.is_not_empty(), &true.into());
        }
        labels.set_flag(marks::WAITING, &waiting.is_not_empty());

        let judging = steps.names(|gate| gate.mode == Mode::Continuous, &[HOLD, RELEASE]);
        let (judging, released) = (program.define("gatesJudging", judging), node.names_in(marks::RELEASED_BY));
        let ends_a_release = program.define("endsARelease", released.exists("name", |name| name.is_in(&judging)));
        let released = program.define("gatesReleased", released.filter("name", |name| name.is_in(&judging).not()));
        annotations.set_list(marks::RELEASED_BY, &sorted_set(&released), &released.is_not_empty(), &ends_a_release);

        for (gate, step) in &steps.of_gates {
            let (waiting, ready) = (gate.labels.waiting.as_slice(), gate.labels.ready.as_slice());
            for (when, wanted, unwanted) in [(HOLD, waiting, ready), (RELEASE, ready, waiting), (LET_GO, &[], waiting)]
            {
                let others =
                    unwanted.iter().map(|(key, _)| *key).filter(|key| wanted.iter().all(|(kept, _)| kept != key));
                labels.remove(&step.is(when), others);
                labels.set(&step.is(when), wanted);
            }
        }
        let mut must_be_written = ends_a_release;
        if let Some(key) = settings.held_by_key() {
            let entries = program.define("newEntries", entries(request, steps, cordon));
            let is_held = entries.exists("entry", |entry| entry.method("endsWith", [ending(Fact::Open).into()]).not());
            let is_held = program.define("staysHeld", is_held);
            annotations.set_list(key, &entries, &is_held, &true.into());
            labels.set_flag(key, &is_held);
            let text = is_held.then(entries.method("join", [",".into()]), "");
            must_be_written = must_be_written.or(text.is_not(node.annotations().at_or(key, "")));
            // Removing one key twice would fail the whole patch.
            let removed = PlainList::joined(std::mem::take(&mut labels.removed)).named(program, "labelsUnwanted");
            let abandoned = record.abandoned_labels(&entries).keep("key", |key| key.is_in(&removed).not());
            labels.removed = vec![removed, abandoned];
        }
        Self {
            patch: labels.patch(program, "labels").followed_by(&annotations.patch(program, "annotations")),
            must_be_written,
        }
    }
}

/// The installation's mark after every gate has acted, in the order in which the module writes it.
fn entries(request: &NodeRequest<'_>, steps: &Steps<'_>, cordon: &Cordon) -> Expr {
    let NodeRequest { node, record, .. } = request;
    let of_gates = steps.of_gates.iter().flat_map(|(gate, step)| {
        let facts = facts_of(gate, step, node, cordon).into_iter();
        facts.map(|(fact, is_true)| PlainList::literal([entry(gate, fact).into()]).only_if(&is_true))
    });
    let kept = record.abandoned_by(&steps.keeping_former);
    let kept_taints = kept.filter("entry", |entry| entry.method("contains", [" taint ".into()]));
    let former_claims = cordon
        .claims
        .filter_map("name", |name| (record.is_former(name, Fact::Cordon), name.plus(ending(Fact::Cordon))));
    Expr::from(&PlainList::joined(of_gates)).plus(kept_taints).plus(former_claims)
}

/// Each fact that the mark can have about the gate, and whether it is true.
fn facts_of<'g>(gate: &Gate<'g>, step: &Expr, node: &NodeFacts<'_>, cordon: &Cordon) -> Vec<(Fact<'g>, Expr)> {
    let holds = is_among(step, &HOLDING);
    let mut facts = vec![(Fact::Holds, holds.clone())];
    for taint in &gate.taints {
        let has_taint = is_among(step, &[HOLD, TAINT_AGAIN]).or(holds.and(node.has_one_of(&[*taint])));
        facts.push((Fact::Taint(*taint), has_taint));
    }
    for &(key, value) in &gate.labels.waiting {
        facts.push((Fact::Label(key, value), step.is(HOLD).or(holds.and(node.labels().at_or(key, "?").is(value)))));
    }
    facts.push((Fact::Open, holds.not().and(node.meets(&gate.matcher, IfUnknown::False))));
    facts.push((Fact::Cordon, Expr::from(gate.name).is_in(&cordon.claims)));
    facts
}

pub fn has_record(node: &NodeFacts<'_>, key: &str) -> Expr {
    node.labels().has_key(key).or(node.annotations().has_key(key))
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

    /// Sets the member to "true", or removes it.
    fn set_flag(&mut self, key: &str, is_set: &Expr) {
        self.set(is_set, &[(key, "true")]);
        self.remove(&is_set.not(), [key]);
    }

    /// If `when` holds, sets the member to the comma-separated `items`, or removes it.
    fn set_list(&mut self, key: &str, items: &Expr, is_set: &Expr, when: &Expr) {
        let value = Plain::text(&items.method("join", [",".into()]));
        let member = Plain::map([("key", Plain::literal(&key.into())), ("value", value)]);
        self.set.push(PlainList::of([member]).only_if(&when.and(is_set)));
        self.remove(&when.and(is_set.not()), [key]);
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
