//! Predicts what a change would do: a view of the simulator's outcomes, by workload and effect.

mod completeness;
mod impacts;
mod orders;
mod pending;
mod prediction;
mod reach;
mod taints;
mod troubles;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
pub use completeness::{WHOLE_DUMP, ensure_readable, missing_part};
use impacts::Impacts;
use policy_cluster::{Labels, Name, Node, Snapshot};
use policy_core::model::Selector;
pub use policy_simulator::When;
use policy_simulator::{self as simulator, Plan, Simulator, Trigger};
pub use prediction::{Blockage, Effect, Impact, PodOnNode, Prediction};
pub(crate) use reach::models_of_workloads;
pub use taints::TaintEdit;
pub(crate) use taints::node_in;

use crate::policy::Admitting;
use crate::simulation::request_for;
use crate::{Admission, Layer, NodeGroup, Surroundings, some_of};

pub enum Change<'c> {
    Taint(Vec<TaintEdit>),
    Drain { pods: Option<Selector<'c>>, ignores_budgets: bool },
    Delete,
}

#[derive(Clone, Copy)]
pub struct WhatIf<'s> {
    pub snapshot: &'s Snapshot,
    /// Every installation that acts.
    pub admission: &'s dyn Admission,
    /// The installed settings that others take the place of in `admission`.
    pub replaced: Option<&'s Layer<'s>>,
    /// Whether to assume that the DaemonSets are restarted first, so that their templates have what admission adds.
    pub restarts_daemon_sets: bool,
}

impl WhatIf<'_> {
    /// `names` has the nodes that change.
    pub fn predict(&self, change: &Change<'_>, names: &[Name]) -> Result<Prediction> {
        let mut prediction =
            Prediction { not_checked: completeness::check(self.snapshot, change)?, ..Prediction::default() };
        let policy = Admitting::new(self.snapshot, self.admission, self.replaced);
        let selector = if let Change::Drain { pods, .. } = change { pods.as_ref() } else { None };
        let selects = |labels: &Labels| selector.is_none_or(|selector| labels.meet(selector));
        let mut simulator = Simulator::new(self.snapshot, &policy);
        let nodes = Vec::from_iter(names.iter().filter_map(|name| simulator.state.nodes().id_of(*name)));
        let plan = simulator.plan(match change {
            Change::Taint(edits) => {
                self.update(&simulator, taints::tainted_nodes(self, edits, names, &mut prediction.notes)?, None)
            }
            Change::Delete => simulator::Change::Delete(nodes.into_iter().collect()),
            &Change::Drain { ignores_budgets, .. } => {
                let pods = Vec::from_iter(nodes.iter().flat_map(|node| simulator.drained_from(*node, &selects)));
                if let Some(selector) = selector {
                    ensure!(
                        !pods.is_empty(),
                        "--pod-selector {selector} selects no Pod that a drain would evict from these nodes"
                    );
                }
                prediction.not_checked.extend(troubles::doubts_about_drain(&simulator, &pods, ignores_budgets));
                simulator::Change::Drain { nodes, selects: &selects, ignores_budgets }
            }
        });
        let mut impacts = self.impacts(&mut simulator, &plan, &mut prediction);
        impacts.ensure_owners_known()?;
        reach::follow(&simulator, &plan, &mut impacts);
        impacts.finish(&mut prediction);
        policy.finish().map(|()| prediction)
    }

    /// What `admission` does when it takes the place of `earlier`: to each Node at its next update, and to each workload
    /// at its next rollout.
    pub fn predict_settings(&self, earlier: &dyn Admission) -> Result<Prediction> {
        let mut nodes = Vec::new();
        for node in self.snapshot.all::<Node>().map(|it| it.object) {
            let verdict =
                self.admission.admit(&request_for(node, node.value(), true), &Surroundings::of(self.snapshot, node))?;
            nodes.extend(verdict.changed.as_ref().map(node_in).transpose()?);
        }
        self.predict_settings_with(nodes, earlier)
    }

    /// Like `predict_settings`, where the changed Nodes are known.
    pub(crate) fn predict_settings_with(&self, nodes: Vec<Node>, earlier: &dyn Admission) -> Result<Prediction> {
        let [policy, earlier] = [self.admission, earlier].map(|it| Admitting::new(self.snapshot, it, self.replaced));
        let (mut simulator, mut prediction) = (Simulator::new(self.snapshot, &policy), Prediction::default());
        let plan = simulator.plan(self.update(&simulator, nodes, Some(&earlier)));
        let mut impacts = self.impacts(&mut simulator, &plan, &mut prediction);
        reach::follow(&simulator, &plan, &mut impacts);
        impacts.finish(&mut prediction);
        for &(pod, _, trigger) in &plan.evictions {
            let (pod, node) = (&simulator.state[pod], simulator.state[pod].node.unwrap_or_default());
            let cause = match trigger {
                Trigger::Taint(taint) => format!("the taint {taint}"),
                _ => troubles::change_of_labels(&plan.before[node], &plan.after[node]),
            };
            prediction.evictions.insert(pod.object.identity, cause);
        }
        earlier.finish().and(policy.finish()).map(|()| prediction)
    }

    fn update<'c>(
        &self,
        simulator: &Simulator<'_>,
        nodes: Vec<Node>,
        earlier: Option<&'c Admitting<'c>>,
    ) -> simulator::Change<'c> {
        let nodes =
            nodes.into_iter().filter_map(|node| Some((simulator.state.nodes().id_of(node.name)?, node))).collect();
        let earlier_policy = earlier.map(|it| it as &dyn simulator::Policy);
        simulator::Change::Update { nodes, earlier_policy, restarts_daemon_sets: self.restarts_daemon_sets }
    }

    fn impacts(&self, simulator: &mut Simulator<'_>, plan: &Plan<'_>, prediction: &mut Prediction) -> Impacts {
        prediction.nodes = NodeGroup::new(&plan.before, plan.changed.clone());
        let mut impacts = Impacts::new(plan);
        simulator.simulate(plan, |simulator, outcome| impacts.add_outcome(simulator, plan, outcome, prediction));
        reach::follow_daemon_sets(simulator, plan, self.restarts_daemon_sets, &mut impacts, &mut prediction.notes);
        let doubted = BTreeSet::from_iter(impacts.doubted.iter().map(ToString::to_string));
        prediction.not_checked.extend((!doubted.is_empty()).then(|| {
            format!(
                "some checks were not possible for {}: see the notes on each workload",
                some_of(&Vec::from_iter(doubted))
            )
        }));
        impacts
    }
}
