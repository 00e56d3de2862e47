use policy_analysis::Leftover;

use crate::*;

fn leftovers(object: &Value, others: &[Layer<'_>], old: &Layer<'_>, new: Option<&Layer<'_>>) -> Vec<Leftover> {
    change(&cluster(std::slice::from_ref(object)), others, Some(old), new).leftovers
}

fn patched(mut object: Value, keeper: &Leftover) -> Option<Value> {
    let patch = keeper.command.split_once(" -p ").unwrap().1.trim_matches('\'');
    json_patch::patch(&mut object, &serde_json::from_str::<json_patch::Patch>(patch).unwrap()).ok().map(|()| object)
}

#[test]
fn the_command_removes_what_was_dropped_and_nothing_else() {
    let (zone, spot) = ("{key: zone, operator: Exists}", "{key: pool, operator: In, values: [spot]}");
    let preferred = format!(
        "affinity: {{podAffinity: {{}}, nodeAffinity: {{preferredDuringSchedulingIgnoredDuringExecution: \
         [{{weight: 100, preference: {{matchExpressions: [{spot}]}}}}]}}}}"
    );
    for (old, new, stored, kept, cleaned) in [
        (
            "tolerations: 'a, b, c'",
            Some("tolerations: b"),
            "tolerations: [{key: a, operator: Exists}, {key: own}, {key: b, operator: Exists}, {key: c, operator: Exists}]",
            vec!["toleration a", "toleration c"],
            "tolerations: [{key: own}, {key: b, operator: Exists}]",
        ),
        (
            "nodeSelector: {example.com/pool: a}",
            None,
            "nodeSelector: {os: linux, example.com/pool: a}",
            vec!["nodeSelector example.com/pool=a"],
            "nodeSelector: {os: linux}",
        ),
        (
            "requireNodes: pool=spot",
            None,
            &requiring(&[&format!("{zone}, {spot}")]),
            vec!["required node affinity pool In spot"],
            &requiring(&[zone]),
        ),
        (
            "requireNodes: pool=spot",
            None,
            &requiring(&[spot]),
            vec!["required node affinity pool In spot"],
            "affinity: {}",
        ),
        (
            "preferNodes: pool=spot",
            None,
            &preferred,
            vec!["preferred node affinity pool In spot with weight 100"],
            "affinity: {podAffinity: {}}",
        ),
    ] {
        let stored = workload(DAEMON_SET, "logs", stored);
        let found = leftovers(&stored, &[], &rule(old), new.map(rule).as_ref());
        assert_eq!(found[0].kept, kept);
        assert!(found[0].command.starts_with("kubectl patch daemonset/logs -n shop --type=json -p '["));
        let cleaned = workload(DAEMON_SET, "logs", cleaned);
        assert_eq!(patched(stored, &found[0]), Some(cleaned.clone()));
        assert_eq!(patched(cleaned, &found[0]), None, "a second run must fail its test");
    }
}

#[test]
fn only_a_stored_template_that_can_be_cleaned_is_a_keeper() {
    let (old, daemon_set) = (rule(SPOT), workload(DAEMON_SET, "logs", TOLERATES));
    let mut manifest = daemon_set.clone();
    manifest["metadata"]["uid"] = Value::Null;
    let cron_job = object("batch/v1 CronJob", "report", json!({"jobTemplate": {"spec": daemon_set["spec"]}}));
    for (object, count) in [
        (workload(DEPLOYMENT, "web", TOLERATES), 1),
        (cron_job, 1),
        (workload(DAEMON_SET, "logs", "{}"), 0),
        (workload("batch/v1 Job", "once", TOLERATES), 0),
        (pod("db-0", OF_OPERATOR, TOLERATES), 0),
        (manifest, 0),
    ] {
        assert_eq!(leftovers(&object, &[], &old, None).len(), count, "{object}");
    }
    assert!(leftovers(&daemon_set, &[Layer { installation: "twin", ..rule(SPOT) }], &old, None).is_empty());
    assert!(leftovers(&daemon_set, &[], &rule(&format!("match: {{workloads: Job}}, {SPOT}")), None).is_empty());
    assert!(leftovers(&daemon_set, &[], &Layer { unseen_namespaces: vec!["shop".to_owned()], ..old }, None).is_empty());
}

#[test]
fn a_custom_resource_is_named_with_its_group_and_quoted() {
    let named = "customResources: {group: batch.volcano.sh, kind: Job, templates: '$.spec.tasks.*.template'}";
    let old = layer("own", &format!("pods: {{rules: {{{SPOT}}}, {named}}}"));
    let job = |spec| {
        let tasks = format!("tasks: [{{template: {{spec: {{}}}}}}, {{template: {{spec: {{{spec}}}}}}}]");
        object("batch.volcano.sh/v1alpha1 Job", "a'; b", yaml(&tasks))
    };
    let found = leftovers(&job(TOLERATES), &[], &old, None);
    assert!(found[0].command.starts_with(r"kubectl patch 'job.batch.volcano.sh/a'\''; b' -n shop "));
    assert_eq!(patched(job(TOLERATES), &found[0]), Some(job("tolerations: []")));
}
