//! Tests the commands on installations that the first release created. `released/record-1` has their objects.

use e2e_tests::cluster::kubewarden::Kubewarden;
use e2e_tests::cluster::{ControlPlane, kyverno};
use e2e_tests::{items, read, yaml};
use serde_json::json;

use super::{expect_status, finish_deleting_namespace, installed, is_free};

#[test]
fn status_get_apply_and_uninstall_read_what_the_first_release_installed() {
    let plane = ControlPlane::start_api_server_only();
    kyverno::add_kinds(&plane);
    let (api, _kubewarden, _kyverno) = (&plane.api, Kubewarden::start(&plane, &["kubewarden"]), kyverno::start(&plane));
    let settings = yaml(&read("e2e-tests/released/record-1/settings.yaml"));
    for (engine, is_applied_again) in
        ["native", "kubewarden", "kyverno"].into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let stored = yaml(&read(format!("e2e-tests/released/record-1/{engine}.json")));
        items(&stored).iter().for_each(|object| drop(api.create(object)));
        expect_status(
            &plane,
            0,
            &[
                &format!("on {engine}"),
                "rule spot works",
                "held  warm",
                "an earlier release created this installation's objects",
            ],
        );

        let got = plane.placement("get").expect(0, &[]).stdout;
        assert_eq!(yaml(&got)["pods"]["rules"][0]["name"], settings["pods"]["rules"][0]["name"]);
        std::fs::write(plane.file("got.yaml"), got).unwrap();
        let original = plane.placement_with_settings("apply -s settings.yaml --dry-run -o json", &settings).json();
        let plan = plane.placement("apply -s got.yaml --dry-run -o json").json();
        let none = json!({"added": [], "changed": [], "dropped": []});
        assert_eq!([&original["settings"], &plan["settings"]], [&none; 2]);
        let mut rights = plan["imagesAndRights"].clone();
        rights["added"].as_array_mut().unwrap().retain(|it| !it.to_string().contains("-workloads runs the module"));
        assert_eq!(rights, none);
        // The first release gave the controller no disruption budget, and its guards judged only what rules change.
        let is_new = |name: &str| {
            name.starts_with("PodDisruptionBudget")
                || ["-workloads", "-templates-deny", "-cronjobs-deny"].iter().any(|end| name.ends_with(end))
        };
        let added = items(&plan["objects"]["added"]);
        assert!(added.iter().all(|it| is_new(it.as_str().unwrap())), "{added:?}");
        assert_eq!(plan["objects"]["dropped"], json!([]));
        if is_applied_again {
            plane.placement("apply -s got.yaml --yes").expect(0, &[]);
            plane.placement("status").expect(0, &["held  warm"]).expect_absent(&["earlier release"]);
        }

        plane.placement("uninstall --yes").expect(0, &["releases 1 node: held"]);
        assert!(is_free(api, "held") && installed(&plane).is_empty());
        assert!(
            ["ClusterAdmissionPolicy", "MutatingPolicy", "ValidatingPolicy"]
                .iter()
                .all(|it| api.list(it, "", "").is_empty())
        );
        api.delete("Node", "", "held");
        finish_deleting_namespace(api, "placement-controller");
    }
}
