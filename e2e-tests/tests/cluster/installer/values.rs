//! Tests the chart values that `apply` keeps, and the value that it works out from the cluster.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use e2e_tests::cluster::kubewarden::Kubewarden;
use e2e_tests::cluster::{BackgroundLoop, ControlPlane, pod};
use e2e_tests::{items, yaml};
use serde_json::{Value, json};

use super::{APPLY, gets_toleration, installed, rule};

const WEBHOOKS: &str = "MutatingWebhookConfiguration";
const FOR_AKS: &str = "placement-kube-system";

#[test]
fn a_value_is_lost_only_with_prune() {
    let plane = ControlPlane::start_api_server_only();
    let (api, guard) = (&plane.api, yaml("pods: {reservedTaints: {taint: 'kept:NoSchedule'}}"));
    api.add_namespace("legacy", &json!({}));
    let intruder = pod("legacy", "a", &yaml("spec: {tolerations: [{key: kept, operator: Exists}]}"));
    let flags = ["--set excludeNamespaces=[legacy,old]", "--set kinds=[Job]", "--set timeoutSeconds=5", "--monitor"];
    plane.placement_with_settings(&format!("{APPLY} {}", flags.join(" ")), &guard).expect(0, &[]);
    let before = installed(&plane);
    let lost = ["- excludeNamespaces: [legacy, old]", "- kinds: [Job]", "- timeoutSeconds: 5", "- mode: monitor"];
    for (forgotten, line) in flags.into_iter().zip(lost) {
        let rest = Vec::from_iter(flags.into_iter().filter(|flag| *flag != forgotten)).join(" ");
        plane.placement(&format!("{APPLY} {rest}")).expect(2, &[line, "add --prune"]);
    }
    plane
        .placement(&format!("{APPLY} --set excludeNamespaces=[old] {}", flags[1..].join(" ")))
        .expect(2, &["- excludeNamespaces: [legacy]", "add --prune"]);
    assert_eq!(installed(&plane), before);

    // A value that is given again is not lost, even if it is the default.
    let changed = "--set excludeNamespaces=[legacy,old,new] --set kinds=[Job] --set timeoutSeconds=10 --mode protect";
    plane.placement(&format!("{APPLY} {changed}")).expect(0, &["in force"]);
    api.try_create(&intruder, "?dryRun=All").unwrap();
    plane.placement(&format!("{APPLY} --prune")).expect(0, &["in force"]);
    assert!(api.try_create(&intruder, "?dryRun=All").is_err());
}

#[test]
fn on_aks_apply_lets_the_policy_see_kube_system_where_the_settings_need_it() {
    let plane = ControlPlane::start_api_server_only();
    let (api, kubewarden) = (&plane.api, Kubewarden::start(&plane, &["kubewarden", "kube-system"]));
    let apply = format!("{APPLY} --prune --image a/b");
    let system = yaml("pods: {rules: {name: addons, match: {namespaces: kube-*}, tolerations: a}}");
    let adds_webhook = |flags: &str, settings: &Value| {
        let plan = plane.placement_with_settings(&format!("{apply} --dry-run -o json{flags}"), settings).expect(0, &[]);
        plan.json()["objects"]["added"].to_string().contains(FOR_AKS)
    };
    assert!(!adds_webhook("", &system));
    api.register("aks-1", &json!({"metadata": {"labels": {"kubernetes.azure.com/cluster": "c"}}}));
    assert!(adds_webhook("", &system) && adds_webhook(" --aks", &rule()) && !adds_webhook("", &rule()));
    for flags in [" --set aks.enabled=false", " --set excludeNamespaces=[kube-system]", " --engine native"] {
        assert!(!adds_webhook(flags, &system), "{flags}");
    }

    // The API server cannot reach a Service in these tests, so the webhook gets the policy server's address.
    let ca = BASE64_STANDARD.encode(std::fs::read(plane.file("tls.crt")).unwrap());
    let url = format!("https://127.0.0.1:{}/validate/clusterwide-placement-pods", kubewarden.port);
    let (router, client) = (api.clone(), json!({"service": null, "url": url, "caBundle": ca}));
    let routing = BackgroundLoop::every(Duration::from_millis(100), move || {
        let Ok(stored) = router.try_get(WEBHOOKS, "", FOR_AKS) else { return };
        let routed = items(&stored["webhooks"]).iter().map(|it| json!({"name": it["name"], "clientConfig": client}));
        router.patch(WEBHOOKS, "", FOR_AKS, &json!({"webhooks": Value::from_iter(routed)}));
    });
    let said = ["This cluster is AKS", "in force"];
    plane.placement_with_settings(&apply, &system).expect(0, &said);
    assert!(gets_toleration(api, "kube-system", "a"));
    drop(routing);
    plane.placement("get").expect(0, &[]).expect_absent(&["aks"]);
    // Without the test's address, the webhook is as `apply` wrote it.
    api.delete(WEBHOOKS, "", FOR_AKS);
    plane.placement(&format!("{apply} --timeout 1s")).expect(2, &[&format!("+ {WEBHOOKS} {FOR_AKS}")]);
    let plan = plane.placement(&format!("{apply} --dry-run -o json")).json();
    assert_eq!([&plan["objects"], &plan["settings"]], [&json!({"added": [], "changed": [], "dropped": []}); 2]);

    plane.placement_with_settings(&apply, &rule()).expect(0, &[&format!("- {WEBHOOKS} {FOR_AKS}")]);
    plane.placement(&format!("{apply} --set aks.enabled=false")).expect(0, &[]);
    assert!(!adds_webhook("", &system), "an explicit false is kept");
}
