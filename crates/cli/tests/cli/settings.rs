//! Where settings may come from.

use std::collections::BTreeSet;
use std::path::Path;

use crate::{POD, SPOT, assert_has, folder};

fn indented(text: &str, columns: usize) -> String {
    text.lines().map(|line| format!("{}{line}\n", " ".repeat(columns))).collect()
}

#[test]
fn policies_of_other_modules_are_ignored() {
    let policy = |module, settings: &str| {
        format!(
            "- kind: ClusterAdmissionPolicy\n  spec:\n    module: {module}\n    settings:\n{}",
            indented(settings, 6)
        )
    };
    let others =
        policy("safe-labels", "denied_labels: [a]") + &policy("quota", "pods: {most: 3}") + &policy("plain", "{}");
    let list = |items: &str| folder(&format!("kind: List\nitems:\n{others}{items}"), POD);
    assert_eq!(list(&policy("mine", SPOT)).run("diff -s s.yaml"), folder(SPOT, POD).run("diff -s s.yaml"));
    assert_has(&list("").run("check s.yaml").err, &["no settings of this policy"]);
    for misspelt in [policy("mine", "pod: {rules: []}"), policy("ghcr.io/a/taints-and-tolerations-policy", "pud: {}")] {
        assert_has(&list(&misspelt).run("check s.yaml").out, &["s.yaml:22: error", "did you mean \"pods\""]);
    }
}

#[test]
fn two_documents_of_values_that_differ_are_an_error() {
    let run = folder(&format!("{SPOT}---\nimage: a\npods: {{extendedResources: true}}\n"), "").run("check s.yaml");
    assert_eq!(run.status, 1);
    assert_has(&run.out, &["s.yaml:4: error", "pods twice, here and at s.yaml:1"]);
    assert_eq!(folder(&format!("{SPOT}---\nnodes: {{wake: true}}\n---\n{SPOT}"), "").run("check s.yaml").status, 0);
}

#[test]
fn flux_and_argo_cd_hold_values() {
    let holders = |values: &str| {
        [
            format!("kind: HelmRelease\nspec:\n  interval: 1h\n  chart: {{}}\n  values:\n{}", indented(values, 4)),
            format!("kind: Application\nspec:\n  source:\n    helm:\n      valuesObject:\n{}", indented(values, 8)),
            format!("kind: Application\nspec:\n  sources:\n  - helm:\n      values: |\n{}", indented(values, 8)),
        ]
    };
    let other = "---\nkind: HelmRelease\nspec: {values: {nodes: {count: 3}}}\n";
    for holder in holders(&format!("image: a\n{SPOT}")) {
        assert_eq!(folder(&(holder + other), POD).run("diff -s s.yaml"), folder(SPOT, POD).run("diff -s s.yaml"));
    }
    for holder in holders("pods:\n  rules:\n  - tolerations: a b\n") {
        assert_has(&folder(&holder, "").run("check s.yaml").out, &["s.yaml:8: error: pods.rules[0].tolerations[0]"]);
    }
    let partial = format!("kind: HelmRelease\nspec:\n  valuesFrom: [{{name: more}}]\n  values:\n{}", indented(SPOT, 4));
    assert_has(&folder(&partial, "").run("check s.yaml").err, &["valuesFrom are not read"]);
}

#[test]
fn several_files_and_presets_are_joined_in_order() {
    let folder = folder(SPOT, POD).with("b.yaml", "pods:\n  rules: {name: b, tolerations: b}\n");
    let applied = |arguments| {
        folder.run(&format!("diff {arguments}")).out.lines().next().unwrap().split("by ").nth(1).unwrap().to_owned()
    };
    assert_eq!(applied("-s s.yaml -s b.yaml"), "spot, b");
    assert_eq!(applied("-s b.yaml --preset prefer-spot -s s.yaml"), "b, prefer-spot, spot");
}

#[test]
fn a_clash_names_both_files() {
    let first = format!("{SPOT}nodes: {{wake: true}}\n");
    for (second, words) in [
        (format!("# the same name\n{SPOT}"), ["b.yaml:2: pods.rules[0].name", "the other is at s.yaml:1"]),
        ("nodes: {wake: false}".to_owned(), ["b.yaml:1: nodes.wake", "true in s.yaml:2"]),
    ] {
        let folder = folder(&first, POD).with("b.yaml", second);
        let run = folder.run("diff -s s.yaml -s b.yaml");
        assert_eq!(
            (run.status, folder.run("check -s s.yaml -s b.yaml").status, folder.run("check s.yaml b.yaml").status),
            (2, 1, 0)
        );
        assert_has(&run.err, &words);
    }
}

#[test]
fn the_command_carries_every_preset() {
    let (folder, mut names) = (folder("", ""), BTreeSet::new());
    for file in Path::new(env!("CARGO_MANIFEST_DIR")).join("../../policy-settings").read_dir().unwrap() {
        let path = file.unwrap().path();
        let name = path.file_stem().unwrap().display().to_string();
        let printed = folder.run(&format!("presets {name}")).out;
        assert_eq!(kube_yaml::from_str(&printed), kube_yaml::from_str(&std::fs::read_to_string(path).unwrap()));
        names.insert(name);
    }
    let table = folder.run("presets").out;
    let first_column = table.lines().skip(1).filter_map(|line| line.split(' ').next()).filter(|it| !it.is_empty());
    assert_eq!(Vec::from_iter(first_column), Vec::from_iter(&names));
    assert_has(&folder.run("diff --preset spott").err, &["spot"]);
}

const BLANK: &str = "pods:\n  rules:\n  - tolerations: a\n    match:\n      namespaces:\n";

#[test]
fn every_command_refuses_a_key_that_was_left_empty() {
    let message = "pods.rules[0].match.namespaces: has no value, so it would match every namespace";
    let typed = folder(BLANK, POD);
    let checked = typed.run("check s.yaml");
    assert_eq!((checked.status, checked.out.lines().count()), (1, 1), "{checked:?}");
    assert_has(&checked.out, &["s.yaml:5: error", message, "give the key a value, or remove the key"]);
    for command in ["diff", "render", "manifests --engine native", "apply --yes", "explain in.yaml", "why -f in.yaml"] {
        let run = typed.run(&format!("{command} -s s.yaml"));
        assert_eq!((run.status, run.out.as_str()), (2, ""), "{command}");
        assert_has(&run.err, &["s.yaml:5", message]);
    }
    for holder in [
        format!("kind: HelmRelease\nmetadata: {{uid: a}}\nspec:\n  values:\n{}", indented(BLANK, 4)),
        format!("kind: Application\nspec:\n  source:\n    helm:\n      values: |\n{}", indented(BLANK, 8)),
        format!("kind: ClusterAdmissionPolicy\nspec:\n  settings:\n{}", indented(BLANK, 4)),
    ] {
        assert_has(&folder(&holder, "").run("check s.yaml").out, &[message]);
    }
}

#[test]
fn an_empty_key_of_an_installed_policy_is_absent() {
    let without_key = folder("pods: {rules: [{tolerations: a}]}", POD).run("diff -s s.yaml");
    for metadata in ["{uid: a}", "{annotations: {taints-and-tolerations/values: '{}'}}"] {
        let policy = format!("kind: ClusterAdmissionPolicy\nmetadata: {metadata}\nspec:\n  settings:\n");
        assert_eq!(folder(&(policy + &indented(BLANK, 4)), POD).run("diff -s s.yaml"), without_key);
    }
}

#[test]
fn an_empty_key_of_settings_in_force_is_absent() {
    let folder = folder(SPOT, POD).with("old.yaml", BLANK);
    assert_eq!(folder.run("explain in.yaml -s s.yaml --against old.yaml").status, 0);
    // The controller reads its settings before it looks for a cluster.
    let controller = folder.run("controller -s old.yaml").err;
    assert!(controller.contains("kubeconfig") && !controller.contains("old.yaml"), "{controller}");
}
