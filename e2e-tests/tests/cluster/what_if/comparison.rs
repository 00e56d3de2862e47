//! Asks `what-if` about a change to a generated cluster, then really makes the change and compares.

use e2e_tests::{announce, number_from_env, seed};

use super::forecast::Forecast;
use super::generate::Blueprint;
use super::harm::Census;
use super::real::RealChange;
use super::score::{Score, Trial};
use super::stage::{SharedPlane, Stage};
use super::{leaving, side_by_side};

const SAMPLE: usize = 20;
/// Each batch gets a new control plane, which is cheaper than cleaning up.
const BATCH: usize = 60;

#[test]
fn no_harm_follows_an_all_clear_and_few_alarms_are_false() {
    let blueprints: Vec<_> = numbers().into_iter().map(|number| Blueprint::any(seed(), number)).collect();
    let (mut score, mut broken) = (Score::default(), Vec::new());
    for batch in blueprints.chunks(BATCH) {
        let shared = SharedPlane::start();
        for (blueprint, trial) in batch.iter().zip(side_by_side(batch, |it| try_out(&shared, it))) {
            match trial {
                Ok(trial) => score.add(blueprint, &trial),
                Err(_) => broken.push(blueprint.number),
            }
        }
        announce(&score.to_string());
    }
    let clusters = score.clusters;
    assert!(broken.is_empty(), "the clusters {broken:?} could not be tried");
    assert_eq!(clusters.misses, 0, "harm followed an all-clear");
    // In a small sample, a single false alarm is more than 3%.
    assert!(clusters.false_alarms <= (clusters.alarms * 3 / 100).max(1), "more than 3% of the alarms were false");
    let share_of_alarms = clusters.alarms * 100 / clusters.all;
    assert!(clusters.all < SAMPLE || (20..=80).contains(&share_of_alarms), "the clusters are too much alike");
}

fn numbers() -> Vec<usize> {
    match std::env::var("WHAT_IF_ONLY") {
        Ok(list) => list.split(',').map(|it| it.parse().expect("WHAT_IF_ONLY must be numbers, such as 3,17")).collect(),
        Err(_) => (0..number_from_env("WHAT_IF_CLUSTERS", SAMPLE)).collect(),
    }
}

fn try_out(shared: &SharedPlane, blueprint: &Blueprint) -> Trial {
    let stage = Stage::build(shared, blueprint);
    stage.suffer_mishaps();
    let change = RealChange::prepare(&stage);
    let before = match blueprint.leaving {
        Some(index) => leaving::begin(&stage, &blueprint.workloads[index]),
        None => Census::take(&stage),
    };
    let (asked, forecast) = (stage.watch.pods(), Forecast::ask(&stage));
    stage.watch.take_outages();
    let harms = change.make(forecast.order().as_deref(), &asked, &before);
    for pod in stage.watch.pods().iter().filter(|pod| pod.node().is_none()) {
        stage.watch.note(&format!("{} stays Pending: {}", pod.name, pod.object["status"]["conditions"][0]["message"]));
    }
    Trial { forecast, harms, history: stage.watch.history() }
}
