//! Asks `what-if`, and reads its answer.

use e2e_tests::items;
use serde_json::Value;

use super::stage::Stage;

const HARMLESS_EFFECTS: [&str; 2] = ["moves", "gainsNodes"];
/// One cluster in this many is asked about live. That answer covers all clusters on the control plane, and is slow.
const LIVE_ONE_IN: usize = 23;

pub struct Forecast {
    pub dump: Value,
    pub answer: Value,
    /// The entries with a harmful effect on the cluster's own workloads.
    pub alarms: Vec<Value>,
}

impl Forecast {
    pub fn ask(stage: &Stage) -> Self {
        let (plane, dump) = (&stage.shared.plane, stage.dump());
        let mut question = format!("what-if {} -o json", stage.blueprint.change.command());
        let is_live = stage.blueprint.number % LIVE_ONE_IN == LIVE_ONE_IN / 2;
        if !is_live {
            let file = format!("{}.json", stage.namespace);
            std::fs::write(plane.file(&file), dump.to_string()).unwrap();
            question += &format!(" -f {file}");
        }
        stage.watch.note(&question);
        let result = plane.placement(&question);
        assert!(result.status < 2, "{question}: {result:?}");
        let answer = result.json();
        let is_harmful = |entry: &&Value| !HARMLESS_EFFECTS.iter().any(|effect| entry["effect"] == *effect);
        let mut alarms: Vec<_> = items(&answer["workloads"]).iter().filter(is_harmful).cloned().collect();
        assert_eq!(result.status == 1, !alarms.is_empty(), "{question}: {result:?}");
        alarms.retain(|entry| entry["namespace"] == stage.namespace);
        Self { dump, answer, alarms }
    }

    /// The steps of an order that does harm, if the alarm rests only on the order.
    pub fn order(&self) -> Option<Vec<&Value>> {
        let first = self.alarms.first().filter(|_| self.alarms.iter().all(|it| it["dependsOnOrder"] == true))?;
        let steps = &self.answer["orders"][usize::try_from(first["order"].as_u64()?).unwrap()];
        Some(items(steps).iter().filter(|step| step["namespace"] == first["namespace"]).collect())
    }
}
