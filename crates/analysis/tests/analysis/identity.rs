use policy_analysis::{Remedy, Scope, Simulation, diagnose, explain};
use policy_cluster::Identity;

use crate::*;

const JOB: &str = "batch/v1 Job";
const VOLCANO_JOB: &str = "batch.volcano.sh/v1alpha1 Job";

fn identity(kind: &str, name: &str) -> Identity {
    Identity { namespace: "shop".into(), kind: kind.into(), name: name.into() }
}

/// Both Jobs are named `train`, and each has a Pending Pod.
fn two_jobs() -> Vec<Value> {
    vec![
        workload(JOB, "train", "{}"),
        object(VOLCANO_JOB, "train", json!({})),
        pod("of-batch", (JOB, "train"), "{}"),
        pod("of-volcano", (VOLCANO_JOB, "train"), "{}"),
    ]
}

#[test]
fn two_jobs_of_one_name_are_two_workloads_in_either_order() {
    for objects in [two_jobs(), two_jobs().into_iter().rev().collect()] {
        let snapshot = cluster(&objects);
        assert_eq!(snapshot.get(&identity("Job", "train")).unwrap().api_version, "batch/v1");
        let forecast = change(&snapshot, &[], None, Some(&rule(SPOT)));
        assert_eq!(differences(&forecast), ["Job/train +spot", "Job.batch.volcano.sh/train +spot"]);
        for (kind, expected) in [
            (None, vec!["of-batch", "of-volcano"]),
            (Some("Job"), vec!["of-batch"]),
            (Some("Job.batch"), vec!["of-batch"]),
            (Some("Job.batch.volcano.sh"), vec!["of-volcano"]),
        ] {
            let scope = Scope { namespace: None, target: kind.map(|kind| identity(kind, "train")) };
            let found = diagnose(&snapshot, &[], &scope, None).unwrap().findings;
            assert_eq!(found.iter().map(|it| it.pods[0].identity.name.as_str()).collect::<Vec<_>>(), expected);
        }
    }
}

#[test]
fn only_the_apps_group_is_restarted() {
    for kind in ["DaemonSet", "StatefulSet", "Deployment"] {
        for (group, restarts) in [("apps", true), ("apps.kruise.io", false)] {
            let named = format!("customResources: {{group: apps.kruise.io, kind: {kind}, templates: $.spec.template}}");
            let new = layer("own", &format!("pods: {{rules: {{{SPOT}}}, {named}}}"));
            let typed = format!("{group}/v1 {kind}");
            let snapshot = cluster(&[workload(&typed, "a", "{}"), pod("a-0", (&typed, "a"), "nodeName: plain")]);
            let expected = Vec::from_iter(restarts.then(|| Remedy::Restart(identity(kind, "a"))));
            assert_eq!(change(&snapshot, &[], None, Some(&new)).remedies, expected, "{typed}");
        }
    }
}

#[test]
fn a_custom_resource_does_not_stand_in_for_kubernetes_own() {
    let kruise = "apps.kruise.io/v1alpha1 DaemonSet";
    let snapshot = cluster(&[workload(DAEMON_SET, "logs", "{}"), pod("a", (kruise, "logs"), "nodeName: spot")]);
    let found = diagnose(&snapshot, &[], &Scope::default(), None).unwrap().findings;
    assert_eq!(found[0].nodes[0].name(), "spot", "the Pod on that node is another DaemonSet's");

    let longhorn = Snapshot::new(objects(&[object("longhorn.io/v1beta2 Node", "a", json!({}))]));
    assert_eq!(longhorn.why_incomplete("Node").unwrap(), "the inputs have no Node");

    let cron_job = object("batch/v1 CronJob", "train", yaml("jobTemplate: {spec: {template: {spec: {}}}}"));
    let snapshot = cluster(&[cron_job, pod("a", (VOLCANO_JOB, "train-29000000"), "nodeName: plain")]);
    let forecast = change(&snapshot, &[], None, Some(&rule(SPOT)));
    assert_eq!(differences(&forecast), ["CronJob/train +spot", "Job/train-29000000 +spot"]);
}

#[test]
fn a_snapshot_of_one_namespace_keeps_the_pods_that_a_gate_waits_for() {
    let own = layer(
        "own",
        "{pods: {rules: [{name: there, match: {namespaces: infra}, tolerations: a}, \
                         {name: here, match: {namespaces: shop, labels: no=pod}, tolerations: a}]}, \
          nodes: {gates: {name: warm, readyWhen: {pods: {namespace: infra, labels: app=warmer}}, taints: 'warm:NoSchedule'}}}",
    );
    let mut agent = object("v1 Pod", "warmer", yaml("nodeName: warm"));
    agent["metadata"] = yaml("{name: warmer, namespace: infra, labels: {app: warmer}}");
    agent["status"] = yaml("conditions: [{type: Ready, status: 'True'}]");
    let all = [node("warm", "{}"), node("cold", "{}"), agent, workload(DEPLOYMENT, "web", "{}")];
    let (snapshot, admission) = (&Snapshot::of_namespace(objects(&all), "shop"), own.settings);
    let simulation = Simulation { snapshot, admission, excluded_namespaces: &[], new_nodes: false, progress: &Silent };
    let report = explain(&simulation, own.settings).unwrap();
    assert_eq!(report.workloads.iter().map(|it| &it.identity.name).collect::<Vec<_>>(), ["web"]);
    assert_eq!(report.nodes.iter().map(|it| it.would_hold_if_new.len()).collect::<Vec<_>>(), [0, 1]);
    assert_eq!(report.unmatched, ["here (pods.rules[1])"]);
}
