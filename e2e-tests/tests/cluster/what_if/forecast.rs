//! Asks `what-if`, and reads its answer.

use e2e_tests::{items, merged};
use serde_json::Value;

use super::generate::{Blueprint, Verb};
use super::real::Luck;
use super::stage::{Stage, count};

const HARMLESS_EFFECTS: [&str; 3] = ["moves", "gainsNodes", "fits"];
/// One cluster in this many is asked about live. That answer covers all clusters on the control plane, and is slow.
const LIVE_ONE_IN: usize = 23;
pub const FIRST_LIVE: usize = LIVE_ONE_IN / 2;

pub struct Forecast {
    pub question: String,
    pub dump: Value,
    pub answer: Value,
    /// The entries for the cluster's own workloads.
    pub entries: Vec<Value>,
}

impl Forecast {
    pub fn ask(stage: &Stage) -> Self {
        let Blueprint { number, change, is_twin, .. } = stage.blueprint;
        // The clusters on a control plane share the names of their pools, so a new node could be a copy of another's.
        let copies_nodes = *is_twin || matches!(change.verb, Verb::Upgrade | Verb::DrainToNewNodes);
        Self::ask_about(stage, &change.question(), number % LIVE_ONE_IN == FIRST_LIVE && !copies_nodes)
    }

    /// Asks about the change alone, once the new nodes are really there.
    pub fn ask_again(stage: &Stage) -> Self {
        Self::ask_about(stage, &stage.blueprint.change.command(), false)
    }

    fn ask_about(stage: &Stage, question: &str, is_live: bool) -> Self {
        let (plane, dump, change) = (&stage.shared.plane, stage.dump(), &stage.blueprint.change);
        let write = |extension: &str, text: String| {
            let file = format!("{}.{extension}", stage.namespace);
            std::fs::write(plane.file(&file), text).unwrap();
            file
        };
        write("yaml", change.manifests_as_yaml());
        let mut question = format!("what-if {question} -o json");
        if !is_live {
            let flag = if change.verb == Verb::Apply { "--dump" } else { "-f" };
            question += &format!(" {flag} {}", write("json", dump.to_string()));
        }
        stage.watch.note(&question);
        let result = plane.placement(&question);
        assert!(result.status < 2, "{question}: {result:?}");
        let whole = result.json();
        let cases = whole["cases"].as_array().map_or(std::slice::from_ref(&whole), |it| it);
        let has_alarm = cases.iter().flat_map(|case| items(&case["workloads"])).any(is_harmful);
        assert_eq!(result.status == 1, has_alarm, "{question}: {result:?}");
        let is_meant = |case: &&Value| cases.len() == 1 || case["value"].as_str() == change.case.as_deref();
        let answer = cases.iter().find(is_meant).unwrap().clone();
        let entries =
            items(&answer["workloads"]).iter().filter(|it| it["namespace"] == stage.namespace).cloned().collect();
        Self { question, dump, answer, entries }
    }

    pub fn alarms(&self) -> Vec<&Value> {
        self.entries.iter().filter(|it| is_harmful(it)).collect()
    }

    /// What it takes for one of these alarms to come true. That is an order only if they all rest on the order.
    pub fn bad_luck(&self, alarms: &[&Value]) -> Luck {
        let first = alarms.first().filter(|_| alarms.iter().all(|it| it["dependsOnOrder"] == true));
        let order = first.filter(|it| it["order"].is_number()).map(|first| {
            let steps = items(&self.answer["orders"][count(&first["order"])]).iter();
            steps
                .filter(|step| step["namespace"].is_null() || step["namespace"] == first["namespace"])
                .cloned()
                .collect()
        });
        let zones = self.worst_surge().map_or(&[][..], |it| items(&it["zones"]));
        Luck { order, surge_zones: zones.iter().map(|zone| zone.as_str().unwrap().to_owned()).collect() }
    }

    pub fn worst_surge(&self) -> Option<&Value> {
        items(&self.answer["upgrade"]["surges"]).iter().find(|it| it["breaks"] == true)
    }

    /// The nodes that `--add-nodes` adds, as patches for `Api::add_node`.
    pub fn nodes_added(&self, blueprint: &Blueprint) -> Vec<Value> {
        blueprint.change.new_nodes.as_ref().map_or(Vec::new(), |new| {
            let found = || items(&self.answer["nodesNeeded"]).iter().map(|group| count(&group["nodes"])).sum();
            vec![merged(blueprint.node(&new.like), &new.patch); new.count.unwrap_or_else(found)]
        })
    }
}

fn is_harmful(entry: &Value) -> bool {
    !HARMLESS_EFFECTS.iter().any(|effect| entry["effect"] == *effect)
}
