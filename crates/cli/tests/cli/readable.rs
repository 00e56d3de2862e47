//! The generated objects are short enough to review, and `check` notices when they were edited.

use serde_json::{Value, json};

use crate::{SPOT, assert_has, folder};

/// The README's rule, for each of these Deployments.
fn objects_for(names: &[&str]) -> String {
    let rule = |name| {
        let matcher = format!("{{namespaces: kube-system, workloads: Deployment/{name}}}");
        format!("  - {{name: {name}, match: {matcher}, tolerations: 'CriticalAddonsOnly=true:NoSchedule'}}\n")
    };
    folder(&format!("pods:\n  rules:\n{}", names.iter().map(rule).collect::<String>()), "")
        .run("manifests -s s.yaml --engine native --set cleanUpNodes=false")
        .out
}

fn characters_of_cel(value: &Value) -> usize {
    match value {
        Value::Object(members) => {
            value["expression"].as_str().map_or_else(|| members.values().map(characters_of_cel).sum(), str::len)
        }
        Value::Array(items) => items.iter().map(characters_of_cel).sum(),
        _ => 0,
    }
}

fn without_record(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.trim_start().starts_with("taints-and-tolerations/"))
}

#[test]
fn the_readmes_rule_is_short_and_a_second_one_makes_a_short_diff() {
    let (one, two) = (objects_for(&["extension-agent"]), objects_for(&["extension-agent", "extension-operator"]));
    let cel: usize = kube_yaml::documents(&one).unwrap().iter().map(|it| characters_of_cel(&it.value)).sum();
    let columns = without_record(&one).map(str::len).max().unwrap();
    let only_in = |text, other| without_record(text).filter(move |line| without_record(other).all(|it| it != *line));
    let diff: usize = only_in(&one, &two).chain(only_in(&two, &one)).map(|line| line.len() + 1).sum();
    let figures = [cel, one.lines().count(), columns, diff];
    println!("characters of CEL, lines, columns, characters of the diff: {figures:?}");
    assert!(figures.iter().zip([2500, 120, 120, 1500]).all(|(is, most)| (1..=most).contains(is)), "{figures:?}");
    assert!(!one.contains("daemonsets"), "no DaemonSet can match the rule");
}

#[test]
fn the_clean_up_is_short_and_is_called_only_for_marked_nodes() {
    let printed = folder("nodes: {gates: []}", "").run("manifests -s s.yaml --engine native").out;
    let objects: Vec<_> = kube_yaml::documents(&printed).unwrap().into_iter().map(|it| it.value).collect();
    let figures = [objects.len(), objects.iter().map(characters_of_cel).sum(), printed.lines().count()];
    println!("objects, characters of CEL, lines: {figures:?}");
    assert!(figures.iter().zip([2, 4200, 140]).all(|(is, most)| (1..=most).contains(is)), "{figures:?}");
    let selector = &objects[0]["spec"]["matchConstraints"]["objectSelector"]["matchExpressions"];
    assert_eq!(*selector, json!([{"key": "held-by.taints-and-tolerations/placement", "operator": "Exists"}]));
    assert!(!objects_for(&["web"]).contains("nodes"), "cleanUpNodes=false leaves no policy for Nodes");
}

#[test]
fn each_presets_objects_are_as_they_were_reviewed() {
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../policy-settings")).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        let Some(preset) = name.strip_suffix(".yaml") else { continue };
        // The clean-up is the same for every preset, so one snapshot has it.
        let clean_up = format!("--set cleanUpNodes={}", preset == "spot");
        let run = |flags: &str| folder("", "").run(&format!("manifests --preset {preset} {flags} {clean_up}"));
        let runs =
            ["--engine native", "--engine native --controller-image a/b", "--engine kubewarden --image a/b"].map(run);
        // The first engine that can run the preset.
        let objects = runs.into_iter().find(|it| it.status == 0).unwrap().out;
        insta::assert_snapshot!(format!("objects_of_{preset}"), objects);
    }
}

#[test]
fn text_from_the_settings_stays_inside_its_comment() {
    let settings = r#"pods: {rules: {match: {annotations: {a: "x\nkind: Secret ${y}"}}, tolerations: a}}"#;
    let printed = folder(settings, "").run("manifests -s s.yaml --engine native").out;
    assert!(printed.starts_with("# Rule pods.rules[0] is for the Pods with the annotations a"), "{printed}");
    assert!(printed.lines().take_while(|line| line.starts_with('#')).all(|line| !line.contains("${")));
    assert!(!printed.lines().any(|line| line.starts_with("kind: Secret")));
}

#[test]
fn check_says_whether_the_cel_is_what_the_settings_give() {
    for flags in ["native", "native --kube-version 1.34 --name own", "kyverno", "kubewarden --image a/b"] {
        let printed = folder(SPOT, "").run(&format!("manifests -s s.yaml --engine {flags}")).out;
        let check = |text: &str| folder(text, "").run("check s.yaml");
        let faithful = check(&printed);
        assert_eq!(faithful.status, 0, "{faithful:?}");
        assert_has(&faithful.out, &["matches the settings"]);
        let edited = check(&printed.replacen("config.mirror", "config.other", 1));
        assert_eq!(edited.status, 1, "{edited:?}");
        assert_has(&edited.out, &["-pods does not match its settings: the object was edited"]);
    }
    let first_release = include_str!("../../../../e2e-tests/released/record-1/native.json");
    let earlier = folder(&format!(r#"{{"kind": "List", "items": {first_release}}}"#), "").run("check s.yaml");
    assert_eq!(earlier.status, 0, "{earlier:?}");
    assert_has(&earlier.out, &["another release generated the object"]);
}

const GUARDED: &str =
    "pods: {rules: {match: {namespaces: shop}, tolerations: a}, reservedTaints: {taint: 'kept:NoSchedule'}}";

#[test]
fn check_notices_each_way_to_switch_a_guard_off() {
    let printed = |engine: &str| folder(GUARDED, "").run(&format!("manifests -s s.yaml --engine {engine}")).out;
    let (native, kyverno) = (printed("native"), printed("kyverno"));
    let without_last_object = native.rsplit_once("---\n").unwrap().0.to_owned();
    let mut objects: Vec<_> = kube_yaml::documents(&native).unwrap().into_iter().map(|it| it.value).collect();
    let guard = objects.iter_mut().find(|it| it["kind"] == "ValidatingAdmissionPolicy").unwrap();
    (guard["metadata"]["annotations"], guard["spec"]["validations"][0]["expression"]) = (Value::Null, "true".into());
    for (edited, words) in [
        (native.replace("Deny", "Audit"), "the object was edited (spec.validationActions differs)"),
        (native.replace("policyName: placement-pods-deny", "policyName: other"), "spec.policyName differs"),
        (without_last_object, "the file lacks"),
        (objects.iter().map(|it| format!("---\n{it}\n")).collect(), "the object was edited (spec.validations differs)"),
        (native.replacen("refuses", "allows", 1), "the comments at the top"),
        (kyverno.replace("background:", "admission:"), "spec.evaluation.admission differs"),
    ] {
        let run = folder(&edited, "").run("check --strict s.yaml");
        assert_eq!(run.status, 1, "{words}: {run:?}");
        assert_has(&run.out, &[words]);
    }
    assert_eq!(folder(&native.replace('\n', "\r\n"), "").run("check --strict s.yaml").status, 0);
}

#[test]
fn the_sentences_say_where_nothing_acts() {
    let run = |flags: &str| folder(GUARDED, "").run(&format!("manifests -s s.yaml --engine {flags}"));
    assert_has(&run("native --monitor").out, &["# In monitor mode"]);
    assert_has(&run("native --set excludeNamespaces=[shop]").out, &["# These policies ignore the Pods in shop."]);
    assert_has(&run("kyverno --set kyverno.namespace=shop").err, &["Kyverno's filters hide shop"]);
    assert_has(&run("native --aks").err, &["--aks has no effect"]);
    assert_eq!(folder("", "").run("manifests --preset critical-addons --engine native").err, "");
}
