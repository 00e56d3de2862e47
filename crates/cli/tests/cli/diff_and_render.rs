use std::process::Stdio;

use serde_json::{Value, json};

use crate::{POD, SPOT, assert_has, command, finish, folder};

const ADDED: &str = "  tolerations:\n  - effect: NoSchedule\n    key: spot\n    operator: Exists\n";
const STRICT: &str = "pods: {reservedTaints: {taint: 'a:NoSchedule'}}";

#[test]
fn the_exit_status_is_kubectls() {
    let intruder = format!("{POD}  tolerations: [{{operator: Exists}}]\n");
    let statuses = [("{}", POD), (SPOT, POD), ("pods: 7", POD), (STRICT, &intruder)].map(|(settings, input)| {
        ["diff", "render"].map(|command| {
            let run = folder(settings, input).run(&format!("{command} -s s.yaml in.yaml"));
            (run.status, run.out.is_empty())
        })
    });
    assert_eq!(statuses, [[(0, true), (0, false)], [(1, false), (0, false)], [(2, true); 2], [(3, false), (3, true)]]);
}

#[test]
fn a_manifest_and_a_pod_with_kubernetes_default_get_the_same_time() {
    let default = "{key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}";
    for (seconds, mode) in [(120, "extend"), (120, "keep"), (3600, "extend"), (3600, "keep")] {
        let toleration = format!("node.kubernetes.io/unreachable:NoExecute for {seconds}s");
        let settings = format!("pods: {{rules: {{tolerations: '{toleration}', onConflict: {mode}}}}}");
        for pod in [POD.to_owned(), format!("{POD}  tolerations: [{default}]\n")] {
            let folder = folder(&settings, pod);
            let rendered = kube_yaml::from_str(&folder.run("render -s s.yaml").out).unwrap();
            assert_eq!(rendered["spec"]["tolerations"][0]["tolerationSeconds"], seconds, "{settings}");
            assert_has(&folder.run("diff -s s.yaml").out, &[&format!("+    tolerationSeconds: {seconds}")]);
        }
    }
}

#[test]
fn untouched_documents_are_copied_byte_for_byte() {
    let before = "# a comment\n---\n---\napiVersion:   example.com/v9   # odd\nkind: Unknown\nx: &a [ 1,2 ]\n---\n# Source: a/pod.yaml\n";
    let after = "--- # the end\n# nothing";
    let run = folder(SPOT, format!("{before}{POD}{after}")).run("render -s s.yaml");
    assert_eq!(run.out, format!("{before}{POD}{ADDED}{after}"));
    let run = folder(SPOT, format!("{before}{POD}{after}").replace('\n', "\r\n")).run("render -s s.yaml");
    assert_eq!(run.out, format!("{before}{POD}{ADDED}{after}").replace('\n', "\r\n"));
}

#[test]
fn several_files_become_one_stream_in_order() {
    let json = kube_yaml::from_str(POD).unwrap().to_string();
    let folder = folder(SPOT, POD.trim_end())
        .with("dir/b.json", format!("{json}{json}"))
        .with("dir/a/c.yml", format!("--- {}", json.replace('"', "'")));
    let rendered = folder.with("dir/notes.txt", "not: [yaml").run("render -s s.yaml - dir").out;
    let documents: Vec<_> =
        kube_yaml::documents(&rendered).unwrap().into_iter().map(|document| document.value).collect();
    assert_eq!(documents, vec![kube_yaml::from_str(&format!("{POD}{ADDED}")).unwrap(); 4], "{rendered}");
    assert_eq!(rendered.matches("---").count(), 3, "{rendered}");
}

#[test]
fn a_json_list_stays_a_json_list() {
    let list = json!({"apiVersion": "v1", "kind": "PodList", "items": [{"metadata": {"name": "a"}, "spec": {}}]});
    let rendered: Value =
        serde_json::from_str(&folder(SPOT, format!("{list:#}")).run("render -s s.yaml -n shop").out).unwrap();
    assert_eq!(
        rendered["items"][0],
        json!({"metadata": {"name": "a"}, "spec": {"tolerations": [{"key": "spot", "operator": "Exists", "effect": "NoSchedule"}]}})
    );
}

#[test]
fn namespaces_among_the_inputs_answer_look_ups() {
    let settings =
        "pods: {rules: {match: {namespaceLabels: 'tier=batch, kubernetes.io/metadata.name'}, tolerations: a}}";
    let namespace = "apiVersion: v1\nkind: Namespace\nmetadata: {name: shop, labels: {tier: batch}}\n";
    assert_eq!(folder(settings, format!("{POD}---\n{namespace}")).run("diff -s s.yaml").status, 1);
    assert_has(
        &folder(settings, POD).run("diff -s s.yaml").out,
        &["warning: Pod shop/web", "the inputs must include Namespace shop"],
    );
}

#[test]
fn a_startup_gate_holds_a_stored_node_only_when_asked() {
    let folder = folder(
        "nodes: {gates: {name: a, readyWhen: {labels: a}, cordon: true}}",
        "{apiVersion: v1, kind: Node, metadata: {name: a, uid: '1'}}",
    );
    assert_eq!([folder.run("diff -s s.yaml").status, folder.run("diff -s s.yaml --new-nodes").status], [0, 1]);
}

#[test]
fn the_charts_excluded_namespaces_are_left_alone() {
    assert_eq!(folder(&format!("{SPOT}excludeNamespaces: [shop]"), POD).run("diff -s s.yaml").status, 0);
}

#[test]
fn a_diff_says_what_it_cannot_show() {
    let pod = "[null, {apiVersion: v1, kind: Pod, metadata: {name: a, uid: '1'}, spec: {}}]";
    let header = "Pod shop/a (in.yaml:1, item 2), changed by spot (only a replacement would get this change)";
    assert_has(&folder(SPOT, pod).run("diff -s s.yaml -n shop in.yaml").out, &[header]);
    assert_has(&folder(SPOT, "").run("diff -s s.yaml").err, &["no Kubernetes object"]);
    for nodes in ["removeTaints: {taints: a}", "gates: {name: a, readyWhen: {labels: a}, cordon: true}"] {
        let run = folder(&format!("nodes: {{{nodes}}}"), pod.replace("Pod", "Node")).run("diff -s s.yaml");
        assert_has(&run.err, &["--new-nodes"]);
    }
}

#[test]
fn colour_is_off_in_a_pipe_and_under_no_color() {
    let folder = folder(SPOT, POD);
    let is_coloured = |flag: &str, variables: &[(&str, &str)]| {
        finish(command(folder.0.path(), &format!("diff -s s.yaml in.yaml{flag}")).envs(variables.iter().copied()))
            .out
            .contains("\u{1b}[32m+")
    };
    assert!(is_coloured(" --color always", &[]) && is_coloured("", &[("CLICOLOR_FORCE", "1")]));
    assert!(!is_coloured("", &[]) && !is_coloured("", &[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")]));
}

#[test]
fn a_closed_pipe_is_quiet() {
    let folder = folder(SPOT, POD);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let run = finish(command(folder.0.path(), "render -s s.yaml in.yaml").stdout(Stdio::from(writer)));
    assert_eq!((run.status, run.err.as_str()), (0, ""));
}

#[test]
fn in_a_changed_document_only_the_changed_fields_are_rewritten() {
    let pod = format!(
        "{POD}  # why\n  replicas: ${{COUNT}}\n  data: !!binary aGk=\n  args: [apply, -f, -]\n  image: \"kubectl\"# pinned\n"
    );
    assert_eq!(folder(SPOT, &pod).run("render -s s.yaml").out, format!("{pod}{ADDED}"));
}

/// A large List is read item by item, unless its items share anchors.
#[test]
fn a_large_list_is_rendered_as_its_items_are() {
    let item = |text: &str| format!("- {}\n", text.trim_end().replace('\n', "\n  "));
    let pod = POD.replace("[]", "[{name: a, env: [{name: B, value: kept}]}] # why");
    let list = |first: &str, pod: &str| {
        format!(
            "apiVersion: v1\nitems:\n{first}{}kind: List\n",
            (item(pod) + &item("{apiVersion: v1, kind: Secret}")).repeat(600)
        )
    };
    for first in ["", "- &a {apiVersion: v1, kind: Secret}\n- *a\n"] {
        assert!(folder(SPOT, list(first, &pod)).run("render -s s.yaml").out == list(first, &format!("{pod}{ADDED}")));
    }
    let as_json = |text: &str| format!("{:#}", kube_yaml::from_str(text).unwrap());
    assert!(
        folder(SPOT, as_json(&list("", &pod))).run("render -s s.yaml").out
            == as_json(&list("", &format!("{pod}{ADDED}")))
    );
    let run = folder(SPOT, list("", &pod)).run("diff -s s.yaml");
    assert_has(
        &(run.out + &run.err),
        &["(<stdin>:3)", "(<stdin>:4795)", "value: kept", "600 changed, 0 rejected, 600 unchanged"],
    );
    assert_has(
        &folder(SPOT, list("", &pod).replace("kind: List", "- a: b: c\nkind: List")).run("diff -s s.yaml").err,
        &[":4803: broken YAML"],
    );
}
