//! The position of a new toleration. It is not always last, because the first match decides when a Pod is evicted.

use policy_core::model::{Effect, Toleration};

use super::toleration_expr::{self, TolerationExpr};
use super::tolerations::Tolerations;
use crate::cel::lists::order_of;
use crate::cel::patch::PlainList;
use crate::cel::{Expr, Program, call};

/// Inserts each toleration of `queue`: last, or before a toleration that would cause an earlier eviction. `possible`
/// lists every value that `queue` can contain.
///
/// `name` is the prefix of the variables.
pub fn insert(
    program: &mut Program,
    name: &str,
    current: &Tolerations,
    (queue, possible): (&PlainList, &[Toleration<'_>]),
) -> Tolerations {
    let evicting: Vec<_> = possible.iter().filter(|it| it.applies_to(Effect::NoExecute)).copied().collect();
    if evicting.is_empty() || queue.is_empty_list() {
        return current.followed_by(queue);
    }
    // The position of a competing toleration depends on the previous insertions. CEL has no fold, so each gets its own
    // round.
    let competes = |a: &Toleration<'_>| {
        evicting.iter().any(|b| a.shares_a_taint_with(b) && a.seconds_tolerated() != b.seconds_tolerated())
    };
    let competing: Vec<_> = evicting.iter().copied().filter(competes).collect();
    let breaks = queue.select("t", |at, entry| (entry.is_in(&toleration_expr::literals(&competing)), at.clone()));
    let breaks = program.define(&format!("{name}CompetingAt"), breaks);
    let mut current = current.all.clone();
    for round in 0..competing.len().max(1) {
        let is_due = |at: &Expr, _: &Expr| {
            let before = breaks.filter("j", |j| j.below(at)).size();
            if round + 1 < competing.len() { before.is(round) } else { before.at_least(round) }
        };
        let batch = match competing.is_empty() {
            true => queue.clone(),
            false => queue.keep_at("t", is_due).named(program, &format!("{name}InRound")),
        };
        let rivals = current.select("t", |at, entry| (TolerationExpr::any(entry).applies_to_no_execute(), at.clone()));
        let rivals = program.define(&format!("{name}RivalsAt"), rivals);
        let positions = batch.map("new", |new| {
            let applies = TolerationExpr::one_of(new, possible).applies_to_no_execute();
            applies.then(position(&current, &rivals, TolerationExpr::one_of(new, &evicting)), current.size())
        });
        let positions = program.define(&format!("{name}Places"), positions);
        let is_inside = positions.exists("at", |at| at.below(current.size()));
        current = PlainList::choose(&is_inside, &splice(&current, &batch, &positions), &current.followed_by(&batch))
            .named(program, &format!("{name}Inserted"));
    }
    Tolerations::rearranged(current)
}

/// The index at which to insert `new`. `evicting` has the indexes of the tolerations that apply to NoExecute.
fn position(current: &Expr, evicting: &Expr, new: TolerationExpr<'_>) -> Expr {
    let rivals = evicting.filter("at", |at| TolerationExpr::any(&current.at(at)).shares_a_taint_with(new));
    rivals.bind("rivals", |rivals| {
        let is_shorter = |at: &Expr| TolerationExpr::any(&current.at(at)).lasts_as_long_as(new).not();
        let is_longer = |at: &Expr| new.lasts_as_long_as(TolerationExpr::any(&current.at(at))).not();
        rivals.filter("at", is_shorter).bind("shorter", |shorter| {
            let is_outlasted = rivals.exists("at", |at| at.above(shorter.at(0)).and(is_longer(at)));
            shorter.is_empty().or(is_outlasted).then(current.size(), call("int", [&shorter.at(0)]))
        })
    })
}

/// Inserts each item of `new` into `current`, at the matching index from `positions`. That index may be the end.
pub fn splice(current: &PlainList, new: &PlainList, positions: &Expr) -> PlainList {
    let is_last = |index: &Expr| positions.at(index).is(current.size());
    let inside = positions.select("at", |index, _| (is_last(index).not(), index.clone()));
    let ranks = inside.bind("inside", |inside| {
        let count = |test: &dyn Fn(&Expr) -> Expr| inside.filter("j", test).size();
        let own = current.select("t", |at, _| (true.into(), at.plus(count(&|j| positions.at(j).above(at).not()))));
        own.plus(inside.map("k", |k| {
            let is_ahead = |j: &Expr| {
                positions.at(j).below(positions.at(k)).or(positions.at(j).is(positions.at(k)).and(j.below(k)))
            };
            count(&is_ahead).plus(positions.at(k))
        }))
    });
    let unsorted = current.followed_by(&new.keep_at("t", |index, _| is_last(index).not()));
    unsorted.picked(&order_of(&ranks)).followed_by(&new.keep_at("t", |index, _| is_last(index)))
}
