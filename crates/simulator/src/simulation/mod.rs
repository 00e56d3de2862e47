//! Makes a change, and runs the controllers and the scheduler until nothing moves.
//!
//! `plan` works out what the change does at once. A `run` then plays events in one `order`, and its `outcome` leaves out
//! what would have happened anyway. Nothing fixes the order in a real cluster, so many are tried.

mod controllers;
mod daemon_sets;
mod drain;
mod jobs;
mod order;
mod outcome;
mod plan;
mod replacements;
mod rollouts;
mod run;
mod scheduling;
mod shortfalls;

use controllers::Controllers;
pub use controllers::{Controller, ControllerId, ControllerKind, Replicas};
pub use daemon_sets::Miss;
use order::Order;
use outcome::Baseline;
pub use outcome::{Action, Block, Departure, Fate, Loss, Outcome, Stall, Step, Trigger, When};
pub use plan::{Change, Plan};
use policy_cluster::{QualifiedIdentity, Snapshot};
use run::Run;

use crate::budgets::Budgets;
use crate::{PodId, PodMaker, Policy, State};

/// Orders are tried until they add up to this many events, so a small change gets many and a large one few.
const ENOUGH_EVENTS: usize = 40_000;
const FEWEST_ORDERS: u64 = 3;
const MOST_ORDERS: u64 = 400;
/// What the cluster does by itself can depend on the order too.
const BASELINE_SHARE: u64 = 10;

pub struct Simulator<'s> {
    pub state: State<'s>,
    pub maker: PodMaker<'s>,
    controllers: Controllers<'s>,
    budgets: Budgets<'s>,
}

impl<'s> Simulator<'s> {
    pub fn new(snapshot: &'s Snapshot, policy: &'s dyn Policy) -> Self {
        let state = State::new(snapshot);
        Self {
            maker: PodMaker::new(snapshot, policy),
            controllers: Controllers::new(&state),
            budgets: Budgets::new(&state),
            state,
        }
    }

    pub fn controllers(&self) -> &[Controller<'s>] {
        &self.controllers.all
    }

    /// For a Pod of the snapshot.
    pub fn controller_of(&self, pod: PodId) -> &Controller<'s> {
        &self.controllers.all[self.controllers.of_pod[pod]]
    }

    pub fn replicas(&self, workload: &QualifiedIdentity, outcome: &Outcome) -> Replicas {
        self.controllers.replicas(self.state.snapshot, workload, &outcome.scheduled)
    }

    /// Calls `see` with the outcome of each order, while the state is as that order leaves it. The first order is the
    /// plain one: by priority, with Pods that take longer to start than to stop.
    pub fn simulate(&mut self, plan: &Plan<'_>, mut see: impl FnMut(&Self, Outcome)) {
        let (mut baseline, unchanged) = (Baseline::default(), plan.without_change());
        self.in_many_orders(&unchanged, BASELINE_SHARE, |_, outcome| baseline.add(&outcome));
        self.in_many_orders(plan, 1, |simulator, outcome| see(simulator, baseline.taken_from(outcome, simulator)));
    }

    fn in_many_orders(&mut self, plan: &Plan<'_>, share: u64, mut see: impl FnMut(&Self, Outcome)) {
        let (checkpoint, mut events) = (self.state.checkpoint(), 0);
        for number in 0..MOST_ORDERS / share {
            let outcome = Run::new(self, plan, Order::new(number)).play();
            let is_still = outcome.steps.iter().all(|step| step.action == Action::Schedule && step.node.is_none());
            events += outcome.events;
            see(self, outcome);
            self.state.roll_back(checkpoint);
            if is_still || (number + 1 >= FEWEST_ORDERS && events * share as usize >= ENOUGH_EVENTS) {
                return;
            }
        }
    }
}
