//! Measures the command on a large dump.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;
use e2e_tests::{captured, merged, program};
use serde_json::{Value, json};

use crate::process::measure;

const NODES: usize = 2000;
const PODS: usize = 30_000;
const PODS_PER_WORKLOAD: usize = 5;
const PODS_PER_PROBLEM: usize = 600;
const NAMESPACES: usize = 10;

pub fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let dump = std::env::var_os("DUMP").map_or_else(|| folder.path().join("dump.yaml"), Into::into);
    scaling(&dump)?;
    compare_with_why(&dump);
    let mebibytes = fs::metadata(&dump)?.len() as f64 / f64::from(1 << 20);
    println!("\n{NODES} nodes and {PODS} Pods: {mebibytes:.0} MiB of YAML\n");
    println!(
        "| Command | Pods changed | Seconds | Peak ÷ input | Baseline's seconds | Its peak ÷ input | Times as fast |\n|---|---|--:|--:|--:|--:|--:|"
    );
    let settings = folder.path().join("settings.json");
    for (changed, namespaces, commands) in [
        ("a tenth", "team-0", &["explain", "explain -o json", "why -f", "diff", "render"][..]),
        ("all", "*", &["diff", "render"]),
    ] {
        fs::write(
            &settings,
            json!({"pods": {"rules": {"match": {"namespaces": namespaces}, "tolerations": "pool-1:NoSchedule"}}})
                .to_string(),
        )?;
        for command in commands {
            let time = |program: &Path, words: &str| {
                let mut command = Command::new(program);
                measure(
                    command
                        .args(words.split(' '))
                        .arg(&dump)
                        .arg("-s")
                        .arg(&settings)
                        .stdout(Stdio::null())
                        .stderr(Stdio::null()),
                )
            };
            let (seconds, peak) = time(&program("policy-preview"), command);
            // The first release has no `why`, so the baseline runs `explain` instead.
            let baseline =
                std::env::var_os("BASELINE").map(|old| time(old.as_ref(), &command.replace("why -f", "explain")));
            let beside = baseline.map_or("| |".to_owned(), |(old, peak)| {
                format!("{old:.1} | {:.1} | {:.1}", peak / mebibytes, old / seconds)
            });
            println!(
                "| `{}` | {changed} | {seconds:.1} | {:.2} | {beside} |",
                command.trim_end_matches(" -f"),
                peak / mebibytes
            );
        }
    }
    Ok(())
}

/// The commands take turns, and the best of three counts.
fn compare_with_why(dump: &Path) {
    let commands =
        ["why", "what-if drain -l agentpool=p0", "what-if taint nodes -l agentpool=p0 sku=gpu:NoExecute", "pools"];
    let mut best = [f64::MAX; 4];
    for (index, words) in commands.iter().enumerate().cycle().take(commands.len() * 3) {
        let mut command = Command::new(program("policy-preview"));
        command.args(words.split(' ')).arg("-f").arg(dump).stdout(Stdio::null()).stderr(Stdio::null());
        best[index] = best[index].min(measure(&mut command).0);
    }
    println!("\n| Command | Seconds | Seconds ÷ seconds of `why` |\n|---|--:|--:|");
    commands
        .iter()
        .zip(best)
        .for_each(|(words, seconds)| println!("| `{words}` | {seconds:.2} | {:.2} |", seconds / best[0]));
}

/// Measures `why` on a small dump and on a large dump. The large dump stays in the file for the other measurements.
fn scaling(dump: &Path) -> Result<()> {
    println!("| Nodes | Pods | Problems | `why`, seconds | `why --fix`, seconds |\n|--:|--:|--:|--:|--:|");
    for (nodes, pods) in [(NODES / 10, PODS / 10), (NODES, PODS)] {
        write_dump(dump, nodes, pods)?;
        let [why, fix] = [&[][..], &["--fix"]].map(|flags| {
            let mut command = Command::new(program("policy-preview"));
            command.args(["why", "-f"]).arg(dump).args(flags).stdout(Stdio::null()).stderr(Stdio::null());
            (0..3).map(|_| measure(&mut command).0).fold(f64::MAX, f64::min)
        });
        println!("| {nodes} | {pods} | {} | {why:.2} | {fix:.2} |", pods / PODS_PER_PROBLEM);
    }
    Ok(())
}

/// A List as `kubectl get -o yaml` prints it, of the captured Node and Pod. A Pending Pod selects a tainted pool.
fn write_dump(path: &Path, nodes: usize, pods: usize) -> Result<()> {
    let (node, pod) = (captured("node-status")["object"].take(), captured("pod-create")["object"].take());
    let node = |n: usize| {
        let taints = (n % 10 > 4).then(|| json!([{"key": format!("pool-{}", n % 10 - 4), "effect": "NoSchedule"}]));
        let labels = json!({"agentpool": format!("p{}", n % 10), "kubernetes.io/hostname": format!("node-{n}")});
        merged(
            node.clone(),
            &json!({"metadata": {"name": format!("node-{n}"), "labels": labels, "managedFields": null}, "spec": {"taints": taints}}),
        )
    };
    let pod = |n: usize| {
        let (workload, is_pending) = (n / PODS_PER_WORKLOAD, n.is_multiple_of(PODS_PER_PROBLEM));
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("app-{workload}-abc"), "controller": true});
        let metadata = json!({
            "name": format!("app-{workload}-abc-{n}"), "namespace": format!("team-{}", workload % NAMESPACES), "uid": format!("uid-{n}"),
            "labels": {"app": format!("app-{workload}"), "pod-template-hash": "abc"}, "ownerReferences": [owner],
            "annotations": {"kubectl.kubernetes.io/last-applied-configuration": format!("{}\n", pod["spec"]["containers"])},
            "managedFields": null,
        });
        let conditions = ["Initialized", "Ready", "ContainersReady", "PodScheduled"].map(|kind| json!({"type": kind, "status": "True", "lastProbeTime": null, "lastTransitionTime": "2026-01-01T00:00:00Z"}));
        let container = |it: &Value| json!({"name": it["name"], "image": it["image"], "imageID": format!("registry.example/app@sha256:{n:064x}"), "containerID": format!("containerd://{n:064x}"), "ready": true, "restartCount": 0, "state": {"running": {"startedAt": "2026-01-01T00:00:00Z"}}});
        let status = json!({"phase": "Running", "conditions": conditions, "containerStatuses": e2e_tests::items(&pod["spec"]["containers"]).iter().map(container).collect::<Value>()});
        let spec = json!({"nodeName": (!is_pending).then(|| format!("node-{}", n % nodes)), "nodeSelector": is_pending.then(|| json!({"agentpool": "p9"}))});
        merged(pod.clone(), &json!({"metadata": metadata, "spec": spec, "status": (!is_pending).then_some(status)}))
    };
    let mut out = BufWriter::new(File::create(path)?);
    writeln!(out, "apiVersion: v1\nitems:")?;
    for object in (0..nodes).map(node).chain((0..pods).map(pod)) {
        out.write_all(kube_yaml::to_yaml(&json!([object])).as_bytes())?;
    }
    writeln!(out, "kind: List")?;
    Ok(out.flush()?)
}
