//! `requireNodes` and `preferNodes`, in CEL.

use policy_core::model::{Requirement, Selector};
use serde_json::{Value, json};

use super::{FieldChange, MatchedRule, Review};
use crate::cel::lists::with_member;
use crate::cel::patch::{Operation, Patch, Plain, PlainList, item_of};
use crate::cel::{Expr, Program, all, call, empty_list, empty_map, list};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const EXPRESSIONS: &str = "matchExpressions";

pub fn field_change(program: &mut Program, review: &Review<'_>) -> Option<FieldChange> {
    if !review.rules.iter().any(|it| it.rule.sets_affinity()) {
        return None;
    }
    let (facts, path) = (&review.facts, review.pointer.plus("/spec/affinity"));
    let affinity = facts.in_spec(&review.pod, "affinity", empty_map());
    let of_nodes = program.define("nodeAffinity", facts.member(&affinity, "nodeAffinity", empty_map()));
    let required = program.define("required", facts.member(&of_nodes, REQUIRED, empty_map()));
    let preferred = program.define("preferred", facts.member(&of_nodes, PREFERRED, empty_list()));
    let terms = Terms::new(program, review, &required);
    let preferences = preferences(program, review, &preferred);

    let is_narrowed = program.define("isNarrowed", terms.narrowed.exists("term", |it| it.field("adds").is_not_empty()));
    let start = |path: &Expr, map: &Expr| Operation::add(path, &Plain::literal(&json!({}))).only_if(&map.is_empty());
    let node_path = path.plus("/nodeAffinity");
    let required_path = node_path.plus(format!("/{REQUIRED}"));
    let narrowing =
        start(&required_path, &required).followed_by(&terms.patch(&required_path.plus("/nodeSelectorTerms")));
    let patch = start(&path, &affinity)
        .followed_by(&start(&node_path, &of_nodes))
        .followed_by(&narrowing.only_if(&is_narrowed))
        .followed_by(&Patch::append(&node_path.plus(format!("/{PREFERRED}")), &preferred.is_not_empty(), &preferences));

    let with_terms = with_member(&of_nodes, REQUIRED, &with_member(&required, "nodeSelectorTerms", &terms.result()));
    let narrowed = program.define("nodeAffinityNarrowed", is_narrowed.then(with_terms, &of_nodes));
    let with_preferences =
        preferences.is_empty().then(&narrowed, with_member(&narrowed, PREFERRED, &preferred.plus(&preferences)));
    Some(FieldChange {
        patch: patch.only_if(&is_narrowed.or(preferences.is_not_empty())),
        result: program.define("affinityIfNew", with_member(&affinity, "nodeAffinity", &with_preferences)),
    })
}

/// The required terms. They are ORed, so a requirement must go into each.
struct Terms<'t> {
    review: &'t Review<'t>,
    written: Expr,
    /// The same as `written`, or a list with one empty term if `written` is empty.
    starting: Expr,
    /// For each term of the result: `from`, the index of the term that it comes from, and the expressions that it `adds`.
    narrowed: PlainList,
    can_split: bool,
}

impl<'t> Terms<'t> {
    fn new(program: &mut Program, review: &'t Review<'t>, required: &Expr) -> Self {
        let written = program.define("terms", review.facts.member(required, "nodeSelectorTerms", empty_list()));
        let starting = program.define("termsOrOne", written.is_empty().then(list([empty_map()]), &written));
        let rules: Vec<_> = review.rules.iter().filter(|it| !it.rule.require_nodes.is_empty()).collect();
        let has_one = |it: &&MatchedRule<'_>| it.rule.require_nodes.len() == 1;
        let mut terms =
            Self { review, written, starting, narrowed: PlainList::empty(), can_split: !rules.iter().all(has_one) };
        if !rules.is_empty() {
            terms.narrowed = PlainList::for_indexes(&terms.starting, |at| term(Plain::number(at), &PlainList::empty()));
        }
        // Rules without alternatives are taken together, up to the next rule that has them.
        for run in rules.chunk_by(|a, b| has_one(a) && has_one(b)) {
            let narrowed =
                if has_one(&run[0]) { terms.require_all(program, run) } else { terms.require_one_of(program, run[0]) };
            terms.narrowed = narrowed.named(program, "narrowedTerms");
        }
        terms
    }

    fn written_in(&self, term: &Expr) -> Expr {
        self.review.facts.member(&self.starting.at(term.field("from")), EXPRESSIONS, empty_list())
    }

    /// An empty term matches no node. It must stay empty, or it would begin to match nodes.
    fn matches_no_node(&self, term: &Expr) -> Expr {
        let fields = self.review.facts.member(&self.starting.at(term.field("from")), "matchFields", empty_list());
        all([self.written.is_not_empty(), self.written_in(term).is_empty(), fields.is_empty()])
    }

    fn missing_in(&self, term: &Expr, wanted: &PlainList) -> PlainList {
        wanted.keep("e", |it| contains(self.review, &self.written_in(term).plus(term.field("adds")), it).not())
    }

    fn require_all(&self, program: &mut Program, rules: &[&MatchedRule<'_>]) -> PlainList {
        let rows =
            |it: &MatchedRule<'_>| distinct(&it.rule.require_nodes[0]).map(|it| (identity(it), to_json(it))).collect();
        let wanted = first_of_each(program, rules, "_requireNodes", rows).named(program, "requirements");
        self.narrowed.each("term", |it| {
            let more = self.missing_in(it, &wanted).only_if(&self.matches_no_node(it).not());
            term(it.member("from"), &it.list_in("adds").followed_by(&more))
        })
    }

    fn require_one_of(&self, program: &mut Program, rule: &MatchedRule<'_>) -> PlainList {
        let alternatives = rule.rule.require_nodes.iter().map(|it| distinct(it).map(to_json).collect());
        let alternatives = rule.part(program, "_requireNodes", &PlainList::literal(alternatives));
        let copies = |it: &Plain| {
            alternatives.each_list("wanted", |wanted| (&self.missing_in(it, wanted)).into()).once(
                "missing",
                |missing| {
                    let stays =
                        missing.is_empty().or(self.matches_no_node(it)).or(missing.exists("more", Expr::is_empty));
                    let copies = missing
                        .each_list("more", |more| term(it.member("from"), &it.list_in("adds").followed_by(more)));
                    PlainList::choose(&stays, &PlainList::of([it.clone()]), &copies)
                },
            )
        };
        self.narrowed.flat_map("term", copies)
    }

    fn result(&self) -> Expr {
        self.narrowed.map("term", |it| {
            let (own, adds) = (self.starting.at(it.field("from")), it.field("adds"));
            adds.is_empty().then(&own, with_member(&own, EXPRESSIONS, &self.written_in(it).plus(adds)))
        })
    }

    fn patch(&self, path: &Expr) -> Patch {
        let new = self.narrowed.each("term", |it| Plain::map([(EXPRESSIONS, it.member("adds"))]));
        // If a term splits, all terms are copied to the end in their new order, and then the originals are removed.
        let copies = Patch::for_each(&self.narrowed, "term", |it| {
            Operation::copy(item_of(path, &it.field("from")), path.plus("/-"))
        });
        let splitting =
            copies.followed_by(&Patch::repeated(&self.written, "term", |_| Operation::remove(path.plus("/0"))));
        let adding = Patch::for_some(&self.narrowed, "term", |at, it| {
            let own = PlainList::made_from(&self.written_in(it), "e", |it| Plain::copy_of(it, true));
            let all = own.followed_by(&it.list_in("adds"));
            (
                it.field("adds").is_not_empty(),
                Operation::add(item_of(path, at).plus(format!("/{EXPRESSIONS}")), &(&all).into()),
            )
        });
        let splits = self.narrowed.size().above(self.written.size()).and(self.can_split);
        let by_index = splitting.only_if(&splits).followed_by(&adding);
        Patch::choose(&self.written.is_empty(), &Operation::add(path, &(&new).into()).into(), &by_index)
    }
}

fn term(from: Plain, adds: &PlainList) -> Plain {
    Plain::map([("from", from), ("adds", adds.into())])
}

fn preferences(program: &mut Program, review: &Review<'_>, written: &Expr) -> PlainList {
    let rules: Vec<_> = review.rules.iter().filter(|it| !it.rule.prefer_nodes.is_empty()).collect();
    let offered = first_of_each(program, &rules, "_preferNodes", |MatchedRule { rule, .. }| {
        let mut identities: Vec<_> = distinct(&rule.prefer_nodes).map(identity).collect();
        identities.sort();
        let as_typed: Value = rule.prefer_nodes.0.iter().map(to_json).collect();
        vec![(identities.join(","), json!({"weight": rule.prefer_weight, "preference": {EXPRESSIONS: as_typed}}))]
    });
    let includes = |list: &Expr, wanted: &Expr| wanted.all("e", |it| contains(review, list, it));
    let is_new = |new: &Expr| {
        let wanted = new.field("preference").field(EXPRESSIONS);
        let is_alike = |term: Expr| {
            let own = review.facts.member(&term, EXPRESSIONS, empty_list());
            let fields = review.facts.member(&term, "matchFields", empty_list());
            all([fields.is_empty(), includes(&own, &wanted), includes(&wanted, &own)])
        };
        written.exists("old", |old| is_alike(review.facts.member(old, "preference", empty_map()))).not()
    };
    offered.keep("new", is_new).named(program, "preferences")
}

/// The values of the matching rules. `rows` returns each value with an identity. Only the first value of each identity
/// is kept.
fn first_of_each(
    program: &mut Program,
    rules: &[&MatchedRule<'_>],
    suffix: &str,
    rows: impl Fn(&MatchedRule<'_>) -> Vec<(String, Value)>,
) -> PlainList {
    let texts: Vec<_> = rules.iter().flat_map(|it| rows(it)).map(|(text, _)| text).collect();
    let first_with = |text: &String| texts.iter().position(|other| other == text);
    let has_repeats = texts.iter().enumerate().any(|(at, text)| first_with(text) != Some(at));
    let value = |(text, value)| if has_repeats { json!({"id": first_with(&text), "value": value}) } else { value };
    let parts = rules.iter().map(|it| it.part(program, suffix, &PlainList::literal(rows(it).into_iter().map(value))));
    let all = PlainList::joined(parts);
    if has_repeats { all.distinct_by(|row| row.field("id")).each("row", |row| row.member("value")) } else { all }
}

/// Whether `expressions` contains `wanted`. The order of an expression's values does not matter.
fn contains(review: &Review<'_>, expressions: &Expr, wanted: &Expr) -> Expr {
    expressions.exists("other", |other| {
        // The type checker treats an expression without values as a map of strings.
        let [a, b] = [other, wanted].map(|it| review.facts.member(&call("dyn", [it]), "values", empty_list()));
        let is_same = |member| other.field_or(member, "").is(wanted.field_or(member, ""));
        all([is_same("key"), is_same("operator"), call("sets.equivalent", [&a, &b])])
    })
}

fn to_json(requirement: &Requirement<'_>) -> Value {
    json!(requirement.to_api())
}

fn distinct<'s>(selector: &'s Selector<'s>) -> impl Iterator<Item = &'s Requirement<'s>> {
    let is_first =
        |(at, it): &(usize, &Requirement<'_>)| !selector.0[..*at].iter().any(|other| identity(other) == identity(it));
    selector.0.iter().enumerate().filter(is_first).map(|(_, it)| it)
}

/// A string that is equal for equivalent requirements.
fn identity(requirement: &Requirement<'_>) -> String {
    let mut values = requirement.values.clone();
    values.sort_unstable();
    values.dedup();
    format!("{} {} {values:?}", requirement.key, requirement.relation.as_str())
}
