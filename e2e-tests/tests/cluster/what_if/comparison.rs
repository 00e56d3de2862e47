//! Asks `what-if` about a change to a generated cluster, then really makes the change and compares.

use std::{env, thread};

use e2e_tests::{announce, number_from_env, seed};

use super::forecast::FIRST_LIVE;
use super::generate::{Blueprint, Verb};
use super::score::{Finding, Score};
use super::stage::{SharedPlane, Stage};
use super::trial::Trial;
use super::{claims, nodes_needed, side_by_side};

/// Each batch gets a new control plane, which is cheaper than cleaning up.
const BATCH: usize = 25;

#[test]
fn no_harm_follows_an_all_clear_and_few_alarms_are_false() {
    let turns = Verb::turns(env::var("WHAT_IF_VERBS").ok().as_deref());
    let blueprints: Vec<_> =
        numbers(&turns).into_iter().map(|number| Blueprint::any(seed(), number, turns[number % turns.len()])).collect();
    let (mut score, mut broken) = (Score::default(), Vec::new());
    for batch in blueprints.chunks(BATCH) {
        let shared = SharedPlane::start();
        for (blueprint, finding) in batch.iter().zip(side_by_side(batch, |it| try_out(&shared, it))) {
            match finding {
                Ok(finding) => score.add(blueprint.change.verb, &finding),
                Err(_) => broken.push(blueprint.number),
            }
        }
        announce(&score.to_string());
    }
    let clusters = &score.clusters;
    assert!(broken.is_empty(), "the clusters {broken:?} could not be tried");
    assert_eq!(clusters.misses, 0, "harm followed an all-clear");
    // In a small sample, a single false alarm is more than 3%.
    assert!(clusters.false_alarms <= (clusters.alarms * 3 / 100).max(1), "more than 3% of the alarms were false");
    assert_eq!(score.wrong_claims(), 0, "a count or a node in a forecast was wrong");
    let share_of_alarms = clusters.alarms * 100 / clusters.all;
    assert!(clusters.all < BATCH || (20..=80).contains(&share_of_alarms), "the clusters are too much alike");
}

/// The default is one cluster for each verb, and one that is asked about live.
fn numbers(turns: &[Verb]) -> Vec<usize> {
    if let Ok(list) = env::var("WHAT_IF_ONLY") {
        return list.split(',').map(|it| it.parse().expect("WHAT_IF_ONLY must be numbers, such as 3,17")).collect();
    }
    match number_from_env("WHAT_IF_CLUSTERS", 0) {
        0 => (0..turns.len()).filter(|&it| it == FIRST_LIVE || turns.get(it + 1) != Some(&turns[it])).collect(),
        clusters => (0..clusters).collect(),
    }
}

fn try_out(shared: &SharedPlane, blueprint: &Blueprint) -> Finding {
    let stage = Stage::build(shared, blueprint);
    let mut trial = Trial::ask(&stage);
    let for_twins = nodes_needed::for_twins(&trial);
    thread::scope(|scope| {
        let twins = scope.spawn(|| side_by_side(&for_twins, |it| nodes_needed::check_on_twin(shared, blueprint, *it)));
        trial.make_change(&trial.forecast.nodes_added(blueprint), |_| true);
        let mut verdicts = claims::check(&trial);
        verdicts.extend(nodes_needed::own_claim(&trial).and_then(|claim| nodes_needed::judge(&trial, claim)));
        let mut finding = Finding::of(&trial, verdicts);
        trial.save(finding.mistake(), &finding.verdicts);
        finding.verdicts.extend(twins.join().unwrap().into_iter().filter_map(Result::unwrap));
        finding
    })
}
