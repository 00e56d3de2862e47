//! How many new nodes place the Pods that a change leaves Pending. An estimate by size is only the start: each count is
//! simulated, with the nodes added before the change.

use std::cmp::Reverse;
use std::ops::ControlFlow;

use foldhash::HashSet;
use policy_cluster::Node;

use super::order::Order;
use super::packing::Packing;
use super::run::Run;
use super::{ControllerId, Departure, Fate, Outcome, Plan, Simulator, Trigger};
use crate::{NodeSet, Pod};

/// Kubernetes supports no more nodes in one cluster.
pub const MOST_NODES: usize = 5000;

/// The least count takes dozens of tries, so it is looked for only if one order has fewer events than this.
const FEW_EVENTS: usize = 2000;

pub struct NodesNeeded {
    /// For each kind of node.
    pub counts: Vec<usize>,
    /// The controllers with a Pod that no such node would take.
    pub unhelped: HashSet<ControllerId>,
    /// The controllers with a Pod that is refused once the nodes are there, as when their DaemonSets' Pods use up a
    /// quota.
    pub refused: HashSet<ControllerId>,
    /// Whether one node fewer of any kind was tried, and was too few. That is left out for a very large change.
    pub is_least: bool,
}

pub struct NodeSearch {
    /// A new node of each kind that may be added, the preferred first.
    kinds: Vec<Node>,
    needed: NodesNeeded,
    /// With a node for each Pod, more nodes cannot help.
    most: usize,
}

impl NodeSearch {
    pub fn new(kinds: Vec<Node>) -> Self {
        let needed = NodesNeeded {
            counts: vec![0; kinds.len()],
            unhelped: HashSet::default(),
            refused: HashSet::default(),
            is_least: true,
        };
        Self { kinds, needed, most: 0 }
    }

    /// Call this with the outcome of each order, while the state is as that order leaves it.
    pub fn see<'s>(&mut self, simulator: &mut Simulator<'s>, plan: &Plan<'s>, outcome: &Outcome) {
        if self.needed.counts.iter().all(|count| *count == 0) {
            self.most = MOST_NODES.min(2 * (simulator.state.pods().len() + outcome.wanted.values().sum::<usize>()));
            self.needed.is_least = outcome.events < FEW_EVENTS;
            self.needed.counts = self.estimate(simulator, plan, outcome);
        }
    }

    /// Returns `None` if more and more nodes never placed the Pods.
    pub fn finish<'s>(mut self, simulator: &mut Simulator<'s>, plan: &Plan<'s>) -> Option<NodesNeeded> {
        if self.needed.counts.iter().all(|count| *count == 0) {
            return Some(self.needed);
        }
        // The plain order alone comes close, and costs a fraction.
        let plain = Plan { effort: 0, fewest_orders: plan.surge_choices(), ..plan.clone() };
        self.grow(simulator, &plain)?;
        if self.needed.is_least {
            self.reduce(simulator, &plain);
            self.grow(simulator, plan)?;
            self.reduce(simulator, plan);
        }
        Some(self.needed)
    }

    /// Adds nodes until they are enough.
    fn grow<'s>(&mut self, simulator: &mut Simulator<'s>, plan: &Plan<'s>) -> Option<()> {
        for round in 0.. {
            if self.needed.counts.iter().sum::<usize>() > self.most {
                return None;
            }
            let Some(lack) = self.lack_with(&self.needed.counts.clone(), simulator, plan) else { break };
            for (count, more) in self.needed.counts.iter_mut().zip(lack).filter(|(_, more)| *more > 0) {
                // The nodes come first, so Pods that had a place take a part of them. A small lack can thus need many
                // more.
                let least = if round >= 2 {
                    *count
                } else if self.needed.is_least {
                    0
                } else {
                    *count / 2
                };
                *count += more.max(least);
            }
        }
        Some(())
    }

    /// Takes nodes away for as long as the rest are enough.
    fn reduce<'s>(&mut self, simulator: &mut Simulator<'s>, plan: &Plan<'s>) {
        let mut unsure = Vec::from_iter(0..self.kinds.len());
        while let Some(kind) = unsure.pop() {
            let (mut counts, before) = (self.needed.counts.clone(), self.needed.counts[kind]);
            let (mut least, mut enough) = (0, before);
            while least < enough {
                counts[kind] = if enough == before { enough - 1 } else { least.midpoint(enough) };
                let unhelped = self.needed.unhelped.clone();
                if self.lack_with(&counts, simulator, plan).is_none() && self.needed.unhelped.is_subset(&unhelped) {
                    enough = counts[kind];
                } else {
                    (least, self.needed.unhelped) = (counts[kind] + 1, unhelped);
                }
            }
            if enough < before {
                self.needed.counts[kind] = enough;
                unsure = (0..self.kinds.len()).filter(|other| *other != kind).collect();
            }
        }
    }

    /// How many more nodes the first order needs in which these are too few.
    fn lack_with<'s>(
        &mut self,
        counts: &[usize],
        simulator: &mut Simulator<'s>,
        plan: &Plan<'s>,
    ) -> Option<Vec<usize>> {
        let copies =
            self.kinds.iter().zip(counts).flat_map(|(kind, count)| (1..=*count).map(|number| numbered(kind, number)));
        let (plan, mut lack, mut refused) = (plan.with_new_nodes(copies), None, HashSet::default());
        self.needed.unhelped.clear();
        simulator.simulate_while(&plan, |simulator, outcome| {
            refused.extend(
                outcome.departures.iter().filter(|it| matches!(it.fate, Fate::Refused(_))).map(|it| it.controller),
            );
            lack = Some(self.estimate(simulator, &plan, &outcome)).filter(|it| it.iter().any(|count| *count > 0));
            if lack.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        if lack.is_none() {
            self.needed.refused = refused;
        }
        lack
    }

    /// Adds one node of each kind to see which of them each Pending Pod may use, and packs the Pods by their size.
    fn estimate<'s>(&mut self, simulator: &mut Simulator<'s>, plan: &Plan<'s>, outcome: &Outcome) -> Vec<usize> {
        // Where as many Pods as fit are created, one is Pending however many nodes there are.
        let is_pending = |it: &&Departure| it.fate == Fate::Pending && it.trigger != Trigger::OneTooMany;
        let pending = Vec::from_iter(outcome.departures.iter().filter(is_pending));
        let mut counts = vec![0; self.kinds.len()];
        if pending.is_empty() {
            return counts;
        }
        let (checkpoint, first) = (simulator.state.checkpoint(), simulator.state.nodes().places());
        let samples = NodeSet::from_iter(first..first + self.kinds.len());
        let with_places = simulator.state.nodes().with_places(self.kinds.iter().map(|kind| numbered(kind, 0)));
        simulator.state.set_nodes(with_places.into());
        Run::new(simulator, plan, Order::new(0)).join(&samples);
        let state = &simulator.state;
        let choices = |pod: &Pod<'_>| Vec::from_iter(state.filter(pod, false).open().and(&samples).iter());
        let mut pods = Vec::from_iter(pending.iter().map(|it| (it, &state[it.last], choices(&state[it.last]))));
        pods.sort_by_key(|(_, pod, choices)| (choices.len(), Reverse(pod.load())));
        let mut packing = Packing::default();
        for (departure, pod, choices) in pods {
            // A Pod had best stay in its pool. Many nodes had best be spread over the zones, for the sake of topology
            // spread.
            let pool = state[departure.pod].node.and_then(|node| state.nodes()[node].pool_label());
            let crowding = |sample: usize| if self.needed.is_least { 0 } else { counts[sample - first] };
            match choices.iter().min_by_key(|it| (state.nodes()[**it].pool_label() != pool, crowding(**it))) {
                None => _ = self.needed.unhelped.insert(departure.controller),
                Some(&preferred) => {
                    let is_new = packing.add(state, (pod, departure.controller), &choices, preferred);
                    counts[preferred - first] += usize::from(is_new);
                }
            }
        }
        simulator.state.roll_back(checkpoint);
        // Where one try is dear, a margin saves the next.
        counts.iter_mut().filter(|_| !self.needed.is_least).for_each(|count| *count += count.div_ceil(2));
        counts
    }
}

/// One of several nodes of a kind.
pub fn numbered(kind: &Node, number: usize) -> Node {
    kind.renamed(&format!("{}-{number}", kind.name))
}
