//! Runs the commands of the manual's pages on checking a change and on rehearsals, and the step of their CI job.

use std::fs;

use e2e_tests::cluster::{CommandOutput, ControlPlane, workload};
use e2e_tests::{items, merged, read, yaml};
use serde_json::json;

use crate::manual::run_line;

pub const PAGES: [&str; 2] = ["docs/check-a-change.md", "docs/rehearse.md"];

fn blocks<'p>(page: &'p str, language: &str) -> Vec<&'p str> {
    page.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap()).collect()
}

#[test]
fn the_commands_pass_until_a_chart_asks_for_too_much() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    api.run_pods();
    api.add_namespace("shop", &json!({}));
    let room = json!({"allocatable": {"cpu": "4", "memory": "16Gi", "pods": "30"}});
    for (name, labels) in [("apps-1", "agentpool: apps"), ("spot-1", "kubernetes.azure.com/priority: spot")] {
        api.add_node(name, &json!({"metadata": {"labels": yaml(labels)}, "status": room}));
    }
    api.create(&merged(workload("Deployment", "shop", "web", &json!({})), &json!({"spec": {"replicas": 1}})));
    plane.kubectl("rollout status deployment/web -n shop", "");
    fs::create_dir_all(plane.file("chart/templates")).unwrap();
    fs::write(plane.file("chart/Chart.yaml"), "{apiVersion: v2, name: shop, version: 1.0.0}").unwrap();
    let write_chart = |replicas: &str| {
        let manifests = read("examples/release.yaml").replace("replicas: 20", &format!("replicas: {replicas}"));
        fs::write(plane.file("chart/templates/all.yaml"), manifests).unwrap();
    };

    write_chart("2");
    let pages = PAGES.map(read);
    for line in pages.iter().flat_map(|page| blocks(page, "sh")).flat_map(str::lines) {
        let words: &[&str] = if line.contains("what-if") { &["nothing was changed"] } else { &[] };
        CommandOutput::from(run_line(&plane, line)).expect(0, words);
    }

    let workflow = yaml(blocks(&pages[0], "yml")[0]);
    let step = items(&workflow["jobs"]["what-if"]["steps"]).iter().find(|it| it["name"] == "Forecast").unwrap();
    let line = format!("KUBECONFIG=none bash -eo pipefail -c '{}'", step["run"].as_str().unwrap());
    for (replicas, status, words) in [("2", 0, "2 of 2 fit"), ("20", 1, "8 of 20 fit"), ("{{ broken", 2, "")] {
        write_chart(replicas);
        CommandOutput::from(run_line(&plane, &line)).expect(status, &[]);
        let comment = read(plane.file("comment.md"));
        assert!(comment.contains(words) && comment.is_empty() == words.is_empty(), "{comment}");
    }
}
