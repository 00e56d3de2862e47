//! Compares `what-if scale --replicas max` with cluster-capacity. Both read the same API server.

use std::env;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use e2e_tests::cluster::{ControlPlane, pod, workload};
use e2e_tests::{announce, captured, merged};
use serde_json::{Deserializer, Value, json};

use crate::command::ZONE;
use crate::process::{Usage, usage};

pub fn run() -> Result<()> {
    let Some(program) = env::var_os("CLUSTER_CAPACITY") else {
        announce("SKIPPED: the comparison with cluster-capacity; name its program in CLUSTER_CAPACITY");
        return Ok(());
    };
    let program = fs::canonicalize(&program).with_context(|| format!("CLUSTER_CAPACITY: {}", program.display()))?;
    println!("\n| Nodes | Who | Replicas | Processor seconds | Ratio | Peak, MiB |\n|--:|---|--:|--:|--:|--:|");
    crate::sizes([200, 2000])?.into_iter().try_for_each(|nodes| compare(&program, nodes))
}

fn compare(program: &Path, nodes: usize) -> Result<()> {
    let plane = start(nodes)?;
    let mut command = plane.command(program.to_str().context("CLUSTER_CAPACITY is not UTF-8")?);
    command.arg("--kubeconfig").arg(plane.file("kubeconfig")).arg("--podspec").arg(plane.file("pod.json"));
    let (theirs, printed) = usage_and_output(&mut command, &plane)?;
    let their_count: u64 = (printed.lines().last().and_then(|line| line.parse().ok()))
        .with_context(|| format!("cluster-capacity printed no count: {printed}"))?;
    let print_row = |who: &str, count: u64, Usage { seconds, peak_mebibytes }: &Usage| {
        let ratio = seconds / theirs.seconds;
        println!("| {nodes} | {who} | {count} | {seconds:.3} | {ratio:.4} | {peak_mebibytes:.0} |");
    };
    print_row("cluster-capacity", their_count, &theirs);

    let mut command = plane.placement_command("what-if scale deployment/web -n default --replicas max -o json");
    let (ours, printed) = usage_and_output(&mut command, &plane)?;
    let answer: Value = Deserializer::from_str(&printed).into_iter().next().context("what-if printed nothing")??;
    let count = answer["maxReplicas"].as_u64().with_context(|| format!("what-if printed no count: {answer}"))?;
    print_row("`what-if scale`", count, &ours);
    ensure!(count == their_count, "what-if counts {count} replicas, and cluster-capacity {their_count}");
    Ok(())
}

/// Eleven Pods fit on a node, and the smallest zone limits the other two.
fn start(nodes: usize) -> Result<ControlPlane> {
    let plane = ControlPlane::start_api_server_only();
    let room = json!({"cpu": "8", "memory": "32Gi", "pods": "110"});
    let status =
        merged(captured("node-status")["object"]["status"].take(), &json!({"capacity": room, "allocatable": room}));
    for number in 0..nodes {
        let (name, labels) = (format!("node-{number}"), json!({ZONE: format!("westeurope-{}", number % 3 + 1)}));
        plane.api.register(&name, &json!({"metadata": {"labels": labels}, "status": status}));
        // No controller manager runs, which would remove the taint `not-ready`.
        plane.api.patch("Node", "", &name, &json!({"spec": {"taints": null}}));
    }
    let resources = json!({"requests": {"cpu": "700m", "memory": "1Gi"}});
    let own = json!({"matchLabels": {"app": "web"}});
    // cluster-capacity refuses a Pod without some of the API server's defaults.
    let template = json!({"spec": {
        "terminationGracePeriodSeconds": 30,
        "containers": [{"name": "main", "image": "web:1.0", "imagePullPolicy": "IfNotPresent", "resources": resources}],
        "topologySpreadConstraints": [{"labelSelector": own, "maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}],
    }});
    // cluster-capacity counts further Pods, and `what-if` counts all replicas. So there are none yet.
    plane.api.create(&merged(workload("Deployment", "default", "web", &template), &json!({"spec": {"replicas": 0}})));
    fs::write(plane.file("pod.json"), pod("default", "web", &template).to_string())?;
    Ok(plane)
}

/// A short command runs many times, and the output then has every run's text.
fn usage_and_output(command: &mut Command, plane: &ControlPlane) -> Result<(Usage, String)> {
    let usage = usage(command.stdout(File::create(plane.file("output"))?));
    Ok((usage, fs::read_to_string(plane.file("output"))?))
}
