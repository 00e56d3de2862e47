//! Puts one question to the simulator, or the same question for each value of a label.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::rc::Rc;

use anyhow::{Result, ensure};
use policy_cluster::{Labels, Name, Node, Object, QualifiedIdentity, ZONE_LABEL};
use policy_core::model::Selector;
use policy_simulator::{self as simulator, Count, NodeSearch, NodeSet, Plan, Simulator};
use serde::Serialize;

use super::impacts::Impacts;
use super::new_nodes::{self, NewNodes, NodeChanges, NodeCount};
use super::upgrade::Upgrade;
use super::{
    Effect, Impact, Manifests, Pace, Prediction, TaintEdit, WhatIf, completeness, outage, reach, taints, troubles,
    workloads,
};
use crate::NodeGroup;
use crate::policy::Admitting;

/// Up to this many cases each get as many orders as a question of their own.
const FEW_CASES: usize = 8;

pub enum Change<'c> {
    Taint(Vec<TaintEdit>),
    Drain { pods: Option<Selector<'c>>, ignores_budgets: bool },
    Delete,
    Lose,
    Upgrade(Pace),
    Apply(Manifests),
    Scale(Vec<QualifiedIdentity>, Count),
    Restart(Vec<QualifiedIdentity>),
}

pub struct Question<'q> {
    pub change: Change<'q>,
    /// The nodes that change.
    pub nodes: Vec<Name>,
    /// What has chosen them, unless they were named. A new node that it selects would share their fate.
    pub selector: Option<Selector<'q>>,
    pub new_nodes: Option<NewNodes>,
}

#[derive(Serialize)]
pub struct Case {
    pub value: Name,
    #[serde(flatten)]
    pub prediction: Prediction,
}

/// What all the cases of one question share.
struct Forecaster<'s> {
    question: &'s Question<'s>,
    simulator: Simulator<'s>,
    /// The node of `--like`, as a new node.
    chosen_kind: Option<Node>,
    /// A new node for each pool and zone that is alive.
    kinds: Vec<Node>,
    models: Vec<(QualifiedIdentity, &'s Object)>,
    already_in_trouble: Rc<[Impact]>,
    not_checked: Vec<String>,
    restarts_daemon_sets: bool,
    is_one_of_many: bool,
}

impl WhatIf<'_> {
    pub fn predict(&self, question: &Question<'_>) -> Result<Prediction> {
        let policy = Admitting::new(self.snapshot, self.admission, self.replaced);
        let selector = if let Change::Drain { pods, .. } = &question.change { pods.as_ref() } else { None };
        let selects = |labels: &Labels| selector.is_none_or(|selector| labels.meet(selector));
        let (mut forecaster, mut prediction) = (self.forecaster(question, &policy)?, Prediction::default());
        let (simulator, index) = (&forecaster.simulator, forecaster.simulator.state.nodes().clone());
        let nodes = Vec::from_iter(question.nodes.iter().filter_map(|name| index.id_of(*name)));
        let set = NodeSet::from_iter(nodes.iter().copied());
        let drained = || Vec::from_iter(nodes.iter().flat_map(|node| simulator.drained_from(*node, &selects)));
        let change = match &question.change {
            Change::Taint(edits) => self.update(
                simulator,
                taints::tainted_nodes(self, edits, &question.nodes, &mut prediction.notes)?,
                None,
            ),
            Change::Delete => simulator::Change::Delete(set),
            Change::Lose => simulator::Change::Lose(set),
            &Change::Drain { ignores_budgets, .. } => {
                let pods = drained();
                if let Some(selector) = selector {
                    ensure!(
                        !pods.is_empty(),
                        "--pod-selector {selector} selects no Pod that a drain would evict from these nodes"
                    );
                }
                prediction.not_checked.extend(troubles::doubts_about_drain(simulator, &pods, ignores_budgets));
                simulator::Change::Drain { nodes, selects: &selects, ignores_budgets }
            }
            Change::Upgrade(pace) => {
                prediction.not_checked.extend(troubles::doubts_about_drain(simulator, &drained(), false));
                simulator::Change::Upgrade(self.pool_upgrades(&index, &set, *pace)?)
            }
            Change::Apply(manifests) => {
                prediction.notes.clone_from(&manifests.notes);
                prediction.not_checked.clone_from(&manifests.not_checked);
                simulator::Change::Apply(manifests.targets(self)?)
            }
            Change::Scale(scaled, count) => simulator::Change::Apply(workloads::scaled(self.snapshot, scaled, *count)?),
            Change::Restart(restarted) => simulator::Change::Apply(workloads::restarted(self.snapshot, restarted)?),
        };
        let plan = forecaster.simulator.plan(change);
        let is_chosen = |node: &Node| question.selector.as_ref().is_some_and(|it| node.labels.meet(it));
        let prediction = forecaster.forecast(plan, &is_chosen, prediction)?;
        policy.finish().map(|()| prediction)
    }

    /// Loses, in turn, the question's nodes with each value of the label.
    pub fn predict_each(&self, question: &Question<'_>, label: Name) -> Result<Vec<Case>> {
        let policy = Admitting::new(self.snapshot, self.admission, self.replaced);
        let mut forecaster = Forecaster { is_one_of_many: true, ..self.forecaster(question, &policy)? };
        let index = forecaster.simulator.state.nodes().clone();
        let among = NodeSet::from_iter(question.nodes.iter().filter_map(|name| index.id_of(*name)));
        let values = BTreeSet::from_iter(among.iter().filter_map(|node| index[node].labels.get(label)));
        ensure!(!values.is_empty(), "none of the chosen nodes has the label {label}: change -l or --each");
        let case = |&value: &Name| {
            let mut plan =
                forecaster.simulator.plan(simulator::Change::Lose(index.with_label(label, [value]).and(&among)));
            plan.effort = plan.effort * FEW_CASES / values.len().max(FEW_CASES);
            let is_chosen = |node: &Node| {
                node.labels.get(label) == Some(value)
                    && question.selector.as_ref().is_none_or(|it| node.labels.meet(it))
            };
            Ok(Case { value, prediction: forecaster.forecast(plan, &is_chosen, Prediction::default())? })
        };
        let cases = values.iter().map(case).collect::<Result<_>>()?;
        policy.finish().map(|()| cases)
    }

    fn forecaster<'s>(&'s self, question: &'s Question<'s>, policy: &'s Admitting<'s>) -> Result<Forecaster<'s>> {
        let not_checked = completeness::check(self.snapshot, &question.change)?;
        let (mut simulator, mut before) = (Simulator::new(self.snapshot, policy), Prediction::default());
        simulator.simulate_no_change(|simulator, plan, mut outcome| {
            let mut impacts = Impacts::new(plan);
            outcome.departures.retain(|it| it.fate.is_harm());
            impacts.add_outcome(simulator, plan, outcome, &mut before);
            impacts.finish(&mut before);
        });
        let nodes = simulator.state.nodes();
        let kind = |model: &Node| {
            let is_chosen = question.selector.as_ref().is_some_and(|it| model.renamed("new").labels.meet(it));
            let taints = if let (Change::Taint(edits), true) = (&question.change, is_chosen) {
                edits.clone()
            } else {
                Vec::new()
            };
            self.new_node(model.name, &NodeChanges { taints, ..NodeChanges::default() }, "new")
        };
        let models = new_nodes::models(nodes, &nodes.filter(&nodes.all, |node| !node.is_unreachable()));
        let kinds = models.into_iter().map(kind).collect::<Result<_>>()?;
        let chosen = question.new_nodes.as_ref().and_then(|it| Some(self.new_node(it.like?, &it.changes, "added")));
        let changes_nodes =
            matches!(question.change, Change::Taint(_) | Change::Drain { .. } | Change::Delete | Change::Lose);
        Ok(Forecaster {
            question,
            simulator,
            chosen_kind: chosen.transpose()?,
            kinds,
            models: if changes_nodes { reach::models_of_workloads(self.snapshot) } else { Vec::new() },
            already_in_trouble: before.workloads.into(),
            not_checked,
            restarts_daemon_sets: self.restarts_daemon_sets,
            is_one_of_many: false,
        })
    }
}

impl<'s> Forecaster<'s> {
    /// `is_chosen` says whether the question would choose a new node too.
    fn forecast(
        &mut self,
        mut plan: Plan<'s>,
        is_chosen: &dyn Fn(&Node) -> bool,
        mut prediction: Prediction,
    ) -> Result<Prediction> {
        prediction.not_checked.splice(..0, self.not_checked.iter().cloned());
        let count = self.count_to_add(is_chosen, &mut prediction);
        let kinds = self.kinds_to_try(&plan, count, is_chosen, &mut prediction);
        let (mut search, mut needed) = (Some(NodeSearch::new(kinds.clone())), None);
        match (count, &self.chosen_kind) {
            (Some(NodeCount::Auto), _) if let Some(mut search) = search.take() => {
                self.simulator.simulate(&plan, |simulator, outcome| search.see(simulator, &plan, &outcome));
                needed = search.finish(&mut self.simulator, &plan);
                for (kind, count) in needed.iter().flat_map(|it| kinds.iter().zip(&it.counts)) {
                    new_nodes::add(kind, *count, &mut plan, &mut prediction);
                }
            }
            (Some(NodeCount::Exactly(count)), Some(kind)) => new_nodes::add(kind, count, &mut plan, &mut prediction),
            _ => {}
        }
        let impacts = self.gather(&plan, &mut search, &mut prediction);
        impacts.ensure_owners_known()?;
        impacts.finish(&mut prediction);
        let needed = needed.or_else(|| search?.finish(&mut self.simulator, &plan));
        new_nodes::report(&self.simulator, &kinds, needed, &mut prediction);
        workloads::add_notes(&self.simulator, &plan, &mut prediction);
        if let Change::Apply(manifests) = &self.question.change {
            prediction.notes.extend(workloads::newly_refused(&self.simulator, &plan, &manifests.limited));
        }
        prediction.notes.extend(outage::held_back_evictions(&plan));
        let is_cured = |it: &Impact| {
            let mut own = prediction.workloads.iter().filter(|own| own.workload == it.workload);
            prediction.rolled_out.contains(&it.workload)
                || own.any(|own| own.effect == Effect::GainsNodes && own.replicas.after >= own.replicas.wanted)
        };
        prediction.already_in_trouble = match self.already_in_trouble.iter().any(is_cured) {
            true => self.already_in_trouble.iter().filter(|it| !is_cured(it)).cloned().collect(),
            false => self.already_in_trouble.clone(),
        };
        Ok(prediction)
    }

    fn gather(&mut self, plan: &Plan<'s>, search: &mut Option<NodeSearch>, prediction: &mut Prediction) -> Impacts {
        prediction.nodes = NodeGroup::new(&plan.before, plan.changed.clone());
        prediction.upgrade = matches!(plan.change, simulator::Change::Upgrade(_)).then(|| Upgrade::new(plan));
        let tried =
            if let Change::Apply(manifests) = &self.question.change { manifests.only_tried() } else { Vec::new() };
        let mut impacts = Impacts::new(plan);
        self.simulator.simulate_while(plan, |simulator, outcome| {
            // Further orders could not turn a case's alarm into an all-clear.
            let is_decided =
                self.is_one_of_many && outcome.is_large() && outcome.departures.iter().any(|it| it.fate.is_harm());
            search.iter_mut().for_each(|search| search.see(simulator, plan, &outcome));
            tried.iter().for_each(|it| workloads::try_next_pod(simulator, plan, it, &mut impacts));
            impacts.add_outcome(simulator, plan, outcome, prediction);
            prediction.notes.extend(is_decided.then(|| {
                "The search ended at the first order of events with harm. Other orders may harm other workloads."
                    .to_owned()
            }));
            if is_decided { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        reach::follow_daemon_sets(
            &self.simulator,
            plan,
            self.restarts_daemon_sets,
            &mut impacts,
            &mut prediction.notes,
        );
        reach::follow(&self.simulator, plan, &self.models, &mut impacts);
        impacts
    }

    /// `None` too if an outage would take the new nodes with the old ones.
    fn count_to_add(&self, is_chosen: &dyn Fn(&Node) -> bool, prediction: &mut Prediction) -> Option<NodeCount> {
        let is_selected = self.chosen_kind.as_ref().is_some_and(is_chosen);
        let is_lost = is_selected && matches!(self.question.change, Change::Lose);
        prediction.notes.extend(is_selected.then(|| {
            let fate = if is_lost { "would be lost too" } else { "are assumed to be left out of the change" };
            format!(
                "The new nodes have the labels that choose the old nodes, and {fate}. To give them other \
                labels, add --node-labels."
            )
        }));
        self.question.new_nodes.as_ref().filter(|_| !is_lost).map(|it| it.count)
    }

    /// No node joins a zone that is lost, or a pool that is being emptied.
    fn kinds_to_try(
        &self,
        plan: &Plan<'_>,
        count: Option<NodeCount>,
        is_chosen: &dyn Fn(&Node) -> bool,
        prediction: &mut Prediction,
    ) -> Vec<Node> {
        if let (Some(NodeCount::Auto), Some(kind)) = (count, &self.chosen_kind) {
            prediction.no_node_helps = "No new node like the one that you chose would take the Pod.";
            return vec![kind.clone()];
        }
        let is_in_lost_zone = |kind: &Node| {
            let zone = plan.before.with_label(ZONE_LABEL.into(), kind.labels.get(ZONE_LABEL));
            zone.len() > 1 && zone.without(&plan.changed).is_empty()
        };
        let is_left = |kind: &&Node| match self.question.change {
            Change::Lose => !is_chosen(kind) && !is_in_lost_zone(kind),
            Change::Drain { .. } | Change::Delete => !is_chosen(kind),
            _ => true,
        };
        let kinds = Vec::from_iter(self.kinds.iter().filter(is_left).cloned());
        prediction.no_node_helps = match self.question.change {
            Change::Drain { .. } | Change::Delete if kinds.len() < self.kinds.len() => {
                "No new node of the other pools and zones would take the Pod. To try a new pool, add \
                 --add-nodes auto --like NODE."
            }
            _ => "No new node of the pools and zones that are left would take the Pod.",
        };
        kinds
    }
}
