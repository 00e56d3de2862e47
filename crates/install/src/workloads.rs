//! What an installation means for the workloads that exist.

use anyhow::Result;
use policy_analysis::{Forecast, Installer, Progress, Remedy, Simulation, harms_of_restarts, pods_fixed_by_update};
use policy_client::{annotation, snapshot};
use policy_cluster::{Identity, Snapshot};
use policy_core::Arena;
use serde_json::Value;

use crate::Target;

/// An annotation on a workload. It names the revision that the workload was restarted for, so that a second run does
/// not restart the workload again.
pub const RESTARTED_FOR: &str = "taints-and-tolerations/restarted-for";

/// Predicts the effect of changing an installation from `old` to `new`, while the `others` stay installed.
pub fn forecast(
    snapshot: &Snapshot,
    others: &[Target],
    old: Option<&Target>,
    new: Option<&Target>,
    installer: &Installer<'_>,
    progress: &dyn Progress,
) -> Result<Forecast> {
    let arena = Arena::new();
    let of_others: Vec<_> = others.iter().map(|it| it.acting_settings(&arena)).collect();
    let others: Vec<_> = others.iter().zip(&of_others).map(|(target, settings)| target.layer(settings)).collect();
    let [of_old, of_new] = [old, new].map(|target| target.map(|it| it.acting_settings(&arena)).unwrap_or_default());
    let (before, after) = (old.map(|it| it.layer(&of_old)), new.map(|it| it.layer(&of_new)));
    let mut forecast =
        policy_analysis::forecast(snapshot, &others, before.as_ref(), after.as_ref(), installer, progress)?;

    let revision = new.map(Target::revision);
    // A DaemonSet's template shows whether it was restarted. Other workloads keep old Pods for a while after a restart,
    // so only the annotation shows it.
    let is_already_restarted = |remedy: &Remedy| match remedy {
        Remedy::Restart(workload) if workload.kind != "DaemonSet" => {
            snapshot.get(workload).is_some_and(|it| Some(annotation(&it.value(), RESTARTED_FOR)) == revision.as_deref())
        }
        _ => false,
    };
    forecast.remedies.retain(|remedy| !is_already_restarted(remedy));

    let is_harmed = |workload: &Identity| forecast.harms.iter().any(|it| it.workload.as_ref() == Some(workload));
    let restarted =
        Vec::from_iter(restarts(&forecast.remedies).filter(|it| installer.restarts && !is_harmed(it)).copied());
    match harms_of_restarts(snapshot, &others, before.as_ref(), after.as_ref(), &restarted) {
        Ok(harms) => forecast.harms.extend(harms),
        Err(error) => forecast.warnings.push(format!("The restarts could not be simulated: {error:#}")),
    }
    Ok(forecast)
}

/// Returns the Pending Pods that would get tolerations from an empty update.
pub fn pending_pods_to_update(target: &Target, snapshot: &Snapshot, progress: &dyn Progress) -> Result<Vec<Value>> {
    let arena = Arena::new();
    let (admission, excluded_namespaces) = (&target.acting_settings(&arena), &target.unseen_namespaces());
    let simulation = Simulation { snapshot, admission, excluded_namespaces, new_nodes: false, progress };
    Ok(pods_fixed_by_update(&simulation)?.into_iter().map(snapshot::reference).collect())
}

pub fn restarts(remedies: &[Remedy]) -> impl Iterator<Item = &Identity> {
    remedies.iter().filter_map(|remedy| if let Remedy::Restart(workload) = remedy { Some(workload) } else { None })
}
