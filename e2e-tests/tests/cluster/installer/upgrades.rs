//! Nodes that are held with the first format of the marks. `released/held-1` has them, and each engine's objects.

use e2e_tests::cluster::kubewarden::Kubewarden;
use e2e_tests::cluster::{ControlPlane, kyverno};
use e2e_tests::{items, preset, read, yaml};
use serde_json::Value;

use super::{APPLY, expect_status, finish_deleting_namespace, installed, is_free};
use crate::former_gates::{changes, follow_changes, what_holds};

const NODES: [&str; 5] = ["by-all", "by-continuous", "by-cordon", "by-taint", "in-aks-pool"];

fn fixture(name: &str) -> Value {
    yaml(&read(format!("e2e-tests/released/held-1/{name}")))
}

fn restore(plane: &ControlPlane, engine: &str) {
    items(&fixture("nodes.json")).iter().for_each(|node| drop(plane.api.create(node)));
    items(&fixture(&format!("{engine}.json"))).iter().for_each(|object| drop(plane.api.create(object)));
    expect_status(plane, 0, &["an earlier release created", "by-all", "in-aks-pool"]);
}

/// The installed gates, but one is renamed, and the other that cordons is now the preset.
fn newer_settings() -> Value {
    let mut settings = fixture("settings.yaml");
    settings["nodes"]["gates"][0]["name"] = "hot".into();
    settings["nodes"]["gates"][1] = preset("mig")["nodes"]["gates"][0].take();
    settings
}

#[test]
fn on_each_engine_held_nodes_are_upgraded_released_and_uninstalled() {
    let plane = ControlPlane::start_api_server_only();
    kyverno::add_kinds(&plane);
    let (api, _kubewarden, _kyverno) = (&plane.api, Kubewarden::start(&plane, &["kubewarden"]), kyverno::start(&plane));
    let holds = || NODES.map(|name| what_holds(&api.node(name)).replace("example.com/", ""));
    let uninstall = || {
        plane.placement("uninstall --yes").expect(0, &["removed"]);
        assert!(NODES.iter().all(|name| is_free(api, name)) && installed(&plane).is_empty(), "{:?}", holds());
        assert!(NODES.iter().all(|name| api.node(name)["metadata"]["labels"]["cache"] != "cold"));
        api.delete_all("Node", "");
        finish_deleting_namespace(api, "placement-controller");
    };
    for engine in ["native", "kubewarden", "kyverno"] {
        restore(&plane, engine);
        uninstall();

        restore(&plane, engine);
        let before = holds();
        if engine == "native" {
            plane.placement_with_settings(APPLY, &fixture("settings.yaml")).expect(0, &["keeps the hold, on 5 nodes"]);
            assert_eq!(holds(), before);
            plane.placement(APPLY).expect(0, &["up to date"]);
        }
        plane
            .placement_with_settings(&format!("{APPLY} --prune"), &newer_settings())
            .expect(0, &["takes the hold over"]);
        let mig = "startup-taint.cluster-autoscaler.kubernetes.io/mig";
        let by_all = format!("warm network {mig} hot,mig,network");
        assert_eq!(holds(), [&by_all, "network network", &format!("{mig} mig"), "warm hot", "warm hot"], "{engine}");
        expect_status(&plane, 0, &["by-all"]);

        plane.placement("release by-continuous in-aks-pool --yes").expect(0, &["Released 2 nodes"]);
        assert_eq!([&holds()[1], &holds()[4]], [""; 2], "{engine}");
        uninstall();
    }
}

#[test]
fn an_upgrade_that_kubewarden_cannot_start_is_rolled_back() {
    let plane = ControlPlane::start_api_server_only();
    let kubewarden = Kubewarden::start(&plane, &["kubewarden"]);
    restore(&plane, "kubewarden");
    kubewarden.set_rollout_stuck(true);
    plane
        .placement_with_settings(&format!("{APPLY} --timeout 3s"), &fixture("settings.yaml"))
        .expect(2, &["may be from an earlier release", "was rolled back", "--image REFERENCE"]);
    let policy = plane.api.get("ClusterAdmissionPolicy", "", "placement-nodes");
    assert_eq!(policy["spec"]["settings"], fixture("kubewarden.json")[0]["spec"]["settings"]);
}

#[test]
fn apply_passes_holds_on_without_a_gap() {
    let plane = ControlPlane::start();
    let apply =
        |settings: &Value| drop(plane.placement_with_settings(&format!("{APPLY} --prune"), settings).expect(0, &[]));
    apply(&changes()[0].0);
    follow_changes(&plane.api, apply);
    plane.placement("status").expect(0, &[]);
}
