//! Runs the commands of the manual's page on taints and drains.

use std::collections::BTreeSet;

use e2e_tests::cluster::{CommandOutput, ControlPlane, workload};
use e2e_tests::{read, yaml};
use serde_json::json;

use super::TASK_PAGE;
use crate::manual::run_line;

#[test]
fn the_commands_of_the_task_page_keep_the_pods_running() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    api.run_pods();
    let in_pool = |pool: &str| json!({"metadata": {"labels": {"agentpool": pool}}});
    let template = |more: &str| json!({"spec": yaml(more)});
    ["logging", "ml", "shop"].iter().for_each(|name| api.add_namespace(name, &json!({})));
    api.add_node("old-1", &in_pool("old"));
    api.create(&workload("Deployment", "shop", "ledger", &template("{}")));
    api.expect_on("shop", "ledger", "old-1");
    ["general", "gpu"].iter().for_each(|pool| api.add_node(&format!("{pool}-1"), &in_pool(pool)));
    api.create(&workload("DaemonSet", "logging", "log-agent", &template("{}")));
    api.create(&workload("Deployment", "ml", "trainer", &template("nodeSelector: {agentpool: gpu}")));
    api.expect_on("logging", "log-agent", "gpu-1");
    api.expect_on("ml", "trainer", "gpu-1");

    let on_gpu = || {
        BTreeSet::from_iter(
            api.list("Pod", "", "")
                .iter()
                .filter(|it| it["spec"]["nodeName"] == "gpu-1")
                .map(|it| it["metadata"]["uid"].to_string()),
        )
    };
    let (page, mut is_fixed, mut kept) = (read(TASK_PAGE), false, BTreeSet::new());
    for line in page.split("```sh\n").skip(1).flat_map(|block| block.split("```").next().unwrap().lines()) {
        is_fixed |= line.contains("--fix");
        if line.starts_with("kubectl taint") {
            kept = on_gpu();
        }
        CommandOutput::from(run_line(&plane, line)).expect(i32::from(line.contains("what-if") && !is_fixed), &[]);
    }
    api.expect_on("shop", "ledger", "general-1");
    assert!(kept.len() == 2 && on_gpu() == kept);
}
