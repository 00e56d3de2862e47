//! Carries out the steps of a plan, in order.

mod controller;
mod lock;
mod nodes;
mod pods;
mod rollback;
mod waits;

use std::sync::mpsc;
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use lock::Lock;
pub use lock::wait_for_other_run;
pub use pods::Placement;
use policy_analysis::{Progress, Remedy};
use policy_client::{Api, Deadline, Run};
use policy_core::Arena;
use policy_engines::record::MANAGER;
use rollback::Written;
use serde_json::json;

use crate::Plan;
use crate::installed::journal::HOLDER;
use crate::installed::trust::{CLAIM, TOKEN};
use crate::plan::Step;
use crate::proof::{Proof, Verdict, policy_server};
use crate::resource::Resource;

/// How long to wait for a changed policy to act. An API server reloads its policies once a second.
const POLICY_RELOAD: Duration = Duration::from_secs(2);

/// A progress message for the user.
pub enum ProgressMessage {
    Done(String),
    Waiting(String),
    Warning(String),
    /// A change to the cluster begins.
    Changing(String),
    /// That change has succeeded.
    Changed,
}

/// The result of a run.
#[derive(Default)]
pub struct Outcome {
    pub proof: Proof,
    /// Why the controller does not work yet, if `--force` let the run continue without the controller.
    pub controller_fault: Option<String>,
    /// Why it is not known whether the engine runs the new settings.
    pub doubt: Option<String>,
    pub placement: Placement,
    /// What existing workloads still need.
    pub remedies: Vec<Remedy>,
}

/// Why a run stops before its last step.
enum Stop {
    /// The changes so far stay, and a second run continues from there.
    Error(anyhow::Error),
    /// The changes so far must be rolled back.
    RollBack { cause: String, advice: &'static str },
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::Error(error)
    }
}

struct Execution<'e> {
    api: &'e Api,
    plan: &'e Plan,
    /// `None` if the plan changes nothing, or after a rollback has deleted the installation's last object.
    lock: Option<&'e Lock<'e>>,
    deadline: Deadline,
    tell: &'e dyn Fn(ProgressMessage),
    progress: &'e dyn Progress,
    written: Vec<Written>,
    has_deleted: bool,
    /// Whether the cluster may be somewhere between its old state and the planned state.
    is_half_done: bool,
    updated_pods: Vec<pods::UpdatedPod>,
    outcome: Outcome,
}

pub fn execute_plan(
    api: &Api,
    plan: &Plan,
    deadline: Deadline,
    tell: &dyn Fn(ProgressMessage),
    progress: &dyn Progress,
) -> Result<Outcome> {
    let lock = (!plan.preview.up_to_date).then(|| Lock::take(api, plan)).transpose()?;
    let mut execution = Execution {
        api,
        plan,
        lock: lock.as_ref(),
        deadline,
        tell,
        progress,
        written: Vec::new(),
        has_deleted: false,
        is_half_done: lock.as_ref().is_some_and(|it| it.created.is_some()),
        updated_pods: Vec::new(),
        outcome: Outcome { remedies: plan.preview.forecast.remedies.clone(), ..Outcome::default() },
    };
    let result = thread::scope(|scope| {
        let (_is_running, has_ended) = mpsc::channel();
        if let Some(lock) = &lock {
            scope.spawn(move || lock.keep_alive(&has_ended));
        }
        execution.run()
    });
    if let Some(lock) = &lock {
        let earlier = plan.facts.installed().and_then(|it| it.journal.as_ref());
        let unfinished = if execution.is_half_done { Some(&plan.journal) } else { earlier };
        let released = lock.release(unfinished.filter(|_| result.is_err()));
        result.and(released)?;
    } else {
        result?;
    }
    execution.finish()
}

impl Execution<'_> {
    fn run(&mut self) -> Result<()> {
        let plan = self.plan;
        for step in &plan.steps {
            match self.run_step(step) {
                Ok(()) if step.writes() => (self.tell)(ProgressMessage::Changed),
                Ok(()) => {}
                Err(Stop::Error(error)) => return Err(error),
                Err(Stop::RollBack { cause, advice }) => {
                    (self.tell)(ProgressMessage::Changing("roll back the steps above".into()));
                    let done =
                        self.roll_back().with_context(|| format!("{cause}\nThe change could not be rolled back"))?;
                    return Err(anyhow!("{cause}\n{done} {advice}"));
                }
            }
        }
        for gate in &plan.preview.gates.retired {
            (self.tell)(ProgressMessage::Done(format!("Gate {gate} is retired, and holds no node.")));
        }
        match (self.lock, plan.facts.installed()) {
            (Some(lock), Some(installed)) => lock.clear_others(installed),
            _ => Ok(()),
        }
    }

    fn run_step(&mut self, step: &Step) -> Result<(), Stop> {
        if step.writes() {
            self.ensure_lock()?;
            self.is_half_done = true;
            (self.tell)(ProgressMessage::Changing(step.to_string()));
        }
        let failed = || format!("cannot {step}");
        match step {
            Step::Create(object) => self.create(object).with_context(failed)?,
            Step::Replace(object) => self.replace(object).with_context(failed)?,
            Step::Delete(stored) => {
                self.has_deleted = true;
                self.api.delete(stored.json()).with_context(failed)?;
            }
            Step::ClaimNamespace { role, namespace } => self.claim(role, namespace).with_context(failed)?,
            Step::MoveLock(object) => self.lock.map_or(Ok(()), |lock| lock.move_to(object))?,
            Step::AwaitGuards(earlier) => self.await_guards(earlier)?,
            Step::AwaitNarrowGuards(earlier) => self.await_narrow_guards(earlier)?,
            Step::AwaitPolicyReload => sleep(POLICY_RELOAD),
            Step::AwaitDeletedPolicies(earlier) => self.await_deleted_policies(earlier)?,
            Step::AwaitInterimGates(interim) => self.await_interim_gates(interim),
            Step::AwaitController { deployment, role } => self.await_controller(deployment, *role)?,
            Step::Prove { section, bridged } => self.prove(*section, bridged.as_ref())?,
            Step::ProveSuccessor { section, of } => self.prove_successor(*section, of)?,
            Step::RecordHolds(former) => {
                self.record_holds(former, &self.plan.facts.next_settings(&Arena::new()).nodes)?
            }
            Step::SettleNodes(former) => {
                self.settle_nodes(former, &self.plan.facts.next_settings(&Arena::new()).nodes)?
            }
            Step::UpdatePendingPod(pod) => self.update_pending_pod(pod)?,
            Step::Restart(workloads) => self.restart(workloads)?,
        }
        Ok(())
    }

    fn ensure_lock(&self) -> Result<()> {
        self.lock.map_or(Ok(()), Lock::ensure_held)
    }

    fn create(&mut self, object: &Resource) -> Result<()> {
        let with_the_lock = self.lock.and_then(|it| it.created.clone()).filter(|it| it.is_same_as(object));
        let stored = match with_the_lock {
            Some(stored) => stored,
            None => {
                wait_until_deleted(self.api, object, self.deadline)?;
                self.ensure_lock()?;
                Resource::new(self.api.create(object.json())?)?
            }
        };
        self.written.push(Written::Created(stored));
        Ok(())
    }

    fn replace(&mut self, object: &Resource) -> Result<()> {
        let before = object
            .read_again(self.api)?
            .context("the object was deleted while this command ran. Run this command again")?;
        self.api.replace(object.json(), Run::Real)?;
        self.written.push(Written::Replaced(before));
        Ok(())
    }

    fn claim(&self, role: &Resource, namespace: &Resource) -> Result<()> {
        let token = namespace.metadata.annotation(TOKEN);
        let stored = namespace.read_again(self.api)?.filter(|it| it.metadata.annotation(TOKEN) == token).context(
            "the Namespace was deleted or replaced while this command ran. Check who did that, and run this \
             command again",
        )?;
        let patch = json!({"metadata": {"annotations": {CLAIM: stored.metadata.uid}}});
        self.api.merge_patch(role.json(), MANAGER, &patch, Run::Real).map(drop)
    }

    /// Collects the outcome. This only reads from the cluster, so it needs no lock.
    fn finish(mut self) -> Result<Outcome> {
        let Some(target) = &self.plan.facts.target else { return Ok(self.outcome) };
        self.outcome.placement = self.await_placement()?;
        let objects = target.resources()?;
        let serving = policy_server::runs(self.api, target, &objects)?;
        self.outcome.doubt = (serving.verdict == Verdict::NotChecked).then_some(serving.cause);
        Ok(self.outcome)
    }
}

/// Waits for an earlier object of the same name to disappear. That object may be terminating, or it may carry the lock
/// of a run that lost the race and is about to delete it.
fn wait_until_deleted(api: &Api, object: &Resource, deadline: Deadline) -> Result<()> {
    let is_locked = |it: &Resource| !it.metadata.annotation(HOLDER).is_empty();
    let will_disappear = |it: &Resource| it.metadata.is_being_deleted() || (is_locked(it) && !is_locked(object));
    deadline.wait_until(|| {
        Ok(object.read_again(api)?.filter(will_disappear).map(|it| format!("an earlier {it} is still being deleted")))
    })
}
