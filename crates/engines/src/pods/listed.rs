//! The tolerations that the matching rules list, and which of them each rule may add.

use std::ops::Range;

use policy_core::model::{Effect, Toleration, quantity};
use policy_core::settings::OnConflict;

use super::toleration_expr::{self, TolerationExpr};
use super::{MatchedRule, Review, matching};
use crate::cel::lists::{flattened, sorted_set};
use crate::cel::patch::PlainList;
use crate::cel::{Expr, Program, list};
use crate::matching::is_positive;

/// A placeholder for every toleration that `extendedResources` can add.
const FOR_A_RESOURCE: Toleration<'static> = Toleration::exists("*/*", Some(Effect::NoSchedule));

/// A rule, or `extendedResources`.
pub struct TolerationSource<'r> {
    pub on_conflict: OnConflict,
    pub possible: Vec<Toleration<'r>>,
    /// The source's tolerations. The list is empty if the rule does not match.
    pub listed: PlainList,
    /// The tolerations of `listed` whose key and effect no other rule owns.
    pub not_overridden: PlainList,
}

pub struct Listed<'r> {
    pub sources: Vec<TolerationSource<'r>>,
    pub all: PlainList,
    pub possible: Vec<Toleration<'r>>,
}

impl<'r> Listed<'r> {
    pub fn new(program: &mut Program, review: &Review<'r>, has_resources: bool) -> Self {
        let source = |on_conflict, possible, listed: PlainList| TolerationSource {
            on_conflict,
            possible,
            not_overridden: listed.clone(),
            listed,
        };
        let of_rule = |it: &MatchedRule<'r>| {
            let listed = it.part(program, "", &toleration_expr::literals(&it.rule.tolerations));
            source(it.rule.on_conflict, it.rule.tolerations.clone(), listed)
        };
        let mut sources: Vec<_> =
            review.rules.iter().filter(|it| !it.rule.tolerations.is_empty()).map(of_rule).collect();
        if has_resources {
            let listed = PlainList::made_from(&extended_resources(review), "name", toleration_expr::for_resource);
            sources.push(source(OnConflict::Extend, vec![FOR_A_RESOURCE], listed.named(program, "forResources")));
        }
        let all = PlainList::joined(sources.iter().map(|it| it.listed.clone())).named(program, "listed");
        drop_overridden(program, &mut sources);
        Self { all, possible: possible_of(&sources), sources }
    }

    /// The tolerations of the `replace` rules, for each key and effect that they own.
    pub fn owners(&self) -> (PlainList, Vec<Toleration<'r>>) {
        let replacing = || self.sources.iter().filter(|it| it.on_conflict == OnConflict::Replace);
        (PlainList::joined(replacing().map(|it| it.not_overridden.clone())), possible_of(replacing()))
    }

    /// Ranges of `sources` that can be added in one step. A `keep` rule must see the keys that earlier rules have added.
    pub fn stages(&self) -> Vec<Range<usize>> {
        let (mut stages, mut start) = (Vec::new(), 0);
        for (index, source) in self.sources.iter().enumerate().filter(|(_, it)| it.on_conflict == OnConflict::Keep) {
            let mut earlier = self.sources[start..index].iter().flat_map(|it| &it.possible);
            if earlier.any(|other| source.possible.iter().any(|own| own.key == other.key)) {
                stages.push(start..index);
                start = index;
            }
        }
        stages.push(start..self.sources.len());
        stages
    }
}

/// Every toleration that the sources can add, without duplicates.
pub fn possible_of<'g, 'r: 'g>(sources: impl IntoIterator<Item = &'g TolerationSource<'r>>) -> Vec<Toleration<'r>> {
    let mut all: Vec<_> = sources.into_iter().flat_map(|it| &it.possible).copied().collect();
    all.sort();
    all.dedup();
    all
}

/// Returns `later`. If `later` is the placeholder and `earlier` is for an extended resource, `later` gets that key.
fn resolve_placeholder<'t>(earlier: &Toleration<'t>, later: &Toleration<'t>) -> Toleration<'t> {
    let takes_its_key = *later == FOR_A_RESOURCE && quantity::is_extended(earlier.key);
    Toleration { key: if takes_its_key { earlier.key } else { later.key }, ..*later }
}

/// Whether two sources list the same toleration.
pub fn has_copies(sources: &[TolerationSource<'_>]) -> bool {
    possible_of(sources).len() < sources.iter().map(|source| possible_of([source]).len()).sum()
}

/// The keys of the tolerations that could cover a different, later toleration of `sources`.
pub fn covering_keys<'r>(sources: &[TolerationSource<'r>]) -> Vec<&'r str> {
    let all: Vec<_> = sources.iter().flat_map(|it| &it.possible).collect();
    let covers_one = |(at, it): &(usize, &&Toleration<'r>)| {
        all[at + 1..].iter().any(|later| later != *it && it.covers(&resolve_placeholder(it, later)))
    };
    let mut keys: Vec<_> = all.iter().enumerate().filter(covers_one).map(|(_, it)| it.key).collect();
    keys.sort_unstable();
    keys.dedup();
    keys
}

/// The last matching `replace` rule owns a key and effect. CEL is generated only if two rules name the same key and
/// effect.
fn drop_overridden(program: &mut Program, sources: &mut [TolerationSource<'_>]) {
    let overrides = |owner: usize, other: usize| {
        let same_key_and_effect =
            |a: &Toleration<'_>, b: &Toleration<'_>| (a.key, a.effect) == (resolve_placeholder(a, b).key, b.effect);
        sources[owner].on_conflict == OnConflict::Replace
            && (owner > other || sources[other].on_conflict != OnConflict::Replace)
            && sources[owner].possible.iter().any(|a| sources[other].possible.iter().any(|b| same_key_and_effect(a, b)))
    };
    let indexes = || 0..sources.len();
    let owners: Vec<_> = indexes().filter(|&owner| indexes().any(|other| overrides(owner, other))).collect();
    let overridden: Vec<_> = indexes().filter(|&other| owners.iter().any(|&owner| overrides(owner, other))).collect();
    let possible = possible_of(owners.iter().map(|&owner| &sources[owner]));
    let rivals = program.define("listedByReplacingRule", list(owners.iter().map(|&owner| &sources[owner].listed)));
    for index in overridden {
        let source = &mut sources[index];
        let first = owners.iter().filter(|&&owner| owner <= index && source.on_conflict == OnConflict::Replace).count();
        let is_owned = |new: &Expr| {
            let new = TolerationExpr::one_of(new, &source.possible);
            let owns =
                |rule: &Expr| rule.exists("t", |it| TolerationExpr::one_of(it, &possible).has_key_and_effect_of(new));
            rivals.exists_from(first, "rule", owns)
        };
        source.not_overridden = source.listed.keep("new", |new| is_owned(new).not());
    }
}

/// The names of the extended resources that the Pod asks for, in order.
fn extended_resources(review: &Review<'_>) -> Expr {
    let names = review.facts.containers(&review.pod).map("c", |container| {
        let [requests, limits] = review.facts.amounts(container).map(|amounts| {
            amounts.filter("name", |name| matching::is_extended_resource(name).and(is_positive(&amounts.at(name))))
        });
        requests.plus(limits)
    });
    sorted_set(&flattened(&names))
}
