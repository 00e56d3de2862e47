//! `requireNodes` and `preferNodes`, written into node affinity.

use k8s_openapi::api::core::v1::{NodeSelectorTerm, PreferredSchedulingTerm};

use super::Context;
use super::placement::SteeringField;
use crate::decision::{Action, Change};
use crate::json::{Edit, Json};
use crate::model::{Budget, Relation, Requirement, Selector, Unreadable, unreadable};
use crate::settings::Rule;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
/// The budget cost of writing one expression, including its memory. Terms times expressions can be far larger than the
/// request.
const STEPS_PER_ADDITION: usize = 400;

pub(super) fn steer<'a>(
    field: &mut SteeringField<'a>,
    rules: &[&Rule<'a>],
    context: &Context<'a>,
) -> Result<(), Unreadable> {
    if !rules.iter().any(|rule| rule.sets_affinity()) {
        return Ok(());
    }
    const FIELD: &str = "spec.affinity.nodeAffinity";
    let node_affinity = unreadable::object(field.value.and_then(|affinity| affinity.get("nodeAffinity")), FIELD)?;
    let [required, preferred] = unreadable::members(node_affinity, [REQUIRED, PREFERRED]);
    let mut steering = Steering { rules, budget: &context.budget, changes: Vec::new() };
    let members = [
        (REQUIRED, steering.require(required).map_err(|cause| cause.under(REQUIRED).under(FIELD))?),
        (PREFERRED, steering.prefer(preferred).map_err(|cause| cause.under(PREFERRED).under(FIELD))?),
    ];
    if !steering.changes.is_empty() {
        let node_affinity = Edit::object(node_affinity, members.into_iter().filter(|(_, edit)| edit.is_some()));
        let affinity = Edit::object(field.value, [("nodeAffinity", Some(node_affinity))]);
        field.rewrite(&affinity, steering.changes, context.arena);
    }
    Ok(())
}

struct Steering<'r, 'a> {
    rules: &'r [&'r Rule<'a>],
    budget: &'r Budget,
    changes: Vec<Change<'a>>,
}

impl<'a> Steering<'_, 'a> {
    /// Terms are ORed, so a requirement must be added to each term. An empty term matches no node, and stays empty.
    fn require(&mut self, required: Option<Json<'a>>) -> Result<Option<Edit<'a>>, Unreadable> {
        if self.rules.iter().all(|rule| rule.require_nodes.is_empty()) {
            return Ok(None);
        }
        let required = unreadable::object(required, "")?;
        let written =
            unreadable::objects(required.and_then(|json| json.get("nodeSelectorTerms")), "nodeSelectorTerms")?;
        let terms = written.iter().map(|&term| Term::read(Some(term))).collect::<Result<Vec<_>, _>>();
        let mut terms = terms.map_err(|cause| cause.under("nodeSelectorTerms"))?;
        if terms.is_empty() {
            terms.push(Term::default());
        }
        let changes_before = self.changes.len();
        for rule in self.rules.iter().filter(|rule| !rule.require_nodes.is_empty()) {
            let mut is_changed = false;
            for term in std::mem::take(&mut terms) {
                if term.matches_no_node() || term.has_one_of(&rule.require_nodes, self.budget)? {
                    terms.push(term);
                    continue;
                }
                is_changed = true;
                for (copy, alternative) in std::iter::repeat_n(term, rule.require_nodes.len()).zip(&rule.require_nodes)
                {
                    if rule.require_nodes.len() > 1 {
                        self.budget.spend(copy.cost_of_a_copy())?;
                    }
                    terms.push(copy.narrowed(alternative, self.budget)?);
                }
            }
            self.changes.extend(is_changed.then_some(Change { source: rule.source, action: Action::RequireNodes }));
        }
        let edit = || {
            Edit::object(required, [("nodeSelectorTerms", Some(Edit::List(terms.iter().map(Term::to_edit).collect())))])
        };
        Ok((self.changes.len() > changes_before).then(edit))
    }

    fn prefer(&mut self, preferred: Option<Json<'a>>) -> Result<Option<Edit<'a>>, Unreadable> {
        if self.rules.iter().all(|rule| rule.prefer_nodes.is_empty()) {
            return Ok(None);
        }
        let written = unreadable::objects(preferred, "")?;
        let mut present = Vec::new();
        for weighted in &written {
            let term = Term::read(unreadable::object(weighted.get("preference"), "preference")?)?;
            if !term.has_fields && term.expressions.len() == term.written.len() {
                present.push(term.expressions);
            }
        }
        let mut edits: Vec<_> = written.iter().copied().map(Edit::kept).collect();
        'rules: for rule in self.rules.iter().filter(|rule| !rule.prefer_nodes.is_empty()) {
            let wanted = &rule.prefer_nodes.0;
            for expressions in &present {
                if includes(expressions, wanted, self.budget)? && includes(wanted, expressions, self.budget)? {
                    continue 'rules;
                }
            }
            self.budget.spend(STEPS_PER_ADDITION + rule.prefer_nodes.cost())?;
            let match_expressions = Some(wanted.iter().map(Requirement::to_api).collect());
            let preference = NodeSelectorTerm { match_expressions, match_fields: None };
            edits.push(Edit::serialized(&PreferredSchedulingTerm { preference, weight: rule.prefer_weight }));
            present.push(wanted.clone());
            self.changes.push(Change { source: rule.source, action: Action::PreferNodes });
        }
        Ok((edits.len() > written.len()).then_some(Edit::List(edits)))
    }
}

#[derive(Clone, Default)]
struct Term<'a> {
    /// `None` for a term that the policy adds.
    json: Option<Json<'a>>,
    written: Vec<Json<'a>>,
    /// The entries of `written` that a selector can express, followed by the expressions that the policy adds.
    expressions: Vec<Requirement<'a>>,
    added: usize,
    has_fields: bool,
}

impl<'a> Term<'a> {
    fn read(json: Option<Json<'a>>) -> Result<Self, Unreadable> {
        let [expressions, fields] = unreadable::members(json, ["matchExpressions", "matchFields"]);
        let written = unreadable::objects(expressions, "matchExpressions")?;
        Ok(Self {
            json,
            expressions: written.iter().copied().filter_map(requirement).collect(),
            written,
            added: 0,
            has_fields: !unreadable::objects(fields, "matchFields")?.is_empty(),
        })
    }

    fn matches_no_node(&self) -> bool {
        self.json.is_some() && self.written.is_empty() && self.added == 0 && !self.has_fields
    }

    fn has_one_of(&self, alternatives: &[Selector<'a>], budget: &Budget) -> Result<bool, Unreadable> {
        for alternative in alternatives {
            if includes(&self.expressions, &alternative.0, budget)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Each rule with alternatives multiplies the terms, so copying a term is charged like writing a new term.
    fn cost_of_a_copy(&self) -> usize {
        let added = self.expressions.iter().rev().take(self.added);
        STEPS_PER_ADDITION + 8 * self.json.map_or(0, |json| json.raw().len()) + added.map(cost_of_adding).sum::<usize>()
    }

    fn narrowed(mut self, selector: &Selector<'a>, budget: &Budget) -> Result<Self, Unreadable> {
        for requirement in &selector.0 {
            if !contains(&self.expressions, requirement, budget)? {
                budget.spend(cost_of_adding(requirement))?;
                self.expressions.push(requirement.clone());
                self.added += 1;
            }
        }
        Ok(self)
    }

    fn to_edit(&self) -> Edit<'a> {
        if let Some(json) = self.json.filter(|_| self.added == 0) {
            return Edit::kept(json);
        }
        let added = self.expressions.iter().skip(self.expressions.len() - self.added);
        let expressions =
            self.written.iter().copied().map(Edit::kept).chain(added.map(|new| Edit::serialized(&new.to_api())));
        Edit::object(self.json, [("matchExpressions", Some(Edit::List(expressions.collect())))])
    }
}

fn cost_of_adding(requirement: &Requirement<'_>) -> usize {
    STEPS_PER_ADDITION + 8 * requirement.cost()
}

fn requirement(expression: Json<'_>) -> Option<Requirement<'_>> {
    let [key, operator, values] = expression.pick(["key", "operator", "values"]);
    Some(Requirement {
        key: key?.as_str()?,
        relation: Relation::from_wire(operator?.as_str()?)?,
        values: values.into_iter().flat_map(Json::items).map(Json::as_str).collect::<Option<_>>()?,
    })
}

fn includes(list: &[Requirement<'_>], wanted: &[Requirement<'_>], budget: &Budget) -> Result<bool, Unreadable> {
    for requirement in wanted {
        if !contains(list, requirement, budget)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The order of values does not count.
fn contains(list: &[Requirement<'_>], wanted: &Requirement<'_>, budget: &Budget) -> Result<bool, Unreadable> {
    let cost = wanted.cost();
    budget.spend_each(1 + list.len(), cost)?;
    for other in list.iter().filter(|other| other.key == wanted.key && other.relation == wanted.relation) {
        budget.spend_each(other.values.len(), cost)?;
        let within = |a: &Requirement<'_>, b: &Requirement<'_>| a.values.iter().all(|value| b.values.contains(value));
        if within(wanted, other) && within(other, wanted) {
            return Ok(true);
        }
    }
    Ok(false)
}
