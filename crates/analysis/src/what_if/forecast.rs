//! Puts one question to the simulator, or the same question for each value of a label.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::rc::Rc;

use anyhow::{Result, ensure};
use policy_cluster::{Labels, Name, Node, Object, QualifiedIdentity, ZONE_LABEL};
use policy_core::model::Selector;
use policy_simulator::{self as simulator, Count, MOST_NODES, NodeSearch, NodeSet, Nodes, Plan, Simulator, numbered};
use serde::Serialize;

use super::impacts::Impacts;
use super::new_nodes::{self, Needed, NewNodes, NodeChanges};
use super::upgrade::Upgrade;
use super::{
    Effect, Impact, Manifests, Pace, Prediction, TaintEdit, WhatIf, completeness, reach, taints, troubles, workloads,
};
use crate::NodeGroup;
use crate::policy::Admitting;

/// Up to this many cases each get as many orders as a question of their own.
const FEW_CASES: usize = 8;
/// In a zone of at most this many nodes, the node controller evicts nothing while over 55% of them are down, but not all.
const SMALL_ZONE: usize = 50;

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
        let count = self.question.new_nodes.as_ref().map(|it| it.count);
        let is_selected = self.chosen_kind.as_ref().is_some_and(is_chosen);
        let is_lost = is_selected && matches!(self.question.change, Change::Lose);
        prediction.notes.extend(is_selected.then(|| {
            let fate = if is_lost { "would be lost too" } else { "are assumed to be left out of the change" };
            format!("The new nodes have the labels that choose the old nodes, and {fate}. To give them other labels, add --node-labels.")
        }));
        let count = count.filter(|_| !is_lost);
        let chosen = self.chosen_kind.clone().filter(|_| count == Some(None));
        let kinds = chosen.clone().map_or_else(|| self.kinds_left(&plan, is_chosen), |it| vec![it]);
        prediction.no_node_helps = match self.question.change {
            _ if chosen.is_some() => "No new node like the one that you chose would take the Pod.",
            Change::Drain { .. } | Change::Delete if kinds.len() < self.kinds.len() => {
                "No new node of the other pools and zones would take the Pod. To try a new pool, add --add-nodes auto --like NODE."
            }
            _ => "No new node of the pools and zones that are left would take the Pod.",
        };
        let (mut search, mut needed) = (Some(NodeSearch::new(kinds.clone())), None);
        let added = match (count, &self.chosen_kind) {
            (Some(None), _) => {
                let mut search = search.take().expect("it was just made");
                self.simulator.simulate(&plan, |simulator, outcome| search.see(simulator, &plan, &outcome));
                needed = search.finish(&mut self.simulator, &plan);
                needed.iter().flat_map(|it| kinds.iter().zip(it.counts.clone())).collect()
            }
            (Some(Some(count)), Some(kind)) => vec![(kind, count)],
            _ => Vec::new(),
        };
        for (kind, count) in added.into_iter().filter(|(_, count)| *count > 0) {
            plan = plan.with_new_nodes((1..=count).map(|number| numbered(kind, number)));
            prediction.nodes_added.push(Needed::of(kind, count));
            prediction.notes.extend(kind.waiting_for.first().map(|gate| {
                format!(
                    "The gate {gate} would hold the new nodes, even with the labels and Pods of {}.",
                    kind.copy_of.unwrap_or_default()
                )
            }));
        }
        let impacts = self.gather(&plan, &mut search, &mut prediction);
        impacts.ensure_owners_known()?;
        impacts.finish(&mut prediction);
        match needed.or_else(|| search?.finish(&mut self.simulator, &plan)) {
            Some(needed) => new_nodes::report(&self.simulator, &kinds, &needed, &mut prediction),
            None => prediction
                .notes
                .push(format!("No number of new nodes up to {MOST_NODES} was found that places the Pending Pods.")),
        }
        workloads::add_notes(&self.simulator, &plan, &mut prediction);
        if let Change::Apply(manifests) = &self.question.change {
            prediction.notes.extend(workloads::newly_refused(&self.simulator, &plan, &manifests.limited));
        }
        prediction
            .notes
            .extend(matches!(plan.change, simulator::Change::Lose(_)).then(|| held_back_evictions(&plan)).flatten());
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

    /// No node joins a zone that is lost, or a pool that is being emptied.
    fn kinds_left(&self, plan: &Plan<'_>, is_chosen: &dyn Fn(&Node) -> bool) -> Vec<Node> {
        let is_in_lost_zone = |kind: &Node| {
            let zone = plan.before.with_label(ZONE_LABEL.into(), kind.labels.get(ZONE_LABEL));
            zone.len() > 1 && zone.without(&plan.changed).is_empty()
        };
        let is_left = |kind: &&Node| match self.question.change {
            Change::Lose => !is_chosen(kind) && !is_in_lost_zone(kind),
            Change::Drain { .. } | Change::Delete => !is_chosen(kind),
            _ => true,
        };
        self.kinds.iter().filter(is_left).cloned().collect()
    }
}

fn held_back_evictions(plan: &Plan<'_>) -> Option<String> {
    let (nodes, key): (&Nodes, _) = (&plan.after, Name::from(ZONE_LABEL));
    let zones = BTreeSet::from_iter(plan.changed.iter().map(|node| nodes[node].labels.get(key)));
    let zone = zones.into_iter().find(|zone| {
        let all = zone.map_or(nodes.all.clone(), |zone| nodes.with_label(key, [zone]));
        let down = if all.len() <= SMALL_ZONE { nodes.filter(&all, |node| !node.is_ready()).len() } else { 0 };
        down > 2 && down < all.len() && down * 100 >= all.len() * 55
    })?;
    Some(format!(
        "Over half of the nodes of {} would be down. Kubernetes then evicts nothing there, so the Pods are replaced only once those Nodes are deleted.",
        zone.map_or("the cluster".to_owned(), |zone| format!("zone {zone}"))
    ))
}
