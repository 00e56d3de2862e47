//! Dumps that contain installations, and Pods that those installations have changed.

use serde_json::{Value, json};

use crate::{Folder, POD, SPOT, assert_has, folder};

const GUARD: &str = "pods: {reservedTaints: {taint: 'spot:NoSchedule'}}\n";
const SERVED: &str = "
- {apiVersion: v1, kind: Node, metadata: {name: spot, uid: '1'}, spec: {taints: [{key: spot, effect: NoSchedule}]}}
- apiVersion: v1
  kind: Pod
  metadata: {name: db-0, namespace: shop, uid: '2', ownerReferences: [{apiVersion: example.com/v1, kind: Database, name: db, controller: true}]}
  spec: {nodeName: spot, tolerations: [{key: spot, operator: Exists, effect: NoSchedule}]}
";

/// With the objects of each installation, by name and settings, after `dump`.
fn cluster(settings: &str, dump: &str, installations: &[(&str, &str)]) -> Folder {
    let objects = installations.iter().map(|(name, settings)| {
        let run = folder(settings, "").run(&format!(
            "manifests -s s.yaml --engine kubewarden --image example.com/taints-and-tolerations:v1 --name {name}"
        ));
        assert_eq!(run.status, 0, "{run:?}");
        format!("---\n{}", run.out)
    });
    folder(settings, dump.to_owned() + &objects.collect::<String>())
}

#[test]
fn a_rule_meets_the_guard_of_another_installation() {
    let refusal = ["a guard of the installation \"guards\"", "pods.reservedTaints[0]"];
    let both = cluster(SPOT, POD, &[("rules", SPOT), ("guards", GUARD)]);
    for arguments in ["explain", "explain --name rules", "explain --name guards"] {
        assert_has(&both.run(arguments).out, &refusal);
    }
    assert_eq!(both.run("explain --fail-on rejection").status, 1);
    let run = cluster(SPOT, POD, &[("guards", GUARD)]).run("diff -s s.yaml --name rules");
    assert_eq!(run.status, 3);
    assert_has(&run.out, &refusal);

    // `-s` replaces the settings of the only installation. An installation in monitor mode does nothing.
    assert_eq!(cluster(SPOT, POD, &[("guards", GUARD)]).run("diff -s s.yaml").status, 1);
    let watching = format!("{GUARD}mode: monitor");
    assert_eq!(cluster(SPOT, POD, &[("guards", &watching)]).run("diff -s s.yaml --name rules").status, 1);
}

#[test]
fn an_installation_in_a_dump_may_read_any_field() {
    let reading = "pods: {rules: {name: by-env, match: {jsonPath: '$.spec.containers[*].env'}, tolerations: a}}";
    let pod = POD.replace("[]", "[{name: a, env: [{name: A}]}]");
    assert_has(&cluster(SPOT, &pod, &[("env", reading)]).run("explain -s s.yaml --name rules").out, &["by-env,spot"]);
}

#[test]
fn dropping_a_rule_that_serves_an_operators_pods_fails() {
    let status = |new, installations| {
        let folder = cluster(new, SERVED, installations).with("old.yaml", SPOT);
        folder.run("explain -s s.yaml --against old.yaml --fail-on no-nodes").status
    };
    assert_eq!([status("{}", &[]), status(SPOT, &[])], [1, 0]);
    // The installation that has the old settings is the one that changes, whatever its name.
    assert_eq!(status("{}", &[("rules", SPOT), ("placement", "pods: {rules: {tolerations: a}}")]), 1);
    assert_eq!(status("{}", &[("placement", SPOT), ("twin", SPOT)]), 0);
}

#[test]
fn without_against_a_change_is_also_from_the_installed_settings() {
    let folder = cluster("{}", SERVED, &[("placement", SPOT)]);
    let run = folder.run("explain -s s.yaml --fail-on no-nodes -o json");
    let report: Value = serde_json::from_str(&run.out).unwrap();
    assert_eq!((run.status, &report["differences"]), (1, &json!([])));
    assert_eq!(report["differencesFromInstalled"][0]["loses"], json!(["spot"]));
    assert_has(
        &folder.run("explain -s s.yaml --fail-on no-nodes").out,
        &["Compared with the installed settings:", "Database shop/db loses 1 node: ", ". It has no other node"],
    );
    assert_eq!(folder.run("explain --fail-on no-nodes").status, 0);

    let steering = "pods: {rules: {requireNodes: pool=none}}";
    let unchanged = cluster(steering, SERVED, &[("placement", steering)]);
    assert_eq!(unchanged.run("explain -s s.yaml --fail-on no-nodes").status, 1);
}

#[test]
fn diff_changes_a_stored_workload_only_if_its_installation_does() {
    let deployment = |metadata: &str, spec: &str| {
        format!(
            "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: web, namespace: shop, {metadata}}}, \
             spec: {{template: {{spec: {{{spec}}}}}}}}}\n"
        )
    };
    let (stored, listed) = (deployment("uid: '1'", ""), format!("{SPOT}kinds: [Deployment]"));
    let status = |settings: &str, input: &str| folder(settings, input).run("diff -s s.yaml").status;
    assert_eq!([status(SPOT, &stored), status(&listed, &stored), status(SPOT, &deployment("", ""))], [0, 1, 1]);
    assert_eq!(status(SPOT, &stored.replace("Deployment", "DaemonSet")), 1);
    assert_has(&folder(SPOT, &stored).run("diff -s s.yaml").err, &["add the Pods to the input"]);
    assert_has(&folder(SPOT, &stored).run("render -s s.yaml").out, &["spot"]);

    // Each installation has its own `kinds`.
    let other = "pods: {rules: {name: other, tolerations: other}}";
    let run = cluster(other, &stored, &[("listing", &listed)]).run("diff -s s.yaml --name new");
    assert!(run.out.contains("changed by spot\n") && !run.out.contains("other"), "{run:?}");

    // Guards judge a workload that is not changed, except for the Jobs that a controller creates.
    let tolerating = "tolerations: [{key: spot, operator: Exists}]";
    let job = |metadata| deployment(metadata, tolerating).replace("apps/v1, kind: Deployment", "batch/v1, kind: Job");
    let owned = "uid: '1', ownerReferences: [{kind: CronJob, name: a, controller: true}]";
    let inputs = [deployment("uid: '1'", tolerating), job("uid: '1'"), job(owned)];
    assert_eq!(inputs.map(|input| status(GUARD, &input)), [3, 3, 0]);
    let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: shop, annotations: \
        {scheduler.alpha.kubernetes.io/tolerationsWhitelist: '[{\"key\": \"other\"}]'}}}";
    let input = format!("{}---\n{namespace}", deployment("uid: '1'", tolerating));
    assert_eq!(status("pods: {namespaceAnnotations: true}", &input), 3);
}
