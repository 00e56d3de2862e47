//! Every preset with a gate holds a node that registers, and releases it. What each gate waits for is read from its
//! settings.

use e2e_tests::cluster::{eventually, pod, workload};
use e2e_tests::{files, items, read, yaml};
use serde_json::{Value, json};

use crate::cluster::{APPLY, Cluster, FIRST_NODE, RELEASE};
use crate::objects::{expect_completed_job, expect_running, has_condition, sleeper, sleeper_for, taints};

on_kubelets![
    on_native_each_gate_preset_holds_a_new_node_and_releases_it,
    with_the_chart_each_gate_preset_holds_a_new_node_and_releases_it,
];

fn on_native_each_gate_preset_holds_a_new_node_and_releases_it(cluster: &Cluster) {
    for preset in gate_presets(cluster, "native") {
        preset.start_agent();
        // Without the module, only the controller can see Pods.
        let controller = format!(" --controller-image {}", cluster.controller_image);
        let apply = format!("{APPLY} --restart{}", if preset.waits_for_pods() { &controller } else { "" });
        cluster.plane.placement_with_settings(&apply, &preset.settings).expect(0, &["in force"]);
        preset.holds_and_releases_a_node();
        cluster.plane.placement("uninstall --yes").expect(0, &[]);
        preset.remove_agent();
    }
}

fn with_the_chart_each_gate_preset_holds_a_new_node_and_releases_it(cluster: &Cluster) {
    for preset in gate_presets(cluster, "chart") {
        let earlier_events = cluster.api.list("Event", "kubewarden", "");
        cluster.helm_install(&preset.settings).expect(0, &[]);
        preset.wait_until_in_force();
        preset.start_agent();
        preset.holds_and_releases_a_node();
        if preset.waits_for_pods() {
            expect_completed_job(&cluster.api, &format!("{RELEASE}-waker"), &earlier_events);
        }
        cluster.helm_uninstall().expect(0, &[]);
        preset.remove_agent();
    }
}

/// A preset, with the node that joins and the DaemonSet that prepares that node.
struct GatePreset<'a> {
    cluster: &'a Cluster,
    settings: Value,
    gate: Value,
    node: String,
}

fn gate_presets<'a>(cluster: &'a Cluster, engine: &str) -> Vec<GatePreset<'a>> {
    let mut presets = Vec::new();
    for file in files("policy-settings", "yaml") {
        let (settings, name) = (yaml(&read(&file)), file.file_stem().unwrap().display());
        if !settings["nodes"]["gates"].is_null() {
            let [gate] = items(&settings["nodes"]["gates"]) else {
                panic!("this test needs a list of one gate: {name}")
            };
            presets.push(GatePreset { cluster, gate: gate.clone(), settings, node: format!("{name}-{engine}") });
        }
    }
    assert!(presets.iter().any(GatePreset::waits_for_pods) && !presets.iter().all(GatePreset::waits_for_pods));
    presets
}

impl GatePreset<'_> {
    fn waits_for_pods(&self) -> bool {
        self.gate["readyWhen"]["pods"].is_object()
    }

    fn agent_namespace(&self) -> &str {
        self.gate["readyWhen"]["pods"]["namespace"].as_str().unwrap_or("agents")
    }

    fn agent_label(&self) -> &str {
        self.gate["readyWhen"]["pods"]["labels"].as_str().unwrap_or("app=agent")
    }

    fn matched_labels(&self) -> Vec<String> {
        let with_value = |label: &str| if label.contains('=') { label.to_owned() } else { format!("{label}=any") };
        self.gate["match"]["labels"].as_str().into_iter().map(with_value).collect()
    }

    /// The agent has no tolerations of its own, so it runs on a held node only if the preset lets it.
    fn start_agent(&self) {
        let (api, namespace) = (&self.cluster.api, self.agent_namespace());
        let _ = api.try_create(&json!({"kind": "Namespace", "metadata": {"name": namespace}}), "");
        // The first node stays prepared when `apply` restarts the agent.
        let is_prepared = format!("test -e /tmp/ready || test $NODE = {FIRST_NODE}");
        let probe = json!({
            "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
            "readinessProbe": {"exec": {"command": ["sh", "-c", is_prepared]}, "periodSeconds": 1, "timeoutSeconds": 30},
        });
        let app = self.agent_label().strip_prefix("app=").expect("this test needs an agent with the label app");
        api.create(&workload("DaemonSet", namespace, app, &sleeper(&probe)));
        self.finish_preparing(FIRST_NODE);
    }

    fn remove_agent(&self) {
        let (plane, namespace) = (&self.cluster.plane, self.agent_namespace());
        plane.kubectl(&format!("delete daemonsets --all -n {namespace} --cascade=foreground"), "");
        if let Some((key, _)) = self.gate["readyWhen"]["labels"].as_str().and_then(|label| label.split_once('=')) {
            plane.api.label_node(FIRST_NODE, &json!({key: null}));
        }
    }

    /// Does what the agent on the node does when its work is done.
    fn finish_preparing(&self, node: &str) {
        let (plane, namespace) = (&self.cluster.plane, self.agent_namespace());
        let agent = expect_running(&plane.api, namespace, self.agent_label(), node);
        let name = agent["metadata"]["name"].as_str().unwrap();
        plane.kubectl(&format!("exec -n {namespace} {name} -- touch /tmp/ready"), "");
        eventually("the agent is Ready", || has_condition(&plane.api.get("Pod", namespace, name), "Ready"));
        if let Some(label) = self.gate["readyWhen"]["labels"].as_str() {
            plane.kubectl(&format!("label node {node} {label}"), "");
        }
    }

    fn is_held(&self, node: &Value) -> bool {
        let wanted = items(&self.gate["taints"]);
        assert!(!wanted.is_empty(), "a preset must hold by a taint: {}", self.gate);
        let has = |taint: &Value| {
            let (key_and_value, effect) = taint.as_str().unwrap().rsplit_once(':').unwrap();
            taints(node).contains(&format!("{}:{effect}", key_and_value.split('=').next().unwrap()))
        };
        wanted.iter().all(has)
    }

    /// Helm does not wait for Kubewarden.
    fn wait_until_in_force(&self) {
        let labels = self.matched_labels();
        let labels: Value = labels.iter().filter_map(|label| label.split_once('=')).collect();
        let node = json!({"kind": "Node", "metadata": {"name": "probe", "labels": labels}});
        let api = &self.cluster.api;
        eventually("the gate acts", || self.is_held(&api.try_create(&node, "?dryRun=All").unwrap()));
    }

    fn holds_and_releases_a_node(&self) {
        let (api, node) = (&self.cluster.api, self.node.as_str());
        // This Pod waits already, so it would use any moment in which the node is open.
        api.create(&pod("default", node, &sleeper_for(node)));
        self.cluster.add_node(node, &self.matched_labels());
        expect_running(api, self.agent_namespace(), self.agent_label(), node);
        assert!(self.is_held(&api.node(node)), "{node} is not held: {}", api.node(node)["spec"]);
        api.expect_pending("default", node);
        self.cluster.plane.placement(&format!("why node/{node}")).expect(1, &[self.gate["name"].as_str().unwrap()]);

        self.finish_preparing(node);
        expect_running(api, "default", &format!("app={node}"), node);
        assert_eq!(taints(&api.node(node)), [""; 0]);
        self.cluster.remove_node(node);
    }
}
