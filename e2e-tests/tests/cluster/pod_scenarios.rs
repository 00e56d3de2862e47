//! Each scenario first shows the problem without the policy.

use e2e_tests::cluster::{ControlPlane, engines, eventually, pod, workload};
use e2e_tests::{items, merged, preset, yaml};
use policy_engines::Engine;
use serde_json::{Value, json};

on_each_engine![and_kyverno:
    a_daemon_set_reaches_a_tainted_node_and_a_revert_rolls_nothing,
    an_add_on_is_scheduled_on_the_only_pool_and_an_ordinary_pod_is_not,
    a_namespace_reaches_spot_nodes_by_rule_and_by_annotation,
    workloads_can_be_applied_run_and_deleted,
    workloads_can_be_applied_run_and_deleted_with_pod_toleration_restriction,
];

const SPOT: &str = "kubernetes.azure.com/scalesetpriority";

fn tainted(key: &str, value: &str) -> Value {
    json!({"spec": {"taints": [{"key": key, "value": value, "effect": "NoSchedule"}]}})
}

fn on_aks(values: Value) -> Value {
    merged(values, &json!({"aks": {"enabled": true, "caBundle": "Cg=="}}))
}

fn a_daemon_set_reaches_a_tainted_node_and_a_revert_rolls_nothing(engine: Engine) {
    let mut plane = ControlPlane::start().on(engine);
    let api = plane.api.clone();
    api.add_node("plain", &json!({}));
    api.add_node("gpu", &tainted("sku", "gpu"));
    let own = json!({"spec": {"tolerations": [{"key": "CriticalAddonsOnly", "operator": "Exists"}]}});
    let manifest = workload("DaemonSet", "kube-system", "kube-proxy", &own).to_string();
    plane.kubectl("apply -f -", &manifest);
    api.expect_on("kube-system", "kube-proxy", "plain");
    assert_eq!(api.wanted_by_daemon_set("kube-system", "kube-proxy"), 1);

    plane.install(&on_aks(preset("system-daemonsets")));
    plane.kubectl("rollout restart daemonset/kube-proxy -n kube-system", "");
    api.expect_on("kube-system", "kube-proxy", "gpu");

    let generation = || api.get("DaemonSet", "kube-system", "kube-proxy")["metadata"]["generation"].clone();
    let settled = generation();
    plane.kubectl("apply -f -", &manifest);
    plane.kubectl("apply --server-side --force-conflicts -f -", &manifest);
    assert_eq!(generation(), settled);

    // Without the policy, the same `kubectl apply` does revert the template.
    plane.uninstall();
    plane.kubectl("apply --server-side --force-conflicts -f -", &manifest);
    assert_ne!(generation(), settled);
}

fn an_add_on_is_scheduled_on_the_only_pool_and_an_ordinary_pod_is_not(engine: Engine) {
    let mut plane = ControlPlane::start().on(engine);
    let api = plane.api.clone();
    api.add_node("system", &tainted("CriticalAddonsOnly", "true"));
    api.create(&workload("Deployment", "kube-system", "extension-agent", &json!({})));
    api.expect_pending("kube-system", "extension-agent");

    plane.install(&on_aks(merged(preset("critical-addons"), &preset("reserve-system-pool"))));
    plane.kubectl("rollout restart deployment/extension-agent -n kube-system", "");
    api.expect_on("kube-system", "extension-agent", "system");
    api.create(&pod("default", "ordinary", &json!({})));
    api.expect_pending("default", "ordinary");

    let intruder = pod("default", "intruder", &json!({"spec": {"tolerations": [{"operator": "Exists"}]}}));
    let refusal = api.try_create(&intruder, "").unwrap_err();
    // Kyverno gives its refusals no code, and the API server then answers 400.
    let code = if engine == Engine::Kyverno { 400 } else { 403 };
    assert!(refusal.code == code && refusal.message.contains("CriticalAddonsOnly"), "{refusal:?}");

    let deployment = workload("Deployment", "default", "intruder", &json!({"spec": intruder["spec"]}));
    assert!(api.try_create(&deployment, "").unwrap_err().message.contains("CriticalAddonsOnly"));
    guards_judge_workloads_and_diff_follows_kinds(&mut plane);

    // A guard fails closed, but never on kube-system or on a workload.
    if engine == Engine::Kubewarden {
        plane.stop_webhook();
        assert_eq!(api.try_create(&intruder, "").unwrap_err().code, 500);
        api.create(&pod("kube-system", "network", &json!({})));
        api.create(&deployment);
    }
}

/// A workload of any kind in the namespace shop. Its template has these labels, and tolerates this key.
fn tolerating(kind: &str, name: &str, key: &str, labels: &Value) -> Value {
    let template =
        json!({"metadata": {"labels": labels}, "spec": {"tolerations": [{"key": key, "operator": "Exists"}]}});
    let mut object = workload(if kind == "CronJob" { "Job" } else { kind }, "shop", name, &template);
    if kind == "CronJob" {
        object["spec"] = json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": object["spec"]}});
    } else if kind == "ReplicationController" {
        object = merged(object, &json!({"apiVersion": "v1", "spec": {"selector": null}}));
    }
    merged(object, &json!({"kind": kind}))
}

fn guards_judge_workloads_and_diff_follows_kinds(plane: &mut ControlPlane) {
    let (api, none) = (plane.api.clone(), json!({}));
    api.add_namespace("shop", &none);
    api.run_pods();
    for kind in ["Deployment", "CronJob"] {
        plane.kubectl("create -f -", &tolerating(kind, "old", "gpu", &none).to_string());
    }
    api.create(&workload("Deployment", "shop", "web", &none));
    eventually("both have a Pod", || ["old", "web"].iter().all(|app| !api.pods_of("shop", app).is_empty()));
    let settings = yaml(
        "pods:
          rules:
          - {match: {labels: app=web}, tolerations: 'CriticalAddonsOnly:NoSchedule'}
          - {match: {labels: cleaned}, removeTolerations: gpu}
          - {match: {labels: replaced}, tolerations: gpu=a, onConflict: replace}
          - {match: {labels: granted}, tolerations: gpu}
          reservedTaints:
            taint: 'gpu:NoSchedule'
            allow: [{labels: 'numbered, apps.kubernetes.io/pod-index'}, {labels: batch, workloads: Job}]",
    );
    // The chart has had its turn, so Kubewarden gets the policies of `manifests`.
    match plane.engine {
        Engine::Kubewarden => plane.install_manifests(&engines::compile(plane.engine, "placement", &settings).unwrap()),
        _ => drop(plane.install(&settings)),
    }

    let create = |object: &Value| plane.try_kubectl("create --dry-run=server -o json -f -", &object.to_string());
    let message = "the toleration \"gpu\" tolerates the reserved taint \"gpu:NoSchedule\": remove or narrow it";
    for kind in ["Deployment", "StatefulSet", "ReplicaSet", "ReplicationController", "Job", "CronJob"] {
        // Kyverno hides ReplicaSets from every policy.
        if (plane.engine, kind) != (Engine::Kyverno, "ReplicaSet") {
            let refusal = create(&tolerating(kind, "new", "gpu", &none)).unwrap_err();
            assert!(refusal.contains(message), "{kind}: {refusal}");
        }
    }
    // The Pods of these workloads pass the guard.
    for (kind, label) in [
        ("Deployment", "cleaned"),
        ("Job", "replaced"),
        ("Job", "granted"),
        ("StatefulSet", "numbered"),
        ("CronJob", "batch"),
    ] {
        let stored = create(&tolerating(kind, "new", "gpu", &json!({label: "yes"}))).unwrap();
        assert!(stored.contains("\"gpu\""), "{stored}");
    }
    let refusal = plane.try_kubectl("replace -f -", &tolerating("Deployment", "web", "gpu", &none).to_string());
    assert!(refusal.as_ref().is_err_and(|it| it.contains(message)), "{refusal:?}");

    // A workload that is older than the guard can still be managed, and so can the copies of its template.
    let tolerations = json!([{"key": "gpu", "operator": "Exists"}, {"key": "other", "operator": "Exists"}]);
    api.patch("Deployment", "shop", "old", &json!({"spec": {"template": {"spec": {"tolerations": tolerations}}}}));
    for command in
        ["scale deployment/old --replicas 2", "rollout restart deployment/old", "create job by-hand --from cronjob/old"]
    {
        plane.kubectl(&format!("{command} -n shop"), "");
    }
    eventually("the rollout starts", || api.list("ReplicaSet", "shop", "app=old").len() > 1);
    plane.kubectl("delete deployment/old cronjob/old -n shop --cascade=foreground --timeout=120s", "");

    let diff = || plane.placement_with_settings("diff --live -n shop -s settings.yaml", &settings);
    diff().expect(1, &["Pod shop/web-"]).expect_absent(&["Deployment"]);
    plane.kubectl("rollout restart deployment/web -n shop", "");
    eventually("the rollout ends", || diff().status == 0);
    assert_eq!(diff().stdout, "");
    assert_eq!(api.get("Deployment", "shop", "web")["spec"]["template"]["spec"]["tolerations"], Value::Null);
}

fn a_namespace_reaches_spot_nodes_by_rule_and_by_annotation(engine: Engine) {
    let mut plane = ControlPlane::start().on(engine);
    let api = plane.api.clone();
    api.add_node("spot", &tainted(SPOT, "spot"));
    let defaults = json!([{"Key": SPOT, "Value": "spot", "Effect": "NoSchedule"}]).to_string();
    api.add_namespace("kubeflow", &json!({}));
    api.add_namespace("batch", &json!({"annotations": {"scheduler.alpha.kubernetes.io/defaultTolerations": defaults}}));
    for namespace in ["kubeflow", "batch"] {
        api.create(&pod(namespace, "early", &json!({})));
        api.expect_pending(namespace, "early");
    }

    let reads_annotations = engine == Engine::Kubewarden;
    plane.install(&merged(preset("spot"), &json!({"pods": {"namespaceAnnotations": reads_annotations}})));
    for namespace in ["kubeflow"].into_iter().chain(reads_annotations.then_some("batch")) {
        api.create(&pod(namespace, "late", &json!({})));
        api.expect_on(namespace, "late", "spot");
        api.patch("Pod", namespace, "early", &json!({"metadata": {"annotations": {"any": "write"}}}));
        api.expect_on(namespace, "early", "spot");
    }
    api.create(&pod("default", "other", &json!({})));
    api.expect_pending("default", "other");
}

fn workloads_can_be_applied_run_and_deleted(engine: Engine) {
    apply_run_and_delete_workloads(ControlPlane::start().on(engine));
}

fn workloads_can_be_applied_run_and_deleted_with_pod_toleration_restriction(engine: Engine) {
    apply_run_and_delete_workloads(
        ControlPlane::start_with(&[("ADMISSION_PLUGINS", "PodTolerationRestriction")]).on(engine),
    );
}

fn apply_run_and_delete_workloads(mut plane: ControlPlane) {
    let api = plane.api.clone();
    api.add_node("node", &json!({}));
    let own = json!({"key": "team", "value": "a", "effect": "NoSchedule"});
    let spec = |tolerations: Value| json!({"spec": {"tolerations": tolerations, "containers": [{"name": "main", "image": "pause", "resources": {"requests": {"cpu": "10m"}}}]}});
    // After anything adds a toleration to a Job, the Job's original manifest can no longer be applied.
    api.create(&workload("Job", "default", "old", &spec(json!([own, {"key": "added", "operator": "Exists"}]))));
    let refusal = plane.try_kubectl("apply -f -", &workload("Job", "default", "old", &spec(json!([own]))).to_string());
    assert!(refusal.unwrap_err().contains("field is immutable"));
    let stuck = merged(spec(json!([own])), &json!({"spec": {"nodeSelector": {"no": "node"}}}));
    api.create(&pod("default", "stuck", &stuck));

    let rules = json!([
        {"tolerations": "node.kubernetes.io/not-ready:NoExecute for 120s"},
        {"tolerations": "spot:NoSchedule, team:NoSchedule", "nodeSelector": {"kubernetes.io/os": "linux"}, "preferNodes": "a=b"},
        {"tolerations": "node.kubernetes.io/unreachable:NoExecute for 30s", "onConflict": "replace"},
    ]);
    plane.install(&json!({"kinds": ["Deployment", "ReplicaSet", "Job"], "pods": {"rules": rules}}));
    let has_spot = |spec: &Value| items(&spec["tolerations"]).iter().any(|toleration| toleration["key"] == "spot");
    assert!(has_spot(
        &api.patch("Pod", "default", "stuck", &json!({"metadata": {"labels": {"any": "write"}}}))["spec"]
    ));

    for (side, apply) in [("client", "apply -f -"), ("server", "apply --server-side -f -")] {
        let [job, deployment] = ["Job", "Deployment"]
            .map(|kind| workload(kind, "default", &format!("{side}-{}", kind.to_lowercase()), &spec(json!([own]))));
        for manifest in [pod("default", &format!("{side}-pod"), &spec(json!([own]))), job, deployment] {
            plane.kubectl(apply, &manifest.to_string());
            let running = api.expect_on("default", manifest["metadata"]["name"].as_str().unwrap(), "node");
            assert!(has_spot(&running["spec"]));
            let mut tolerations = items(&running["spec"]["tolerations"]).iter();
            let not_ready = tolerations.find(|it| it["key"] == "node.kubernetes.io/not-ready").unwrap();
            assert_eq!(not_ready["tolerationSeconds"], 120);
            plane.kubectl(apply, &manifest.to_string());
            plane.kubectl(apply, &merged(manifest, &json!({"metadata": {"labels": {"applied": "again"}}})).to_string());
        }
        let deployment = api.get("Deployment", "default", &format!("{side}-deployment"));
        assert!(has_spot(&deployment["spec"]["template"]["spec"]));
        assert_eq!(api.list("ReplicaSet", "default", &format!("app={side}-deployment")).len(), 1);
    }

    for job in ["old", "client-job", "server-job"] {
        let name = api.expect_on("default", job, "node")["metadata"]["name"].as_str().unwrap().to_owned();
        api.patch("Pod", "default", &format!("{name}/status"), &json!({"status": {"phase": "Succeeded"}}));
        eventually("the Job is complete", || api.get("Job", "default", job)["status"]["completionTime"].is_string());
        // Foreground deletion adds a finalizer. The policy must allow the update that removes the finalizer.
        plane.kubectl(&format!("delete job {job} --cascade=foreground --timeout=120s"), "");
        assert_eq!(api.pods_of("default", job), Vec::<Value>::new());
    }
}

#[test]
fn with_spot_another_namespace_does_not_wait_for_a_policy_server_that_hangs() {
    let mut plane = ControlPlane::start_api_server_only();
    let api = plane.api.clone();
    api.add_namespace("kubeflow", &json!({}));
    plane.install_manifests(
        &engines::compile(Engine::Kubewarden, "placement", &merged(preset("spot"), &json!({"timeoutSeconds": 2})))
            .unwrap(),
    );
    let url = api.get("MutatingWebhookConfiguration", "", "policies")["webhooks"][0]["clientConfig"]["url"].take();
    plane.stop_webhook();
    // This listener accepts connections and never answers.
    let hanging = std::net::TcpListener::bind(url.as_str().unwrap().split('/').nth(2).unwrap()).unwrap();
    hanging.set_nonblocking(true).unwrap();

    api.create(&pod("default", "elsewhere", &json!({})));
    api.create(&workload("DaemonSet", "kube-system", "elsewhere", &json!({})));
    assert!(hanging.accept().is_err() && plane.calls_to("placement-pods") == 0);
    api.create(&pod("kubeflow", "concerned", &json!({})));
    assert!(hanging.accept().is_ok() && plane.calls_to("placement-pods") == 1);
}
