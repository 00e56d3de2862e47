//! Applies what `what-if --fix` writes, and then really adds the taint.

use std::collections::BTreeSet;

use e2e_tests::{announce, number_from_env, seed};
use serde_json::Value;

use super::generate::{Blueprint, Verb};
use super::side_by_side;
use super::stage::{SharedPlane, Stage, count};

#[test]
fn with_the_fix_applied_first_every_daemon_set_keeps_every_node() {
    let turns = (0..).zip(Verb::turns(None).into_iter().cycle());
    let blueprints = turns.map(|(number, verb)| Blueprint::any(seed(), number, verb)).filter_map(with_only_daemon_sets);
    let blueprints: Vec<_> = blueprints.take(number_from_env("WHAT_IF_CLUSTERS", 20) / 2).collect();
    let shared = SharedPlane::start();
    let plane = &shared.plane;
    let stages: Vec<_> =
        side_by_side(&blueprints, |it| Stage::build(&shared, it)).into_iter().map(Result::unwrap).collect();

    let mut restarts = Vec::new();
    for Blueprint { change, .. } in &blueprints {
        let fix = plane.placement(&format!("what-if {} --fix --write fix.yaml", change.question())).expect(0, &[]);
        let lines = fix.stderr.lines().filter_map(|line| line.trim().strip_prefix("kubectl rollout restart "));
        restarts.extend(lines.map(str::to_owned));
    }
    assert!(restarts.len() >= blueprints.len() / 2, "{restarts:?}");
    plane.placement("apply -s fix.yaml --yes").expect(0, &[]);
    for daemon_set in &restarts {
        plane.kubectl(&format!("rollout restart {daemon_set}"), "");
    }
    // Every question is about the whole plane, so no cluster is tainted before all have been asked about.
    let rolled_out = Vec::from_iter(side_by_side(&stages, ask_at_rest).into_iter().map(Result::unwrap));
    let asked = Vec::from_iter(stages.iter().zip(rolled_out));
    side_by_side(&asked, |(stage, rolled_out)| taint_and_check(stage, *rolled_out))
        .into_iter()
        .for_each(Result::unwrap);
    let stalled = asked.iter().filter(|(_, rolled_out)| !rolled_out).count();
    announce(&format!(
        "With the fix, {} DaemonSets in {} clusters kept every node. In {stalled} of the clusters, a rollout was stalled.",
        restarts.len(),
        blueprints.len(),
    ));
}

/// Other Pods could take the resources that a DaemonSet's new Pod needs, with or without the taint.
fn with_only_daemon_sets(mut blueprint: Blueprint) -> Option<Blueprint> {
    blueprint.workloads.retain(|it| it.kind == "DaemonSet" && it.rolls_freely() && !it.tolerates_everything());
    blueprint.surroundings.clear();
    let is_taint = [Verb::TaintNoExecute, Verb::TaintNoSchedule].contains(&blueprint.change.verb);
    (is_taint && !blueprint.workloads.is_empty()).then_some(blueprint)
}

fn statuses(stage: &Stage) -> Vec<Value> {
    stage.blueprint.workloads.iter().map(|it| stage.get(it)["status"].take()).collect()
}

/// Returns whether every DaemonSet has rolled out.
fn ask_at_rest(stage: &Stage) -> bool {
    stage.wait_for_rest();
    // A Pod that was already Pending stalls its DaemonSet's rollout. The taint then evicts the older Pods, and a Pending
    // Pod may take the place of one.
    let mut stalled = statuses(stage);
    stalled.retain(|it| count(&it["updatedNumberScheduled"]) != count(&it["desiredNumberScheduled"]));
    assert!(stalled.iter().all(|it| count(&it["numberUnavailable"]) > 0), "{stalled:?}");
    let answer = stage.shared.plane.placement(&format!("what-if {}", stage.blueprint.change.question()));
    assert!(
        answer.stdout.contains("This is a forecast") && !answer.stdout.contains("Would miss nodes"),
        "{}",
        answer.stdout
    );
    if stalled.is_empty() {
        answer.expect(0, &["no workload would be affected"]);
    }
    stalled.is_empty()
}

fn taint_and_check(stage: &Stage, has_rolled_out: bool) {
    let wanted = || Vec::from_iter(statuses(stage).iter().map(|it| count(&it["desiredNumberScheduled"])));
    let uids = || stage.watch.pods().iter().map(|pod| pod.uid.clone()).collect::<BTreeSet<_>>();
    let (wanted_before, uids_before) = (wanted(), uids());
    stage.kubectl(&stage.blueprint.change.question());
    // This is longer than any `tolerationSeconds` for the taint.
    stage.wait_unless_at_rest(std::time::Duration::from_secs(6), || false);
    assert_eq!(wanted(), wanted_before, "{}", stage.namespace);
    assert!(!has_rolled_out || uids() == uids_before, "a Pod of {} was replaced", stage.namespace);
}
