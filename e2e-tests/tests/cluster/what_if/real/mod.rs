//! Really makes a change: with the plain kubectl command, or in an order that `what-if` has named.

mod daemon_sets;
mod drain;
pub mod maximum;
mod replay;
mod rollouts;
mod ties;
mod upgrade;
mod workloads;

use std::sync::Arc;
use std::time::Duration;

use e2e_tests::cluster::pod_watch::WatchedPod;
use rollouts::Rollouts;
use serde_json::Value;
use upgrade::Upgrade;

use super::generate::{NEW_TAINT, Verb};
use super::harm::{Census, Harm, Harms, harm_since};
use super::stage::Stage;

/// This is longer than kubectl takes to evict the Pods of a node.
const TIME_TO_START: Duration = Duration::from_secs(3);
const TIME_TO_STOP: Duration = Duration::from_millis(500);

pub struct RealChange<'a> {
    stage: &'a Stage<'a>,
    /// A NoSchedule taint shows its effect only in the next rollouts.
    rollouts: Option<Rollouts<'a>>,
    upgrade: Upgrade<'a>,
}

/// What chance decides in a real change. `what-if` may name the worst case.
pub struct Luck {
    pub order: Option<Vec<Value>>,
    pub surge_zones: Vec<String>,
}

#[derive(Default)]
pub struct Outcome {
    pub harms: Harms,
    /// The nodes whose drain does not end.
    pub blocked_nodes: Vec<String>,
}

impl<'a> RealChange<'a> {
    /// This may create Pods for a moment, so it must come before the question.
    pub fn prepare(stage: &'a Stage) -> Self {
        let rollouts = (stage.blueprint.change.verb == Verb::TaintNoSchedule).then(|| Rollouts::prepare(stage));
        Self { stage, rollouts, upgrade: Upgrade::new(stage) }
    }

    /// Makes the change, and waits until the cluster is at rest. `asked` are the Pods at the time of the question.
    pub fn make(mut self, luck: &Luck, asked: &[Arc<WatchedPod>], before: &[Census]) -> Outcome {
        let (stage, change) = (self.stage, &self.stage.blueprint.change);
        let (to_drain, originals) = (drain::pods_to_drain(stage, &change.nodes), workloads::originals(stage));
        self.rollouts.iter_mut().for_each(Rollouts::choose);
        {
            let mut script = stage.kubelets.script();
            // A rollout waits for each Pod, so its result does not depend on how long a Pod takes.
            let rolls = self.rollouts.is_some() || change.verb.changes_workloads();
            script.time_to_start = if rolls { TIME_TO_STOP } else { TIME_TO_START };
            script.time_to_stop = TIME_TO_STOP;
        }
        match &luck.order {
            Some(steps) => replay::in_order(&mut self, steps, asked),
            None if change.verb.is_drain() => {}
            None => self.begin(),
        }
        let blockers = match change.verb {
            Verb::Upgrade => self.upgrade.finish(&luck.surge_zones),
            verb if verb.is_drain() => drain::run(stage, &to_drain, luck.order.is_some()),
            _ => Vec::new(),
        };
        stage.kubelets.script().lingering.clear();
        stage.wait_for_rest();
        self.rollouts.iter_mut().for_each(Rollouts::restart_the_rest);
        let mut harms = harm_since(stage, before);
        harms.extend(blockers.iter().map(|pod| (pod.app.clone(), Harm::BlocksDrain)));
        self.rollouts.iter().for_each(|it| it.judge(&mut harms));
        workloads::judge(stage, &originals, &mut harms);
        Outcome { harms, blocked_nodes: blockers.iter().filter_map(|pod| pod.node().map(str::to_owned)).collect() }
    }

    /// Changes the nodes or the workloads. For a drain, that is only the cordon.
    fn begin(&self) {
        let (stage, change) = (self.stage, &self.stage.blueprint.change);
        match change.verb {
            Verb::Drain | Verb::DrainWithoutEviction | Verb::DrainToNewNodes => {
                return stage.kubectl(&format!("cordon {}", change.nodes.join(" ")));
            }
            Verb::Apply | Verb::Scale | Verb::ScaleToMax | Verb::Restart => return workloads::change(stage),
            Verb::Lose => return stage.lose_nodes(&change.nodes),
            Verb::Upgrade => return,
            Verb::TaintNoExecute => stage.expect_evictions(&change.nodes, NEW_TAINT),
            Verb::Delete => stage.expect_garbage_collection(&change.nodes),
            Verb::TaintNoSchedule | Verb::Untaint => {}
        }
        stage.kubectl(&change.command());
    }
}
