//! Tests `status` on installations that are broken in ways that produce no error.

use base64::prelude::{BASE64_STANDARD, Engine};
use e2e_tests::cluster::kubewarden::Kubewarden;
use e2e_tests::cluster::{ControlPlane, eventually, pod, workload};
use e2e_tests::{items, merged, path, preset, run, yaml};
use serde_json::{Value, json};

use super::{APPLY, expect_status, gated, is_free, rule};

const WEBHOOKS: &str = "MutatingWebhookConfiguration";

#[test]
fn status_probes_each_entry_on_native_and_finds_a_deleted_binding() {
    let plane = ControlPlane::start_api_server_only();
    let settings = yaml(
        "pods:
           rules: [{name: all, tolerations: a}, {name: nowhere, match: {namespaces: absent}, tolerations: b}]
           reservedTaints: [{taint: 'kept:NoSchedule'}, {taint: 'noted:NoSchedule', action: warn}]",
    );
    let settings =
        merged(settings, &yaml("nodes: {gates: {name: warm, readyWhen: {labels: warm}, taints: 'warm:NoSchedule'}}"));
    plane
        .placement_with_settings("apply -s settings.yaml --yes", &settings)
        .expect(0, &["could not test rule nowhere"]);
    plane.api.register("cold", &json!({}));
    let proven = [
        "rule all works (tested with a Pod in default, a DaemonSet in default, a Pod in kube-system, a DaemonSet in kube-system",
        "guard pods.reservedTaints[0] works",
        "guard pods.reservedTaints[1] works",
        "gate warm works (tested with a Node",
        "rule nowhere could not be tested: there is no namespace absent",
        "cold  warm",
        "is installed, but only partly tested: 1 of 5 tests could not be run.",
    ];
    expect_status(&plane, 0, &proven);
    let report = plane.placement("status -o json").expect(0, &[]).json();
    let [all, nowhere] = [0, 1].map(|index| &report["installations"][0]["entries"][index]);
    assert_eq!([&report["verdict"], &all["verdict"], &nowhere["verdict"]], ["notChecked", "shown", "notChecked"]);
    assert_eq!(report["installations"][0]["heldNodes"][0]["node"], "cold");
    plane.api.delete("MutatingAdmissionPolicyBinding", "", "placement-workloads");
    expect_status(
        &plane,
        1,
        &[
            "rule all does not work: the test object was not changed (tested with a DaemonSet in default",
            "MutatingAdmissionPolicyBinding placement-workloads is missing",
        ],
    );
    plane.placement("apply -s settings.yaml --yes").expect(0, &["+ MutatingAdmissionPolicyBinding"]);
    plane.placement("status").expect(0, &[]);

    plane.api.add_namespace("games", &json!({}));
    plane.api.create(&workload("DaemonSet", "games", "image-warmer", &json!({})));
    let restart = "kubectl rollout restart daemonset/image-warmer -n games";
    plane
        .placement_with_settings(
            "apply -s settings.yaml --yes --prune --force --controller-image a/b",
            &preset("image-warmer"),
        )
        .expect(0, &[restart]);
    plane.placement("status").expect(1, &[restart]);
}

#[test]
fn status_finds_what_breaks_the_charts_install_on_aks() {
    let plane = ControlPlane::start_api_server_only();
    let kubewarden = Kubewarden::start(&plane, &["kubewarden", "kube-system"]);
    let helm = |values: &str| {
        let mut helm = plane.command("helm");
        run(
            helm.args(["upgrade", "--install", "placement", "--set", values, "-f", "-"]).arg(path("deploy/chart")),
            "pods: {rules: {name: all, tolerations: a}}",
        );
    };
    helm("image=a/b");
    expect_status(
        &plane,
        1,
        &[
            "managed by Helm",
            "rule all works (tested with a Pod in default",
            "does not work: the test object was not changed (tested with a Pod in kube-system",
            "AKS's admissions enforcer",
        ],
    );

    helm("image=a/b,aks.enabled=true");
    let ca = BASE64_STANDARD.encode(std::fs::read(plane.file("tls.crt")).unwrap());
    // The API server cannot reach a Service in these tests, so the webhooks get the policy server's address.
    let point_webhook = |configuration: &str, id: &str, ca: &str| {
        let client = json!({"service": null, "url": format!("https://127.0.0.1:{}/validate/{id}", kubewarden.port), "caBundle": ca});
        let stored = plane.api.get(WEBHOOKS, "", configuration);
        let webhooks: Value =
            items(&stored["webhooks"]).iter().map(|it| json!({"name": it["name"], "clientConfig": client})).collect();
        plane.api.patch(WEBHOOKS, "", configuration, &json!({"webhooks": webhooks}));
    };
    let (id, stale) = ("clusterwide-placement-pods", BASE64_STANDARD.encode("an older certificate"));
    point_webhook("placement-kube-system", id, &ca);
    expect_status(&plane, 0, &["a DaemonSet in kube-system"]);
    for configuration in ["placement-kube-system", id] {
        point_webhook(configuration, "renamed", &ca);
        expect_status(&plane, 1, &["does not work", &format!("{configuration} calls the wrong path")]);
        point_webhook(configuration, id, &stale);
        expect_status(&plane, 1, &["does not work", &format!("{configuration} has a stale CA")]);
        point_webhook(configuration, id, &ca);
    }
    // The chart's first release left no record on its policies.
    plane.kubectl("annotate clusteradmissionpolicies --all taints-and-tolerations/values-", "");
    expect_status(&plane, 0, &["a DaemonSet in kube-system"]);
    drop(kubewarden);
    expect_status(&plane, 1, &["the policy server is down"]);
}

#[test]
fn status_fails_on_edited_cel_and_on_the_marks_of_an_unknown_gate() {
    let plane = ControlPlane::start_api_server_only();
    let api = &plane.api;
    plane.placement_with_settings(APPLY, &gated("warm:NoSchedule")).expect(0, &[]);
    plane.placement("status").expect(0, &["No problem was found."]);
    plane
        .placement("status --kubeconfig kubeconfig-diagnoser")
        .expect(0, &["could not be tested", "installed, but not tested"])
        .expect_absent(&["No problem"]);

    // Every probe still passes after this edit.
    let condition = json!({"name": "mine", "expression": "object.metadata.?name.orValue('') != 'spared'"});
    let edited = ["MutatingAdmissionPolicy placement-pods was edited", "kubectl placement apply"];
    for annotations in [json!({}), json!({"taints-and-tolerations/checksum": null})] {
        let edit = json!({"metadata": {"annotations": annotations}, "spec": {"matchConditions": [condition]}});
        api.patch("MutatingAdmissionPolicy", "", "placement-pods", &edit);
        plane.placement("status").expect(1, &edited);
        plane.placement(APPLY).expect(0, &["~ MutatingAdmissionPolicy placement-pods"]);
        plane.placement("status").expect(0, &["No problem was found."]);
    }

    api.register("orphan", &json!({}));
    plane.kubectl("delete mutatingadmissionpolicies,mutatingadmissionpolicybindings --all", "");
    // Without this mark, the node is as an earlier release held it.
    let mark = json!({"held-by.taints-and-tolerations/placement": null});
    eventually("the policy has stopped", || {
        api.patch("Node", "", "orphan", &json!({"metadata": {"labels": mark, "annotations": mark}}));
        !api.node("orphan")["metadata"]["annotations"].to_string().contains("held-by")
    });
    let unknown = "gate warm has marked orphan, but no installation runs that gate";
    plane.placement("status").expect(1, &["Nothing is installed", unknown]);
    plane.placement_with_settings(APPLY, &rule()).expect(0, &[]);
    plane.placement("status").expect(1, &[unknown]).expect_absent(&["No problem"]);
    // This is the command that `status` suggests.
    let release = "release -l taints-and-tolerations/waiting --gate warm";
    plane.placement("status").expect(1, &[release]);
    plane.placement("why node/orphan").expect(1, &["No installation has this gate", "placement release orphan"]);
    plane.placement_with_input(release, "y\n").expect(1, &["uncordon the node", "The node keeps warm:NoSchedule"]);
    plane.kubectl("taint node orphan warm:NoSchedule-", "");
    assert!(is_free(api, "orphan"));
    plane.placement("status").expect(0, &["No problem was found."]);
}

#[test]
fn a_gate_and_its_tolerations_are_tested_apart() {
    let plane = ControlPlane::start_api_server_only();
    // An empty update changes each of these, through one half of the gate.
    plane.api.register("not-ready", &json!({}));
    plane.api.create(&pod("default", "pending", &json!({})));
    let settings = yaml(
        "nodes: {gates: {name: net, mode: continuous, readyWhen: {labels: net}, taints: 'net:NoSchedule', \
         toleratedBy: {namespaces: default}}}",
    );
    plane.placement_with_settings(&format!("{APPLY} --force"), &settings).expect(0, &["in force"]);
    let report = plane.placement("status -o json").expect(0, &[]).json();
    let entries = items(&report["installations"][0]["entries"]);
    assert_eq!(Vec::from_iter(entries.iter().map(|it| &it["role"])), ["gateTolerations", "gate"]);
    for entry in entries {
        let is_in_place = |probe: &Value| (probe["kind"] == "Node") == (entry["role"] == "gate");
        assert!(items(&entry["probes"]).iter().all(is_in_place), "{entry:#}");
    }
}

#[test]
fn get_reads_the_settings_after_the_only_policy_was_deleted() {
    let plane = ControlPlane::start_api_server_only();
    plane.placement_with_settings(&format!("{APPLY} --name second"), &gated("warm:NoSchedule")).expect(0, &[]);
    let before = plane.placement("get -o json").json();
    plane.kubectl("delete mutatingadmissionpolicies --all", "");
    assert_eq!(plane.placement("get -o json").expect(0, &[]).json(), before);
}
