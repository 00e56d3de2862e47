//! Really makes a change: with the plain kubectl command, or in an order that `what-if` has named.

mod drain;
mod replay;
mod rollouts;
mod ties;

use std::sync::Arc;
use std::time::Duration;

use e2e_tests::cluster::pod_watch::WatchedPod;
use rollouts::Rollouts;
use serde_json::Value;

use super::generate::{NEW_TAINT, Verb};
use super::harm::{Census, Harms, harm_since};
use super::stage::Stage;

/// This is longer than kubectl takes to evict the Pods of a node.
const TIME_TO_START: Duration = Duration::from_secs(3);
const TIME_TO_STOP: Duration = Duration::from_millis(500);

pub struct RealChange<'a> {
    stage: &'a Stage<'a>,
    /// A NoSchedule taint shows its effect only in the next rollouts.
    rollouts: Option<Rollouts<'a>>,
}

impl<'a> RealChange<'a> {
    /// This may create Pods for a moment, so it must come before the question.
    pub fn prepare(stage: &'a Stage) -> Self {
        let rollouts = (stage.blueprint.change.verb == Verb::TaintNoSchedule).then(|| Rollouts::prepare(stage));
        Self { stage, rollouts }
    }

    /// Makes the change, and waits until the cluster is at rest. `asked` are the Pods at the time of the question.
    pub fn make(mut self, order: Option<&[&Value]>, asked: &[Arc<WatchedPod>], before: &[Census]) -> Harms {
        let (stage, change) = (self.stage, &self.stage.blueprint.change);
        let to_drain = drain::pods_to_drain(stage);
        self.rollouts.iter_mut().for_each(Rollouts::choose);
        {
            let mut script = stage.kubelets.script();
            // A rollout waits for each Pod, so its result does not depend on how long a Pod takes.
            script.time_to_start = if self.rollouts.is_some() { TIME_TO_STOP } else { TIME_TO_START };
            script.time_to_stop = TIME_TO_STOP;
        }
        match order {
            Some(steps) => replay::in_order(&mut self, steps, asked),
            None if change.verb.is_drain() => {}
            None => self.begin(),
        }
        let mut harms =
            if change.verb.is_drain() { drain::run(stage, &to_drain, order.is_some()) } else { Harms::new() };
        stage.kubelets.script().lingering.clear();
        stage.wait_for_rest();
        self.rollouts.iter_mut().for_each(Rollouts::restart_the_rest);
        harms.extend(harm_since(stage, before));
        self.rollouts.iter().for_each(|it| it.judge(&mut harms));
        harms
    }

    /// Changes the nodes. For a drain, that is only the cordon.
    fn begin(&self) {
        let (stage, change) = (self.stage, &self.stage.blueprint.change);
        match change.verb {
            Verb::Drain | Verb::DrainWithoutEviction => return stage.kubectl(&format!("cordon {}", change.target)),
            Verb::TaintNoExecute => stage.expect_evictions(&change.nodes, NEW_TAINT),
            Verb::Delete => stage.expect_garbage_collection(&change.nodes),
            Verb::TaintNoSchedule | Verb::Untaint => {}
        }
        stage.kubectl(&change.command());
    }
}
