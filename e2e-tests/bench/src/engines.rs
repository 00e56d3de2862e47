//! Measures the latency that each engine adds to a request, and the share of requests that reach the webhook.

use anyhow::Result;
use e2e_tests::cluster::recorder::Recorder;
use e2e_tests::cluster::{Api, ControlPlane, chart, engines, eventually, pod, workload};
use e2e_tests::{files, merged, read, yaml};
use policy_engines::Engine;
use serde_json::{Value, json};

use crate::cluster::alternate;
use crate::percentile;
use crate::workloads::{Request, SPOT_KEY};

const ROUNDS: usize = 1500;
const NODES: usize = 200;
const REPLICAS: usize = 20;

pub fn run() -> Result<()> {
    latency();
    many_rules();
    share_of_writes();
    Ok(())
}

/// Each installation has an API server of its own, and they take turns.
fn latency() {
    let named = Request::Pod.settings(1);
    let mut by_label = named.clone();
    by_label["pods"]["rules"][0]["match"] = json!({"labels": "app.kubernetes.io/name=web"});
    let start = |install: &dyn Fn(&mut ControlPlane)| {
        let mut plane = ControlPlane::start_api_server_only();
        ["shop", "mutating-admission-policy"].iter().for_each(|name| plane.api.add_namespace(name, &json!({})));
        install(&mut plane);
        plane
    };
    let on_kubewarden = |values: &Value| {
        start(&|plane| plane.install_manifests(&engines::compile(Engine::Kubewarden, "placement", values).unwrap()))
    };
    let on_native = |values: &Value| {
        start(&|plane| {
            engines::compile(Engine::Native, "placement", values)
                .unwrap()
                .iter()
                .for_each(|it| drop(plane.api.create(it)))
        })
    };
    let planes = [
        ("no admission", start(&|_| {})),
        ("no admission, again", start(&|_| {})),
        ("the chart", start(&|plane| drop(plane.install(&named)))),
        ("kubewarden, namespaces named", on_kubewarden(&named)),
        ("kubewarden, by label", on_kubewarden(&by_label)),
        ("native, namespaces named", on_native(&named)),
        ("native, by label", on_native(&by_label)),
        (
            "hand-written",
            start(&|plane| drop(plane.kubectl("apply -f -", include_str!("../mutating-admission-policy.yaml")))),
        ),
    ];
    let web = web_pod();
    let other = merged(web.clone(), &json!({"metadata": {"labels": {"app.kubernetes.io/name": "other"}}})).to_string();
    let gains_toleration = |name: &str, namespace: &str, object: &str| {
        let (_, plane) = planes.iter().find(|(own, _)| *own == name).unwrap();
        plane
            .api
            .send("POST", &format!("/api/v1/namespaces/{namespace}/pods?dryRun=All"), object)
            .unwrap()
            .contains(SPOT_KEY)
    };
    let web = web.to_string();
    let is_changed = |name: &str| {
        gains_toleration(name, if name == "hand-written" { "mutating-admission-policy" } else { "shop" }, &web)
    };
    let names = planes.each_ref().map(|(name, _)| *name);
    names[2..].iter().for_each(|name| eventually("the policy acts", || is_changed(name)));

    table("A Pod that no rule concerns", &names[..7], &|name| assert!(!gains_toleration(name, "default", &other)));
    table("A Pod under one rule", &[names[7], names[5]], &|name| assert!(is_changed(name)));
}

/// A Pod that each of a hundred rules gives a toleration of its own.
fn many_rules() {
    let rules = |on_conflict: &str| {
        let rule = |n| json!({"match": {"namespaces": "shop"}, "tolerations": format!("pool-{n}=yes:NoSchedule"), "onConflict": on_conflict});
        engines::compile(
            Engine::Native,
            "placement",
            &json!({"pods": {"rules": (0..100).map(rule).collect::<Value>()}}),
        )
        .unwrap()
    };
    let planes =
        [("no admission", Vec::new()), ("native, extend", rules("extend")), ("native, replace", rules("replace"))];
    let planes = planes.map(|(name, objects)| {
        let plane = ControlPlane::start_api_server_only();
        plane.api.add_namespace("shop", &json!({}));
        for it in objects.iter() {
            plane.api.create(it);
        }
        (name, plane)
    });
    let web = web_pod().to_string();
    let has_expected_result = |name: &str| {
        let (_, plane) = planes.iter().find(|(own, _)| *own == name).unwrap();
        let created = plane.api.send("POST", "/api/v1/namespaces/shop/pods?dryRun=All", &web).unwrap();
        created.contains("pool-99") == name.starts_with("native")
    };
    let names = planes.each_ref().map(|(name, _)| *name);
    names.iter().for_each(|name| eventually("the policy acts", || has_expected_result(name)));
    table("A Pod under 100 rules", &names, &|name| assert!(has_expected_result(name)));
}

fn web_pod() -> Value {
    merged(Request::Pod.at_scale(1)["object"].take(), &json!({"metadata": {"managedFields": null, "namespace": null}}))
}

fn table(title: &str, names: &[&str], write: &dyn Fn(&str)) {
    alternate(names, 100, write);
    let medians: Vec<_> = alternate(names, ROUNDS, write).iter_mut().map(|times| percentile(times, 50)).collect();
    println!("\n| {title} | Median, µs | Ratio |\n|---|--:|--:|");
    for (name, median) in names.iter().zip(&medians) {
        println!("| {name} | {median} | {:.2} |", *median as f64 / medians[0] as f64);
    }
}

/// Sends the same requests through the filters of every preset. The webhooks only count the requests.
fn share_of_writes() {
    let plane = ControlPlane::start();
    let (api, recorder) = (&plane.api, Recorder::start(&plane));
    api.add_namespace("shop", &json!({}));
    (0..NODES).for_each(|n| {
        drop(
            api.register(
                &format!("node-{n}"),
                &json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}),
            ),
        )
    });
    eventually("the nodes are Ready", || api.list("Node", "", "").iter().all(|node| node["spec"]["taints"].is_null()));

    let rule = json!({"apiGroups": ["", "apps", "batch"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["pods", "nodes", "nodes/status", "daemonsets"]});
    let mut webhooks = vec![recorder.webhook("all", &json!({"rules": [rule]}))];
    let presets = files("policy-settings", "yaml");
    for (index, file) in presets.iter().enumerate() {
        let values = yaml(&read(file));
        for (source, objects) in [
            ("chart", chart::render(&values)),
            ("engine", engines::compile(Engine::Kubewarden, "placement", &values).unwrap()),
        ] {
            let policies = chart::of_kind(&objects, "ClusterAdmissionPolicy").enumerate();
            webhooks.extend(
                policies.map(|(part, policy)| recorder.webhook(&format!("{source}-{index}-{part}"), &policy["spec"])),
            );
        }
    }
    api.create(&json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {"name": "count"}, "webhooks": webhooks}));
    eventually("the webhooks are in use", || {
        api.try_create(&pod("shop", "probe", &json!({})), "?dryRun=All").is_ok() && !recorder.take().is_empty()
    });
    let calls = |prefix: &str| api.metric("apiserver_admission_webhook_request_total", &[&format!("name=\"{prefix}")]);
    let count = || {
        (
            calls("all."),
            (0..presets.len())
                .map(|index| ["chart", "engine"].map(|source| calls(&format!("{source}-{index}-"))))
                .collect::<Vec<_>>(),
        )
    };
    let (all_before, before) = count();
    make_traffic(api);
    let (all, after) = count();
    println!(
        "\n| Share of {} writes to Pods and Nodes | The chart | `--engine kubewarden` |\n|---|--:|--:|",
        all - all_before
    );
    for ((file, before), after) in presets.iter().zip(before).zip(after) {
        let [chart, engine] = [0, 1].map(|at| 100.0 * (after[at] - before[at]) as f64 / (all - all_before) as f64);
        println!("| {} | {chart:.0}% | {engine:.0}% |", file.file_stem().unwrap().display());
    }
}

/// A Deployment's creation and rollout, a Job, and one heartbeat of each node.
fn make_traffic(api: &Api) {
    api.create(&merged(workload("Deployment", "shop", "web", &json!({})), &json!({"spec": {"replicas": REPLICAS}})));
    for image in ["pause", "newer"] {
        api.patch(
            "Deployment",
            "shop",
            "web",
            &json!({"spec": {"template": {"spec": {"containers": [{"name": "main", "image": image}]}}}}),
        );
        eventually("the rollout ends", || {
            let pods = api.pods_of("shop", "web");
            let is_done =
                |pod: &Value| pod["status"]["phase"] == "Running" && pod["spec"]["containers"][0]["image"] == image;
            for pod in pods.iter().filter(|pod| pod["spec"]["nodeName"].is_string()) {
                let name = pod["metadata"]["name"].as_str().unwrap();
                match pod["status"]["phase"].as_str() {
                    _ if pod["metadata"]["deletionTimestamp"].is_string() => api.delete("Pod", "shop", name),
                    Some("Pending") => api.report_ready("shop", name),
                    _ => {}
                }
            }
            pods.len() == REPLICAS && pods.iter().all(is_done)
        });
    }
    api.create(&merged(
        workload("Job", "shop", "batch", &json!({})),
        &json!({"spec": {"completions": REPLICAS, "parallelism": REPLICAS}}),
    ));
    eventually("the Job is complete", || {
        for pod in api.pods_of("shop", "batch").iter().filter(|pod| pod["spec"]["nodeName"].is_string()) {
            api.patch(
                "Pod",
                "shop",
                &format!("{}/status", pod["metadata"]["name"].as_str().unwrap()),
                &json!({"status": {"phase": "Succeeded"}}),
            );
        }
        api.get("Job", "shop", "batch")["status"]["completionTime"].is_string()
    });
    let heartbeat = json!({"conditions": [{"type": "Ready", "lastHeartbeatTime": "2030-01-01T00:00:00Z"}]});
    for n in 0..NODES {
        api.report(&format!("node-{n}"), &heartbeat);
    }
}
