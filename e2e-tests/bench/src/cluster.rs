//! Measures the module behind the real policy-server and a real API server. Every loop is bounded, and all traffic is
//! on loopback.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use e2e_tests::cluster::server::ServedPolicy;
use e2e_tests::cluster::{Api, ControlPlane, eventually};
use e2e_tests::{MODULE, kwctl, merged, path, run as run_command};
use serde_json::{Value, json};

use crate::percentile;
use crate::workloads::{Request, SPOT_KEY, baselines};

const MODULES: [&str; 3] = ["ours", "plain", "nothing"];
const LATENCY_ROUNDS: usize = 3000;
const THROUGHPUT_ROUNDS: usize = 10;
const CONNECTIONS: usize = 4;
const CALLS_PER_CONNECTION: usize = 300;
const API_ROUNDS: usize = 1000;

pub fn run() -> Result<()> {
    kwctl::binary("POLICY_SERVER").context("set POLICY_SERVER to Kubewarden's policy-server binary")?;
    let mut plane = ControlPlane::start();
    let mut policies = vec![served("ours", path(MODULE), Request::Pod.settings(1))];
    for (name, module, settings) in baselines() {
        let annotated = plane.file(&format!("{name}.wasm"));
        let mut xtask = Command::new(env!("CARGO"));
        xtask.current_dir(path("")).args(["run", "--quiet", "--package", "xtask", "annotate", "metadata.yml"]);
        run_command(xtask.arg(module).arg(&annotated), "");
        policies.push(served(name, annotated, settings));
    }
    let port = plane.serve(&policies, Vec::new());
    behind_policy_server(&Api::new(port, &plane.file("tls.crt")));
    behind_api_server(&plane);
    Ok(())
}

/// Each module gets the Pods of its own namespace. Our rule names `shop`.
fn namespace_of(module: &str) -> &str {
    if module == "ours" { "shop" } else { module }
}

fn served(name: &str, module: std::path::PathBuf, settings: Value) -> ServedPolicy {
    let spec = json!({
        "mutating": true,
        "settings": settings,
        "timeoutEvalSeconds": 10,
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        "namespaceSelector": {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": [namespace_of(name)]}]},
    });
    ServedPolicy { id: name.to_owned(), module, spec }
}

/// Returns the times of `work` for each name. The names take turns, so that the machine's noise affects all equally.
pub fn alternate(names: &[&str], rounds: usize, work: impl Fn(&str)) -> Vec<Vec<Duration>> {
    let mut times = vec![Vec::new(); names.len()];
    for _ in 0..rounds {
        for (name, times) in names.iter().zip(&mut times) {
            let start = Instant::now();
            work(name);
            times.push(start.elapsed());
        }
    }
    times
}

fn behind_policy_server(server: &Api) {
    let body =
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": Request::Pod.at_scale(1)})
            .to_string();
    let call = |module: &str| {
        let reply = server.send("POST", &format!("/validate/{module}"), &body).unwrap();
        assert!(reply.contains(r#""allowed":true"#) && reply.contains("JSONPatch") != (module == "nothing"), "{reply}");
    };
    alternate(&MODULES, 100, call);
    let latencies = alternate(&MODULES, LATENCY_ROUNDS, call);
    let bursts = alternate(&MODULES, THROUGHPUT_ROUNDS, |module| {
        thread::scope(|scope| {
            (0..CONNECTIONS).for_each(|_| drop(scope.spawn(|| (0..CALLS_PER_CONNECTION).for_each(|_| call(module)))))
        });
    });
    println!("| Module | Median, µs | 99th percentile, µs | Requests a second |\n|---|--:|--:|--:|");
    for ((module, mut latencies), mut bursts) in MODULES.iter().zip(latencies).zip(bursts) {
        let rate = (CONNECTIONS * CALLS_PER_CONNECTION * 1_000_000) as u128 / percentile(&mut bursts, 50);
        println!("| {module} | {} | {} | {rate} |", percentile(&mut latencies, 50), percentile(&mut latencies, 99));
    }
}

fn behind_api_server(plane: &ControlPlane) {
    const PATHS: [&str; 5] = ["no-admission", "mutating-admission-policy", "ours", "plain", "nothing"];
    PATHS.iter().for_each(|name| plane.api.add_namespace(namespace_of(name), &json!({})));
    plane.kubectl("apply -f -", include_str!("../mutating-admission-policy.yaml"));
    let object = merged(
        Request::Pod.at_scale(1)["object"].take(),
        &json!({"metadata": {"managedFields": null, "namespace": null}}),
    )
    .to_string();
    let gains_toleration = |name: &str| {
        let created =
            plane.api.send("POST", &format!("/api/v1/namespaces/{}/pods?dryRun=All", namespace_of(name)), &object);
        created.unwrap().contains(SPOT_KEY)
    };
    eventually("the MutatingAdmissionPolicy is in use", || gains_toleration(PATHS[1]));
    let create =
        |name: &str| assert_eq!(gains_toleration(name), !["no-admission", "nothing"].contains(&name), "{name}");
    alternate(&PATHS, 50, create);
    let mut times = alternate(&PATHS, API_ROUNDS, create);
    let floor = percentile(&mut times[0], 50);
    println!(
        "\n| Dry-run Pod creation | Median, µs | 99th percentile, µs | Added to the median, µs |\n|---|--:|--:|--:|"
    );
    for (name, times) in PATHS.iter().zip(&mut times) {
        let median = percentile(times, 50);
        println!("| {name} | {median} | {} | {} |", percentile(times, 99), median.saturating_sub(floor));
    }
}
