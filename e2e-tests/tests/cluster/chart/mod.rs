//! The Helm chart: what it renders, what it refuses, and what an API server makes of its objects.

mod against_core;
mod against_manifests;
mod live;

use std::collections::BTreeSet;

use e2e_tests::cluster::controller::with_controller;
use e2e_tests::cluster::{ControlPlane, chart, eventually, pod, taint_keys};
use e2e_tests::{POLICY, files, items, merged, path, preset, read, run, yaml, yaml_documents};
use serde_json::{Value, json};

/// One line for each manifest. A policy's line has its failure policy, its resources and the kinds that it may read.
fn outline(values: &Value) -> Vec<String> {
    let words = |list: &Value, key: &str| {
        items(list).iter().map(|item| item[key].to_string().replace(['[', ']', '"'], "")).collect::<Vec<_>>().join(",")
    };
    let line = |manifest: &Value| match (manifest["kind"].as_str().unwrap(), &manifest["spec"]) {
        ("ClusterAdmissionPolicy", spec) => {
            assert_eq!(POLICY.settings_problems(&spec["settings"]).unwrap(), None);
            assert!(spec["timeoutSeconds"] == spec["timeoutEvalSeconds"] && spec["backgroundAudit"] == false);
            let parts = [
                spec["failurePolicy"].as_str().unwrap().to_owned(),
                words(&spec["rules"], "resources"),
                words(&spec["contextAwareResources"], "kind"),
            ];
            parts.join(" ").trim().to_owned()
        }
        (kind, _) => kind.to_owned(),
    };
    let is_hook = |manifest: &&Value| manifest["metadata"]["annotations"]["helm.sh/hook"].is_string();
    let mut lines: Vec<_> = chart::render(values).iter().filter(|manifest| !is_hook(manifest)).map(line).collect();
    lines.sort();
    lines
}

#[test]
fn the_chart_renders_only_what_the_settings_need() {
    const PODS: &str = "Ignore pods,daemonsets";
    const NODES: &str = "Ignore nodes,nodes/status";
    const CHECKED: &str = "Ignore deployments,statefulsets,replicasets,replicationcontrollers,jobs,cronjobs";
    let with_look_up = format!("{CHECKED} Namespace");
    const WITH_WAKER: [&str; 6] =
        ["ClusterRole", "ClusterRoleBinding", "CronJob", "Ignore nodes,nodes/status Pod", PODS, "ServiceAccount"];
    let gate = |text| json!({"nodes": {"gates": merged(yaml("{name: a, taints: 'a:NoSchedule', readyWhen: {labels: a}}"), &yaml(text))}});
    for (values, expected) in [
        (json!({}), vec![]),
        (preset("spot"), vec![PODS]),
        (preset("mig"), vec![NODES, PODS]),
        (preset("startup-taint"), vec![NODES, PODS]),
        (preset("image-warmer"), WITH_WAKER.into()),
        (preset("reserve-system-pool"), vec!["Fail pods,daemonsets", CHECKED]),
        (merged(preset("reserve-system-pool"), &yaml("mode: monitor")), vec![CHECKED, PODS]),
        (
            preset("namespace-annotations"),
            vec!["Fail pods,daemonsets Namespace", &with_look_up, "Ignore pods,daemonsets Namespace"],
        ),
        (preset("kubeflow"), vec!["Ignore pods,daemonsets,pytorchjobs,tfjobs,mpijobs,xgboostjobs,paddlejobs,jaxjobs"]),
        (
            yaml("pods: {reservedTaints: {taint: 'a:NoSchedule', action: warn, allow: {namespaceLabels: a}}}"),
            vec![&with_look_up, "Ignore pods,daemonsets Namespace"],
        ),
        (
            yaml(
                "{kinds: [CronJob], plurals: {Chaos: chaosen}, pods: {extendedResources: true, customResources: [{group: a.io, kind: Proxy, templates: $.a}, {group: a.io, kind: Box, templates: $.a}, {group: a.io, kind: Chaos, templates: $.a}]}}",
            ),
            vec!["Ignore pods,daemonsets,cronjobs,proxies,boxes,chaosen"],
        ),
        (
            merged(preset("spot"), &yaml("aks: {enabled: true, caBundle: Cg==}")),
            vec![PODS, "MutatingWebhookConfiguration"],
        ),
        (merged(gate("{}"), &yaml("aks: {enabled: true}")), vec![NODES]),
        (gate("readyWhen: {conditions: Ready}"), vec![NODES]),
        (merged(gate("readyWhen: {conditions: Ready}"), &yaml("nodes: {wake: false}")), vec!["Ignore nodes"]),
        (gate("{mode: continuous, readyWhen: {anyOf: {pods: {namespace: a, labels: a}}}}"), WITH_WAKER.into()),
        (
            yaml("pods: {allowedTolerations: {match: {namespaceLabels: a}, tolerations: []}}"),
            vec!["Fail pods,daemonsets Namespace", &with_look_up],
        ),
        (yaml("pods: {allowedTolerations: {tolerations: [], action: warn}}"), vec![CHECKED, PODS]),
        (
            merged(
                gate("{toleratedBy: [], readyWhen: {pods: {namespace: a, labels: a}}}"),
                &yaml("waker: {enabled: false}"),
            ),
            vec!["Ignore nodes,nodes/status Pod"],
        ),
    ] {
        assert_eq!(outline(&merged(values.clone(), &yaml("cleanUpNodes: false"))), expected, "{values}");
    }
}

#[test]
fn a_policy_cleans_up_only_where_no_other_policy_does() {
    let lasting = || yaml("nodes: {addTaints: {match: {labels: a}, taints: 'a:NoSchedule'}}");
    let monitored = |values| merged(values, &yaml("mode: monitor"));
    for (values, expected) in [
        (json!({}), &["nodes protect placement"][..]),
        (yaml("cleanUpNodes: false"), &[]),
        (preset("remove-spot-taint"), &["nodes protect placement", "untaint protect"]),
        (lasting(), &["nodes protect placement"]),
        (merged(preset("mig"), &yaml("nodes: {installation: placement}")), &["nodes protect placement"]),
        (monitored(json!({})), &[]),
        (monitored(preset("mig")), &["nodes protect placement", "monitor monitor placement"]),
    ] {
        let describe = |policy: &Value| {
            let parts = ["/metadata/name", "/spec/mode", "/spec/settings/nodes/installation"];
            let parts: Vec<_> = parts.iter().filter_map(|part| policy.pointer(part)?.as_str()).collect();
            parts.join(" ").replacen("placement-", "", 1)
        };
        let manifests = chart::render(&values);
        let policies = chart::of_kind(&manifests, "ClusterAdmissionPolicy").map(describe);
        assert_eq!(Vec::from_iter(policies.filter(|policy| !policy.starts_with("pods"))), expected, "{values}");
    }
}

#[test]
fn settings_pass_through_as_they_were_written() {
    let pods = json!({"rules": [{"match": {"annotations": {"a": "{{ .Values }}\n\"b\": <é>"}}, "tolerations": {"key": "010", "value": "no", "effect": "NoExecute", "tolerationSeconds": 31_536_000}}]});
    assert_eq!(
        chart::render(&json!({"pods": pods, "cleanUpNodes": false}))[0]["spec"]["settings"],
        json!({"pods": pods})
    );
}

#[test]
fn the_waker_tolerates_every_form_of_the_settings_taints() {
    let gate = |name, taints| json!({"name": name, "readyWhen": {"labels": "a"}, "timeout": "1m", "taints": taints, "cordon": true});
    let gates = [
        gate("a", json!(" a=1:noschedule, b:NoSchedule")),
        gate("b", json!({"KEY": "c", "Effect": "preferNoSchedule"})),
    ];
    let lasting = json!({"match": {"names": "*"}, "taints": {"key": 1_000_000, "value": null, "effect": "NoSchedule"}});
    let manifests =
        chart::render(&json!({"nodes": {"gates": gates, "addTaints": lasting}, "waker": {"tolerations": []}}));
    let job = &chart::of_kind(&manifests, "CronJob").next().unwrap()["spec"]["jobTemplate"]["spec"]["template"]["spec"];
    let expected = [
        ("a", "NoSchedule"),
        ("b", "NoSchedule"),
        ("node.kubernetes.io/unschedulable", "NoSchedule"),
        ("c", "PreferNoSchedule"),
        ("1000000", "NoSchedule"),
    ];
    assert_eq!(
        job["tolerations"],
        json!(expected.map(|(key, effect)| json!({"key": key, "operator": "Exists", "effect": effect})))
    );
}

#[test]
fn mistakes_stop_the_install_and_say_why() {
    let refusal = |text| chart::try_render(&merged(preset("spot"), &yaml(text))).unwrap_err();
    assert!(refusal("pod: {}").contains("pod"));
    assert!(refusal("nodes: {gate: []}").contains("gate"));
    assert!(refusal("aks: {enabled: true, caBundle: '-----BEGIN'}").contains("caBundle"));
    assert!(refusal("aks: {enabled: true}").contains("aks.caBundle"));
    for (values, words) in [
        ("pods: {rules: {tolerations: 'a:NoShedule'}}", "a toleration, such as"),
        ("pods: {rules: {tolerations: op=Exists}}", "allowWildcard"),
        ("nodes: {installation: other}", r#"is "other", but this release marks its nodes as "placement""#),
        ("pods: {rules: [{name: a}]}", "a rule that does something"),
        (
            "pods: {rules: [{match: {namespaces: null}, tolerations: a}]}",
            "/pods/rules/0/match/namespaces': value must be 'filled in, or removed'",
        ),
        (
            "pods: {rules: [{name: a, tolerations: a}, {name: a, tolerations: b}]}",
            r#"pods.rules[1]: the name "a" in pods.rules is a duplicate, already used by pods.rules[0]"#,
        ),
        ("nodes: {gates: {name: a, readyWhen: {labels: a}, taints: b}}", "a taint with its effect"),
        ("nodes: {gates: {name: a, readyWhen: {labels: a}, taints: 'b:NoExecute'}}", "allowEviction"),
    ] {
        assert!(refusal(values).contains(words), "{}", refusal(values));
    }
    // Helm drops the default of a value that is left empty.
    for (values, key) in [("mode: null", "mode"), ("waker: {image: null}", "image"), ("kubewarden: null", "kubewarden")]
    {
        assert!(chart::try_render(&yaml(values)).unwrap_err().contains(&format!("missing property '{key}'")));
    }
    let mut helm = std::process::Command::new("helm");
    helm.args(["template", "--values", "-"]).arg(path("deploy/chart"));
    assert!(e2e_tests::try_run(&mut helm, &preset("spot").to_string()).unwrap_err().contains("make push"));
}

#[test]
fn with_the_controllers_image_a_hook_refuses_what_the_chart_cannot() {
    let hook_passes = |rules: Value| {
        let manifests = chart::render(&with_controller(&json!({"pods": {"rules": rules}})));
        let hook = |kind| {
            chart::of_kind(&manifests, kind)
                .find(|it| it["metadata"]["annotations"]["helm.sh/hook"] == "pre-install,pre-upgrade")
                .unwrap()
        };
        assert_eq!(
            hook("Job")["spec"]["template"]["spec"]["containers"][0]["args"],
            json!(["check", "/settings/values.json"])
        );
        let file = hook("ConfigMap")["data"]["values.json"].as_str().unwrap();
        e2e_tests::try_run(
            std::process::Command::new(e2e_tests::program("kubectl-placement")).args(["check", "-"]),
            file,
        )
        .is_ok()
    };
    assert!(hook_passes(yaml("{match: {jsonPath: '$.a[?(@.b[?(@.c == 1)])]'}, tolerations: a}")));
    assert!(!hook_passes(yaml("{match: {jsonPath: '$.a[?(@.b[?(@.c = 1)])]'}, tolerations: a}")));
}

#[test]
fn a_guard_for_one_namespace_stops_no_other_namespace_in_an_outage() {
    let mut plane = ControlPlane::start_api_server_only();
    ["shop", "games"].iter().for_each(|name| plane.api.add_namespace(name, &json!({})));
    plane.install(&yaml("pods: {allowedTolerations: {match: {namespaces: shop}, tolerations: []}}"));
    plane.stop_webhook();
    let create = |namespace| plane.api.try_create(&pod(namespace, "web", &json!({})), "").map_err(|it| it.message);
    assert!(create("shop").unwrap_err().contains("failed calling webhook"));
    create("games").unwrap();
}

#[test]
fn the_aks_webhook_has_both_paths_and_the_named_namespaces() {
    let values = yaml(
        "{aks: {enabled: true, caBundle: Cg==, namespaces: [calico-system, left-out]}, excludeNamespaces: [left-out]}",
    );
    let manifests = chart::render(&merged(preset("spot"), &values));
    let webhooks = items(&chart::of_kind(&manifests, "MutatingWebhookConfiguration").next().unwrap()["webhooks"]);
    let paths: Vec<_> = webhooks.iter().map(|webhook| &webhook["clientConfig"]["service"]["path"]).collect();
    assert_eq!(paths, ["/validate/clusterwide-placement-pods", "/validate/kw.cap.placement-pods"]);
    for webhook in webhooks {
        assert_eq!(
            webhook["namespaceSelector"]["matchExpressions"][0]["values"],
            json!(["kube-system", "calico-system"])
        );
    }
}

#[test]
#[cfg_attr(not(has_kubewarden_crds), ignore = "SKIPPED: set KUBEWARDEN_CRDS")]
fn an_api_server_with_kubewardens_crds_accepts_every_preset() {
    let crds = std::env::var("KUBEWARDEN_CRDS").unwrap();
    let mut plane = ControlPlane::start();
    run(plane.command("kubectl").args(["create", "-f", &crds]), "");
    plane.kubectl("wait --for=condition=Established crd --all --timeout=120s", "");
    plane.api.add_namespace("kubewarden", &json!({}));
    plane.kubectl("create secret generic kubewarden-ca -n kubewarden --from-literal=ca.crt=certificate", "");
    let helm = |arguments: &str, values: &std::path::Path| {
        run(plane.command("helm").args(arguments.split(' ')).arg(path("deploy/chart")).arg("-f").arg(values), "")
    };
    let presets = files("policy-settings", "yaml");
    for file in &presets {
        let manifests = helm("template placement --set image=127.0.0.1/a:b,aks.enabled=true,aks.caBundle=Cg==", file);
        plane.kubectl("apply --dry-run=server --validate=strict -f -", &manifests);
    }
    for example in files("deploy", "yaml") {
        plane.kubectl("apply --dry-run=server --validate=strict -f -", &read(example));
    }

    let notes = helm(
        "install placement --set image=127.0.0.1/a:b,aks.enabled=true",
        &path("policy-settings/image-warmer.yaml"),
    );
    assert!(
        notes.contains("kubectl rollout restart") && notes.contains("key: startup-taint.cluster-autoscaler"),
        "{notes}"
    );
    let own = plane.api.get("MutatingWebhookConfiguration", "", "placement-kube-system");
    assert_eq!(own["metadata"]["annotations"]["admissions.enforcer/disabled"], "true");
    assert_eq!(own["webhooks"][0]["clientConfig"]["caBundle"], "Y2VydGlmaWNhdGU=");

    let mut second = plane.command("helm");
    second.args(["install", "same-gate-name", "--set", "image=127.0.0.1/a:b", "-f", "-"]).arg(path("deploy/chart"));
    run(&mut second, "nodes: {gates: {name: warm-cache, readyWhen: {labels: a}, taints: 'a:NoSchedule'}}");
    run(plane.command("helm").args(["uninstall", "placement", "same-gate-name", "--no-hooks"]), "");

    plane.install_manifests(&yaml_documents(&read("deploy/pods-policy.yaml")));
    plane.api.add_namespace("kubeflow", &json!({}));
    assert!(
        plane.api.create(&pod("kubeflow", "a", &json!({})))["spec"]["tolerations"]
            .to_string()
            .contains("scalesetpriority")
    );
}

/// With `failurePolicy: Ignore`, an expression that fails looks the same as an expression that is false. So the test
/// also makes each expression true.
#[test]
fn only_the_status_reports_that_matter_reach_the_policy() {
    let mut plane = ControlPlane::start();
    let api = plane.api.clone();
    let reports = [
        ("heartbeat", "conditions: [{type: Ready, lastHeartbeatTime: '203#-01-01T00:00:00Z'}]"),
        ("reason", "conditions: [{type: Ready, reason: Other#}]"),
        ("condition", "conditions: [{type: Custom#, status: 'True'}]"),
        ("allocatable", "allocatable: {example.com/gpu: '#'}"),
        ("version", "nodeInfo: {kubeletVersion: v#}"),
    ];
    let all = reports.map(|(name, _)| name);
    for (index, (gate, expected)) in [
        ("readyWhen: {conditions: '!Broken'}", &[][..]),
        ("readyWhen: {conditions: Never}", &all),
        ("{mode: continuous, readyWhen: {conditions: '!Broken'}}", &["condition"]),
        ("{mode: continuous, readyWhen: {allocatable: cpu}}", &["allocatable"]),
        ("{mode: continuous, readyWhen: {anyOf: {conditions: '!Broken', maxAge: 1h}}}", &all),
        ("{mode: continuous, readyWhen: {jsonPath: $.status.allocatable}}", &all[1..]),
    ]
    .into_iter()
    .enumerate()
    {
        api.delete_all("Node", "");
        plane.install(&json!({"nodes": {"gates": merged(yaml("{name: a, taints: 'a:NoSchedule'}"), &yaml(gate))}}));
        let node = format!("node-{index}");
        api.add_node(&node, &json!({}));
        // The counter also counts the controller manager's updates, but those do not happen in all nine rounds.
        let reaches = |(_, status): &&(&str, &str)| {
            (1..=9).all(|round| {
                let before = plane.calls_to("placement-nodes");
                api.report(&node, &yaml(&status.replace('#', &round.to_string())));
                plane.calls_to("placement-nodes") > before
            })
        };
        let reached: BTreeSet<_> = reports.iter().filter(reaches).map(|(name, _)| *name).collect();
        assert_eq!(reached, expected.iter().copied().collect(), "{gate}");
    }

    // A released node has no other mark, and its gate forgets the release once a report shows the node ready.
    plane.install(&yaml("nodes: {gates: {name: a, mode: continuous, cordon: true, readyWhen: {labels: '!cold'}}}"));
    api.add_node("released", &json!({}));
    let released_by = json!({"metadata": {"annotations": {"taints-and-tolerations/released-by": "a"}}});
    api.patch("Node", "", "released", &merged(released_by, &yaml("metadata: {labels: {cold: 'true'}}")));
    api.as_kubelet("released").patch("Node", "", "released/status", &yaml("metadata: {labels: {cold: null}}"));
    eventually("the release ends", || {
        !api.node("released")["metadata"]["annotations"].to_string().contains("released-by")
    });

    plane.install(&yaml("nodes: {addTaints: {match: {conditions: Broken}, taints: 'broken:NoSchedule'}}"));
    api.register("bare", &json!({"metadata": {"labels": null}, "status": null}));
    eventually("the node has its TTL", || api.node("bare")["metadata"]["annotations"].is_object());
    api.report_condition("bare", "Broken", "True");
    eventually("the first condition ever reported taints the node", || {
        taint_keys(&api.node("bare")).contains(&"broken")
    });
}

#[test]
fn a_kubelets_report_releases_the_node_of_a_gate_that_is_gone() {
    let mut plane = ControlPlane::start();
    let api = plane.api.clone();
    let gate = yaml("nodes: {gates: {name: a, readyWhen: {labels: warm}, taints: 'a:NoSchedule'}}");
    let lasting = yaml("nodes: {addTaints: {match: {labels: other}, taints: 'b:NoSchedule'}}");
    for (index, after) in [json!({}), lasting, merged(gate.clone(), &yaml("mode: monitor"))].iter().enumerate() {
        let node = format!("node-{index}");
        plane.install(&gate);
        api.add_node(&node, &json!({}));
        assert_eq!(taint_keys(&api.node(&node)), ["a"]);
        plane.install(after);
        api.report(&node, &yaml("nodeInfo: {kubeletVersion: v2}"));
        eventually("the node is released", || taint_keys(&api.node(&node)).is_empty());
    }
}
