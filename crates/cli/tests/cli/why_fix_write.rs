//! `--fix --write` loses no rule, writes none that would do nothing, and changes only the text of the file.

use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::why::{cluster, node, pending};
use crate::{Folder, assert_has, command};

const WHY: &str = "why statefulset/db -f in.yaml --fix --write s.yaml";
const WHAT_IF: &str = "what-if taint nodes a sku:NoExecute -f in.yaml --fix --write s.yaml";
const OWN_RULE: &str = "pods:\n  rules:\n  - {name: own, match: {namespaces: other}, tolerations: x}\n";

/// A Pending Pod for `why`, and a DaemonSet for `what-if`.
fn with_file(text: &str) -> Folder {
    let template = json!({"spec": {"tolerations": [{"key": "t", "operator": "Exists"}]}});
    let metadata = json!({"name": "logs", "namespace": "shop"});
    let logs =
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": {"template": template}});
    let shop = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "labels": {"team": "a"}}});
    cluster(text, &[node("a", "p", &["t"]), pending("db-0", json!({})), logs, shop])
}

fn text_of(folder: &Folder) -> String {
    fs::read_to_string(folder.0.path().join("s.yaml")).unwrap()
}

fn patched(mut object: Value, patch: &str) -> String {
    json_patch::merge(&mut object, &kube_yaml::from_str(patch).unwrap());
    kube_yaml::to_yaml(&object)
}

fn policy(patch: &str) -> String {
    let rule = |group: &str, resource: &str| json!({"apiGroups": [group], "apiVersions": ["v1"], "resources": [resource], "operations": ["CREATE", "UPDATE"]});
    let spec = json!({"module": "registry://a/taints-and-tolerations-policy", "mutating": true, "rules": [rule("", "pods"), rule("apps", "daemonsets")], "settings": {}});
    patched(json!({"apiVersion": "policies.kubewarden.io/v1", "kind": "ClusterAdmissionPolicy", "spec": spec}), patch)
}

fn only_for(group: &str, resource: &str) -> String {
    policy(&format!(
        "spec: {{rules: [{{apiGroups: ['{group}'], apiVersions: [v1], resources: [{resource}], operations: ['*']}}]}}"
    ))
}

#[track_caller]
fn assert_refused(text: &str, commands: &[&str], status: i32, words: &str) {
    for arguments in commands {
        let folder = with_file(text);
        let run = folder.run(arguments);
        assert_eq!((run.status, text_of(&folder).as_str()), (status, text), "{run:?}");
        assert_has(&run.err, &[words]);
    }
}

#[track_caller]
fn assert_written(text: &str, commands: &[&str]) {
    for arguments in commands {
        let folder = with_file(text);
        let run = folder.run(arguments);
        assert!(run.status == 0 && text_of(&folder).contains("workloads"), "{run:?}");
    }
}

#[test]
fn values_that_also_come_from_elsewhere_are_refused() {
    let chart = "taints-and-tolerations-policy";
    let release = |patch| {
        patched(
            json!({"kind": "HelmRelease", "spec": {"chart": {"spec": {"chart": chart}}, "values": {"mode": "protect"}}}),
            patch,
        )
    };
    let application = |helm: &str| {
        let source = json!({"chart": chart, "helm": {"valuesObject": {"mode": "protect"}}});
        patched(
            json!({"kind": "Application", "spec": {"source": source}}),
            &format!("spec: {{source: {{helm: {helm}}}}}"),
        )
    };
    for (text, key) in [
        (release("spec: {valuesFrom: [{kind: ConfigMap, name: rules}]}"), "valuesFrom"),
        (release("spec: {chart: {spec: {valuesFiles: [rules.yaml]}}}"), "valuesFiles"),
        (application("{valueFiles: [rules.yaml]}"), "valueFiles"),
        (application("{parameters: [{name: 'pods.rules[0].tolerations', value: a}]}"), "parameters"),
        (application("{fileParameters: [{name: pods, path: a}]}"), "fileParameters"),
    ] {
        assert_refused(&text, &[WHY, WHAT_IF], 2, &format!("values also come from {key}"));
    }
    assert_written(&release("spec: {valuesFrom: []}"), &[WHY, WHAT_IF]);
    assert_written(&application("{}"), &[WHY, WHAT_IF]);
}

#[test]
fn a_policy_in_which_no_rule_works_is_refused() {
    for (text, words) in [
        (policy("spec: {module: 'registry://a/pod-privileged'}"), "runs another module"),
        (policy("{metadata: {labels: {app: taints-and-tolerations}}, spec: {module: other}}"), "runs another module"),
        (only_for("", "nodes"), "the policy gets no Pods"),
        (only_for("", "pods/status"), "the policy gets no Pods"),
        (policy("spec: {mutating: false}"), "spec.mutating"),
        (policy("spec: {matchConditions: [{name: a, expression: 'false'}]}"), "matchConditions"),
    ] {
        assert_refused(&text, &[WHY, WHAT_IF], 2, words);
    }
    assert_written(&policy("spec: {module: 'registry://a/mirror', settings: {pods: {rules: []}}}"), &[WHY, WHAT_IF]);

    let for_nodes = only_for("", "nodes");
    let folder = with_file(&format!("{for_nodes}---\n{}", policy("{}")));
    assert_eq!(folder.run(WHY).status, 0);
    assert!(text_of(&folder).strip_prefix(&for_nodes).unwrap().contains("StatefulSet/db"));
}

#[test]
fn a_policy_that_does_not_get_the_workload_gets_no_rule_for_it() {
    for (patch, words) in [
        ("{kind: AdmissionPolicy, metadata: {namespace: other}}", "gets nothing from namespace shop"),
        ("spec: {namespaceSelector: {matchLabels: {team: b}}}", "does not select namespace shop"),
        ("spec: {objectSelector: {matchExpressions: [{key: app, operator: Exists}]}}", "objectSelector"),
    ] {
        assert_refused(&policy(patch), &[WHY, WHAT_IF], 1, words);
    }
    assert_refused(&only_for("", "pods"), &[WHAT_IF], 1, "add daemonsets");
    assert_refused(&only_for("apps", "daemonsets"), &[WHY], 1, "add pods");
    assert_written(&only_for("", "pods"), &[WHY]);
    assert_written(&policy("{kind: AdmissionPolicy, metadata: {namespace: shop}}"), &[WHY, WHAT_IF]);
    assert_written(&policy("spec: {namespaceSelector: {matchLabels: {team: a}}}"), &[WHY, WHAT_IF]);
}

#[test]
fn runs_at_the_same_time_each_add_their_rule() {
    let in_namespace = |number| {
        let mut pod = pending("db-0", json!({}));
        pod["metadata"]["namespace"] = format!("team-{number}").into();
        pod
    };
    let objects: Vec<_> = (0..8).map(in_namespace).chain([node("a", "p", &["t"])]).collect();
    for (file, rules) in [("s.yaml", 9), ("new.yaml", 8)] {
        let folder = cluster(OWN_RULE, &objects);
        let start = |number| {
            let arguments = format!("why -f in.yaml -n team-{number} --fix --write {file}");
            command(folder.0.path(), &arguments).stderr(Stdio::null()).spawn().unwrap()
        };
        let runs: Vec<_> = (0..8).map(start).collect();
        assert!(runs.into_iter().all(|mut run| run.wait().unwrap().success()));
        let settings: Value = kube_yaml::from_str(&fs::read_to_string(folder.0.path().join(file)).unwrap()).unwrap();
        assert_eq!(settings["pods"]["rules"].as_array().unwrap().len(), rules, "{settings}");
        assert_eq!(fs::read_dir(folder.0.path()).unwrap().count(), 2 + usize::from(file != "s.yaml"));
    }
}

/// The owner, the group and access lists belong to the inode. So this also tests them for a user who cannot set them.
#[cfg(unix)]
#[test]
fn the_file_keeps_its_inode_its_mode_and_its_links() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

    let folder = with_file(OWN_RULE);
    let path = |name: &str| folder.0.path().join(name);
    fs::set_permissions(path("s.yaml"), fs::Permissions::from_mode(0o640)).unwrap();
    fs::hard_link(path("s.yaml"), path("hard.yaml")).unwrap();
    symlink("s.yaml", path("link.yaml")).unwrap();
    symlink("later.yaml", path("dangling.yaml")).unwrap();
    let identity = || fs::metadata(path("s.yaml")).map(|it| (it.ino(), it.uid(), it.gid(), it.mode())).unwrap();
    let before = identity();
    for (link, target) in [("link.yaml", "hard.yaml"), ("dangling.yaml", "later.yaml")] {
        assert_eq!(folder.run(&WHY.replace("s.yaml", link)).status, 0);
        assert!(path(link).is_symlink());
        assert_has(&fs::read_to_string(path(target)).unwrap(), &["StatefulSet/db"]);
    }
    assert_eq!(identity(), before);
}
