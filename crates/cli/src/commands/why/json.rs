//! `why -o json`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use policy_analysis::{Diagnosis, Finding, Step};
use serde_json::{Value, json};

use crate::output;

pub fn print(diagnosis: &Diagnosis<'_>, steps: &[Vec<Step>]) -> Result<()> {
    let problems: Value =
        diagnosis.findings.iter().zip(steps).map(|(finding, steps)| problem(finding, steps)).collect();
    output::print_json(&json!({"problems": problems, "notChecked": diagnosis.not_checked}))
}

fn problem(finding: &Finding<'_>, steps: &[Step]) -> Value {
    let (workload, mut obstacles) = (&finding.workload, BTreeMap::new());
    finding.not_checked.iter().for_each(|note| output::warn(format_args!("{workload}: {note}")));
    let on_nodes =
        finding.nodes.iter().flat_map(|node| node.causes.iter().map(move |cause| (cause, Some(node.name()))));
    for (cause, node) in finding.without_nodes.iter().map(|cause| (cause, None)).chain(on_nodes) {
        let obstacle = cause.obstacle();
        let (causes, nodes): &mut (BTreeSet<_>, BTreeSet<_>) =
            obstacles.entry((obstacle.reason, obstacle.detail)).or_default();
        causes.insert(cause);
        nodes.extend(node);
    }
    let obstacles = obstacles.into_iter().map(|((reason, detail), (causes, nodes))| {
        let messages: Vec<_> = causes.iter().map(ToString::to_string).collect();
        json!({"reason": reason, "detail": detail, "nodes": nodes, "messages": messages})
    });
    let causes = finding.situations.iter().map(|it| json!({"cause": it.name(), "message": it.to_string()}));
    json!({
        "namespace": workload.identity.namespace,
        "kind": workload.identity.kind,
        "name": workload.identity.name,
        "group": workload.group,
        "pods": finding.pods.iter().map(|pod| pod.identity.name.as_str()).collect::<Value>(),
        "placed": finding.placed_and_wanted.map(|(placed, _)| placed),
        "wanted": finding.placed_and_wanted.map(|(_, wanted)| wanted),
        "schedulerMessage": finding.message,
        "causes": causes.collect::<Value>(),
        "obstacles": obstacles.collect::<Value>(),
        "advice": steps,
        "notChecked": finding.not_checked,
    })
}
