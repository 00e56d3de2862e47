//! Generates what happens to a running cluster before the question is asked.

use e2e_tests::yaml;
use serde_json::{Value, json};

use super::{Dice, Workload, policies};

const TEMPLATE_UPDATES: [&str; 3] = [
    "containers: [{name: main, resources: {requests: {cpu: 100m}}}]",
    "containers: [{name: main, resources: {requests: {cpu: 2}}}]",
    "nodeSelector: {agentpool: b}",
];

pub enum Mishap {
    /// An object is created that today's Pods never had to pass.
    Create(Value),
    /// A quota is created that allows this much more than the namespace uses. The resource is `pods`, or
    /// `requests.cpu` in millicores.
    Quota {
        resource: &'static str,
        slack: i64,
    },
    /// A StatefulSet gets a patch with a new template and a partition.
    PartialUpdate {
        workload: String,
        patch: Value,
    },
    /// One Pod of this Job succeeds.
    Success(String),
    DeadNode(String),
    /// One Pod of this workload is deleted, and the controller of its finalizer breaks.
    StuckPod(String),
}

pub(super) fn any(dice: &mut Dice, cluster: &str, nodes: &[String], workloads: &[Workload]) -> Vec<Mishap> {
    let mut all = Vec::new();
    for Workload { kind, name, replicas, object, .. } in workloads.iter().filter(|it| it.replicas > 1) {
        if *kind == "StatefulSet" && dice.percent(25) {
            let strategy = json!({"rollingUpdate": {"partition": dice.random.usize(1..=*replicas)}});
            let template = json!({"spec": yaml(dice.pick(&TEMPLATE_UPDATES))});
            let patch = json!({"spec": {"updateStrategy": strategy, "template": template}});
            all.push(Mishap::PartialUpdate { workload: name.clone(), patch });
        }
        if *kind == "Job" && object["spec"]["completions"].is_null() && dice.percent(60) {
            all.push(Mishap::Success(name.clone()));
        }
    }
    if dice.hazard(14) {
        let limit = if dice.percent(40) { policies::MAXIMUM } else { dice.pick(&policies::DEFAULTS) };
        all.push(Mishap::Create(policies::limit_range(cluster, "late", limit)));
    }
    if dice.percent(20) {
        let (resource, unit) = dice.pick(&[("pods", 1), ("requests.cpu", 500)]);
        all.push(Mishap::Quota { resource, slack: unit * dice.pick(&[-1, 0, 0, 1, 3]) });
    }
    if dice.hazard(22) {
        all.push(Mishap::DeadNode(dice.pick(nodes)));
    }
    let names: Vec<_> = workloads.iter().map(|it| it.name.clone()).collect();
    if dice.hazard(18) {
        let with_finalizer =
            workloads.iter().find(|it| it.object["spec"]["template"]["metadata"]["finalizers"].is_array());
        all.push(Mishap::StuckPod(with_finalizer.map_or(dice.pick(&names), |it| it.name.clone())));
    }
    all
}
