use crate::*;

const IN_PLAIN: &str = "{key: pool, operator: In, values: [plain]}";
const IN_GPU: &str = "{key: pool, operator: In, values: [gpu]}";

#[test]
fn a_live_pods_successor_lacks_what_the_old_rule_gave() {
    let everywhere = "tolerations: [{operator: Exists}]";
    for (old, spec, expected) in [
        (SPOT, format!("{{nodeName: spot, {TOLERATES}}}"), Some("-spot")),
        // It is older than the rule, and its successor would have got the toleration.
        (SPOT, "{nodeName: plain}".to_owned(), Some("-spot")),
        (SPOT, "{tolerations: [{key: spot, operator: Exists}]}".to_owned(), None),
        (&format!("match: {{namespaces: other}}, {SPOT}"), format!("{{{TOLERATES}}}"), None),
        (
            &format!("match: {{nodeSelector: pool=spot}}, {SPOT}"),
            format!("{{nodeSelector: {{pool: spot}}, {TOLERATES}}}"),
            Some("-spot"),
        ),
        (
            "nodeSelector: {pool: plain}",
            format!("{{nodeName: plain, nodeSelector: {{pool: plain}}, {everywhere}}}"),
            Some("+spot"),
        ),
        ("nodeSelector: {pool: plain}", format!("{{nodeSelector: {{pool: spot}}, {everywhere}}}"), None),
        ("requireNodes: pool=plain", format!("{{{}, {everywhere}}}", requiring(&[IN_PLAIN])), Some("+spot")),
        (
            "requireNodes: {anyOf: [pool=plain, pool=gpu]}",
            format!("{{{}, {everywhere}}}", requiring(&[IN_PLAIN, IN_GPU])),
            Some("+spot"),
        ),
    ] {
        let (snapshot, old) = (cluster(&[pod("db-0", OF_OPERATOR, &spec)]), rule(old));
        let expected: Vec<_> = expected.iter().map(|nodes| format!("Database/db {nodes}")).collect();
        assert_eq!(differences(&change(&snapshot, &[], Some(&old), None)), expected, "{spec}");
        let unchanged = change(&snapshot, &[], Some(&old), Some(&old));
        assert_eq!(differences(&unchanged), [""; 0], "{spec}");
    }
}

#[test]
fn what_a_visible_template_holds_stays() {
    let (running, pending) = (format!("{{nodeName: spot, {TOLERATES}}}"), format!("{{{TOLERATES}}}"));
    let (of_web, of_rollout) = (("apps/v1 ReplicaSet", "web-1"), ("apps/v1 ReplicaSet", "canary"));
    let mut replica_set =
        pod("canary", ("argoproj.io/v1 Rollout", "canary"), &format!("template: {{spec: {pending}}}"));
    (replica_set["apiVersion"], replica_set["kind"]) = ("apps/v1".into(), "ReplicaSet".into());
    for (objects, expected) in [
        (vec![workload(DEPLOYMENT, "web", "{}"), pod("a", of_web, &running)], vec!["Deployment/web -spot"]),
        (vec![workload(DEPLOYMENT, "web", "{}"), pod("a", of_web, &pending)], vec!["Deployment/web -spot"]),
        (vec![pod("a", of_web, &running)], vec!["Deployment/web -spot"]),
        (vec![workload(DEPLOYMENT, "web", &pending), pod("a", of_web, &pending)], vec![]),
        (vec![workload(DAEMON_SET, "logs", &pending), pod("a", (DAEMON_SET, "logs"), &running)], vec![]),
        (vec![replica_set, pod("a", of_rollout, &running)], vec![]),
    ] {
        let forecast = change(&cluster(&objects), &[], Some(&rule(SPOT)), None);
        assert_eq!(differences(&forecast), expected, "{objects:?}");
    }
}

#[test]
fn a_custom_resource_that_only_some_settings_name_is_judged_by_its_pods() {
    let named = "customResources: {group: example.com, kind: Database, templates: $.spec.template}";
    let snapshot = cluster(&[workload(OF_OPERATOR.0, "db", "{}"), pod("db-0", OF_OPERATOR, TOLERATES)]);
    let naming = |name| layer(name, &format!("pods: {{rules: {{tolerations: other}}, {named}}}"));
    let giving = layer("own", &format!("pods: {{rules: {{{SPOT}}}, {named}}}"));
    for (others, old, new, expected) in [
        (vec![naming("other")], rule(SPOT), None, vec!["Database/db -spot"]),
        (vec![], rule(SPOT), Some(naming("own")), vec!["Database/db -spot"]),
        (vec![], giving.clone(), None, vec!["Database/db -spot"]),
        (vec![], giving.clone(), Some(rule(SPOT)), vec![]),
        (vec![], rule(SPOT), Some(giving), vec![]),
    ] {
        assert_eq!(differences(&change(&snapshot, &others, Some(&old), new.as_ref())), expected);
    }
}

#[test]
fn the_other_installations_act_in_both_worlds() {
    let snapshot = cluster(&[pod("db-0", OF_OPERATOR, TOLERATES), workload(DEPLOYMENT, "web", "{}")]);
    let (own, twin) = (rule(SPOT), Layer { installation: "twin", ..rule(SPOT) });
    assert_eq!(differences(&change(&snapshot, std::slice::from_ref(&twin), Some(&own), None)), [""; 0]);
    let blind = Layer { unseen_namespaces: vec!["shop".to_owned()], ..twin };
    let lost = differences(&change(&snapshot, &[blind], Some(&own), None));
    assert_eq!(lost, ["Database/db -spot", "Deployment/web -spot"]);

    let guard = layer("guards", "pods: {reservedTaints: {taint: 'spot:NoSchedule'}}");
    let forecast = change(&cluster(&[workload(DEPLOYMENT, "web", "{}")]), &[guard], None, Some(&own));
    assert_eq!(differences(&forecast), ["Deployment/web rejected"]);
}

#[test]
fn a_guard_does_not_refuse_a_successor_for_what_it_will_lack() {
    let guard = layer("own", "pods: {reservedTaints: {taint: 'spot:NoSchedule'}}");
    let forecast = change(&cluster(&[pod("db-0", OF_OPERATOR, TOLERATES)]), &[], Some(&rule(SPOT)), Some(&guard));
    assert_eq!(differences(&forecast), ["Database/db -spot"]);
}

#[test]
fn a_node_that_the_installer_releases_counts_as_open() {
    let gate = "nodes: {gates: {name: warm, match: {labels: pool=cold}, readyWhen: {conditions: Warm}, \
                taints: 'warm:NoSchedule', toleratedBy: {workloads: Database}}}";
    let mut held = node("cold", "taints: [{key: warm, effect: NoSchedule}]");
    held["metadata"]["annotations"] = json!({"taints-and-tolerations/waiting-for": "warm"});
    let agent = pod("db-0", OF_OPERATOR, "tolerations: [{key: warm, operator: Exists, effect: NoSchedule}]");
    let snapshot = cluster(&[held, agent, workload(DEPLOYMENT, "web", "{}")]);
    let release = |it: &Value| if it["metadata"]["name"] == "cold" { node("cold", "taints: []") } else { it.clone() };
    let installer = Installer { update_node: &release, ..Installer::default() };
    let removal = forecast(&snapshot, &[], Some(&layer("own", gate)), None, &installer, &Silent).unwrap();
    assert_eq!(differences(&removal), ["Deployment/web +cold"]);
}

#[test]
fn a_rule_that_stays_asks_for_no_restart() {
    let (snapshot, own) = (cluster(&[pod("a", (DAEMON_SET, "logs"), TOLERATES)]), rule(SPOT));
    assert_eq!(change(&snapshot, &[], Some(&own), Some(&own)).remedies, []);
}
