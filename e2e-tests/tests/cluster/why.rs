//! Tests `why` and `why --fix` on Pending Pods in a live cluster.

use std::collections::BTreeMap;

use e2e_tests::cluster::{Api, ControlPlane, eventually, pod, workload};
use e2e_tests::{items, merged, yaml};
use serde_json::{Value, json};

fn tainted(key: &str, pool: &str) -> Value {
    json!({"metadata": {"labels": {"agentpool": pool}}, "spec": {"taints": [{"key": key, "value": "x", "effect": "NoSchedule"}]}})
}

/// The specs of the Pods and workloads in a namespace.
fn specs(api: &Api, namespace: &str) -> BTreeMap<String, Value> {
    let objects = ["Pod", "Deployment", "DaemonSet"].into_iter().flat_map(|kind| api.list(kind, namespace, ""));
    objects.map(|mut object| (object["metadata"]["uid"].to_string(), object["spec"].take())).collect()
}

#[test]
fn two_commands_place_a_deployment_a_stateful_set_and_a_daemon_set() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    api.add_node("system", &tainted("CriticalAddonsOnly", "system"));
    ["shop", "other"].iter().for_each(|name| api.add_namespace(name, &json!({})));
    for namespace in ["shop", "other"] {
        for (kind, name) in [("Deployment", "web"), ("StatefulSet", "db"), ("DaemonSet", "logs")] {
            api.create(&workload(kind, namespace, name, &json!({})));
        }
        ["web", "db"].iter().for_each(|app| api.expect_pending(namespace, app));
    }
    api.create(&workload("Deployment", "shop", "web-2", &json!({})));
    api.expect_pending("shop", "web-2");
    let untouched = specs(api, "other");
    let fix = |target: &str, flags: &str| {
        let settings =
            plane.placement_hearing(&format!("why {target} -n shop --fix"), "").expect(0, &["allows its Pods on"]).out;
        plane
            .placement(&format!("apply -s settings.yaml --yes{flags}"), &yaml(&settings))
            .expect(0, &["in force, on native"])
    };

    plane
        .placement_hearing("why -n shop", "")
        .expect(1, &["Deployment shop/web has 1 Pod Pending", "taint CriticalAddonsOnly=x", "The scheduler says"]);
    assert!(!fix("deployment/web", "").out.contains("rollout restart"));
    let web = api.expect_on("shop", "web", "system")["metadata"]["name"].take();
    fix("db-0", "");
    api.expect_on("shop", "db", "system");

    api.add_node("gpu", &tainted("sku", "gpu"));
    plane
        .placement_hearing("why deploy/web-2 -n shop --fix", "")
        .expect(1, &["--to agentpool=gpu", "--to agentpool=system"]);
    fix("ds/logs", "").expect(0, &["kubectl rollout restart daemonset/logs -n shop"]);
    assert_eq!(api.wanted_by_daemon_set("shop", "logs"), 0);
    plane
        .placement_hearing("why ds/logs -n shop", "")
        .expect(1, &["when the workload is next updated", "rollout restart daemonset/logs"]);
    plane.placement_hearing("apply -s settings.yaml --yes --restart", "").expect(0, &["Restarted DaemonSet shop/logs"]);
    ["system", "gpu"].iter().for_each(|node| drop(api.expect_on("shop", "logs", node)));
    plane.placement_hearing("apply -s settings.yaml --yes --restart", "").expect(0, &["up to date"]);

    assert_eq!(specs(api, "other"), untouched);
    api.expect_pending("shop", "web-2");
    assert_eq!(api.get("Deployment", "shop", "web")["metadata"]["generation"], 1);
    plane
        .placement_hearing(&format!("why {} -n shop", web.as_str().unwrap()), "")
        .expect(0, &["Nothing is wrong", "rule web", "Kubernetes"]);
    plane.placement_hearing("why -n shopp", "").expect(2, &["there is no namespace shopp"]);
    plane.placement_hearing("why deployment/web -n shop --fix", "").expect(0, &["nothing to fix", "name: logs"]);
    plane.placement_hearing("why deployment/gone -n shop", "").expect(2, &["there is no deployment gone"]);
    plane.placement_hearing("status", "").expect(0, &["rule logs acts on a Pod in shop, a DaemonSet in shop"]);

    let report = yaml(&plane.placement_hearing("explain --live -o json", "").expect(0, &[]).out);
    assert_eq!((&report["unmatched"], &report["restartCommands"]), (&json!([]), &json!([])));
    let all = yaml("pods: {rules: {match: {namespaces: other}, tolerations: sku}}");
    plane
        .placement("diff --live -s settings.yaml", &all)
        .expect(1, &["DaemonSet other/logs (in the cluster)", "key: sku"]);
}

#[test]
fn it_pages_follows_custom_owners_and_names_a_missing_right() {
    let plane = ControlPlane::start_with(&[("API_ONLY", "1")]);
    let api = &plane.api;
    api.register("gpu", &tainted("sku", "gpu"));
    api.add_namespace("shop", &json!({}));
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    api.create(&json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "fleets.example.com"},
        "spec": {"group": "example.com", "scope": "Namespaced", "names": {"kind": "Fleet", "plural": "fleets"},
                 "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]},
    }));
    let owned_by = |version: &str, kind: &str| json!({"metadata": {"ownerReferences": [{"apiVersion": version, "kind": kind, "name": "a", "uid": "1", "controller": true}]}});
    // The Fleet's owner is cluster-scoped, like the resources of many operators.
    let fleet = merged(
        json!({"apiVersion": "example.com/v1", "kind": "Fleet", "metadata": {"name": "a", "namespace": "shop"}}),
        &owned_by("node.k8s.io/v1", "RuntimeClass"),
    );
    eventually("the kind is served", || plane.try_kubectl("create -f -", &fleet.to_string()).is_ok());
    api.create(&merged(workload("Job", "shop", "a", &json!({})), &owned_by("example.com/v1", "Fleet")));
    (0..520).for_each(|n| drop(api.create(&pod("shop", &format!("pod-{n}"), &owned_by("batch/v1", "Job")))));

    let problems = yaml(&plane.placement_hearing("why -A -o json", "").expect(1, &[]).out)["problems"].take();
    assert_eq!(
        (items(&problems).len(), &problems[0]["kind"], items(&problems[0]["pods"]).len()),
        (1, &json!("RuntimeClass"), 520)
    );

    for command in [
        "create serviceaccount dev",
        "create role dev --verb=list --resource=pods",
        "create rolebinding dev --role=dev --serviceaccount=shop:dev",
    ] {
        plane.kubectl(&format!("{command} -n shop"), "");
    }
    let as_developer = format!("--kubeconfig {} --context local -n shop", plane.kubeconfig_of("shop", "dev", api.port));
    eventually("the role is in force", || {
        plane.try_kubectl("auth can-i list pods -n shop --as system:serviceaccount:shop:dev", "").is_ok()
    });
    plane
        .placement_hearing(&format!("why {as_developer}"), "")
        .expect(1, &["Job shop/a has 520 Pods Pending", "you do not have permission to list nodes"]);
    let report = plane.placement_hearing(&format!("why -o json {as_developer}"), "").expect(1, &[]).out;
    assert!(yaml(&report)["notChecked"].to_string().contains("permission to list nodes"));
    api.patch("Node", "", "gpu", &tainted("sku", "gpu"));
    plane.kubectl("create clusterrole nodes --verb=list --resource=nodes", "");
    plane.kubectl("create clusterrolebinding nodes --clusterrole=nodes --serviceaccount=shop:dev", "");
    eventually("a patch needs no right to read policies", || {
        plane.placement_hearing(&format!("why --fix --patch {as_developer}"), "").out.contains("key: sku")
    });
    assert_eq!(
        plane
            .placement_hearing(&format!("why --fix {as_developer}"), "")
            .expect(2, &["cannot read what is installed", "forbidden"])
            .out,
        ""
    );

    // Authenticate with an exec plugin, such as kubelogin.
    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "admin"}});
    let exec = json!({"exec": {"apiVersion": credential["apiVersion"], "command": "echo", "args": [credential.to_string()], "interactiveMode": "Never"}});
    let config =
        std::fs::read_to_string(plane.file("kubeconfig")).unwrap().replace("{token: admin}", &exec.to_string());
    std::fs::write(plane.file("exec"), config).unwrap();
    plane.placement_hearing("why -n shop --kubeconfig exec", "").expect(1, &["taint sku=x:NoSchedule"]);
}
