//! Really adds the nodes of `nodesNeeded`, or one fewer, and then makes the change.
//!
//! A change cannot be undone, so each check has a twin of the cluster. The scheduler may place a twin's Pods differently,
//! so the twin is held to its own forecast.

use e2e_tests::items;
use serde_json::Value;

use super::claims::{Claim, Verdict};
use super::generate::Blueprint;
use super::harm::Harm;
use super::stage::{SharedPlane, Stage, count};
use super::trial::Trial;

/// The claims that need a twin. The trial itself shows the others.
pub fn for_twins(trial: &Trial) -> Vec<Claim> {
    let claims = [Claim::NodesAreEnough, Claim::OneNodeFewerIsNot].into_iter();
    claims.filter(|claim| !groups(trial).is_empty() && own_claim(trial) != Some(*claim)).collect()
}

/// The claim that the plain change puts to the test.
pub fn own_claim(trial: &Trial) -> Option<Claim> {
    let is_certain = |it: &Value| it["autoscalerMayHelp"] == true && it["dependsOnOrder"] == false;
    let has_own_nodes = trial.stage.blueprint.change.new_nodes.is_some();
    match groups(trial) {
        [] => None,
        _ if is_auto(trial) => Some(Claim::NodesAreEnough),
        [group] if group["nodes"] == 1 && !has_own_nodes && trial.forecast.entries.iter().any(is_certain) => {
            Some(Claim::OneNodeFewerIsNot)
        }
        _ => None,
    }
}

pub fn check_on_twin(shared: &SharedPlane, original: &Blueprint, claim: Claim) -> Option<Verdict> {
    let blueprint = original.twin(if claim == Claim::NodesAreEnough { "enough" } else { "fewer" });
    let stage = Stage::build(shared, &blueprint);
    let mut trial = Trial::ask(&stage);
    let mut nodes = trial.forecast.nodes_added(&blueprint);
    let first_needed = if is_auto(&trial) { 0 } else { nodes.len() };
    for group in groups(&trial).iter().filter(|_| !is_auto(&trial)) {
        nodes.extend(vec![blueprint.node(group["like"].as_str().unwrap()); count(&group["nodes"])]);
    }
    let left_out = first_needed + blueprint.number.checked_rem(nodes.len() - first_needed)?;
    if claim == Claim::OneNodeFewerIsNot {
        nodes.remove(left_out);
    }
    let helped = helped(&trial);
    trial.make_change(&nodes, |alarm| alarm["effect"] == "pending" && helped.iter().any(|it| alarm["name"] == *it));
    let verdict = judge(&trial, claim);
    trial.save(None, verdict.as_slice());
    verdict
}

/// There is no verdict if a drain stopped before any Pod was Pending.
pub fn judge(trial: &Trial, claim: Claim) -> Option<Verdict> {
    let has_pending_pod = |name: &str| trial.stage.active_pods(name).iter().any(|pod| pod.node().is_none());
    let is_worse_off = |name: &String| {
        let harms = [Harm::NewPendingPod, Harm::FewerPods, Harm::RolloutDoesNotEnd];
        harms.iter().any(|harm| trial.outcome.harms.contains(&(name.clone(), *harm)))
    };
    // The nodes of `auto` may also place Pods that are Pending today. The forecast then names no trouble for them.
    let needs_the_last_node = |name: &String| {
        claim == Claim::OneNodeFewerIsNot
            && items(&trial.forecast.answer["alreadyInTrouble"]).iter().all(|it| it["name"] != *name)
    };
    let is_pending =
        helped(trial).iter().any(|it| has_pending_pod(it) && (is_worse_off(it) || needs_the_last_node(it)));
    let holds = is_pending == (claim == Claim::OneNodeFewerIsNot);
    (is_pending || trial.outcome.blocked_nodes.is_empty()).then_some(Verdict { claim, holds })
}

/// The workloads that the nodes are said to place. The forecast of `auto` has the nodes already.
fn helped(trial: &Trial) -> Vec<String> {
    let blueprint = trial.stage.blueprint;
    let is_helped = |name: &String| {
        let mut own = trial.forecast.entries.iter().filter(|it| it["name"] == *name && it["effect"] == "pending");
        if is_auto(trial) { own.next().is_none() } else { own.any(|it| it["autoscalerMayHelp"] == true) }
    };
    blueprint.workloads.iter().chain(&blueprint.change.workloads).map(|it| it.name.clone()).filter(is_helped).collect()
}

fn groups<'a>(trial: &'a Trial) -> &'a [Value] {
    items(&trial.forecast.answer["nodesNeeded"])
}

fn is_auto(trial: &Trial) -> bool {
    trial.stage.blueprint.change.new_nodes.as_ref().is_some_and(|it| it.count.is_none())
}
