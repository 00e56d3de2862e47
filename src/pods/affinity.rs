//! `requireNodes` and `preferNodes`, written into node affinity.

use k8s_openapi::api::core::v1::{NodeSelectorTerm, PreferredSchedulingTerm};

use super::Context;
use super::placement::Steered;
use crate::json::{Edit, Json};
use crate::model::{Effort, Relation, Requirement, Source, Unreadable, unreadable};
use crate::settings::Rule;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
/// Writing one expression, with the memory that it takes: terms times expressions can be far more than the request.
const STEPS_PER_ADDITION: usize = 400;

pub(super) fn steer<'a>(field: &mut Steered<'a>, rules: &[&Rule<'a>], context: &Context<'a>) -> Result<(), Unreadable> {
    if !rules.iter().any(|rule| rule.sets_affinity()) {
        return Ok(());
    }
    const FIELD: &str = "spec.affinity.nodeAffinity";
    let node_affinity = unreadable::object(field.value.and_then(|affinity| affinity.get("nodeAffinity")), FIELD)?;
    let [required, preferred] = unreadable::members(node_affinity, [REQUIRED, PREFERRED]);
    let mut steering = Steering { rules, effort: &context.effort, changed_by: Vec::new() };
    let changes = [
        (REQUIRED, steering.require(required).map_err(|cause| cause.under(REQUIRED).under(FIELD))?),
        (PREFERRED, steering.prefer(preferred).map_err(|cause| cause.under(PREFERRED).under(FIELD))?),
    ];
    if !steering.changed_by.is_empty() {
        let node_affinity = Edit::object(node_affinity, changes.into_iter().filter(|(_, edit)| edit.is_some()));
        let affinity = Edit::object(field.value, [("nodeAffinity", Some(node_affinity))]);
        field.rewrite(&affinity, steering.changed_by, context.arena);
    }
    Ok(())
}

struct Steering<'r, 'a> {
    rules: &'r [&'r Rule<'a>],
    effort: &'r Effort,
    changed_by: Vec<Source<'a>>,
}

impl<'a> Steering<'_, 'a> {
    /// Terms are ORed, so a requirement must go into each. An empty term matches no node, and stays so.
    fn require(&mut self, required: Option<Json<'a>>) -> Result<Option<Edit<'a>>, Unreadable> {
        if self.rules.iter().all(|rule| rule.require_nodes.is_empty()) {
            return Ok(None);
        }
        let required = unreadable::object(required, "")?;
        let terms = unreadable::objects(required.and_then(|json| json.get("nodeSelectorTerms")), "nodeSelectorTerms")?;
        let changes_before = self.changed_by.len();
        let mut edits = Vec::new();
        for &written in &terms {
            let term = Term::read(Some(written)).map_err(|cause| cause.under("nodeSelectorTerms"))?;
            let is_empty = term.written.is_empty() && !term.has_fields;
            edits.push(if is_empty { Edit::kept(written) } else { self.narrow(Some(written), term)? });
        }
        if terms.is_empty() {
            edits.push(self.narrow(None, Term::default())?);
        }
        let edit = Edit::object(required, [("nodeSelectorTerms", Some(Edit::List(edits)))]);
        Ok((self.changed_by.len() > changes_before).then_some(edit))
    }

    fn narrow(&mut self, written: Option<Json<'a>>, mut term: Term<'a>) -> Result<Edit<'a>, Unreadable> {
        let mut expressions: Vec<_> = term.written.iter().copied().map(Edit::kept).collect();
        self.effort.spend(self.rules.len())?;
        for rule in self.rules {
            for requirement in &rule.require_nodes.0 {
                if !contains(&term.expressions, requirement, self.effort)? {
                    self.effort.spend(STEPS_PER_ADDITION + 8 * requirement.cost())?;
                    expressions.push(Edit::serialized(&requirement.to_api()));
                    term.expressions.push(requirement.clone());
                    self.changed_by.push(rule.source);
                }
            }
        }
        Ok(Edit::object(written, [("matchExpressions", Some(Edit::List(expressions)))]))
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
                if includes(expressions, wanted, self.effort)? && includes(wanted, expressions, self.effort)? {
                    continue 'rules;
                }
            }
            self.effort.spend(STEPS_PER_ADDITION + rule.prefer_nodes.cost())?;
            let match_expressions = Some(wanted.iter().map(Requirement::to_api).collect());
            let preference = NodeSelectorTerm { match_expressions, match_fields: None };
            edits.push(Edit::serialized(&PreferredSchedulingTerm { preference, weight: rule.prefer_weight }));
            present.push(wanted.clone());
            self.changed_by.push(rule.source);
        }
        Ok((edits.len() > written.len()).then_some(Edit::List(edits)))
    }
}

#[derive(Default)]
struct Term<'a> {
    written: Vec<Json<'a>>,
    /// Those of `written` that a selector could say.
    expressions: Vec<Requirement<'a>>,
    has_fields: bool,
}

impl<'a> Term<'a> {
    fn read(term: Option<Json<'a>>) -> Result<Self, Unreadable> {
        let [expressions, fields] = unreadable::members(term, ["matchExpressions", "matchFields"]);
        let written = unreadable::objects(expressions, "matchExpressions")?;
        Ok(Self {
            expressions: written.iter().copied().filter_map(requirement).collect(),
            written,
            has_fields: !unreadable::objects(fields, "matchFields")?.is_empty(),
        })
    }
}

fn requirement(expression: Json<'_>) -> Option<Requirement<'_>> {
    let [key, operator, values] = expression.pick(["key", "operator", "values"]);
    Some(Requirement {
        key: key?.as_str()?,
        relation: Relation::from_wire(operator?.as_str()?)?,
        values: values.into_iter().flat_map(Json::items).map(Json::as_str).collect::<Option<_>>()?,
    })
}

fn includes(list: &[Requirement<'_>], wanted: &[Requirement<'_>], effort: &Effort) -> Result<bool, Unreadable> {
    for requirement in wanted {
        if !contains(list, requirement, effort)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The order of values does not count.
fn contains(list: &[Requirement<'_>], wanted: &Requirement<'_>, effort: &Effort) -> Result<bool, Unreadable> {
    let cost = wanted.cost();
    effort.spend_each(1 + list.len(), cost)?;
    for other in list.iter().filter(|other| other.key == wanted.key && other.relation == wanted.relation) {
        effort.spend_each(other.values.len(), cost)?;
        let within = |a: &Requirement<'_>, b: &Requirement<'_>| a.values.iter().all(|value| b.values.contains(value));
        if within(wanted, other) && within(other, wanted) {
            return Ok(true);
        }
    }
    Ok(false)
}
