use crate::{POD, SPOT, assert_has, folder};

#[test]
fn every_way_of_saving_gives_the_same_result() {
    let hunks = |input: &[u8]| {
        let run = folder(SPOT, input).run("diff -s s.yaml in.yaml");
        (run.status, run.out.split_once('\n').map(|(_, hunks)| hunks.to_owned()))
    };
    let windows = POD.replace('\n', "\r\n");
    let json = kube_yaml::from_str(POD).unwrap();
    let clean = hunks(POD.as_bytes());
    assert_eq!(clean.0, 1);
    for input in [
        windows.clone().into_bytes(),
        format!("\u{feff}{POD}").into_bytes(),
        format!("\u{feff}{windows}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("---\n# Source: chart/templates/empty.yaml\n---\n# Source: chart/templates/pod.yaml\n{POD}---\n")
            .into_bytes(),
        format!("{json:#}").replace("  ", "\t").into_bytes(),
        format!("apiVersion: v1\nkind: List\nitems:\n- {json}\n").into_bytes(),
        format!("apiVersion: v1\nkind: List\nbase: &pod {json}\nitems:\n- <<: *pod\n").into_bytes(),
    ] {
        assert_eq!(hunks(&input), clean, "{}", String::from_utf8_lossy(&input));
    }
}

#[test]
fn a_broken_document_is_an_error_with_its_place_and_nothing_is_rendered() {
    for (broken, place) in
        [("a: b: c\n", "in.yaml:9:"), ("just words\n", "in.yaml:9:"), ("a: 1\nb: *gone\n", "in.yaml:10:")]
    {
        let run = folder(SPOT, format!("{POD}---\n{broken}")).run("render -s s.yaml in.yaml");
        assert_eq!((run.status, run.out.as_str()), (2, ""));
        assert_has(&run.err, &[place]);
    }
    assert_has(&folder(SPOT, "").run("diff -s s.yaml missing.yaml").err, &["cannot read missing.yaml"]);
}

/// The items of a List that is large enough to be read as a stream. They have no kind of their own.
fn many_items() -> String {
    (0..3000).map(|number| format!("- metadata:\n    name: pod-{number}\n  spec: {{}}\n")).collect()
}

#[test]
fn a_large_typed_list_may_give_its_kind_after_its_items() {
    let yaml = format!("apiVersion: v1\nitems:\n{}kind: PodList\n", many_items());
    let json = kube_yaml::from_str(&yaml).unwrap().to_string();
    for (input, last) in [(&yaml, "pod-2999 (in.yaml:9000)"), (&json, "pod-2999 (in.yaml:1, item 3000)")] {
        let run = folder(SPOT, input).run("diff -s s.yaml -n shop in.yaml");
        assert_has(&(run.out + &run.err), &[last, "3000 changed"]);
        let rendered = kube_yaml::from_str(&folder(SPOT, input).run("render -s s.yaml -n shop in.yaml").out).unwrap();
        assert!(rendered["items"][2999]["spec"]["tolerations"].is_array(), "{}", rendered["items"][2999]);
    }
}

#[test]
fn an_item_without_a_kind_is_skipped_and_the_others_are_rendered_in_their_places() {
    let pod = kube_yaml::from_str(POD).unwrap();
    let list = format!("apiVersion: v1\nitems:\n{}- {pod}\nkind: List\n", many_items());
    let run = folder(SPOT, list).run("render -s s.yaml -n shop in.yaml");
    assert_has(&run.err, &["in.yaml:3: skipped an object that lacks", "in.yaml:9000: skipped"]);
    let items = kube_yaml::from_str(&run.out).unwrap()["items"].take();
    assert!(items[0]["spec"]["tolerations"].is_null() && items[3000]["spec"]["tolerations"].is_array());
}

#[test]
fn a_dump_that_breaks_off_gives_no_answer() {
    let small = format!("apiVersion: v1\nitems:\n- {}\n", kube_yaml::from_str(POD).unwrap());
    let json = format!("{:#}", kube_yaml::from_str(&small).unwrap());
    for input in [&small, &format!("{small}{}", many_items()), &json[..json.len() - 9]] {
        let run = folder(SPOT, input).run("why -A -f in.yaml");
        assert_eq!((run.status, run.out.as_str()), (2, ""));
        assert_has(&run.err, &["in.yaml:", "breaks off"]);
    }
}

#[test]
fn control_characters_never_get_through() {
    let input = POD.replace("name: web", r#"name: "a\e]0;title\a\u009b\u202e""#).replace("[]", r#"["\e[2J"]"#);
    let settings = format!("{SPOT}nodes: {{}}\n");
    for arguments in ["diff --color always", "explain --color always", "explain -o json", "render"] {
        let run = folder(&settings, &input).run(&format!("{arguments} -s s.yaml in.yaml"));
        let text = run.out + &run.err;
        assert!(
            text.contains("title") && !["\u{1b}]", "\u{1b}[2J", "\u{7}"].iter().any(|sequence| text.contains(sequence)),
            "{text:?}"
        );
        assert!(arguments.ends_with("json") || !text.contains('\u{9b}'), "{text:?}");
    }
    let run = folder("\"\\e[2J\": 1", "").run("check --color always s.yaml");
    assert!(run.status == 1 && !run.out.contains("\u{1b}[2J"));
}

#[test]
fn a_files_mode_draws_no_warning_and_a_label_does() {
    let pod = format!("{POD}  volumes: [{{secret: {{defaultMode: 0400}}}}]\n");
    assert_eq!(folder(SPOT, &pod).run("render -s s.yaml").err, "");
    assert_has(&folder(SPOT, pod + "  nodeSelector: {rack: 010}\n").run("render -s s.yaml").err, &["reads 010 as 8"]);
}

#[test]
fn an_item_of_a_list_is_located_by_its_line() {
    let list = "apiVersion: v1\nkind: PodList\nitems:\n- metadata: {name: a}\n  spec: {}\n- metadata: {name: b}\n  spec: {tolerations: 7}\n";
    assert_has(
        &folder(SPOT, list).run("diff -s s.yaml -n shop in.yaml").out,
        &["shop/a (in.yaml:4)", "warning: Pod shop/b (in.yaml:6)"],
    );
    assert_has(
        &folder(SPOT, format!("{list}- words\n")).run("diff -s s.yaml in.yaml").err,
        &["in.yaml:8: this is not"],
    );
}

#[test]
fn an_object_that_the_policy_ignores_by_mistake_gets_a_warning() {
    let warnings = |settings: &str, input: &str| folder(settings, input).run("render -s s.yaml").err;
    assert_has(&warnings(SPOT, &POD.replace("Pod", "pod")), &["write kind: Pod"]);
    assert_has(&warnings(SPOT, &POD.replace("Pod", "Deployment")), &["the API group apps"]);
    assert_eq!(warnings(SPOT, &POD.replace("Pod", "Job").replace("v1", "batch.volcano.sh/v1alpha1")), "");

    let settings = |path| {
        format!("pods: {{rules: {{tolerations: a}}, customResources: {{group: a.io, kind: Box, templates: {path}}}}}")
    };
    let boxes =
        "- {apiVersion: a.io/v1, kind: Box, spec: {template: {spec: {}}}}\n- {apiVersion: a.io/v1, kind: Box}\n";
    assert_has(
        &warnings(&settings("$.spec.template.spec"), boxes),
        &["$.spec.template.spec of pods.customResources[0] finds no Pod spec"],
    );
    assert_eq!(warnings(&settings("$.spec.template"), boxes), "");
}
