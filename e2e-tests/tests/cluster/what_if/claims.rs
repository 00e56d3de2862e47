//! Checks what a forecast claims besides its alarm.

use std::collections::BTreeSet;

use super::generate::Verb;
use super::harm::Census;
use super::real::maximum;
use super::stage::count;
use super::trial::Trial;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    ReplicasAfter,
    StopsAt,
    NoMoreReplicasFit,
    NodesAreEnough,
    OneNodeFewerIsNot,
}

#[derive(Debug)]
pub struct Verdict {
    pub claim: Claim,
    pub holds: bool,
}

/// This comes after the change, and may change the cluster further.
pub fn check(trial: &Trial) -> Vec<Verdict> {
    let verdicts = [
        (Claim::ReplicasAfter, replicas_after(trial)),
        (Claim::StopsAt, stops_at(trial)),
        (Claim::NoMoreReplicasFit, no_more_replicas_fit(trial)),
    ];
    verdicts.into_iter().filter_map(|(claim, holds)| Some(Verdict { claim, holds: holds? })).collect()
}

fn replicas_after(trial: &Trial) -> Option<bool> {
    let (stage, entries) = (trial.stage, &trial.forecast.entries);
    // A forecast goes on past a drain that does not end, and the real drain does not.
    if entries.is_empty() || !trial.outcome.blocked_nodes.is_empty() || order_can_matter(trial) {
        return None;
    }
    let mut holds = true;
    for (workload, census) in stage.workloads().iter().zip(Census::take(stage)) {
        let (name, real) = (&workload.name, census.nodes.len());
        if entries.iter().any(|it| it["name"] == *name && it["replicas"]["after"] != real) {
            stage.watch.note(&format!("{name} really has {real} scheduled Pods"));
            holds = false;
        }
    }
    Some(holds)
}

/// The order cannot matter if the forecast names no doubt, and either no Pod is left without a node or all the Pods that
/// looked for one belong to one workload. A preempted Pod's replacement is one of those that looked.
fn order_can_matter(trial: &Trial) -> bool {
    let had_node = |uid: &String| trial.asked.iter().any(|it| it.uid == *uid && it.node().is_some());
    let pods = trial.stage.watch.pods();
    let rivals: BTreeSet<_> = pods.iter().filter(|pod| !had_node(&pod.uid)).map(|pod| &pod.app).collect();
    let is_short = !trial.outcome.harms.is_empty() || pods.iter().any(|pod| pod.node().is_none());
    trial.forecast.entries.iter().any(|it| it["dependsOnOrder"] == true) || (is_short && rivals.len() > 1)
}

fn stops_at(trial: &Trial) -> Option<bool> {
    let (forecast, blocked) = (&trial.forecast, &trial.outcome.blocked_nodes);
    let is_certain = forecast.entries.iter().all(|it| it["dependsOnOrder"] != true);
    let said = forecast.worst_surge().unwrap_or(&forecast.answer["upgrade"]).get("stopsAt").filter(|_| is_certain)?;
    // A surge node has another name in the forecast.
    let pool = &trial.stage.blueprint.change.nodes;
    let in_pool = |name: &str| pool.iter().position(|it| it == name);
    Some(said.as_str().map_or(blocked.is_empty(), |said| blocked.iter().any(|node| in_pool(node) == in_pool(said))))
}

fn no_more_replicas_fit(trial: &Trial) -> Option<bool> {
    let is_asked = trial.stage.blueprint.change.verb == Verb::ScaleToMax;
    is_asked.then(|| !maximum::fits(trial.stage, count(&trial.forecast.answer["maxReplicas"]) + 1))
}
