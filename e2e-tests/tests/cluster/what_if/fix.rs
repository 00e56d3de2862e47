//! Applies what `what-if --fix` writes, and then really adds the taint.

use std::collections::BTreeSet;

use e2e_tests::{announce, number_from_env, seed};

use super::generate::{Blueprint, Verb};
use super::harm::Census;
use super::side_by_side;
use super::stage::{SharedPlane, Stage, count};

#[test]
fn with_the_fix_applied_first_every_daemon_set_keeps_every_node() {
    let blueprints = (0..).map(|number| Blueprint::any(seed(), number)).filter_map(with_only_daemon_sets);
    let blueprints: Vec<_> = blueprints.take(number_from_env("WHAT_IF_CLUSTERS", 20) / 2).collect();
    let shared = SharedPlane::start();
    let plane = &shared.plane;
    let stages: Vec<_> =
        side_by_side(&blueprints, |it| Stage::build(&shared, it)).into_iter().map(Result::unwrap).collect();

    let mut restarts = Vec::new();
    for Blueprint { change, .. } in &blueprints {
        let fix = plane.placement(&format!("what-if {} --fix --write fix.yaml", change.command())).expect(0, &[]);
        let lines = fix.stderr.lines().filter_map(|line| line.trim().strip_prefix("kubectl rollout restart "));
        restarts.extend(lines.map(str::to_owned));
    }
    assert!(restarts.len() >= blueprints.len() / 2, "{restarts:?}");
    plane.placement("apply -s fix.yaml --yes").expect(0, &[]);
    for daemon_set in &restarts {
        plane.kubectl(&format!("rollout restart {daemon_set}"), "");
    }
    let stalled = side_by_side(&stages, taint_and_check).into_iter().map(Result::unwrap).filter(|it| !it).count();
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

/// Returns whether every DaemonSet had rolled out before the taint.
fn taint_and_check(stage: &Stage) -> bool {
    stage.wait_for_rest();
    let statuses = || stage.blueprint.workloads.iter().map(|it| stage.get(it)["status"].take());
    // A Pod that was already Pending stalls its DaemonSet's rollout. The taint then evicts the older Pods.
    let stalled: Vec<_> =
        statuses().filter(|it| count(&it["updatedNumberScheduled"]) != count(&it["desiredNumberScheduled"])).collect();
    assert!(stalled.iter().all(|it| count(&it["numberUnavailable"]) > 0), "{stalled:?}");

    let coverage = || {
        let wanted = statuses().map(|it| count(&it["desiredNumberScheduled"]));
        wanted.zip(Census::take(stage).into_iter().map(|it| it.nodes.len())).collect::<Vec<_>>()
    };
    let uids = || stage.watch.pods().iter().map(|pod| pod.uid.clone()).collect::<BTreeSet<_>>();
    let (command, coverage_before, uids_before) = (stage.blueprint.change.command(), coverage(), uids());
    let words: &[_] = if stalled.is_empty() { &["no workload would be affected"] } else { &[] };
    stage.shared.plane.placement(&format!("what-if {command}")).expect(0, words);
    stage.kubectl(&command);
    // This is longer than any `tolerationSeconds` for the taint.
    stage.wait_unless_at_rest(std::time::Duration::from_secs(6), || false);
    assert_eq!(coverage(), coverage_before, "{}", stage.namespace);
    assert!(!stalled.is_empty() || uids() == uids_before, "a Pod of {} was replaced", stage.namespace);
    stalled.is_empty()
}
