//! Whether a Job survives the loss of a Pod.

use policy_cluster::Operator;
use policy_cluster::workload::{FailureAction, FailureRule};

use super::run::Run;
use super::{Change, ControllerId, Loss, Stall, Trigger};
use crate::PodId;

const DEFAULT_BACKOFF_LIMIT: u32 = 6;
/// The exit code of a container that SIGTERM ends.
const TERMINATED: i32 = 143;

impl Run<'_, '_> {
    /// Counts the Pod as failed. Returns why it is not replaced, if it is not.
    pub fn count_failure(&mut self, id: ControllerId, pod: PodId, trigger: Trigger) -> Option<Loss> {
        let Some(job) = self.controller(id).object else { return Some(Loss::UnknownJob) };
        // A plain deletion does not set the condition DisruptionTarget, and a Pod without a kubelet gets no exit code.
        let is_disrupted =
            trigger != Trigger::Drain || !matches!(self.plan.change, Change::Drain { ignores_budgets: true, .. });
        let has_exit_code =
            trigger != Trigger::NodeDeleted && !matches!(self.stalls.get(&pod), Some(Stall::Unreachable { .. }));
        let matches = |rule: &&FailureRule| match &rule.on_exit_codes {
            Some(codes) => has_exit_code && codes.values.contains(&TERMINATED) == (codes.operator == Operator::In),
            None => {
                is_disrupted
                    && rule.on_pod_conditions.iter().any(|it| it.kind == "DisruptionTarget" && it.status != "False")
            }
        };
        let action = job.spec.pod_failure_policy.iter().flat_map(|it| &it.rules).find(matches).map(|rule| rule.action);
        let limit = job
            .spec
            .backoff_limit
            .or(job.spec.backoff_limit_per_index.map(|_| u32::MAX))
            .unwrap_or(DEFAULT_BACKOFF_LIMIT);
        let replicator = self.replicator(id);
        replicator.failed_pods += u32::from(action != Some(FailureAction::Ignore));
        let is_over_limit =
            replicator.failed_pods > 0 && job.status().failed.saturating_add(replicator.failed_pods) > limit;
        replicator.failure = replicator.failure.or(match action {
            Some(FailureAction::FailJob) => Some(Loss::JobFails("podFailurePolicy")),
            _ => is_over_limit.then_some(Loss::JobFails("backoffLimit")),
        });
        // An index that fails leaves the Job's other Pods running.
        replicator.failure.or(match action {
            Some(FailureAction::FailIndex) => Some(Loss::JobFails("podFailurePolicy")),
            None | Some(FailureAction::Count) if job.spec.backoff_limit_per_index == Some(0) => {
                Some(Loss::JobFails("backoffLimitPerIndex"))
            }
            _ => (job.spec.completions.is_none() && job.status().succeeded > 0).then_some(Loss::JobIsEnding),
        })
    }
}
