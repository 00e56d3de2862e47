//! `nodeSelector`, `requireNodes` and `preferNodes`, in CEL. Each function gives the field as CREATE would leave it.

use policy_core::model::{Requirement, Selector};
use policy_core::settings::{OnConflict, Rule};
use serde_json::{Value, json};

use super::Review;
use crate::cel::lists::{distinct_by, flattened, with_member};
use crate::cel::{Expr, Program, all, call, empty_list, empty_map, list};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// The `json` of each row whose rule matches. Of rows with the same text, only the first counts.
fn offered(review: &Review<'_>, rows: Vec<(usize, String, Value)>) -> Expr {
    let first_alike = |text: &String| rows.iter().position(|(_, other, _)| other == text);
    let row =
        |(rule, text, json): &(usize, String, Value)| json!({"rule": rule, "id": first_alike(text), "json": json});
    let matching =
        Expr::from(&rows.iter().map(row).collect::<Value>()).filter("row", |row| review.matched.at(row.field("rule")));
    distinct_by(&matching, |row| row.field("id")).map("row", |row| row.field("json"))
}

pub fn node_selector(program: &mut Program, review: &Review<'_>, requested: &Expr) -> Expr {
    // The last rule that replaces wins a key, or else the first rule.
    let (mut replacing, others): (Vec<_>, Vec<_>) =
        review.rules.iter().enumerate().partition(|(_, rule)| rule.on_conflict == OnConflict::Replace);
    replacing.reverse();
    let rows = replacing.into_iter().chain(others).flat_map(|(index, rule)| {
        let replaces = rule.on_conflict == OnConflict::Replace;
        let row = move |&(key, value): &(&str, &str)| {
            (index, key.to_owned(), json!({"key": key, "value": value, "replaces": replaces}))
        };
        rule.node_selector.iter().map(row)
    });
    let takes_effect = |offer: &Expr| offer.field("key").is_in(requested).not().or(offer.field("replaces"));
    let set = offered(review, rows.collect()).filter("offer", takes_effect);
    if set.is_empty_list() {
        return requested.clone();
    }
    let set = program.define("selected", set.to_map("offer", |offer| (offer.field("key"), offer.field("value"))));
    let keys = requested.filter("key", |key| key.is_in(&set).not()).plus(set.map("key", Expr::clone));
    program.define(
        "nodeSelector",
        keys.to_map("key", |key| (key.clone(), key.is_in(&set).then(set.at(key), requested.at(key)))),
    )
}

pub fn affinity(program: &mut Program, review: &Review<'_>, requested: &Expr) -> Expr {
    if !review.rules.iter().any(Rule::sets_affinity) {
        return requested.clone();
    }
    let facts = &review.facts;
    let of_nodes = program.define("nodeAffinity", facts.member(requested, "nodeAffinity", empty_map()));
    let required = facts.member(&of_nodes, REQUIRED, empty_map());
    let written = program.define("terms", facts.member(&required, "nodeSelectorTerms", empty_list()));
    let terms = require(program, review, &written);
    let with_terms = with_member(&of_nodes, REQUIRED, &with_member(&required, "nodeSelectorTerms", &terms));
    let narrowed = if terms == written { of_nodes.clone() } else { terms.is(&written).then(&of_nodes, with_terms) };
    let narrowed = program.define("narrowed", narrowed);

    let preferred = program.define("preferred", facts.member(&of_nodes, PREFERRED, empty_list()));
    let added = program.define("preferences", prefer(review, &preferred));
    let steered = added.is_empty().then(&narrowed, with_member(&narrowed, PREFERRED, &preferred.plus(&added)));
    let steered = program.define("steered", steered);
    program.define("affinity", steered.is(&of_nodes).then(requested, with_member(requested, "nodeAffinity", &steered)))
}

/// Rules without alternatives are taken together, up to the next rule that has them.
fn require(program: &mut Program, review: &Review<'_>, written: &Expr) -> Expr {
    let rules: Vec<_> = review.rules.iter().enumerate().filter(|(_, rule)| !rule.require_nodes.is_empty()).collect();
    let mut terms = written.clone();
    for run in rules.chunk_by(|(_, a), (_, b)| a.require_nodes.len() == 1 && b.require_nodes.len() == 1) {
        let alternatives = match run {
            [(index, rule)] if rule.require_nodes.len() > 1 => {
                let alternatives: Value = rule.require_nodes.iter().map(expressions).collect();
                review.matched.at(*index).then(&alternatives, empty_list())
            }
            _ => {
                let rows = run.iter().flat_map(|(index, rule)| {
                    rule.require_nodes[0].0.iter().map(|it| (*index, identity(it), json!(it.to_api())))
                });
                list([offered(review, rows.collect())]).filter("wanted", |wanted| wanted.is_empty().not())
            }
        };
        let alternatives = program.define("alternatives", alternatives);
        let copies = |term: &Expr| {
            let own = review.facts.member(term, "matchExpressions", empty_list());
            let fields = review.facts.member(term, "matchFields", empty_list());
            let matches_no_node = all([terms.is_empty().not(), own.is_empty(), fields.is_empty()]);
            let missing =
                alternatives.map("wanted", |wanted| wanted.filter("e", |it| contains(review, &own, it).not()));
            missing.bind("missing", |missing| {
                let narrowed = missing.map("more", |more| with_member(term, "matchExpressions", &own.plus(more)));
                matches_no_node.or(missing.exists("more", Expr::is_empty)).then(list([term]), narrowed)
            })
        };
        let narrowed = flattened(&terms.is_empty().then(list([empty_map()]), &terms).map("term", copies));
        terms = program.define("terms", alternatives.is_empty().then(&terms, narrowed));
    }
    terms
}

fn prefer(review: &Review<'_>, written: &Expr) -> Expr {
    let rules = review.rules.iter().enumerate().filter(|(_, rule)| !rule.prefer_nodes.is_empty());
    let rows = rules.map(|(index, rule)| {
        let mut identities: Vec<_> = rule.prefer_nodes.0.iter().map(identity).collect();
        identities.sort();
        identities.dedup();
        let all_as_typed: Vec<_> = rule.prefer_nodes.0.iter().map(Requirement::to_api).collect();
        (
            index,
            identities.join(","),
            json!({"weight": rule.prefer_weight, "preference": {"matchExpressions": all_as_typed}}),
        )
    });
    let includes = |list: &Expr, wanted: &Expr| wanted.exists("e", |it| contains(review, list, it).not()).not();
    offered(review, rows.collect()).filter("new", |new| {
        let wanted = new.field("preference").field("matchExpressions");
        let is_alike = |term: &Expr| {
            let own = review.facts.member(term, "matchExpressions", empty_list());
            let fields = review.facts.member(term, "matchFields", empty_list());
            all([fields.is_empty(), includes(&own, &wanted), includes(&wanted, &own)])
        };
        written.exists("old", |old| review.facts.member(old, "preference", empty_map()).bind("term", is_alike)).not()
    })
}

/// The order of values does not count.
fn contains(review: &Review<'_>, expressions: &Expr, wanted: &Expr) -> Expr {
    expressions.exists("other", |other| {
        let [a, b] = [other, wanted].map(|it| review.facts.member(it, "values", empty_list()));
        let is_same = |member| other.field_or(member, "").is(wanted.field_or(member, ""));
        all([is_same("key"), is_same("operator"), call("sets.equivalent", [&a, &b])])
    })
}

/// Each once.
fn expressions(selector: &Selector<'_>) -> Value {
    let is_first =
        |(at, it): &(usize, &Requirement<'_>)| !selector.0[..*at].iter().any(|other| identity(other) == identity(it));
    selector.0.iter().enumerate().filter(is_first).map(|(_, it)| json!(it.to_api())).collect()
}

/// Text that is the same for requirements that are.
fn identity(requirement: &Requirement<'_>) -> String {
    let mut values = requirement.values.clone();
    values.sort_unstable();
    values.dedup();
    format!("{} {} {values:?}", requirement.key, requirement.relation.as_str())
}
