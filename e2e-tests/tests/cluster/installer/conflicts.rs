//! Tests `apply` and `status` when other policies, another installation or a broken engine conflict with the settings.

use std::time::Duration;

use e2e_tests::cluster::kubewarden::Kubewarden;
use e2e_tests::cluster::{ControlPlane, eventually, kyverno, pod, workload};
use e2e_tests::{merged, yaml};
use serde_json::{Value, json};

use super::{APPLY, add_platform_policy, expect_status, gated, gets_toleration, installed, is_free};
use super::{fill_quota, keep_creating_pods, rule};

fn tolerating(namespace: &str, key: &str) -> Value {
    pod(namespace, "offender", &json!({"spec": {"tolerations": [{"key": key, "operator": "Exists"}]}}))
}

#[test]
fn a_rule_is_checked_against_the_guard_of_another_installation() {
    let plane = ControlPlane::start_api_server_only();
    let (guard, clash) =
        (yaml("pods: {reservedTaints: {taint: 'spot:NoSchedule'}}"), "a guard of the installation guards refuses");
    plane.placement_with_settings(&format!("{APPLY} --name guards"), &guard).expect(0, &["in force"]);
    let before = installed(&plane);
    plane
        .placement_with_settings(&format!("{APPLY} --name rules"), &rule())
        .expect(2, &[clash, "pods.reservedTaints[0]"]);
    assert_eq!(installed(&plane), before);

    plane.kubectl(
        "apply -f -",
        &plane
            .placement_with_settings(
                "manifests -s settings.yaml --name rules --engine native --kube-version 1.34",
                &rule(),
            )
            .stdout,
    );
    expect_status(&plane, 1, &[clash, "rule spot makes the cluster refuse a Pod in default"]);
    plane.placement("status").expect_absent(&["No problem"]);

    plane.placement("uninstall --yes --name guards").expect(0, &[]);
    plane.placement_with_settings(&format!("{APPLY} --name guards"), &guard).expect(2, &[clash]);
    assert!(gets_toleration(&plane.api, "default", "spot"));
}

#[test]
fn a_change_that_the_platform_refuses_is_rolled_back() {
    let plane = ControlPlane::start_api_server_only();
    let api = &plane.api;
    // Only a probe that is made from a real Pod in this namespace triggers the platform's policy.
    api.add_namespace("shop", &json!({}));
    api.create(&pod("shop", "web", &json!({"spec": {"nodeName": "a"}})));
    let no_spot = "request.namespace != 'shop' || !object.spec.?tolerations.orValue([]).exists(it, it.key == 'spot')";
    add_platform_policy(api, "no-spot", "pods", no_spot, &tolerating("shop", "spot"));
    let settings_adding = |keys: &str| json!({"pods": {"rules": {"name": "all", "tolerations": keys}}});
    let refused = ["the cluster refuses a Pod in shop, made from Pod shop/web", "no-spot", "was rolled back"];

    plane.placement_with_settings(APPLY, &settings_adding("spot")).expect(2, &refused).expect_absent(&["in force"]);
    assert!(installed(&plane).is_empty() && !gets_toleration(api, "shop", "spot"));
    plane.placement_with_settings(APPLY, &settings_adding("a")).expect(0, &["in force"]);
    plane.placement_with_settings(APPLY, &settings_adding("a, spot")).expect(2, &refused);
    assert!(gets_toleration(api, "shop", "a") && !gets_toleration(api, "default", "spot"));
    plane.placement("status").expect(0, &["No problem was found."]);

    let node = json!({"kind": "Node", "metadata": {"name": "a"}, "spec": {"unschedulable": true}});
    add_platform_policy(api, "no-cordon", "nodes", "!object.spec.?unschedulable.orValue(false)", &node);
    let with_gate = merged(gated("warm:NoSchedule"), &settings_adding("a"));
    plane.placement_with_settings(APPLY, &with_gate).expect(2, &["the cluster refuses a Node", "was rolled back"]);
    api.register("joins", &json!({}));
    assert!(is_free(api, "joins"));

    // The platform's policy can also be created after the installation.
    add_platform_policy(api, "no-a", "pods", &no_spot.replace("'spot'", "'a'"), &tolerating("shop", "a"));
    plane.placement("status").expect(1, &["the cluster refuses a Pod in shop", "no-a"]);
    plane.placement_with_settings(APPLY, &settings_adding("a")).expect(2, &["no-a", "still installed"]);
}

#[test]
fn a_full_quota_does_not_hide_what_the_platform_refuses() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    api.add_namespace("shop", &json!({}));
    api.create(&pod("shop", "web", &json!({"spec": {"nodeName": "a"}})));
    let no_spot = "!object.spec.?tolerations.orValue([]).exists(it, it.key == 'spot')";
    add_platform_policy(api, "no-spot", "pods", no_spot, &tolerating("shop", "spot"));
    fill_quota(api, "shop");
    let adding = |key: &str| json!({"pods": {"rules": {"match": {"namespaces": "shop"}, "tolerations": key}}});
    plane.placement_with_settings(APPLY, &adding("spot")).expect(2, &["no-spot", "was rolled back"]);
    assert!(installed(&plane).is_empty());
    plane.placement_with_settings(APPLY, &adding("a")).expect(0, &["exceeded quota"]);
}

#[test]
fn probes_are_made_from_real_objects_where_synthetic_ones_are_refused() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    let owned = json!({"metadata": {"labels": {"owner": "a"}}});
    let rule_for = |namespace: &str| merged(rule(), &json!({"pods": {"rules": {"match": {"namespaces": namespace}}}}));
    let apply = |namespace: &str| {
        plane.placement_with_settings(&format!("{APPLY} --name {namespace} --timeout 5s"), &rule_for(namespace))
    };
    ["labels", "limits", "quota", "empty"].iter().for_each(|name| api.add_namespace(name, &json!({})));
    let needs_owner = "!(request.namespace in ['labels', 'empty']) || 'owner' in object.metadata.?labels.orValue({})";
    add_platform_policy(api, "owners", "pods daemonsets", needs_owner, &pod("labels", "a", &json!({})));
    api.create(&merged(workload("Deployment", "labels", "web", &owned), &json!({"spec": {"replicas": 0}})));
    api.create(&yaml("{kind: LimitRange, metadata: {name: a, namespace: limits}, spec: {limits: [{type: Container, min: {cpu: 1}}]}}"));
    api.create(&pod("limits", "web", &json!({"spec": {"nodeName": "a"}})));
    api.create(&pod("quota", "web", &json!({})));
    fill_quota(api, "quota");

    for namespace in ["labels", "limits", "quota"] {
        apply(namespace).expect(0, &["in force"]);
    }
    apply("empty").expect(0, &["installed, but not tested", "owners"]).expect_absent(&["in force"]);
    plane.placement("status --name empty").expect(0, &["installed, but not tested"]).expect_absent(&["No problem"]);
    let report = plane.placement("status --name labels -o json").json();
    assert_eq!(report["installations"][0]["entries"][0]["probes"][0]["madeFrom"], "Deployment labels/web");
}

#[test]
fn an_engine_that_works_stays_until_its_successor_is_shown_to_work() {
    let plane = ControlPlane::start_api_server_only();
    let (api, to_kyverno) = (&plane.api, format!("{APPLY} --engine kyverno --timeout 4s"));
    kyverno::add_kinds(&plane);
    plane.placement_with_settings(APPLY, &rule()).expect(0, &["in force, on native"]);
    plane
        .placement_with_settings(&to_kyverno, &rule())
        .expect(2, &["Kyverno is down", "run `apply` with --engine native"]);
    assert!(gets_toleration(api, "default", "spot"));
    plane.placement("status").expect(1, &["an `apply` did not finish"]);
    plane.placement(&format!("{APPLY} --engine native")).expect(0, &["in force, on native"]);

    let before = installed(&plane);
    add_platform_policy(api, "closed", "pods daemonsets", "false", &pod("default", "a", &json!({})));
    plane
        .placement_with_settings(&to_kyverno, &rule())
        .expect(2, &["could not be verified on kyverno, so the policies on native stay", "was rolled back"]);
    assert!(installed(&plane) == before && api.list("MutatingPolicy", "", "").is_empty());

    api.delete("ValidatingAdmissionPolicyBinding", "", "closed");
    eventually("Pods are admitted", || api.try_create(&pod("default", "a", &json!({})), "?dryRun=All").is_ok());
    let _kyverno = kyverno::start(&plane);
    plane.placement_with_settings(&format!("{APPLY} --engine kyverno"), &rule()).expect(0, &["in force, on kyverno"]);
    assert!(installed(&plane).is_empty() && gets_toleration(api, "default", "spot"));
}

#[test]
fn under_a_whitelist_no_pod_that_both_settings_allow_is_refused() {
    let plane = ControlPlane::start_api_server_only();
    let _kubewarden = Kubewarden::start(&plane, &["kubewarden"]);
    let settings_adding = |key: &str| {
        let rule = json!({"name": key, "match": {"namespaces": "default"}, "tolerations": key});
        let allowed = json!({"match": {"namespaces": "default"}, "tolerations": "listed"});
        json!({"pods": {"rules": (!key.is_empty()).then_some(rule), "allowedTolerations": allowed}})
    };
    let _pods = keep_creating_pods(&plane.api, "default", Duration::from_millis(2));
    for (key, engine) in
        [("a", "native"), ("", "native"), ("b", "native"), ("c", "native"), ("d", "kubewarden"), ("e", "native")]
    {
        plane
            .placement_with_settings(&format!("{APPLY} --prune --image a/b --engine {engine}"), &settings_adding(key))
            .expect(0, &["in force"]);
        let given: Vec<_> =
            ["a", "b", "c", "d", "e"].into_iter().filter(|it| gets_toleration(&plane.api, "default", it)).collect();
        assert_eq!(given.concat(), key);
        assert_eq!(plane.api.try_create(&tolerating("default", "unlisted"), "?dryRun=All").unwrap_err().code, 403);
    }
    assert_eq!(plane.api.try_create(&tolerating("default", "d"), "?dryRun=All").unwrap_err().code, 403);
    plane.placement("uninstall --yes").expect(0, &[]);
}

#[test]
fn on_kubewarden_nothing_is_in_force_or_restarted_while_old_settings_serve() {
    let plane = ControlPlane::start_api_server_only();
    let (api, kubewarden) = (&plane.api, Kubewarden::start(&plane, &["kubewarden"]));
    let (kept, dropped) =
        (json!({"name": "kept", "tolerations": "kept"}), json!({"name": "dropped", "tolerations": "dropped"}));
    let (apply, fewer) = (format!("{APPLY} --image a/b --prune"), json!({"pods": {"rules": kept}}));
    plane.placement_with_settings(&apply, &json!({"pods": {"rules": [kept, dropped]}})).expect(0, &["in force"]);
    api.create(&e2e_tests::cluster::workload("DaemonSet", "default", "agent", &json!({})));

    // Every probe of the remaining rule also passes with the old settings.
    kubewarden.set_rollout_stuck(true);
    let older = "still runs with older settings";
    plane
        .placement_with_settings(&format!("{apply} --restart --timeout 4s"), &fewer)
        .expect(2, &[older])
        .expect_absent(&["in force", "Restarted"]);
    assert!(gets_toleration(api, "default", "dropped"));
    kubewarden.set_rollout_stuck(false);
    plane.placement_with_settings(&apply, &fewer).expect(0, &["in force"]);
    assert!(!gets_toleration(api, "default", "dropped"));

    kubewarden.set_rollout_stuck(true);
    // Wait for the fake Kubewarden to finish a reconciliation that has already started.
    std::thread::sleep(Duration::from_secs(1));
    api.patch("ConfigMap", "kubewarden", "policy-server-default", &json!({"data": {"other": "2"}}));
    plane.placement("status").expect(1, &[older]);
}

#[test]
fn on_kyverno_its_real_filters_decide_where_a_rule_can_act() {
    let plane = ControlPlane::start_api_server_only();
    kyverno::add_kinds(&plane);
    let (api, _kyverno, apply) = (&plane.api, kyverno::start(&plane), format!("{APPLY} --engine kyverno"));
    let in_system = yaml("pods: {rules: {name: system, match: {namespaces: kube-system}, tolerations: a}}");
    plane.placement_with_settings(&apply, &in_system).expect(2, &["Kyverno's filters hide kube-system"]);
    plane
        .placement_with_settings(&format!("{apply} --dry-run"), &rule())
        .expect(0, &["ConfigMap kyverno/kyverno does not exist"]);

    api.add_namespace("kyverno", &json!({}));
    let filtering = |filters: &str| json!({"kind": "ConfigMap", "metadata": {"name": "kyverno", "namespace": "kyverno"}, "data": {"resourceFilters": filters}});
    api.create(&filtering("[*/*,def*,*]"));
    plane.placement_with_settings(&apply, &rule()).expect(2, &["Kyverno's filters hide default"]);
    plane.placement_with_settings(&apply, &in_system).expect(0, &["in force"]);
    plane.placement("status").expect(0, &["No problem was found."]);

    api.patch("ConfigMap", "kyverno", "kyverno", &filtering("[*/*,kube-system,*]"));
    plane.placement("status").expect(1, &["Kyverno's filters hide kube-system"]);
    plane.placement("uninstall --yes").expect(0, &["removed"]);
}
