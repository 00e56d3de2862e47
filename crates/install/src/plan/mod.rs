//! Makes a plan from the facts, with no I/O. The preview is derived from the plan's steps.

mod changes;
mod gates;
mod harms;
mod lost_values;
mod mistakes;
mod sequence;
mod step;
#[cfg(test)]
mod tests;

use anyhow::{Result, bail, ensure};
pub use changes::Changes;
pub use gates::GateChanges;
use policy_analysis::{Forecast, Installer, Progress};
use policy_client::describe;
use policy_cluster::Identity;
use policy_core::Arena;
use sequence::Sequence;
pub(crate) use sequence::lock_object;
use serde::Serialize;
pub(crate) use step::{ControllerRole, Section, Step};

use crate::installed::journal::Journal;
use crate::installed::other_manager;
use crate::{Facts, Target, aks, conflicts, earlier_module, holds, workloads};

pub struct Plan {
    pub preview: Preview,
    /// Whether the user passed `--force`.
    pub is_forced: bool,
    pub(crate) steps: Vec<Step>,
    pub(crate) journal: Journal,
    pub(crate) facts: Facts,
    /// The installed revisions, the newest last.
    pub(crate) earlier: Vec<Target>,
}

/// What the user sees before agreeing to a plan.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    pub installation: String,
    pub engine: String,
    /// `protect` or `monitor`.
    pub mode: &'static str,
    /// The plan writes nothing.
    pub up_to_date: bool,
    /// `apply` or `uninstall`, if an earlier run of that command did not finish.
    pub unfinished: Option<&'static str>,
    pub settings: Changes,
    pub objects: Changes,
    pub images_and_rights: Changes,
    #[serde(flatten)]
    pub forecast: Forecast,
    pub gates: GateChanges,
    /// The Pending Pods that are updated, to get their tolerations.
    pub rescues: Vec<String>,
    pub restarts: Vec<Identity>,
    /// What the forecast could not see.
    pub not_checked: Vec<String>,
    /// What the user should know of the engine.
    pub caveats: Vec<String>,
    pub notes: Vec<String>,
    pub steps: Vec<String>,
}

impl Plan {
    /// With `restart`, the plan restarts the workloads that need it.
    pub fn new(facts: Facts, restart: bool, progress: &dyn Progress) -> Result<Self> {
        let (installed, target) = (facts.installed(), facts.target.as_ref());
        let records = installed.iter().flat_map(|it| &it.records);
        let earlier: Vec<_> = records.map(|it| facts.inventory.as_recorded(&facts.name, it)).collect::<Result<_>>()?;
        let others = facts.inventory.other_installations(&facts.name);
        ensure_no_conflicts(&facts, &others)?;

        let arena = Arena::new();
        let next = facts.next_settings(&arena);
        let journaled = installed.and_then(|it| it.journal.as_ref()).map_or(&[][..], |it| &it.former_gates);
        let mut gates = GateChanges::new(&earlier, journaled, &next.nodes, &facts.snapshot);
        let sees_nodes = !facts.snapshot.unlisted().contains_key("Node");
        ensure!(
            gates.former.is_empty() || sees_nodes,
            "cannot retire or change a gate, because you do not have permission to list nodes. Ask your \
             cluster administrator for that permission"
        );
        let mut steps = Sequence::of(&facts, &earlier, &gates)?;

        let installer = Installer {
            restarts: restart,
            gates_new_to_controller: harms::gates_new_to_controller(&facts, earlier.first(), &next),
            update_node: &|node| holds::settled(node, &gates.former, &next.nodes),
        };
        // After an interrupted run, the existing workloads were created under the oldest revision.
        let mut forecast =
            workloads::forecast(&facts.snapshot, &others, earlier.first(), target, &installer, progress)?;
        forecast.differences.retain(|it| !harms::is_own_helper(&it.identity, &facts));
        forecast.harms.retain(|harm| harm.workload.as_ref().is_none_or(|it| !harms::is_own_helper(it, &facts)));
        forecast.harms.extend(harms::unchecked_evictions(&next, &facts.snapshot));
        gates.evictions = forecast.harms.iter().filter(|it| it.evicts).map(|it| it.message.clone()).collect();
        forecast.warnings.extend(gates.warnings.clone());
        forecast.warnings.extend(earlier_module::may_be_kept(&facts).then(|| earlier_module::WARNING.to_owned()));
        let mut rescues = Vec::new();
        if let Some(target) = target {
            forecast.warnings.extend(mistakes::unknown_names(&target.settings(&arena), &facts.snapshot));
            rescues = workloads::pending_pods_to_update(target, &facts.snapshot, progress)?;
        }
        let restarts = workloads::restarts(&forecast.remedies).filter(|_| restart).cloned().collect::<Vec<_>>();
        steps.extend(rescues.iter().cloned().map(Step::UpdatePendingPod));
        steps.extend((!restarts.is_empty()).then(|| Step::Restart(restarts.clone())));

        let old: Vec<_> = earlier.iter().map(|it| &it.loaded).collect();
        let (objects, images_and_rights) = changes_of_objects(&facts, &steps);
        let unfinished = installed.and_then(|it| it.unfinished_command());
        let unlisted = facts.snapshot.unlisted().values();
        let preview = Preview {
            installation: facts.name.clone(),
            engine: target.or(earlier.last()).map(|it| it.engine.to_string()).unwrap_or_default(),
            mode: target.or(earlier.last()).map_or("protect", |it| it.loaded.mode()),
            up_to_date: unfinished.is_none() && !steps.iter().any(Step::writes),
            unfinished,
            settings: target.map(|it| Changes::of_settings(&old, &it.loaded)).transpose()?.unwrap_or_default(),
            objects,
            images_and_rights,
            forecast,
            rescues: rescues.iter().map(describe).collect(),
            restarts,
            not_checked: unlisted
                .map(|cause| format!("the plan may miss some effects, because {cause}"))
                .chain(facts.unread_filters.clone())
                .collect(),
            caveats: target.map(|it| it.with(|it| it.caveats())).unwrap_or_default(),
            notes: if target.is_some() {
                let of_aks = target.is_some_and(aks::is_detected).then(|| aks::NOTE.to_owned());
                new_installation_note(&facts).into_iter().chain(of_aks).collect()
            } else {
                what_uninstall_leaves(&earlier)
            },
            steps: steps.iter().map(ToString::to_string).collect(),
            gates,
        };
        let journal = Journal { revision: target.map(Target::revision), former_gates: preview.gates.former.clone() };
        Ok(Self { preview, is_forced: false, steps, journal, facts, earlier })
    }
}

fn ensure_no_conflicts(facts: &Facts, others: &[Target]) -> Result<()> {
    if let Some(stored) = facts.dry_run.foreign.first() {
        ensure!(
            !stored.is_namespace(),
            "{stored} already exists, but this installation did not create it. Delete the Namespace, or choose \
             another --name"
        );
        let manager = other_manager(stored).unwrap_or("another installation, or another run of `apply`");
        bail!("{stored} already exists, and is managed by {manager}. Choose another --name");
    }
    facts.target.iter().try_for_each(|target| conflicts::ensure_none(target, others, &facts.snapshot))
}

/// Returns the changes to objects, and the changes to images and permissions that follow from them.
fn changes_of_objects(facts: &Facts, steps: &[Step]) -> (Changes, Changes) {
    let (mut objects, mut privileges) = (Changes::default(), Changes::default());
    let is_deleted = |object| steps.iter().any(|step| matches!(step, Step::Delete(it) if it.is_same_as(object)));
    for step in steps {
        let (Step::Create(object) | Step::Replace(object) | Step::Delete(object)) = step else { continue };
        let stored = facts.installed().and_then(|it| it.stored(object));
        privileges.add_privileges(stored, Some(object).filter(|_| !matches!(step, Step::Delete(_))));
        let lines = match stored {
            None => &mut objects.added,
            Some(_) if is_deleted(object) => &mut objects.dropped,
            Some(_) => &mut objects.changed,
        };
        if !lines.contains(&object.to_string()) {
            lines.push(object.to_string());
        }
    }
    (objects, privileges)
}

/// Points out a second installation, because a typo in `--name` would create one by accident.
fn new_installation_note(facts: &Facts) -> Option<String> {
    let names: Vec<_> = facts.inventory.installations.iter().map(|it| it.name.as_str()).collect();
    (facts.installed().is_none() && !names.is_empty())
        .then(|| format!("This is a new installation. It will run beside {}.", names.join(", ")))
}

fn what_uninstall_leaves(earlier: &[Target]) -> Vec<String> {
    let adds_taints = earlier.iter().any(|it| it.with(|it| !it.settings.nodes.add_taints.is_empty()));
    let of_taints = adds_taints.then_some(
        "The taints that addTaints added stay on their nodes. To remove a taint: kubectl taint node NODE TAINT-",
    );
    let of_pods = earlier.iter().any(|it| it.with(|it| it.settings.changes_pods()));
    let of_pods =
        of_pods.then_some("Running Pods keep the tolerations that the policy gave them, until the Pods are replaced.");
    of_pods.into_iter().chain(of_taints).map(str::to_owned).collect()
}
