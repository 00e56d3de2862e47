//! What rules do to a list of tolerations, in CEL.
//!
//! `core` handles one toleration after another, but CEL has no fold. So each step here handles all tolerations at once.
//! A step that the settings can never need generates no CEL.

use std::ops::Range;

use policy_core::model::{Effect, Operator, Toleration, WorkloadKind};
use policy_core::settings::OnConflict;

use super::eviction_order::{insert, splice};
use super::listed::{Listed, covering_keys, has_copies, possible_of};
use super::toleration_expr::{self, TolerationExpr};
use super::{Review, filter};
use crate::cel::lists::index_of;
use crate::cel::patch::{Operation, Patch, Plain, PlainList, item_of};
use crate::cel::{Expr, Program, all, call, list};
use crate::matching::is_create;

/// Above this many listed tolerations, it is cheaper to look for an exact copy before looking for a covering
/// toleration.
const MANY: usize = 20;

/// The request's tolerations after some steps.
#[derive(Clone, PartialEq)]
pub struct Tolerations {
    pub all: PlainList,
    /// The tolerations after the request's own. `None` once a step has done more than append.
    appended: Option<PlainList>,
}

impl Tolerations {
    pub fn rearranged(all: PlainList) -> Self {
        Self { all, appended: None }
    }

    pub fn followed_by(&self, more: &PlainList) -> Self {
        Self { all: self.all.followed_by(more), appended: self.appended.as_ref().map(|it| it.followed_by(more)) }
    }

    fn choose(test: &Expr, yes: &Self, no: &Self) -> Self {
        let appended =
            yes.appended.as_ref().zip(no.appended.as_ref()).map(|(yes, no)| PlainList::choose(test, yes, no));
        Self { all: PlainList::choose(test, &yes.all, &no.all), appended }
    }

    /// A list that was only appended to gets no variable, because a short concatenation is easier to read.
    fn named(self, program: &mut Program, name: &str) -> Self {
        if self.appended.is_some() { self } else { Self::rearranged(self.all.named(program, name)) }
    }
}

/// The patch for the tolerations, on CREATE and on UPDATE.
pub fn patch(program: &mut Program, review: &Review<'_>) -> Patch {
    let listed = Listed::new(program, review, review.facts.settings.extended_resources);
    let steps = Steps::new(program, review, listed);
    let (old, none) = (&review.old_tolerations, &PlainList::empty());
    let requested = Tolerations { all: review.tolerations.clone(), appended: Some(PlainList::empty()) };
    let is_pod = review.class == WorkloadKind::Pod;
    let lost = if is_pod { steps.lost(program) } else { PlainList::empty() };
    let restored = insert(program, "lost", &requested, (&lost, &steps.listed.possible));

    // No toleration is removed from a DaemonSet's Pod.
    let is_daemon_pod = review.facts.is_daemon().and(is_pod);
    let replaced = steps.replace(program, steps.remove(&restored, none));
    let replaced = steps.shorten_defaults(program, replaced);
    let cleared = Tolerations::choose(&is_daemon_pod, &restored, &replaced).named(program, "cleared");
    let (result, created);
    if is_pod {
        let settled = Tolerations::choose(&is_daemon_pod, &restored, &steps.remove(&restored, old));
        let before = Tolerations::choose(&is_create().and(steps.replaces()), &cleared, &settled).named(program, "kept");
        let may_gain = is_create().or(filter::is_pending());
        result = Tolerations::choose(&may_gain, &steps.add(program, "missing", &before, old), &before);
        created = steps.add(program, "missingIfNew", &cleared, none);
    } else {
        created = steps.add(program, "missing", &cleared, none);
        result = created.clone();
    }
    let changes = steps.patch_for(program, &result);
    if review.is_template_mutable() || created == requested {
        return changes;
    }
    // A manifest that is applied again lacks the tolerations that CREATE added. The API server would refuse to remove
    // them.
    let is_old = |tolerations: &PlainList| call("sets.equivalent", [tolerations, old]);
    let differs = match is_pod && !steps.can_remove() {
        true => lost.is_not_empty(),
        false => review.has_old_pod.and(is_old(&review.tolerations).not()),
    };
    let restores_old = differs.and(is_old(&created.all));
    Patch::choose(&restores_old, &steps.restore_old(), &changes.only_if(&is_create().or(is_pod)))
}

/// The request's tolerations after `removeTolerations` and `onConflict: replace`.
pub fn left_by_rules<'r>(program: &mut Program, review: &'r Review<'r>, listed: Listed<'r>) -> PlainList {
    let steps = Steps::new(program, review, listed);
    let requested = Tolerations::rearranged(review.tolerations.clone());
    steps.replace(program, steps.remove(&requested, &PlainList::empty())).all
}

struct Steps<'s> {
    review: &'s Review<'s>,
    listed: Listed<'s>,
    /// The `removeTolerations` of the matching rules, and every value that this list can contain.
    unwanted: (PlainList, Vec<Toleration<'s>>),
    path: Expr,
}

impl<'s> Steps<'s> {
    fn new(program: &mut Program, review: &'s Review<'s>, listed: Listed<'s>) -> Self {
        let parts = review
            .rules
            .iter()
            .map(|it| it.part(program, "_removes", &toleration_expr::literals(&it.rule.remove_tolerations)));
        let unwanted = PlainList::joined(parts.collect::<Vec<_>>()).named(program, "unwanted");
        let possible = review.rules.iter().flat_map(|it| it.rule.remove_tolerations.clone()).collect();
        Self { review, listed, unwanted: (unwanted, possible), path: review.pointer.plus("/spec/tolerations") }
    }

    fn has_owners(&self) -> bool {
        self.listed.sources.iter().any(|it| it.on_conflict == OnConflict::Replace)
    }

    /// The tolerations that could take the place of this default. A `replace` rule has removed the default already.
    fn shorter_than(&self, default: &Toleration<'_>) -> Vec<Toleration<'s>> {
        let mut shorter = possible_of(self.listed.sources.iter().filter(|it| it.on_conflict != OnConflict::Replace));
        shorter.retain(|it| self.review.class == WorkloadKind::Pod && it.default_that_it_shortens() == Some(default));
        shorter
    }

    fn replaces(&self) -> bool {
        self.has_owners() || Toleration::DEFAULTS.iter().any(|default| !self.shorter_than(default).is_empty())
    }

    fn can_remove(&self) -> bool {
        self.replaces() || !self.unwanted.0.is_empty_list()
    }

    /// The entries of the old Pod that the request lacks, and that a rule lists.
    fn lost(&self, program: &mut Program) -> PlainList {
        let Review { tolerations, old_tolerations: old, .. } = self.review;
        let is_lost = |at: &Expr, it: &Expr| {
            all([it.is_in(&self.listed.all), it.is_in(tolerations).not(), index_of(old, it).is(at)])
        };
        old.keep_at("t", is_lost).named(program, "lost")
    }

    /// Applies `removeTolerations`. A toleration is kept if `old` has it, with any duration.
    fn remove(&self, current: &Tolerations, old: &PlainList) -> Tolerations {
        let (unwanted, possible) = &self.unwanted;
        if unwanted.is_empty_list() {
            return current.clone();
        }
        let is_removed = |it: &Expr| {
            all([
                unwanted.exists("named", |named| {
                    TolerationExpr::one_of(named, possible).equals_ignoring_duration(TolerationExpr::any(it))
                }),
                it.is_in(&self.listed.all).not(),
                old.exists("old", |old| TolerationExpr::any(old).equals_ignoring_duration(TolerationExpr::any(it)))
                    .not(),
            ])
        };
        Tolerations::rearranged(current.all.keep("t", |it| is_removed(it).not()))
    }

    /// For each key and effect that a `replace` rule owns, replaces the existing tolerations with those of the rule.
    fn replace(&self, program: &mut Program, current: Tolerations) -> Tolerations {
        if !self.has_owners() {
            return current;
        }
        let ((owners, possible), current) = (self.listed.owners(), current.all.named(program, "beforeReplacing"));
        let owners = owners.named(program, "replacing");
        let replaces = |own: &Expr, it: &Expr| {
            TolerationExpr::one_of(own, &possible).has_key_and_effect_of(TolerationExpr::any(it))
        };
        let is_replaced = |it: &Expr| it.is_in(&owners).not().and(owners.exists("own", |own| replaces(own, it)));
        let replaced = program.define("replacedAt", current.select("t", |at, it| (is_replaced(it), at.clone())));
        let positions = |own: &Expr| replaced.filter("at", |at| replaces(own, &current.at(at)));
        let replacements = owners.keep("own", |own| positions(own).is_not_empty().and(own.is_in(&current).not()));
        let replacements = replacements.named(program, "replacements");
        let positions = program.define("replacementPlaces", replacements.map("own", |own| positions(own).at(0)));
        let gone = current.picked(&replaced).named(program, "replaced");
        let result = splice(&current, &replacements, &positions).keep("t", |it| it.is_in(&gone).not());
        Tolerations::rearranged(PlainList::choose(&replaced.is_empty(), &current, &result))
    }

    /// Puts a rule's shorter time in the place of each of Kubernetes' defaults. A default that a rule lists is kept.
    fn shorten_defaults(&self, program: &mut Program, mut current: Tolerations) -> Tolerations {
        for default in &Toleration::DEFAULTS {
            let possible = self.shorter_than(default);
            if possible.is_empty() {
                continue;
            }
            let (before, listed) = (current.all.named(program, "beforeShortening"), &self.listed.all);
            let is_listed = self.listed.possible.contains(default);
            let default = toleration_expr::literal(default);
            let shorter = listed
                .keep("t", |it| it.is_in(&toleration_expr::literals(&possible)).or(possible == self.listed.possible));
            let shorter = shorter.only_if(&default.is_in(listed).and(is_listed).not()).named(program, "shorter");
            let kept = before.keep("t", |it| it.is(&default).and(shorter.at(0).is_in(&before)).not());
            let result =
                kept.each("t", |it| Plain::choose(&it.is(&default), &Plain::copy_of(&shorter.at(0), false), it));
            current = Tolerations::rearranged(PlainList::choose(&shorter.is_empty(), &before, &result));
        }
        current
    }

    /// Whether `entry` is one of Kubernetes' defaults, or a shorter time that no earlier stage lists. A `keep` rule
    /// does not yield to those.
    fn stands_for_a_default(&self, entry: &Expr, stage: &Range<usize>) -> Expr {
        let (Listed { sources, possible, .. }, review) = (&self.listed, self.review);
        let is_named = |key| sources[stage.clone()].iter().flat_map(|it| &it.possible).any(|it| it.key == key);
        let defaults: Vec<_> = Toleration::DEFAULTS.into_iter().filter(|it| is_named(it.key)).collect();
        if review.class != WorkloadKind::Pod || defaults.is_empty() {
            return false.into();
        }
        let shorter: Vec<_> = possible.iter().filter(|it| it.default_that_it_shortens().is_some()).copied().collect();
        let earlier = sources[..stage.start].iter().map(|it| it.listed.clone());
        let had =
            PlainList::joined([review.tolerations.clone(), review.old_tolerations.clone()].into_iter().chain(earlier));
        let is_put_in = entry.is_in(&toleration_expr::literals(&shorter)).and(entry.is_in(&had).not());
        entry.is_in(&toleration_expr::literals(&defaults)).or(is_put_in)
    }

    /// Adds each listed toleration that no existing one covers, unless it covers a toleration of `old`. `name` is the
    /// prefix of the variables.
    fn add(&self, program: &mut Program, name: &str, current: &Tolerations, old: &PlainList) -> Tolerations {
        let mut current = current.clone();
        for stage in self.listed.stages() {
            let (sources, present) = (&self.listed.sources[stage.clone()], &current.all);
            let possible = &possible_of(sources);
            let is_kept = |new: &Expr| {
                present.exists("t", |it| {
                    let is_default = self.stands_for_a_default(it, &stage);
                    TolerationExpr::any(it).key().is(TolerationExpr::one_of(new, possible).key()).and(is_default.not())
                })
            };
            let runs =
                sources.chunk_by(|a, b| (a.on_conflict == OnConflict::Keep) == (b.on_conflict == OnConflict::Keep));
            let offered = PlainList::joined(runs.map(|run| {
                let keeps = run[0].on_conflict == OnConflict::Keep;
                PlainList::joined(run.iter().map(|it| it.not_overridden.clone()))
                    .keep("new", |new| is_kept(new).and(keeps).not())
            }));
            // The check against `old` is needless for a toleration that covers only itself: if `old` has it, it is
            // already restored.
            let covers_others = possible.iter().any(|it| !covers_only_itself(it));
            let is_missing = |expr: &Expr| {
                let new = TolerationExpr::one_of(expr, possible);
                all([
                    expr.is_in(present).and(possible.len() > MANY).not(),
                    present.exists("t", |it| TolerationExpr::any(it).covers(new)).not(),
                    old.exists("t", |it| new.covers(TolerationExpr::any(it))).and(covers_others).not(),
                ])
            };
            let mut offered = offered.named(program, "offered");
            if has_copies(sources) {
                offered = offered.keep_at("t", |at, it| index_of(&offered, it).is(at)).named(program, "offeredOnce");
            }
            let missing = offered.keep("new", is_missing).named(program, name);
            let added = without_covered(program, name, &missing, possible, &covering_keys(sources));
            current = insert(program, name, &current, (&added, possible));
        }
        current
    }

    /// Unchanged tolerations are not written again, because a patch cannot carry a number of more than 53 bits.
    fn patch_for(&self, program: &mut Program, result: &Tolerations) -> Patch {
        let (requested, path) = (&self.review.tolerations, &self.path);
        if let Some(appended) = &result.appended {
            let added = self.with_old_spelling(appended).named(program, "added");
            return Patch::append(path, &requested.is_not_empty(), &added);
        }
        let result = result.all.named(program, "result");
        let written = self.with_old_spelling(&result).named(program, "resultToWrite");
        let removals = Patch::remove_items(path, requested, |it| it.is_in(&result).not().and(self.can_remove()));
        let additions = Patch::for_some(&written, "t", |at, it| {
            (result.at(at).is_in(requested).not(), Operation::add(item_of(path, at), it))
        });
        let whole = Operation::add(path, &(&written).into()).only_if(&result.is_not_empty());
        let by_index = Patch::choose(
            &self.removes_field(&result),
            &Operation::remove(path).into(),
            &removals.followed_by(&additions),
        );
        Patch::choose(&requested.is_empty(), &whole, &by_index)
    }

    /// Whether the patch must remove the field. Only a custom resource needs that: a built-in kind drops an empty list.
    fn removes_field(&self, result: &PlainList) -> Expr {
        result.is_empty().and(self.review.facts.may_have_nulls && self.can_remove())
    }

    /// Copies the old Pod's spelling. To the API server, a toleration without an operator differs from one with
    /// `Equal`.
    fn with_old_spelling(&self, tolerations: &PlainList) -> PlainList {
        let (Review { old_tolerations: old, class, .. }, old_written) = (self.review, self.old_written());
        if *class != WorkloadKind::Pod || self.listed.possible.iter().all(|it| it.operator != Operator::Equal) {
            return tolerations.clone();
        }
        tolerations.each("t", |it| {
            Plain::choose(&it.is_in(old), &Plain::copy_of(&old_written.at(index_of(old, it)), false), it)
        })
    }

    /// The old tolerations as they were written. Unless a rule removes tolerations, a Pod's old list is read only when
    /// it has entries, so the expression needs no default.
    fn old_written(&self) -> Expr {
        match self.review.class == WorkloadKind::Pod && !self.can_remove() {
            true => self.review.old_pod.field("spec").field("tolerations"),
            false => self.review.old_written.clone(),
        }
    }

    fn restore_old(&self) -> Patch {
        let copies = PlainList::made_from(&self.old_written(), "t", |it| Plain::copy_of(it, false));
        let written = Operation::add(&self.path, &(&copies).into()).into();
        Patch::choose(
            &self.removes_field(&self.review.old_tolerations),
            &Operation::remove(&self.path).into(),
            &written,
        )
    }
}

fn covers_only_itself(toleration: &Toleration<'_>) -> bool {
    toleration.operator != Operator::Exists && !toleration.applies_to(Effect::NoExecute)
}

/// Leaves out each toleration that an earlier one covers. Only those with one of `keys` can cover another.
///
/// Covering is transitive, so it does not matter whether the earlier toleration is itself left out.
fn without_covered(
    program: &mut Program,
    name: &str,
    all: &PlainList,
    possible: &[Toleration<'_>],
    keys: &[&str],
) -> PlainList {
    if keys.is_empty() {
        return all.clone();
    }
    let may_cover = |it: &Expr| TolerationExpr::one_of(it, possible).key().is_in(list(keys.iter().copied()));
    let leading = program.define(&format!("{name}CoveringAt"), all.select("t", |at, it| (may_cover(it), at.clone())));
    let is_covered = |at: &Expr, new: &Expr| {
        leading.exists("j", |j| {
            j.below(at).and(TolerationExpr::one_of(&all.at(j), possible).covers(TolerationExpr::one_of(new, possible)))
        })
    };
    all.keep_at("new", |at, new| is_covered(at, new).not()).named(program, &format!("{name}Uncovered"))
}
