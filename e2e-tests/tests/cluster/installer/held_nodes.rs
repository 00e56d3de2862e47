//! Tests what `status` and `why` report about a held node, and how `release` releases the node.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use e2e_tests::cluster::kubewarden::Kubewarden;
use e2e_tests::cluster::{CommandOutput, ControlPlane, Process, eventually, kyverno, seconds_ago, workload};
use e2e_tests::{merged, yaml};
use serde_json::{Value, json};

use super::{APPLY, expect_status, is_free, taints_of};

const ENGINES: [&str; 3] = ["native", "kubewarden --image a/b", "kyverno"];

fn gates() -> Value {
    yaml(
        "nodes: {gates: [
          {name: driver, match: {labels: gpu}, readyWhen: {pods: {namespace: default, labels: app=driver}}, taints: 'driver:NoSchedule', cordon: true},
          {name: network, match: {labels: net}, mode: continuous, readyWhen: {conditions: Network}, taints: 'network:NoSchedule'}]}",
    )
}

fn labelled(keys: &[&str]) -> Value {
    json!({"metadata": {"labels": Value::from_iter(keys.iter().map(|key| (*key, "1")))}})
}

fn expect_taints(plane: &ControlPlane, node: &str, taints: &[&str]) {
    eventually(&format!("{node} has {taints:?}"), || {
        BTreeSet::from_iter(taints_of(&plane.api.node(node))) == BTreeSet::from_iter(taints.iter().copied())
    });
}

#[test]
fn on_each_engine_a_stuck_node_explains_itself_and_release_frees_it() {
    let plane = ControlPlane::start_api_server_only();
    kyverno::add_kinds(&plane);
    let (api, _kubewarden, _kyverno) = (&plane.api, Kubewarden::start(&plane, &["kubewarden"]), kyverno::start(&plane));
    let placement = |arguments: &str| plane.placement(arguments);
    let start_controller = || {
        let mut command = plane.placement_command("controller -s settings.yaml --kubeconfig kubeconfig");
        Process(command.stderr(Stdio::null()).spawn().unwrap())
    };
    for engine in ENGINES {
        // No controller manager finishes deleting the controller's Namespace, so each engine needs its own installation
        // name.
        let apply = format!("{APPLY} --name {} --controller-image a/b --engine {engine}", &engine[..4]);
        plane.placement_with_settings(&apply, &gates()).expect(0, &[]);
        let controller = start_controller();
        [("gpu-1", &["gpu"][..]), ("both", &["gpu", "net"])]
            .iter()
            .for_each(|(name, keys)| drop(api.register(name, &labelled(keys))));
        expect_taints(&plane, "gpu-1", &["driver"]);
        expect_taints(&plane, "both", &["driver", "network"]);
        placement("why node/gpu-1")
            .expect(1, &["The gate has waited for", "No DaemonSet was found in namespace default"]);

        api.add_agent("default", "driver", "gpu-1");
        let waiting = json!({"reason": "ImagePullBackOff", "message": "no such image"});
        let container = json!({"name": "main", "image": "pause", "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": waiting}});
        api.patch("Pod", "default", "gpu-1/status", &json!({"status": {"containerStatuses": [container]}}));
        let cause = "Pod default/gpu-1 is not Ready. Its container main is in ImagePullBackOff: no such image";
        placement("status").expect(0, &[cause, "kubectl placement why node/"]).expect_absent(&["No problem"]);
        let why = placement("why node gpu-1")
            .expect(1, &[cause, "This taint belongs to gate driver", "kubectl describe pod/gpu-1 -n default"]);
        assert!(why.stdout.ends_with("kubectl placement release gpu-1\n"), "{}", why.stdout);

        let writes = api.node_writes();
        plane
            .placement_with_input("release gpu-1", "n\n")
            .expect(1, &["remove the taint driver:NoSchedule", "Nothing was changed"]);
        placement("release gpu-1 gpu-2 --yes").expect(2, &["there is no node gpu-2. Did you mean gpu-1?"]);
        drop(controller);
        placement("release node/gpu-1 --yes").expect(0, &["Released 1 node: gpu-1"]).expect_absent(&["skip"]);
        assert_eq!(api.node_writes(), writes + 1);
        placement("release gpu-1 --yes").expect(0, &["No gate holds gpu-1", "Nothing was changed"]);

        // A controller that has never seen gpu-1 must leave it open.
        let controller = start_controller();
        placement("release both --gate network --yes").expect(0, &["only after the node has been ready once"]);
        api.label_node("both", &json!({"any": "write"}));
        expect_taints(&plane, "both", &["driver"]);
        placement("release -l net --yes").expect(0, &["Released 1 node: both"]).expect_absent(&["skip"]);
        expect_taints(&plane, "both", &[]);
        api.report_condition("both", "Network", "True");
        eventually("the release ends", || {
            api.node("both")["metadata"]["annotations"]["taints-and-tolerations/released-by"] == "driver"
        });
        api.report_condition("both", "Network", "False");
        expect_taints(&plane, "both", &["network"]);
        plane.kubectl("annotate node both taints-and-tolerations/skip=true", "");
        let undo = "annotate node both taints-and-tolerations/skip-";
        placement("status").expect(0, &["are skipped, so no gate or addTaints acts on them: both", undo]);
        plane.kubectl(undo, "");
        placement("why node/gpu-1").expect(0, &[]).expect_absent(&["gate driver"]);

        drop(controller);
        placement("uninstall --yes").expect(0, &["removes the marks of earlier gates from"]);
        assert!(is_free(api, "gpu-1") && is_free(api, "both"), "{engine}");
        api.delete_all("Node", "");
        api.delete_all("Pod", "default");
    }
}

#[test]
fn release_writes_only_what_it_has_shown() {
    let plane = ControlPlane::start_api_server_only();
    let api = &plane.api;
    let gate = |name: &str| json!({"name": name, "match": {"labels": name}, "readyWhen": {"labels": "ready"}, "taints": format!("{name}:NoSchedule")});
    plane.placement_with_settings(APPLY, &json!({"nodes": {"gates": [gate("one"), gate("two")]}})).expect(0, &[]);
    for name in ["harmless", "held-anew"] {
        api.register(name, &labelled(&["one"]));
    }

    let mut command = plane.placement_command("release -l one");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    plane.kubectl("taint node harmless mine:NoSchedule", "");
    api.label_node("held-anew", &json!({"two": "1"}));
    child.stdin.take().unwrap().write_all(b"y\n").unwrap();
    CommandOutput::from(child.wait_with_output().unwrap())
        .expect(2, &["cannot release held-anew: the node has changed", "Released 1 node"]);
    expect_taints(&plane, "harmless", &["mine"]);
    expect_taints(&plane, "held-anew", &["one", "two"]);
}

#[test]
fn status_fails_on_a_node_past_its_timeout_and_on_a_pool_that_has_long_been_held() {
    let plane = ControlPlane::start_api_server_only();
    let api = &plane.api;
    let mut settings = gates();
    settings["nodes"]["gates"][0]["timeout"] = "1s".into();
    plane.placement_with_settings(&format!("{APPLY} --controller-image a/b"), &settings).expect(0, &[]);
    let fail = |name: &str, minutes: u64| {
        let condition = json!({"type": "Network", "status": "False", "lastTransitionTime": seconds_ago(minutes * 60)});
        api.report(name, &json!({"conditions": [condition]}));
    };
    let join = |name: &str, minutes| {
        api.register(name, &labelled(&["net"]));
        fail(name, minutes);
    };
    ["a", "b"].iter().for_each(|name| join(name, 20));
    expect_status(
        &plane,
        0,
        &["Node a is waiting for: condition Network", "The condition Network has been False for 20m"],
    );
    join("c", 14);
    expect_status(&plane, 0, &["14m"]);
    fail("c", 16);
    expect_status(&plane, 1, &["gate network holds all 3 nodes that it matches"]);
    api.register(
        "d",
        &merged(labelled(&["net"]), &json!({"status": {"conditions": [{"type": "Network", "status": "True"}]}})),
    );
    expect_status(&plane, 0, &[]);

    api.create(&workload("DaemonSet", "default", "driver", &json!({})));
    api.register("late", &labelled(&["gpu"]));
    expect_status(&plane, 1, &["gate driver holds late past its timeout", "kubectl placement release late"]);
}

#[test]
fn on_each_engine_apply_stops_before_a_gate_would_evict_from_every_node() {
    let plane = ControlPlane::start_api_server_only();
    kyverno::add_kinds(&plane);
    let (api, _kubewarden, _kyverno) = (&plane.api, Kubewarden::start(&plane, &["kubewarden"]), kyverno::start(&plane));
    for name in ["a", "b"] {
        api.register(name, &json!({"metadata": {"labels": {"pool": "web"}}}));
        api.report_condition(name, "example.com/NetworkReady", "True");
    }
    let gate = |pool: &str, condition: &str| {
        let gate = json!({"name": "net", "match": {"labels": pool}, "mode": "continuous", "readyWhen": {"conditions": condition}});
        json!({"nodes": {"gates": merged(gate, &json!({"taints": "net:NoExecute", "allowEviction": true}))}})
    };
    let misspelt = gate("pool=web", "example.com/NetwrokReady");
    for engine in ENGINES {
        let apply = format!("{APPLY} --controller-image a/b --engine {engine}");
        plane.placement_with_settings(&apply, &misspelt).expect(
            2,
            &["Did you mean example.com/NetworkReady?", "on every node that it matches, 2 in all", "add --force"],
        );
        plane.placement("status").expect(1, &["Nothing is installed"]);
    }
    plane
        .placement_with_settings(&format!("{APPLY} --dry-run"), &gate("pol=web", "Ready"))
        .expect(0, &["Did you mean pool=web?"]);
    plane.placement_with_settings(&format!("{APPLY} --monitor"), &misspelt).expect(0, &["No node has the condition"]);

    api.report_condition("b", "example.com/NetworkReady", "False");
    plane
        .placement_with_settings(APPLY, &gate("pool=web", "example.com/NetworkReady"))
        .expect(0, &[])
        .expect_absent(&["No node has", "--force"]);
    plane.placement_with_settings(&format!("{APPLY} --force"), &misspelt).expect(0, &["in force"]);
}

#[test]
fn import_reads_the_other_tools_from_the_cluster() {
    let plane = ControlPlane::start_api_server_only();
    plane.add_kind("readiness.node.x-k8s.io", "NodeReadinessRule");
    plane.api.create(&workload("DaemonSet", "kube-system", "kiam", &yaml("spec: {tolerations: [{operator: Exists}]}")));
    let objects = "
apiVersion: readiness.node.x-k8s.io/v1
kind: NodeReadinessRule
metadata: {name: cni}
spec: {conditions: [{type: Cni, requiredStatus: 'True'}], enforcementMode: continuous, taint: {key: readiness.k8s.io/cni, effect: NoSchedule}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: nidhogg, namespace: kube-system}
data: {config.json: '{\"daemonsets\": [{\"name\": \"kiam\", \"namespace\": \"kube-system\"}]}'}";
    plane.kubectl("apply -f -", objects);
    plane
        .placement("import --live")
        .expect(0, &["name: cni", "you do not have permission to list ConfigMaps"])
        .expect_absent(&["kiam"]);
    let settings = plane.placement("import --live --kubeconfig kubeconfig").expect(0, &["app=kiam"]).stdout;
    plane.placement_with_settings(&format!("{APPLY} --controller-image a/b"), &yaml(&settings)).expect(0, &[]);
    assert_eq!(
        taints_of(&plane.api.register("new", &json!({}))),
        ["readiness.k8s.io/cni", "nidhogg.uswitch.com/kube-system.kiam"]
    );
}
