//! What rules do to a list of tolerations, in CEL.
//!
//! `core` takes one toleration after another, and CEL cannot fold. So each step here takes all of them at once, and is
//! repeated only where the settings have tolerations whose order matters.

use std::ops::Range;

use policy_core::model::{Effect, Toleration};
use policy_core::settings::{OnConflict, Rule};

use super::entry::{self, applies_to_no_execute, covers, same};
use super::{Review, matching};
use crate::cel::lists::{distinct_by, flattened, ranked, sorted_set};
use crate::cel::{Expr, Program, all, call, empty_list, list, map};

/// The tolerations that the matching rules list.
pub struct Listed<'r> {
    rules: &'r [Rule<'r>],
    matched: Expr,
    /// Entries with `rule`, the index of their rule. Those of `extendedResources` come last.
    pub entries: Expr,
    ids: Expr,
    /// Those of `entries` whose key and effect no other rule owns.
    unopposed: Expr,
    /// Those of `entries` whose rule owns their key and effect.
    owners: Expr,
}

impl<'r> Listed<'r> {
    pub fn new(program: &mut Program, review: &Review<'r>) -> Self {
        let Review { rules, matched, .. } = review;
        let listed = listed(rules);
        let rule_of = program.define("ruleOf", list(listed.iter().map(|(rule, _)| *rule)));
        let of_rules = list(listed.iter().map(|(_, toleration)| entry::to_json(toleration)))
            .select("t", |at, json| (matched.at(rule_of.at(at)), entry::read(json, -1, &[("rule", rule_of.at(at))])));
        let of_resources = extended_resources(review).map("name", |name| {
            let json = map([("key", name.clone()), ("operator", "Exists".into()), ("effect", "NoSchedule".into())]);
            json.bind("t", |json| entry::read(json, -1, &[("rule", rules.len().into())]))
        });
        let entries = program.define("listed", of_rules.plus(of_resources));
        let ids = program.define("listedIds", entries.map("t", |entry| entry.field("id")));

        let replacing = entries.filter("t", |entry| is_of_mode(entry, rules, OnConflict::Replace));
        let replacing = program.define("replacing", replacing);
        let is_unopposed = |entry: &Expr| {
            let is_later = |other: &Expr| other.field("rule").above(entry.field("rule"));
            let outranks = |other: &Expr| is_later(other).or(is_of_mode(entry, rules, OnConflict::Replace).not());
            replacing.exists("other", |other| same_slot(other, entry).and(outranks(other))).not()
        };
        let unopposed = program.define("unopposed", entries.filter("t", is_unopposed));
        let owners = unopposed.filter("t", |entry| is_of_mode(entry, rules, OnConflict::Replace));
        let owners = program.define("owners", owners);
        Self { rules, matched: matched.clone(), entries, ids, unopposed, owners }
    }

    /// Takes back each entry of `old` that is missing and that a rule lists.
    pub fn regain(&self, program: &mut Program, current: &Expr, old: &Expr) -> Expr {
        let present = program.define("ids", ids(current));
        let lost = old.filter("t", |it| it.field("id").is_in(&present).not().and(it.field("id").is_in(&self.ids)));
        let lost = program.define("lost", distinct_by(&lost, |entry| entry.field("id")));
        insert(program, current, &lost, &tolerations_of(self.rules))
    }

    /// Applies `removeTolerations`, sparing what `old` has for any duration.
    pub fn remove(&self, program: &mut Program, current: &Expr, old: &Expr) -> Expr {
        let named = self.rules.iter().enumerate().flat_map(|(index, rule)| {
            rule.remove_tolerations.iter().map(move |toleration| (index, entry::name(toleration)))
        });
        let (rules, names): (Vec<_>, Vec<_>) = named.unzip();
        let names = list(names).select("name", |at, name| (self.matched.at(list(rules).at(at)), name.clone()));
        let names = program.define("unwanted", names);
        let goes = |entry: &Expr| {
            let was_there = old.exists("other", |other| same(other, entry, "name"));
            all([entry.field("name").is_in(&names), entry.field("id").is_in(&self.ids).not(), was_there.not()])
        };
        program.define("afterRemoving", current.filter("t", |entry| goes(entry).not()))
    }

    /// For each key and effect that a rule owns, puts its tolerations in the place of the others.
    pub fn replace(&self, program: &mut Program, current: &Expr) -> Expr {
        if self.owners.is_empty_list() {
            return current.clone();
        }
        let own_ids = program.define("ownIds", ids(&self.owners));
        let own_slots = program.define("ownSlots", self.owners.map("own", slot));
        let is_foreign = |entry: &Expr| slot(entry).is_in(&own_slots).and(entry.field("id").is_in(&own_ids).not());
        let foreign = program.define("foreign", current.select("t", |at, entry| (is_foreign(entry), at.clone())));
        let places = |own: &Expr| foreign.filter("at", |at| same_slot(&current.at(at), own));
        let is_new = |own: &Expr| current.exists("t", |entry| same(entry, own, "id")).not();
        let arriving = self.owners.filter("own", |own| places(own).is_empty().not().and(is_new(own)));
        let arriving = program.define("arriving", distinct_by(&arriving, |entry| entry.field("id")));
        let spliced = splice(current, &arriving, &arriving.map("own", |own| places(own).at(0)));
        let replaced = spliced.filter("t", |entry| is_foreign(entry).not());
        program.define("afterReplacing", foreign.is_empty().then(current, replaced))
    }

    /// Adds what no entry covers, except what covers an entry of `old`.
    pub fn add(&self, program: &mut Program, current: &Expr, old: &Expr) -> Expr {
        let stages = stages(self.rules);
        let mut current = current.clone();
        for stage in &stages {
            let present = program.define("ids", ids(&current));
            let is_wanted = |new: &Expr| {
                let rule = new.field("rule");
                let is_in_stage = rule.at_least(stage.start).and(rule.below(stage.end)).or(stages.len() == 1);
                let has_key = current.exists("t", |entry| same(entry, new, "key"));
                all([
                    is_in_stage,
                    new.field("id").is_in(&present).not(),
                    is_of_mode(new, self.rules, OnConflict::Keep).and(has_key).not(),
                    current.exists("t", |entry| covers(entry, new)).not(),
                    old.exists("t", |entry| covers(new, entry)).not(),
                ])
            };
            let wanted = distinct_by(&self.unopposed.filter("new", is_wanted), |entry| entry.field("id"));
            let wanted = program.define("wanted", wanted);

            // Covering is transitive, so it makes no difference whether the earlier one was itself added.
            let tolerations = tolerations_of(&self.rules[stage.start..stage.end.min(self.rules.len())]);
            let covering = tolerations.iter().filter(|it| {
                is_extended_resource_covered_by(it) || tolerations.iter().any(|other| other != *it && it.covers(other))
            });
            let covering = list(covering.map(entry::name));
            let leading = wanted.select("t", |at, entry| (entry.field("name").is_in(&covering), at.clone()));
            let leading = program.define("leading", leading);
            let is_covered =
                |at: &Expr, new: &Expr| leading.exists("j", |j| j.below(at).and(covers(&wanted.at(j), new)));
            let added = match leading.is_empty_list() {
                true => wanted.clone(),
                false => wanted.select("new", |at, new| (is_covered(at, new).not(), new.clone())),
            };
            let added = program.define("added", added);
            current = insert(program, &current, &added, &tolerations);
        }
        current
    }
}

/// Whether it may cover what `extendedResources` adds.
fn is_extended_resource_covered_by(toleration: &Toleration<'_>) -> bool {
    toleration.effect.is_none() || toleration.key.is_empty()
}

pub fn ids(entries: &Expr) -> Expr {
    entries.map("t", |entry| entry.field("id"))
}

fn listed<'r>(rules: &[Rule<'r>]) -> Vec<(usize, Toleration<'r>)> {
    rules.iter().enumerate().flat_map(|(index, rule)| rule.tolerations.iter().map(move |it| (index, *it))).collect()
}

/// Each once.
fn tolerations_of<'r>(rules: &[Rule<'r>]) -> Vec<Toleration<'r>> {
    let mut all: Vec<_> = rules.iter().flat_map(|rule| &rule.tolerations).copied().collect();
    all.sort();
    all.dedup();
    all
}

fn is_of_mode(entry: &Expr, rules: &[Rule<'_>], mode: OnConflict) -> Expr {
    let is_of_it = |index: &usize| rules[*index].on_conflict == mode && !rules[*index].tolerations.is_empty();
    entry.field("rule").is_in(list((0..rules.len()).filter(is_of_it)))
}

fn slot(entry: &Expr) -> Expr {
    entry.field("key").plus(":").plus(entry.field("effect"))
}

fn same_slot(a: &Expr, b: &Expr) -> Expr {
    same(a, b, "key").and(same(a, b, "effect"))
}

/// The names of the extended resources that the Pod asks for, in order.
fn extended_resources(review: &Review<'_>) -> Expr {
    if !review.facts.settings.extended_resources {
        return empty_list();
    }
    let names = review.facts.containers(&review.pod).map("c", |container| {
        let names = review.facts.amounts(container).map("amounts", |amounts| {
            amounts.select("v", |name, amount| {
                (matching::is_extended_resource(name).and(crate::matching::is_positive(amount)), name.clone())
            })
        });
        names.bind("both", |both| both.at(0).plus(both.at(1)))
    });
    sorted_set(&flattened(&names))
}

/// Runs of rules that can add at once. A `keep` rule must see the keys that the rules before it have added.
fn stages(rules: &[Rule<'_>]) -> Vec<Range<usize>> {
    let (mut stages, mut start) = (Vec::new(), 0);
    for (index, rule) in rules.iter().enumerate().filter(|(_, rule)| rule.on_conflict == OnConflict::Keep) {
        let mut earlier = rules[start..index].iter().flat_map(|rule| &rule.tolerations);
        if earlier.any(|other| rule.tolerations.iter().any(|own| own.key == other.key)) {
            stages.push(start..index);
            start = index;
        }
    }
    // The last one takes in `extendedResources`.
    stages.push(start..rules.len() + 1);
    stages
}

/// Inserts `queue` in order, each entry last or before one that would cut it short. `possible` is what may be in it.
fn insert(program: &mut Program, current: &Expr, queue: &Expr, possible: &[Toleration<'_>]) -> Expr {
    let evicting: Vec<_> = possible.iter().filter(|it| it.applies_to(Effect::NoExecute)).collect();
    if evicting.is_empty() {
        return program.define("afterAdding", current.plus(queue));
    }
    // The place of one of these depends on where another went, so each gets a round of its own.
    let competes = |a: &Toleration<'_>| {
        evicting.iter().any(|b| a.shares_a_taint_with(b) && a.seconds_tolerated() != b.seconds_tolerated())
    };
    let competing: Vec<_> = evicting.iter().filter(|it| competes(it)).collect();
    let is_competing = |entry: &Expr| {
        let ids = competing.iter().map(|it| entry::name(it) + &it.seconds.map(|s| format!(" {s}")).unwrap_or_default());
        entry.field("id").is_in(list(ids))
    };
    let breaks = program.define("breaks", queue.select("t", |at, entry| (is_competing(entry), at.clone())));
    let may_be_number = evicting.iter().any(|it| it.value.parse::<i64>().is_ok());
    let mut current = current.clone();
    for round in 0..competing.len().max(1) {
        let is_due = |at: &Expr| {
            let before = breaks.filter("j", |j| j.below(at)).size();
            if round + 1 < competing.len() { before.is(round) } else { before.at_least(round) }
        };
        let batch = match competing.is_empty() {
            true => queue.clone(),
            false => program.define("batch", queue.select("t", |at, entry| (is_due(at), entry.clone()))),
        };
        let timed = current.select("t", |at, entry| (applies_to_no_execute(entry), at.clone()));
        let evicting = program.define("evicting", timed);
        let places = program.define("places", batch.map("new", |new| place(&current, &evicting, new, may_be_number)));
        let is_plain = places.exists("at", |at| at.below(current.size())).not();
        current = program.define("afterAdding", is_plain.then(current.plus(&batch), splice(&current, &batch, &places)));
    }
    current
}

/// The index of the entry that `new` goes before. `evicting` are the indexes of those that apply to NoExecute.
fn place(current: &Expr, evicting: &Expr, new: &Expr, may_be_number: bool) -> Expr {
    let shares_a_taint = |rival: &Expr| {
        let keys = same(rival, new, "key").or(rival.field("key").is("")).or(new.field("key").is(""));
        keys.and(new.field("operator").is("Exists").or(entry::tolerates_value(
            rival,
            &new.field("value"),
            may_be_number,
        )))
    };
    let rivals = evicting.filter("at", |at| current.at(at).bind("rival", shares_a_taint));
    let lasts = |at: &Expr| current.at(at).field("lasts");
    let before_shorter = rivals.bind("rivals", |rivals| {
        rivals.filter("at", |at| lasts(at).below(new.field("lasts"))).bind("shorter", |shorter| {
            let is_outlasted =
                rivals.exists("at", |at| at.above(shorter.at(0)).and(lasts(at).above(new.field("lasts"))));
            shorter.is_empty().or(is_outlasted).then(current.size(), call("int", [&shorter.at(0)]))
        })
    });
    applies_to_no_execute(new).then(before_shorter, current.size())
}

/// Puts each of `new` just before the entry of `current` whose index `places` gives, or last.
fn splice(current: &Expr, new: &Expr, places: &Expr) -> Expr {
    places.bind("places", |places| {
        let is_last = |index: &Expr| places.at(index).is(current.size());
        let last = new.select("t", |index, entry| (is_last(index), entry.clone()));
        places.select("at", |index, _| (is_last(index).not(), index.clone())).bind("inside", |inside| {
            let count = |test: &dyn Fn(&Expr) -> Expr| inside.filter("j", test).size();
            let own = current.select("t", |at, _| (true.into(), at.plus(count(&|j| places.at(j).above(at).not()))));
            let others = inside.map("k", |k| {
                let is_ahead =
                    |j: &Expr| places.at(j).below(places.at(k)).or(places.at(j).is(places.at(k)).and(j.below(k)));
                count(&is_ahead).plus(places.at(k))
            });
            ranked(&current.plus(inside.map("k", |k| new.at(k))), &own.plus(others)).plus(last)
        })
    })
}
