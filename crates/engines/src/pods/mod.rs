//! The Pod half of the settings, in CEL. It follows `policy_core::pods` step by step, and is tested against the module.

mod entry;
pub mod filter;
mod guards;
mod matching;
pub mod place;
mod steering;
mod tolerations;

use filter::Duty;
use matching::PodFacts;
pub use matching::hidden_fields;
use place::Place;
use policy_core::Settings;
use policy_core::model::WorkloadKind;
use policy_core::settings::{Enforcement, Rule};
use tolerations::Listed;

use crate::cel::lists::flattened;
use crate::cel::{Expr, Program, call, empty_list, empty_map, global, list, map};
use crate::matching::{InDoubt, is_create};
use crate::policy::{Body, Policy, operation, remove_if, set_if};

/// One policy for the changes and one for each action of the guards, as far as the settings have any.
pub fn policies(settings: &Settings<'_>, place: &Place<'_>) -> Vec<Policy> {
    let rules = [settings.pods.rules.clone(), settings.gate_rules()].concat();
    let policy = |suffix: &str, duty, body: &dyn Fn(&mut Program, &Review<'_>) -> Body| {
        let mut program = Program::default();
        let review = Review::new(&mut program, settings, &rules, place);
        Policy {
            suffix: format!("{}{suffix}", place.name),
            is_for_nodes: false,
            resource_rules: place.resource_rules(),
            condition: filter::is_open(place).and(filter::is_concerned(settings, place, duty)),
            body: body(&mut program, &review),
            program,
        }
    };
    let mut policies = Vec::new();
    if settings.changes_pods() {
        policies.push(policy("", Duty::Changes, &|program, review| Body::Mutation(review.patch(program))));
    }
    for (suffix, action) in [("-deny", Enforcement::Deny), ("-warn", Enforcement::Warn)] {
        let guard = policy(suffix, Duty::Guards, &|program, review| {
            Body::Validations(action, guards::validations(program, review, action))
        });
        policies.extend(matches!(&guard.body, Body::Validations(_, list) if !list.is_empty()).then_some(guard));
    }
    policies
}

/// The Pod or template at hand.
struct Review<'r> {
    class: WorkloadKind,
    facts: PodFacts<'r>,
    rules: &'r [Rule<'r>],
    /// A list with a flag for each of `rules`.
    matched: Expr,
    pod: Expr,
    pointer: Expr,
    tolerations: Expr,
    /// The template that the old object has in this place. Where it has none, its `spec` is empty.
    old_pod: Expr,
    has_old_pod: Expr,
    /// The entries of all the old object's templates.
    any_old_tolerations: Expr,
}

impl<'r> Review<'r> {
    fn new(program: &mut Program, settings: &'r Settings<'r>, rules: &'r [Rule<'r>], place: &Place<'_>) -> Self {
        let (object, old) = (global("object"), global("oldObject"));
        let mut facts = PodFacts {
            pod: None,
            namespace: Some(global("namespaceObject")),
            workloads: program.define("workloads", matching::workloads(place)),
            may_have_nulls: place.is_custom,
            settings: &settings.pods,
        };
        let blank = map([("spec", empty_map())]);
        let (pod, pointer, old_pod, has_old_pod, any_old);
        if place.is_custom {
            let olds = program.define("oldTemplates", is_create().then(empty_list(), place.templates(&old)));
            any_old = program.define("had", flattened(&olds.map("at", |at| stored_entries(&facts, &at.field("pod")))));
            let templates = program.define("templates", place.templates(&object));
            let here = program.repeat_for(&templates);
            (pod, pointer) = (here.field("pod"), here.field("pointer"));
            let same_place = program.define("old", olds.filter("at", |at| at.field("pointer").is(&pointer)));
            has_old_pod = same_place.is_empty().not();
            old_pod = program.define("oldPod", has_old_pod.then(same_place.at(0).field("pod"), blank));
        } else {
            (pod, pointer, has_old_pod) = (place.template(&object), place.pointer().into(), is_create().not());
            old_pod = program.define("oldPod", has_old_pod.then(place.template(&old), blank));
            any_old = program.define("had", stored_entries(&facts, &old_pod));
        }
        facts.pod = Some(pod.clone());
        let matched = rules.iter().map(|rule| facts.applies(rule.matches(), &rule.exclude, InDoubt::Fails));
        let written = facts.in_spec(&pod, "tolerations", empty_list());
        let tolerations = written.select("t", |at, json| (true.into(), entry::read(json, at, &[])));
        Self {
            class: place.class,
            matched: program.define("matched", list(matched)),
            tolerations: program.define("requested", tolerations),
            any_old_tolerations: any_old,
            facts,
            rules,
            pod,
            pointer,
            old_pod,
            has_old_pod,
        }
    }

    fn patch(&self, program: &mut Program) -> Expr {
        let is_pod = self.class == WorkloadKind::Pod;
        let is_daemon_pod = self.facts.is_daemon().and(is_pod);
        let is_free = is_create().or(matches!(self.class, WorkloadKind::Rolling | WorkloadKind::Replicating));
        let tolerations = self.tolerations_after(program, &is_free, &is_daemon_pod);
        let mut patch = program.define("patch", self.tolerations_patch(&tolerations));

        // A bound Pod may have been steered before it was bound, and an UPDATE puts that back.
        let is_unbound = self.facts.in_spec(&self.pod, "nodeName", "".into()).is("");
        let is_steered = is_daemon_pod.not().and(is_unbound.or(is_create().not().and(is_pod)));
        type Steer = fn(&mut Program, &Review<'_>, &Expr) -> Expr;
        for (field, steer) in [("nodeSelector", steering::node_selector as Steer), ("affinity", steering::affinity)] {
            let requested = program.define("written", self.facts.in_spec(&self.pod, field, empty_map()));
            let created = steer(program, self, &requested);
            if created != requested {
                let is_put_back = created.is(self.facts.in_spec(&self.old_pod, field, empty_map()));
                let changes = is_steered.and(created.is_not(&requested)).and(is_free.or(is_put_back));
                patch = patch.plus(set_if(&changes, self.pointer.plus(format!("/spec/{field}")), created));
            }
        }
        let patch = program.define("patch", patch);
        program.concatenated(patch)
    }

    /// `is_free` is whether everything may change.
    fn tolerations_after(&self, program: &mut Program, is_free: &Expr, is_daemon_pod: &Expr) -> Expr {
        let (requested, none) = (&self.tolerations, &empty_list());
        let (listed, is_pod) = (Listed::new(program, self), self.class == WorkloadKind::Pod);
        let old = program.define("stored", stored_entries(&self.facts, &self.old_pod));
        let regained = if is_pod { listed.regain(program, requested, &old) } else { requested.clone() };
        let regained = program.define("regained", is_free.then(requested, regained));

        let removed = listed.remove(program, &regained, none);
        let replaced = listed.replace(program, &removed);
        let cleared = program.define("cleared", is_daemon_pod.then(&regained, replaced));
        let created = listed.add(program, &cleared, none);

        let is_old = |entries: &Expr| call("sets.equivalent", [&tolerations::ids(entries), &tolerations::ids(&old)]);
        let is_put_back = self.has_old_pod.and(is_old(requested).not()).and(is_old(&created));
        let mut updated = program.define("restored", is_put_back.then(&old, &regained));
        if is_pod {
            let removed = listed.remove(program, &updated, &old);
            let settled = program.define("settled", is_daemon_pod.then(&updated, removed));
            updated = filter::is_pending().then(listed.add(program, &settled, &old), &settled);
        }
        program.define("tolerations", is_free.then(created, updated))
    }

    /// Entries that stay are not written again: a patch cannot carry a number beyond 53 bits.
    fn tolerations_patch(&self, result: &Expr) -> Expr {
        let (requested, path) = (&self.tolerations, self.pointer.plus("/spec/tolerations"));
        if result == requested {
            return empty_list();
        }
        let at = |index: &Expr| path.plus("/").plus(call("string", [index]));
        let takes_away = self.rules.iter().any(Rule::can_take_tolerations_away);
        let removals = result.map("t", |entry| entry.field("at")).bind("kept", |kept| {
            let from_the_end = requested.select("t", |index, _| (true.into(), requested.size().minus(1).minus(index)));
            from_the_end.select("at", |_, index| (index.is_in(kept).not(), operation("remove", at(index), "")))
        });
        let is_only_added_to = is_create().and(!takes_away);
        let additions = result
            .select("t", |index, entry| (entry.field("at").below(0), operation("add", at(index), entry.field("json"))));
        let whole = set_if(&result.is_empty().not(), &path, result.map("t", |entry| entry.field("json")));
        let by_index = is_only_added_to.then(empty_list(), removals).plus(additions);
        requested.is_empty().then(whole, result.is_empty().then(remove_if(&true.into(), &path), by_index))
    }
}

fn stored_entries(facts: &PodFacts<'_>, pod: &Expr) -> Expr {
    facts.in_spec(pod, "tolerations", empty_list()).map("t", |json| entry::read(json, -1, &[]))
}
