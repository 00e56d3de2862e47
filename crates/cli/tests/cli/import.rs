//! `import`, from files.

use serde_json::{Value, json};

use crate::{assert_has, folder};

const KIAM: &str = "apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kiam, namespace: kube-system}
spec: {selector: {matchLabels: {app: kiam}}, template: {spec: {nodeSelector: {role: worker}}}}";
const NIDHOGG: &str = "daemonsets: [{name: kiam, namespace: kube-system}]\n";

/// `spec` is merged into a continuous rule that waits for `A`.
fn rule(name: &str, spec: &str) -> String {
    let mut rule = json!({"apiVersion": "readiness.node.x-k8s.io/v1alpha1", "kind": "NodeReadinessRule", "metadata": {"name": name}});
    rule["spec"] = json!({
        "conditions": [{"type": "A", "requiredStatus": "True"}], "enforcementMode": "continuous", "nodeSelector": {},
        "taint": {"key": format!("readiness.k8s.io/{name}"), "effect": "NoSchedule"},
    });
    json_patch::merge(&mut rule["spec"], &kube_yaml::from_str(&format!("{{{spec}}}")).unwrap());
    format!("---\n{}\n", kube_yaml::to_yaml(&rule))
}

fn imported(input: &str) -> Value {
    let folder = folder("", input);
    let run = folder.run("import in.yaml");
    assert!(run.status == 0 && run.out.ends_with('\n'), "{}", run.err);
    assert_eq!(folder.with("s.yaml", &run.out).run("check s.yaml").status, 0, "{}", run.out);
    kube_yaml::from_str(&run.out).unwrap()
}

#[test]
fn a_missing_condition_counts_as_its_default_status() {
    let statuses = ["True", "False", "Unknown"];
    let node = |status: &str| {
        let conditions = Vec::from_iter((status != "none").then(|| json!({"type": "A", "status": status})));
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": status.to_lowercase()}, "status": {"conditions": conditions}})
    };
    let nodes = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(statuses.into_iter().chain(["none"]).map(node))});
    for (required, default) in
        statuses.into_iter().flat_map(|it| [None, Some("True"), Some("False")].map(|default| (it, default)))
    {
        let condition = json!({"type": "A", "requiredStatus": required, "defaultStatus": default});
        let settings = imported(&rule("a", &format!("conditions: [{condition}]")));
        let rendered: Value =
            serde_json::from_str(&folder(&settings.to_string(), nodes.to_string()).run("render -s s.yaml in.yaml").out)
                .unwrap();
        let are_open: Vec<_> =
            rendered["items"].as_array().unwrap().iter().map(|it| it["spec"]["taints"].is_null()).collect();
        let wanted: Vec<_> =
            statuses.into_iter().chain([default.unwrap_or("Unknown")]).map(|it| it == required).collect();
        assert_eq!(are_open, wanted, "{condition}");
    }
}

#[test]
fn each_field_of_a_rule_has_its_place_in_the_gate() {
    let spec =
        "conditionPolicy: anyOf, conditions: [{type: A, requiredStatus: true}, {type: B, requiredStatus: 'False'}],
        enforcementMode: bootstrap-only, dryRun: true, taint: {value: pending, effect: NoExecute},
        nodeSelector: {matchLabels: {worker: ''}, matchExpressions: [{key: edge, operator: DoesNotExist}]}";
    let gate = json!({
        "name": "cni-v2", "match": {"labels": "worker=,!edge"}, "readyWhen": {"anyOf": [{"conditions": "A=True"}, {"conditions": "B=False"}]},
        "taints": ["readiness.k8s.io/cni.v2=pending:NoExecute"], "allowEviction": true, "adopt": true,
    });
    assert_eq!(imported(&rule("cni.v2", spec).repeat(2)), json!({"nodes": {"gates": [gate]}, "mode": "monitor"}));
}

#[test]
fn nidhoggs_configuration_is_found_bare_in_values_and_in_a_config_map() {
    let gate = json!({
        "name": "kube-system-kiam", "match": {"labels": "role=worker"}, "mode": "continuous", "toleratedBy": [], "adopt": true,
        "readyWhen": {"pods": [{"namespace": "kube-system", "labels": "app=kiam"}]},
        "taints": ["nidhogg.uswitch.com/kube-system.kiam:NoSchedule"],
    });
    let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"config.yaml": NIDHOGG}});
    for form in [NIDHOGG.to_owned(), format!("configuration:\n  {NIDHOGG}"), kube_yaml::to_yaml(&config_map)] {
        assert_eq!(imported(&format!("{form}---\n{KIAM}"))["nodes"]["gates"], json!([gate]), "{form}");
    }
    let selected = imported(&format!("{NIDHOGG}nodeSelector: [a, '!b']\ntaintNamePrefix: example.com\n---\n{KIAM}"));
    assert_has(&selected.to_string(), &["a,!b", "example.com/kube-system.kiam"]);
}

#[test]
fn what_cannot_be_exact_is_refused_by_name_and_nothing_is_printed() {
    let with_kiam = |more: &str| format!("---\n{NIDHOGG}{more}\n---\n{KIAM}");
    for (input, name, cause) in [
        (rule("b", "dryRun: true"), "b", "this rule is a dry run, and other rules are not"),
        (rule("b", "gracePeriod: 5s"), "b", "unknown field `gracePeriod`"),
        (rule("b", "taint: {key: readiness.k8s.io/a}"), "b", "the name or the taint of a"),
        (rule("b", "conditions: [{type: A, requiredStatus: Maybe}]"), "b", "use True, False or Unknown"),
        (rule("b", "taint: {effect: Never}"), "b", "is not an effect"),
        (format!("---\n{NIDHOGG}"), "kube-system/kiam", "`import` needs the DaemonSet kiam"),
        (with_kiam("taintRemovalDelayInSeconds: 10"), "kube-system/kiam", "taintRemovalDelayInSeconds"),
        (with_kiam("taintEffect: NoExecute"), "kube-system/kiam", "would empty the cluster"),
    ] {
        let folder = folder("", rule("a", "") + &input);
        let run = folder.run("import in.yaml");
        assert_eq!((run.status, run.out.as_str()), (1, ""), "{input}\n{}", run.err);
        assert_has(&run.err, &[&format!("{name} cannot be imported"), cause, &format!("--except {name}")]);
        assert_has(&folder.run(&format!("import in.yaml --except {name}")).out, &["name: a"]);
    }
    for (input, cause) in [
        ("apiVersion: kyverno.io/v1\nkind: ClusterPolicy", "docs/migrating.md"),
        (KIAM, "nothing to import"),
        (&(rule("a", "") + &rule("a", "dryRun: true")), "two different rules named a"),
    ] {
        let run = folder("", input).run("import in.yaml");
        assert_eq!(run.status, 2);
        assert_has(&run.err, &[cause]);
    }
}
