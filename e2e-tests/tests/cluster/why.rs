//! Tests `why` and `why --fix` on Pending Pods in a live cluster.

use std::collections::BTreeMap;

use e2e_tests::cluster::{Api, ControlPlane, eventually, namespaced_crd, pod, workload};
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
fn why_and_apply_get_a_deployment_a_stateful_set_and_a_daemon_set_scheduled() {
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
            plane.placement(&format!("why {target} -n shop --fix")).expect(0, &["allows its Pods on"]).stdout;
        plane
            .placement_with_settings(&format!("apply -s settings.yaml --yes{flags}"), &yaml(&settings))
            .expect(0, &["in force, on native"])
    };

    plane
        .placement("why -n shop")
        .expect(1, &["Deployment shop/web has 1 Pod Pending", "taint CriticalAddonsOnly=x", "The scheduler says"]);
    assert!(!fix("deployment/web", "").stdout.contains("rollout restart"));
    let web = api.expect_on("shop", "web", "system")["metadata"]["name"].take();
    fix("db-0", "");
    api.expect_on("shop", "db", "system");

    api.add_node("gpu", &tainted("sku", "gpu"));
    plane.placement("why deploy/web-2 -n shop --fix").expect(1, &["--to agentpool=gpu", "--to agentpool=system"]);
    fix("ds/logs", "").expect(0, &["kubectl rollout restart daemonset/logs -n shop"]);
    assert_eq!(api.wanted_by_daemon_set("shop", "logs"), 0);
    plane
        .placement("why ds/logs -n shop")
        .expect(1, &["when the workload is next updated", "rollout restart daemonset/logs"]);
    plane.placement("apply -s settings.yaml --yes --restart").expect(0, &["Restarted DaemonSet shop/logs"]);
    for node in ["system", "gpu"] {
        api.expect_on("shop", "logs", node);
    }
    plane.placement("apply -s settings.yaml --yes --restart").expect(0, &["up to date"]);

    assert_eq!(specs(api, "other"), untouched);
    api.expect_pending("shop", "web-2");
    assert_eq!(api.get("Deployment", "shop", "web")["metadata"]["generation"], 1);
    plane
        .placement(&format!("why {} -n shop", web.as_str().unwrap()))
        .expect(0, &["Nothing is wrong", "rule web", "Kubernetes"]);
    plane.placement("why -n shopp").expect(2, &["there is no namespace shopp"]);
    plane.placement("why deployment/web -n shop --fix").expect(0, &["nothing to fix", "name: logs"]);
    plane.placement("why deployment/gone -n shop").expect(2, &["there is no deployment gone"]);
    plane.placement("status").expect(0, &["rule logs works (tested with a Pod in shop, a DaemonSet in shop"]);

    let report = yaml(&plane.placement("explain --live -o json").expect(0, &[]).stdout);
    assert_eq!((&report["unmatched"], &report["restartCommands"]), (&json!([]), &json!([])));
    let all = yaml("pods: {rules: {match: {namespaces: other}, tolerations: sku}}");
    plane
        .placement_with_settings("diff --live -s settings.yaml", &all)
        .expect(1, &["DaemonSet other/logs (in the cluster)", "key: sku"]);
}

#[test]
fn with_to_no_pod_lands_in_another_pool_that_has_the_same_taint() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    for (node, pool) in [("a", "a"), ("b-1", "b"), ("b-2", "b")] {
        api.add_node(node, &tainted("dedicated", pool));
    }
    api.add_namespace("shop", &json!({}));
    api.create(&merged(workload("Deployment", "shop", "web", &json!({})), &json!({"spec": {"replicas": 4}})));
    let nodes = || -> Vec<_> {
        let pods = api.list("Pod", "shop", "").into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        pods.map(|mut pod| pod["spec"]["nodeName"].take()).collect()
    };
    eventually("all Pods exist", || nodes().len() == 4);
    api.expect_pending("shop", "web");

    let restart = "kubectl rollout restart deployment/web -n shop";
    plane.placement("why deployment/web -n shop --fix --to agentpool=a --write fix.yaml").expect(0, &[restart]);
    plane.placement("apply -s fix.yaml --yes").expect(0, &["in force, on native"]);
    assert!(
        api.list("Pod", "shop", "").iter().all(|pod| !pod["spec"]["tolerations"].to_string().contains("dedicated"))
    );
    plane.placement("why deployment/web -n shop").expect(1, &["The rule web is installed", restart]);

    api.delete_all("Pod", "shop");
    eventually("all Pods are in the pool", || nodes() == ["a"; 4]);
}

#[test]
fn why_reads_all_pages_follows_custom_owners_and_names_a_missing_permission() {
    let plane = ControlPlane::start_api_server_only();
    let api = &plane.api;
    api.register("gpu", &tainted("sku", "gpu"));
    api.add_namespace("shop", &json!({}));
    api.create(&namespaced_crd("example.com", "v1", "Fleet"));
    let owned_by = |version: &str, kind: &str| json!({"metadata": {"ownerReferences": [{"apiVersion": version, "kind": kind, "name": "a", "uid": "1", "controller": true}]}});
    // The Fleet's owner is cluster-scoped, like the resources of many operators.
    let fleet = merged(
        json!({"apiVersion": "example.com/v1", "kind": "Fleet", "metadata": {"name": "a", "namespace": "shop"}}),
        &owned_by("node.k8s.io/v1", "RuntimeClass"),
    );
    eventually("the kind is served", || plane.try_kubectl("create -f -", &fleet.to_string()).is_ok());
    api.create(&merged(workload("Job", "shop", "a", &json!({})), &owned_by("example.com/v1", "Fleet")));
    for n in 0..520 {
        api.create(&pod("shop", &format!("pod-{n}"), &owned_by("batch/v1", "Job")));
    }

    let problems = yaml(&plane.placement("why -A -o json").expect(1, &[]).stdout)["problems"].take();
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
        .placement(&format!("why {as_developer}"))
        .expect(1, &["Job shop/a has 520 Pods Pending", "you do not have permission to list nodes"]);
    let report = plane.placement(&format!("why -o json {as_developer}")).expect(1, &[]).stdout;
    assert!(yaml(&report)["notChecked"].to_string().contains("permission to list nodes"));
    api.patch("Node", "", "gpu", &tainted("sku", "gpu"));
    plane.kubectl("create clusterrole nodes --verb=list --resource=nodes", "");
    plane.kubectl("create clusterrolebinding nodes --clusterrole=nodes --serviceaccount=shop:dev", "");
    eventually("a patch needs no permission to read policies", || {
        plane.placement(&format!("why --fix --patch {as_developer}")).stdout.contains("key: sku")
    });
    assert_eq!(
        plane
            .placement(&format!("why --fix {as_developer}"))
            .expect(2, &["cannot read what is installed", "forbidden"])
            .stdout,
        ""
    );

    // Authenticate with an exec plugin, such as kubelogin.
    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "admin"}});
    let exec = json!({"exec": {"apiVersion": credential["apiVersion"], "command": "echo", "args": [credential.to_string()], "interactiveMode": "Never"}});
    let config =
        std::fs::read_to_string(plane.file("kubeconfig")).unwrap().replace("{token: admin}", &exec.to_string());
    std::fs::write(plane.file("exec"), config).unwrap();
    plane.placement("why -n shop --kubeconfig exec").expect(1, &["taint sku=x:NoSchedule"]);
}
