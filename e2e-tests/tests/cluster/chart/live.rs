//! What the chart does with what it finds in a cluster.

use e2e_tests::cluster::kubewarden::Kubewarden;
use e2e_tests::cluster::{ControlPlane, chart};
use e2e_tests::{items, merged, output, path, try_run, yaml, yaml_documents};
use serde_json::{Value, json};

const POLICY: &str = "ClusterAdmissionPolicy";
const HOOK: &str = "placement-release-nodes-first";

/// Installs or upgrades the release `placement`, and returns its notes.
fn upgrade(plane: &ControlPlane, values: &Value) -> Result<String, String> {
    let mut helm = plane.command("helm");
    helm.args(["upgrade", "--install", "placement", "--reset-values", "--set", "image=a/b", "-f", "-"]);
    try_run(helm.arg(path("deploy/chart")), &values.to_string())
}

fn gate(name: &str, taint: &str) -> Value {
    json!({"nodes": {"gates": {"name": name, "match": {"labels": "gated"}, "readyWhen": {"labels": "warm"}, "taints": taint}}})
}

/// Adds a node with the marks of `gate`. Without an installation, the marks are those of format 1.
fn add_held_node(plane: &ControlPlane, name: &str, gate: &str, installation: Option<&str>) {
    let mut labels = json!({"taints-and-tolerations/waiting": "true"});
    if let Some(installation) = installation {
        labels[format!("held-by.taints-and-tolerations/{installation}")] = "true".into();
    }
    let annotations = json!({"taints-and-tolerations/waiting-for": format!("another,{gate}")});
    plane.api.register(name, &json!({"metadata": {"labels": labels, "annotations": annotations}}));
}

/// A control plane with Kubewarden's CRDs, namespace and CA, where nothing serves the policies.
fn start_without_policy_server() -> ControlPlane {
    let plane = ControlPlane::start_api_server_only();
    drop(Kubewarden::start(&plane, &[]));
    plane
}

#[test]
fn on_aks_the_webhook_is_added_where_the_settings_need_it() {
    let plane = start_without_policy_server();
    let has_webhook = |namespaces: &str, more: &str| {
        let rule = json!({"pods": {"rules": {"match": {"namespaces": namespaces}, "tolerations": "a"}}});
        upgrade(&plane, &merged(rule, &yaml(more))).unwrap();
        let is_there = plane.api.try_get("MutatingWebhookConfiguration", "", "placement-kube-system").is_ok();
        let recorded = plane.placement("get -o json").json();
        assert_eq!(recorded["aks"]["enabled"] == true, is_there, "{recorded}");
        is_there
    };
    plane.api.register("elsewhere", &json!({}));
    assert!(!has_webhook("kube-system", "{}"));
    assert!(has_webhook("shop", "aks: {enabled: true}"));

    plane.api.register("aks", &yaml("metadata: {labels: {kubernetes.azure.com/cluster: MC_a}}"));
    assert!(has_webhook("kube-system", "{}"));
    assert!(has_webhook("shop, kube-*", "{}"));
    assert!(has_webhook("calico", "aks: {namespaces: [calico]}"));
    assert!(has_webhook("shop", "pods: {extendedResources: true}"));
    assert!(!has_webhook("shop, team-*, kube", "{}"));
    assert!(!has_webhook("*", "excludeNamespaces: [kube-system]"));
    assert!(!has_webhook("kube-system", "aks: {enabled: false}"));
}

/// Runs the pre-delete hook's containers here, with the hook's own permissions. Returns what they print if one fails,
/// and `None` if the release has no such hook.
fn run_hook(plane: &ControlPlane) -> Option<Result<(), String>> {
    let hooks = yaml_documents(&try_run(plane.command("helm").args(["get", "hooks", "placement"]), "").unwrap());
    let job = chart::of_kind(&hooks, "Job").find(|job| job["metadata"]["name"] == HOOK)?;
    plane.kubectl("apply -f -", &json!({"apiVersion": "v1", "kind": "List", "items": hooks}).to_string());
    let kubeconfig = plane.file(&plane.kubeconfig_of("kubewarden", HOOK, plane.api.port));
    let (mut log, mut has_failed) = (String::new(), false);
    for container in items(&job["spec"]["template"]["spec"]["containers"]) {
        let mut words = items(&container["command"]).iter().map(|word| word.as_str().unwrap());
        let result = output(plane.command(words.next().unwrap()).args(words).env("KUBECONFIG", &kubeconfig), "");
        log += &String::from_utf8([result.stdout, result.stderr].concat()).unwrap();
        has_failed |= !result.status.success();
    }
    plane.kubectl(&format!("delete job {HOOK} -n kubewarden"), "");
    assert!(!log.contains("forbidden"), "{log}");
    Some(if has_failed { Err(log) } else { Ok(()) })
}

#[test]
fn the_hook_stops_an_uninstall_only_for_the_nodes_that_this_release_holds() {
    let plane = start_without_policy_server();
    let expect_stop = |node: &str| {
        let log = run_hook(&plane).unwrap().unwrap_err();
        for words in [&format!("{node} waits for another,warm"), "kubectl placement release -l", "--no-hooks"] {
            assert!(log.contains(words) && !log.contains("foreign"), "{log}");
        }
    };
    add_held_node(&plane, "foreign", "warm", Some("other"));
    add_held_node(&plane, "foreign-and-older", "cold", None);
    upgrade(&plane, &json!({})).unwrap();
    assert_eq!(run_hook(&plane), None);
    upgrade(&plane, &gate("warm", "a:NoSchedule")).unwrap();
    assert_eq!(run_hook(&plane), Some(Ok(())));

    add_held_node(&plane, "ours", "warm", Some("placement"));
    expect_stop("ours");
    upgrade(&plane, &json!({})).unwrap();
    expect_stop("ours");
    plane.api.delete("Node", "", "ours");
    assert_eq!(run_hook(&plane), Some(Ok(())));

    add_held_node(&plane, "older", "warm", None);
    upgrade(&plane, &gate("warm", "a:NoSchedule")).unwrap();
    expect_stop("older");
    plane.api.label_node("older", &json!({"taints-and-tolerations/waiting": null}));
    assert_eq!(run_hook(&plane), Some(Ok(())));
}

#[test]
fn an_upgrade_that_would_strand_a_node_is_refused() {
    let plane = start_without_policy_server();
    upgrade(&plane, &gate("warm", "a:NoSchedule")).unwrap();
    let installed = plane.api.get(POLICY, "", "placement-nodes");
    add_held_node(&plane, "older", "warm", None);
    for values in [json!({}), gate("renamed", "a:NoSchedule"), gate("warm", "b:NoSchedule")] {
        let refusal = upgrade(&plane, &values).unwrap_err();
        assert!(refusal.contains("such as older") && refusal.contains("release --gate warm"), "{refusal}");
        assert_eq!(plane.api.get(POLICY, "", "placement-nodes"), installed);
    }
    upgrade(&plane, &gate("warm", "a:NoSchedule, b:NoSchedule")).unwrap();
    plane.api.label_node("older", &json!({"held-by.taints-and-tolerations/placement": "true"}));
    let refusal = upgrade(&plane, &yaml("cleanUpNodes: false")).unwrap_err();
    assert!(refusal.contains("such as older") && refusal.contains("Leave cleanUpNodes on"), "{refusal}");
    upgrade(&plane, &json!({})).unwrap();
}

#[test]
fn what_get_prints_of_settings_with_an_empty_key_can_be_applied() {
    let plane = start_without_policy_server();
    upgrade(&plane, &yaml("pods: {rules: [{tolerations: a}]}")).unwrap();
    let rules = r#"[{"match":{"namespaces":null},"tolerations":"a"},null]"#;
    let patch = format!(r#"[{{"op":"replace","path":"/spec/settings/pods/rules","value":{rules}}}]"#);
    plane.kubectl(&format!("patch {POLICY} placement-pods --type json -p {patch}"), "");
    assert!(plane.api.get(POLICY, "", "placement-pods")["spec"]["settings"].to_string().contains("null"));
    let printed = plane.placement("get").expect(0, &["tolerations: a"]).stdout;
    plane.placement_with_input("manifests -s -", &printed).expect(0, &["placement-pods"]);
}
