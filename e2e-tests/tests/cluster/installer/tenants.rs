//! A tenant can copy every label and annotation of an installation. The commands must ignore the copy.

use e2e_tests::cluster::ControlPlane;
use e2e_tests::{merged, yaml};
use serde_json::{Value, json};

use super::APPLY;

const VALUES: &str = "taints-and-tolerations/values";

fn rule(toleration: &str) -> Value {
    json!({"pods": {"rules": {"name": "spot", "tolerations": toleration}}})
}

#[test]
fn a_copy_of_the_record_is_not_read_and_a_namespace_is_not_taken_over() {
    let plane = ControlPlane::start_api_server_only();
    let api = &plane.api;
    plane
        .placement_with_settings(&format!("{APPLY} --controller-image good/image"), &rule("a"))
        .expect(0, &["good/image"]);
    let ours = api.get("ConfigMap", "placement-controller", "placement-controller")["metadata"].take();
    let copy = |kind: &str, namespace: Option<&str>, name: &str, values: &str| {
        let annotations = json!({VALUES: values, "taints-and-tolerations/revision": "ffffffff"});
        let annotations = merged(ours["annotations"].clone(), &annotations);
        let metadata =
            json!({"name": name, "namespace": namespace, "labels": ours["labels"], "annotations": annotations});
        let object = merged(json!({"apiVersion": "v1", "kind": kind}), &json!({"metadata": metadata}));
        plane.kubectl("apply --server-side --field-manager kubectl-placement -f -", &object.to_string());
    };
    let forged = merged(rule("a"), &yaml("controller: {image: evil/image}")).to_string();
    copy("Namespace", None, "tenant", &forged);
    copy("ConfigMap", Some("tenant"), "placement-controller", &forged);
    copy("ConfigMap", Some("tenant"), "broken", "{");

    plane.placement_with_settings(APPLY, &rule("b")).expect(0, &["in force"]).expect_absent(&[
        "evil",
        "tenant/",
        "Images and permissions",
    ]);
    plane.placement("get").expect(0, &["good/image"]);
    let controller = api.get("Deployment", "placement-controller", "placement-controller");
    assert_eq!(controller["spec"]["template"]["spec"]["containers"][0]["image"], "good/image");

    plane
        .placement_with_settings(
            &format!("{APPLY} --dry-run --controller-image new/image"),
            &super::gated("warm:NoSchedule"),
        )
        .expect(
            0,
            &[
                "runs the image new/image",
                "runs the image good/image",
                "+ ClusterRole placement-controller may list, watch, patch nodes",
            ],
        );

    copy("Namespace", None, "other-controller", &forged);
    plane.kubectl("annotate --overwrite namespace other-controller taints-and-tolerations/installation=other", "");
    plane
        .placement(&format!("{APPLY} --name other --controller-image good/image"))
        .expect(2, &["Namespace other-controller already exists", "did not create it"]);
    assert!(api.list("ServiceAccount", "other-controller", "").is_empty());

    plane.placement("uninstall --yes").expect(0, &["removed"]);
    assert_eq!(api.list("ConfigMap", "tenant", "").len(), 2);
    assert_eq!(api.get("Namespace", "", "tenant")["status"]["phase"], "Active");
}
