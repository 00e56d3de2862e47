//! The step that waits for the controller.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use policy_client::describe;
use serde_json::Value;

use super::{Execution, ProgressMessage};
use crate::health::controller::{Fault, Outlook, Rollout};
use crate::plan::ControllerRole;
use crate::resource::Resource;

/// A kubelet tries a failed pull or container again after 10 seconds, so a failure that lasts this long has repeated.
const LASTING_FAILURE: Duration = Duration::from_secs(25);
/// With `--force`, how long to wait for any kubelet to report on the controller's Pod.
const SIGN_OF_A_KUBELET: Duration = Duration::from_secs(10);
/// A wait that is longer than this is announced.
const SILENT_WAIT: Duration = Duration::from_secs(3);

impl Execution<'_> {
    /// `--force` lets a run continue in a cluster where no kubelet can take the Pod yet. It never overrides a failure
    /// that Kubernetes reports, because users pass `--force` for other reasons too.
    pub(super) fn await_controller(&mut self, deployment: &Resource, role: ControllerRole) -> Result<()> {
        let can_be_forced = role != ControllerRole::Successor;
        let may_continue = |fault: &Fault| self.plan.is_forced && can_be_forced && fault.outlook == Outlook::NoKubelet;
        let (start, mut failing_since, mut is_announced) = (Instant::now(), None, false);
        let look = || {
            let Some(fault) = self.controller_fault(deployment.json())? else { return Ok((None, true)) };
            if start.elapsed() >= SILENT_WAIT && !std::mem::replace(&mut is_announced, true) {
                (self.tell)(ProgressMessage::Waiting(format!("Waiting for the controller. {}", fault.cause)));
            }
            failing_since = (fault.outlook == Outlook::Failing).then(|| failing_since.unwrap_or_else(Instant::now));
            let is_over = fault.outlook == Outlook::Hopeless
                || failing_since.is_some_and(|since| since.elapsed() >= LASTING_FAILURE)
                || (may_continue(&fault) && start.elapsed() >= SIGN_OF_A_KUBELET);
            Ok((Some(fault), is_over))
        };
        let (Some(fault), _) = self.deadline.poll(look, |(_, is_over)| *is_over)? else { return Ok(()) };
        if may_continue(&fault) {
            self.outcome.controller_fault = Some(format!("the controller is not running yet. {}", fault.cause));
            return Ok(());
        }
        let state = match role {
            _ if self.plan.preview.up_to_date => "",
            ControllerRole::Optional => "The policies are installed, and do not need the controller. ",
            ControllerRole::OpensGates => "The settings for nodes need the controller, so they were not put in force. ",
            ControllerRole::Successor => "What the controller replaces is still installed. ",
        };
        let advice = match fault.outlook {
            Outlook::Failing | Outlook::Hopeless => "Fix the cause, and run this command again",
            Outlook::NoKubelet if can_be_forced => {
                "Fix the cause, or pass a longer --timeout. If the cluster has no node for the controller yet, add \
                 --force. It is safe to run this command again"
            }
            _ => "Fix the cause, or pass a longer --timeout. It is safe to run this command again",
        };
        bail!("the controller does not start. {}\n{state}{advice}", fault.cause)
    }

    /// `None` if the Deployment's rollout is complete.
    pub(super) fn controller_fault(&self, deployment: &Value) -> Result<Option<Fault>> {
        let rollout = Rollout::read(self.api, deployment)?.with_context(|| {
            format!("{} was deleted while this command ran. Run this command again", describe(deployment))
        })?;
        Ok((!rollout.is_complete()).then(|| rollout.fault()))
    }
}
