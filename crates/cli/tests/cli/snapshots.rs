//! The command's whole output. After an intended change, run the tests with `INSTA_UPDATE=always`.

use crate::explain::{DUMP, SETTINGS};
use crate::{POD, Run, folder};

fn transcript(Run { status, out, err }: Run) -> String {
    format!("exit status {status}\n--- standard output\n{out}--- standard error\n{err}")
}

#[test]
fn check() {
    let invalid = "pods:\n  rules:\n    - tolerations: ['a=-:NoShedule', op=Exists]\n      onConflict: merge\n    - name: idle\nnodes:\n  gate: []\n";
    let hurtful = "nodes:\n  gates:\n    - name: a\n      match: {labels: }\n      readyWhen: {conditions: ready}\n      taints: a:NoSchedule\n      cordon: yes\n";
    insta::assert_snapshot!(transcript(folder(invalid, hurtful).run("check s.yaml in.yaml missing.yaml")));
}

#[test]
fn diff() {
    let settings =
        "pods: {rules: {name: spot, tolerations: spot, preferNodes: a}, reservedTaints: {taint: 'gpu:NoSchedule'}}";
    let input = format!("{POD}---\n{POD}  tolerations: [{{key: gpu}}]\n");
    insta::assert_snapshot!(transcript(folder(settings, input).run("diff -s s.yaml in.yaml")));
}

#[test]
fn render() {
    insta::assert_snapshot!(transcript(folder(SETTINGS, DUMP).run("render -s s.yaml -n shop")));
}

#[test]
fn explain() {
    insta::assert_snapshot!(transcript(folder(SETTINGS, DUMP).run("explain -s s.yaml -n shop")));
}

#[test]
fn presets() {
    insta::assert_snapshot!(transcript(folder("", "").run("presets")));
}

#[test]
fn help() {
    insta::assert_snapshot!(transcript(folder("", "").run("--help")));
}
