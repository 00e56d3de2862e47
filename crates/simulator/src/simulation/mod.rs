//! Makes a change, and runs the controllers and the scheduler until nothing moves.
//!
//! `plan` works out what the change does at once. A `run` then plays events in one `order`, and its `outcome` leaves
//! out what would have happened anyway. Nothing fixes the order in a real cluster, so many are tried.

mod controllers;
mod creation;
mod daemon_sets;
mod drain;
mod jobs;
mod node_search;
mod order;
mod outage;
mod outcome;
mod packing;
mod parked;
mod plan;
mod repair;
mod replacements;
mod rollouts;
mod run;
mod scheduling;
mod shortfalls;
mod stalls;
mod upgrade;
mod workloads;

use std::ops::ControlFlow;
use std::rc::Rc;

use controllers::Controllers;
pub use controllers::{Controller, ControllerId, ControllerKind, Replicas};
pub use daemon_sets::Miss;
pub use node_search::{MOST_NODES, NodeSearch, NodesNeeded, numbered};
use order::Order;
use outcome::Baseline;
pub use outcome::{Action, Block, Departure, Fate, Loss, Outcome, Stall, Step, Trigger, When};
use plan::Unchanged;
pub use plan::{Change, Plan};
use policy_cluster::{Object, QualifiedIdentity, Snapshot};
pub use repair::{Repair, Trial};
use run::Run;
pub use upgrade::PoolUpgrade;
pub use workloads::{Count, MOST_PODS, Target};

use crate::budgets::Budgets;
use crate::{PodId, PodMaker, Policy, State};

/// Orders are tried until they add up to this many events, so a small change gets many and a large one few.
const ENOUGH_EVENTS: usize = 40_000;
const FEWEST_ORDERS: usize = 3;
const MOST_ORDERS: usize = 400;
/// What the cluster does by itself can depend on the order too.
const BASELINE_SHARE: usize = 10;

pub struct Simulator<'s> {
    pub state: State<'s>,
    pub maker: PodMaker<'s>,
    controllers: Controllers<'s>,
    budgets: Budgets<'s>,
    /// No change alters this, so it is worked out once.
    baseline: Option<Baseline>,
    unchanged: Rc<Unchanged>,
}

impl<'s> Simulator<'s> {
    pub fn new(snapshot: &'s Snapshot, policy: &'s dyn Policy) -> Self {
        let (state, mut maker) = (State::new(snapshot), PodMaker::new(snapshot, policy));
        let (controllers, budgets) = (Controllers::new(&state), Budgets::new(&state));
        for controller in controllers.all.iter().filter(|it| it.object.is_some()) {
            let active = controller.pods.iter().map(|pod| &state[*pod]).filter(|pod| pod.is_active());
            maker
                .examples
                .extend(active.max_by_key(|pod| pod.object.created).map(|pod| (controller.identity, pod.object)));
        }
        let mut simulator = Self { state, maker, controllers, budgets, baseline: None, unchanged: Rc::default() };
        simulator.unchanged = simulator.find_unchanged().into();
        simulator
    }

    pub fn controllers(&self) -> &[Controller<'s>] {
        &self.controllers.all
    }

    /// For a Pod of the snapshot.
    pub fn controller_of(&self, pod: PodId) -> &Controller<'s> {
        &self.controllers.all[self.controllers.of_pod[pod]]
    }

    /// `workload` is in the snapshot, and need not have a Pod.
    pub fn controller_for(&mut self, workload: &'s Object) -> ControllerId {
        self.controllers.of_workload(self.state.snapshot, workload)
    }

    pub fn controller_id_of(&self, pod: PodId) -> ControllerId {
        self.controllers.of_pod[pod]
    }

    pub fn replicas(&self, workload: &QualifiedIdentity, outcome: &Outcome) -> Replicas {
        self.controllers.replicas(self.state.snapshot, workload, outcome)
    }

    /// Calls `see` with the outcome of each order, while the state is as that order leaves it. The first order is the
    /// plain one: by priority, with Pods that take longer to start than to stop.
    pub fn simulate(&mut self, plan: &Plan<'s>, mut see: impl FnMut(&mut Self, Outcome)) {
        self.simulate_while(plan, |simulator, outcome| {
            see(simulator, outcome);
            ControlFlow::Continue(())
        });
    }

    /// Like `simulate`, until `see` has seen enough.
    pub fn simulate_while(&mut self, plan: &Plan<'s>, mut see: impl FnMut(&mut Self, Outcome) -> ControlFlow<()>) {
        let baseline = self.baseline.take().unwrap_or_else(|| self.without_change(|_, _, _| {}));
        self.in_many_orders(plan, 1, |simulator, outcome| {
            let outcome = baseline.taken_from(outcome, simulator);
            see(simulator, outcome)
        });
        self.baseline = Some(baseline);
    }

    /// Calls `see` with what the cluster does by itself, in the plain order.
    pub fn simulate_no_change(&mut self, see: impl FnOnce(&Self, &Plan<'s>, Outcome)) {
        self.baseline = Some(self.without_change(see));
    }

    fn without_change(&mut self, see: impl FnOnce(&Self, &Plan<'s>, Outcome)) -> Baseline {
        let (mut baseline, plan, mut see) = (Baseline::default(), self.plan(Change::Nothing), Some(see));
        self.in_many_orders(&plan, BASELINE_SHARE, |simulator, outcome| {
            baseline.add(&outcome);
            if let Some(see) = see.take() {
                see(simulator, &plan, outcome);
            }
            ControlFlow::Continue(())
        });
        baseline
    }

    fn in_many_orders(
        &mut self,
        plan: &Plan<'s>,
        share: usize,
        mut see: impl FnMut(&mut Self, Outcome) -> ControlFlow<()>,
    ) {
        let (checkpoint, mut events) = (self.state.checkpoint(), 0);
        for number in 0..MOST_ORDERS / share {
            // Each choice of surge nodes gets the plain order first.
            let mut run = Run::new(self, plan, Order::new((number / plan.surge_choices()) as u64));
            run.outcome.surge = number % plan.surge_choices();
            let outcome = run.play();
            let is_still = outcome.steps.iter().all(|step| step.action == Action::Schedule && step.node.is_none());
            events += outcome.events;
            let flow = see(self, outcome);
            self.state.roll_back(checkpoint);
            if flow.is_break() || is_still || (number + 1 >= plan.fewest_orders && events * share >= plan.effort) {
                return;
            }
        }
    }
}
