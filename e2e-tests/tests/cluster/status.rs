//! `status` on installations that are broken in the ways that fail in silence.

use base64::prelude::{BASE64_STANDARD, Engine};
use e2e_tests::cluster::kubewarden::Kubewarden;
use e2e_tests::cluster::{ControlPlane, eventually, workload};
use e2e_tests::{merged, path, preset, run, yaml};
use serde_json::{Value, json};

const WEBHOOKS: &str = "MutatingWebhookConfiguration";

/// The API server takes a moment to act on a change.
#[track_caller]
fn expect_status(plane: &ControlPlane, status: i32, words: &[&str]) {
    let start = std::time::Instant::now();
    eventually("status says so", || {
        let ended = plane.placement_hearing("status", "");
        let says_so = ended.status == status && words.iter().all(|word| ended.out.contains(word));
        says_so || (start.elapsed().as_secs() > 30 && ended.expect(status, words).status == status)
    });
}

#[test]
fn it_proves_each_entry_on_native_and_finds_a_deleted_binding() {
    let plane = ControlPlane::start_with(&[("API_ONLY", "1")]);
    let settings = yaml(
        "pods:
           rules: [{name: all, tolerations: a}, {name: nowhere, match: {namespaces: absent}, tolerations: b}]
           reservedTaints: [{taint: 'kept:NoSchedule'}, {taint: 'noted:NoSchedule', action: warn}]",
    );
    let settings =
        merged(settings, &yaml("nodes: {gates: {name: warm, readyWhen: {labels: warm}, taints: 'warm:NoSchedule'}}"));
    plane.placement("apply -s settings.yaml --yes", &settings).expect(0, &["could not try rule nowhere"]);
    plane.api.register("cold", &json!({}));
    let proven = [
        "rule all acts on a Pod in default, a DaemonSet in default, a Pod in kube-system, a DaemonSet in kube-system",
        "guard pods.reservedTaints[0] acts",
        "guard pods.reservedTaints[1] acts",
        "gate warm acts on a Node",
        "rule nowhere could not be tried: there is no namespace absent",
        "cold  warm",
        "No problem was found in what could be tried.",
    ];
    expect_status(&plane, 0, &proven);
    plane.api.delete("MutatingAdmissionPolicyBinding", "", "placement-workloads");
    expect_status(
        &plane,
        1,
        &[
            "rule all does not act on a DaemonSet in default",
            "the binding MutatingAdmissionPolicyBinding placement-workloads is missing",
        ],
    );
    plane.placement_hearing("apply -s settings.yaml --yes", "").expect(0, &["+ MutatingAdmissionPolicyBinding"]);
    plane.placement_hearing("status", "").expect(0, &[]);

    plane.api.add_namespace("games", &json!({}));
    plane.api.create(&workload("DaemonSet", "games", "image-warmer", &json!({})));
    let restart = "kubectl rollout restart daemonset/image-warmer -n games";
    plane
        .placement("apply -s settings.yaml --yes --prune --controller-image a/b", &preset("image-warmer"))
        .expect(0, &[restart]);
    plane.placement_hearing("status", "").expect(1, &[restart, "the controller is not running"]);
}

#[test]
fn it_finds_what_breaks_the_charts_install_on_aks() {
    let plane = ControlPlane::start_with(&[("API_ONLY", "1")]);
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
            "rule all acts on a Pod in default",
            "does not act on a Pod in kube-system",
            "AKS's admissions enforcer",
        ],
    );

    helm("image=a/b,aks.enabled=true");
    let ca = BASE64_STANDARD.encode(std::fs::read(plane.file("tls.crt")).unwrap());
    // No Service can be reached here, so the webhooks get the server's address.
    let aim = |configuration: &str, id: &str, ca: &str| {
        let client = json!({"service": null, "url": format!("https://127.0.0.1:{}/validate/{id}", kubewarden.port), "caBundle": ca});
        let stored = plane.api.get(WEBHOOKS, "", configuration);
        let webhooks: Value = e2e_tests::items(&stored["webhooks"])
            .iter()
            .map(|it| json!({"name": it["name"], "clientConfig": client}))
            .collect();
        plane.api.patch(WEBHOOKS, "", configuration, &json!({"webhooks": webhooks}));
    };
    let (id, stale) = ("clusterwide-placement-pods", BASE64_STANDARD.encode("an older certificate"));
    aim("placement-kube-system", id, &ca);
    expect_status(&plane, 0, &["a DaemonSet in kube-system"]);
    for configuration in ["placement-kube-system", id] {
        aim(configuration, "renamed", &ca);
        expect_status(&plane, 1, &["does not act", &format!("{configuration} calls the wrong path")]);
        aim(configuration, id, &stale);
        expect_status(&plane, 1, &["does not act", &format!("{configuration} has a stale CA")]);
        aim(configuration, id, &ca);
    }
    // The chart's first release left no record on its policies.
    plane.kubectl("annotate clusteradmissionpolicies --all taints-and-tolerations/values-", "");
    expect_status(&plane, 0, &["a DaemonSet in kube-system"]);
    drop(kubewarden);
    expect_status(&plane, 1, &["the policy server is down"]);
}
