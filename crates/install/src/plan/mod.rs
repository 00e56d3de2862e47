//! From the facts to a plan, with no I/O. What is shown of a plan is worked out from its steps.

mod changes;
mod gates;
mod mistakes;
mod sequence;
mod step;
#[cfg(test)]
mod tests;

use anyhow::{Result, bail, ensure};
pub use changes::Changes;
pub use gates::GateChanges;
use policy_analysis::{Forecast, Identity, Progress};
use policy_core::Arena;
use sequence::Sequence;
pub(crate) use sequence::anchor;
use serde::Serialize;
pub(crate) use step::{Half, Step};

use crate::cluster::{describe, is_same_object};
use crate::installed::journal::Journal;
use crate::installed::other_manager;
use crate::{Facts, Target, clashes, workloads};

pub struct Plan {
    pub preview: Preview,
    pub(crate) steps: Vec<Step>,
    pub(crate) journal: Journal,
    pub(crate) facts: Facts,
    /// The installed revisions, the newest last.
    pub(crate) earlier: Vec<Target>,
}

/// What a person sees of a plan before agreeing to it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    pub installation: String,
    pub engine: String,
    /// `protect` or `monitor`.
    pub mode: &'static str,
    /// The plan writes nothing.
    pub up_to_date: bool,
    /// `apply` or `uninstall`, where this plan follows a run that did not finish.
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
        let others = facts.inventory.beside(&facts.name);
        refuse_what_is_in_the_way(&facts, &others)?;

        let arena = Arena::new();
        let next = target.map(|it| it.acting_settings(&arena)).unwrap_or_default();
        let journaled = installed.and_then(|it| it.journal.as_ref()).map_or(&[][..], |it| &it.former_gates);
        let mut gates = GateChanges::new(&earlier, journaled, &next.nodes, &facts.snapshot);
        gates.evictions = mistakes::evictions_everywhere(&next, &facts.snapshot);
        let sees_nodes = !facts.snapshot.missing_rights.contains_key("Node");
        ensure!(gates.former.is_empty() || sees_nodes, "a gate cannot be retired without the right to list nodes");
        let mut steps = Sequence::of(&facts, &earlier, &gates)?;

        // After an interruption, the oldest revision is the one that the workloads were made under.
        let mut forecast = workloads::forecast(&facts.snapshot, &others, earlier.first(), target, progress)?;
        forecast.warnings.extend(gates.warnings.clone());
        forecast
            .warnings
            .extend(target.iter().flat_map(|it| mistakes::unknown_names(&it.settings(&arena), &facts.snapshot)));
        let rescues =
            target.map(|it| workloads::rescued(it, &facts.snapshot, progress)).transpose()?.unwrap_or_default();
        let restarts = workloads::restarts(&forecast.remedies).filter(|_| restart).cloned().collect::<Vec<_>>();
        steps.extend(rescues.iter().cloned().map(Step::Rescue));
        steps.extend((!restarts.is_empty()).then(|| Step::Restart(restarts.clone())));

        let old: Vec<_> = earlier.iter().map(|it| &it.loaded).collect();
        let (objects, images_and_rights) = changes_of_objects(&facts, &steps);
        let unfinished = installed.and_then(|it| it.unfinished_command());
        let missing_rights = facts.snapshot.missing_rights.values();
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
            not_checked: missing_rights
                .map(|right| format!("some workloads are left out, since you lack the right to {right}"))
                .chain(facts.unread_filters.clone())
                .collect(),
            caveats: target.map(|it| it.with(|it| it.caveats())).unwrap_or_default(),
            notes: if target.is_some() { Vec::from_iter(being_new(&facts)) } else { what_uninstall_leaves(&earlier) },
            steps: steps.iter().map(ToString::to_string).collect(),
            gates,
        };
        let journal = Journal { revision: target.map(Target::revision), former_gates: preview.gates.former.clone() };
        Ok(Self { preview, steps, journal, facts, earlier })
    }
}

fn refuse_what_is_in_the_way(facts: &Facts, others: &[Target]) -> Result<()> {
    if let Some(stored) = facts.foreign.first() {
        let name = describe(stored);
        ensure!(
            stored["kind"] != "Namespace",
            "{name} exists already, and this installation did not make it: delete it, or choose another --name"
        );
        let manager = other_manager(stored).unwrap_or("another installation, or another run of apply");
        bail!("{name} exists already, and is managed by {manager}: choose another --name");
    }
    facts.target.iter().try_for_each(|target| clashes::ensure_none(target, others, &facts.snapshot))
}

/// The objects that the steps write, and the images and rights that change with them.
fn changes_of_objects(facts: &Facts, steps: &[Step]) -> (Changes, Changes) {
    let (mut objects, mut privileges) = (Changes::default(), Changes::default());
    let is_deleted = |object| steps.iter().any(|step| matches!(step, Step::Delete(it) if is_same_object(it, object)));
    for step in steps {
        let (Step::Create(object) | Step::Replace(object) | Step::Delete(object)) = step else { continue };
        let stored = facts.installed().and_then(|it| it.stored(object));
        privileges.add_privileges(stored, Some(object).filter(|_| !matches!(step, Step::Delete(_))));
        let lines = match stored {
            None => &mut objects.added,
            Some(_) if is_deleted(object) => &mut objects.dropped,
            Some(_) => &mut objects.changed,
        };
        if !lines.contains(&describe(object)) {
            lines.push(describe(object));
        }
    }
    (objects, privileges)
}

/// A slip in `--name` would make a second installation.
fn being_new(facts: &Facts) -> Option<String> {
    let names: Vec<_> = facts.inventory.installations.iter().map(|it| it.name.as_str()).collect();
    (facts.installed().is_none() && !names.is_empty())
        .then(|| format!("This is a new installation. It will run beside {}.", names.join(", ")))
}

fn what_uninstall_leaves(earlier: &[Target]) -> Vec<String> {
    let adds_taints = earlier.iter().any(|it| it.with(|it| !it.settings.nodes.add_taints.is_empty()));
    let of_taints =
        adds_taints.then_some("The taints of addTaints stay on their nodes: take them off with kubectl taint.");
    let of_pods = earlier.iter().any(|it| it.with(|it| it.settings.changes_pods()));
    let of_pods = of_pods.then_some("What was added to Pods and templates stays until they are made again.");
    of_pods.into_iter().chain(of_taints).map(str::to_owned).collect()
}
