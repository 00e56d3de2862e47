//! Recreates each dump in `e2e-tests/pending` on a real control plane, and checks the answer of `why`.

use e2e_tests::cluster::{ControlPlane, eventually, free_port, workload};
use e2e_tests::{items, merged, read, yaml};
use serde_json::{Value, json};

/// Creates the dump's objects, except those that controllers create. Returns the dump's namespace.
fn set_up(plane: &ControlPlane, name: &str) -> String {
    let text = read(format!("e2e-tests/pending/{name}.yaml"));
    let dump = yaml(&text.replace("https://engine.example.com", &format!("https://127.0.0.1:{}", free_port())));
    let (api, all) = (&plane.api, items(&dump["items"]));
    let has_workload = |pod: &Value| {
        all.iter()
            .any(|it| it["spec"]["template"].is_object() && it["metadata"]["name"] == pod["metadata"]["labels"]["app"])
    };
    let is_made_by_a_controller = |it: &&Value| match it["kind"].as_str().unwrap() {
        "Event" => !["cluster-autoscaler", "karpenter"].iter().any(|source| it["source"]["component"] == *source),
        "Pod" => has_workload(it),
        kind => kind == "ReplicaSet",
    };
    let mut objects: Vec<_> = all.iter().filter(|it| !is_made_by_a_controller(it)).collect();
    let makes_pods = |it: &Value| it["kind"] == "Pod" || it["spec"]["template"].is_object();
    objects.sort_by_key(|it| (it["kind"] != "PersistentVolume", makes_pods(it), it["spec"]["nodeName"].is_null()));
    api.delete_all("Node", "");
    for object in objects {
        let metadata = json!({"uid": null, "creationTimestamp": null, "ownerReferences": null, "annotations": null});
        let mut new = merged(object.clone(), &json!({"metadata": metadata, "status": null}));
        for reference in ["/spec/claimRef", "/involvedObject"] {
            new.pointer_mut(reference).into_iter().for_each(|it| it["uid"] = Value::Null);
        }
        match object["kind"].as_str().unwrap() {
            "Node" => {
                let room = &object["status"]["allocatable"];
                let name = object["metadata"]["name"].as_str().unwrap();
                api.add_node(name, &merged(new, &json!({"status": {"allocatable": room, "capacity": room}})));
                continue;
            }
            "Job" => new = merged(new, &json!({"spec": {"selector": null, "template": {"metadata": null}}})),
            "Pod" if name == "dra-no-device" => {
                new["spec"]["resourceClaims"] = object["status"]["resourceClaimStatuses"].clone()
            }
            _ => {}
        }
        plane.kubectl("create -f -", &new.to_string());
    }
    all.iter().find(|it| it["kind"] == "Namespace").unwrap()["metadata"]["name"].as_str().unwrap().to_owned()
}

fn expect_answer(plane: &ControlPlane, namespace: &str, words: &str) {
    let mut tries = 0..150;
    eventually(words, || {
        let answer = plane.placement(&format!("why -n {namespace} -o json")).stdout;
        assert!(answer.contains(words) || tries.next().is_some(), "no {words:?} in {answer}");
        answer.contains(words)
    });
}

#[test]
fn each_dump_gets_its_right_answer_live() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    plane.add_kind("karpenter.sh", "NodePool");
    let make_ready = |namespace: &str, app: &str| {
        api.report_ready(namespace, api.expect_on(namespace, app, "worker-1")["metadata"]["name"].as_str().unwrap());
    };
    for (name, words) in [
        ("no-default-class", "no default class"),
        ("allowed-topologies", "needs topology.kubernetes.io/zone=zone-a"),
        ("attach-limit", "attach limit for disk.example.com is 1"),
        ("dra-no-device", "no ResourceSlice offers"),
        ("fargate-daemonset", "The DaemonSet creates Pods for fargate-1"),
        ("gpu-chain", "gpu-labels/device-plugin, which selects no node"),
        ("kueue-suspended", "queued in research"),
        ("pool-at-zero", "didn't trigger scale-up"),
        ("webhook-down", "mutate.engine.example.com is down"),
        ("startup-taint", "is stale"),
        ("rollout-deadlock", "blocks itself"),
        ("evict-loop", "eviction loop"),
        ("critical-quota", "ResourceQuota none"),
        ("karpenter-taint", "to startupTaints"),
    ] {
        let namespace = &set_up(&plane, name);
        match name {
            "startup-taint" => make_ready(namespace, "efs-node"),
            "rollout-deadlock" => {
                make_ready(namespace, "planner");
                plane.kubectl(&format!("rollout restart deployment/planner -n {namespace}"), "");
            }
            "evict-loop" => {
                let timed = yaml(
                    "spec: {tolerations: [{key: maintenance, operator: Exists, effect: NoExecute, tolerationSeconds: 10}]}",
                );
                api.create(&workload("Deployment", namespace, "looping", &timed));
            }
            // Only the API server's configuration file can require a quota for a PriorityClass. The test uses a full
            // quota instead.
            "critical-quota" => {
                plane.kubectl(&format!("create quota none --hard=pods=0 -n {namespace}"), "");
                eventually("the quota is counted", || {
                    api.get("ResourceQuota", namespace, "none")["status"]["used"].is_object()
                });
                api.delete_all("Pod", namespace);
            }
            _ => {}
        }
        expect_answer(&plane, namespace, words);
        plane.kubectl(
            &format!("delete daemonsets,deployments,pods --all --grace-period=0 --force --wait=false -n {namespace}"),
            "",
        );
        api.delete_all("Pod", namespace);
    }
}
