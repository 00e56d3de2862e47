//! Reading what `dump` has written. A cluster test has the writing.

use std::fs;
use std::path::Path;

use policy_cluster::dump::Trimmer;
use policy_cluster::{Object, ObjectReader, Origin, Snapshot};
use serde_json::Value;

use crate::{Folder, assert_has, folder};

/// Never edit this file: users have stored dumps like it.
const DUMP: &str = include_str!("../../../../e2e-tests/released/dump-1/cluster.yaml");
const WEB: &str = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: shop}}";

fn with_dump(settings: &str) -> Folder {
    folder(settings, DUMP)
}

#[test]
fn every_command_reads_a_dump_of_format_1_without_a_warning() {
    for (command, status, word) in [
        ("why -A", 1, "Job shop/once"),
        ("why node/gpu-1", 1, "kubectl-taint"),
        ("what-if drain apps-1", 1, "shop/web"),
        ("pools apps", 0, "boats"),
        ("get", 0, "tier=front"),
        ("explain", 0, "Deployment/web"),
        ("diff -s s.yaml", 1, "key: new"),
    ] {
        let run = with_dump("pods: {rules: {match: {annotations: tier}, tolerations: new}}")
            .run(&format!("{command} --dump in.yaml"));
        assert!(run.status == status && !run.err.contains("warning"), "{command}: {run:?}");
        assert_has(&run.out, &[word]);
    }
}

#[test]
fn a_dump_that_is_cut_or_has_lost_an_object_is_refused() {
    let starts = Vec::from_iter(DUMP.match_indices("\n---\n").map(|(at, _)| at + 1));
    let last = starts[starts.len() - 1];
    for (text, fault) in [
        (DUMP[..starts[0]].to_owned(), "was cut off"),
        (DUMP[..starts[9]].to_owned(), "was cut off"),
        (DUMP[..last].to_owned(), "was cut off"),
        (DUMP[..DUMP.len() - 3].to_owned(), "was cut off"),
        (DUMP[starts[0]..].to_owned(), "lacks its beginning"),
        ([&DUMP[..starts[4]], &DUMP[starts[5]..]].concat(), "is not whole"),
        (DUMP.replace("format: 1", "format: 2"), "update `kubectl placement`"),
        (DUMP.replace("takenAt", "at"), "missing field `takenAt`"),
        (format!("{DUMP}---\n{DUMP}"), "two dumps"),
    ] {
        for command in ["why -A -f in.yaml", "what-if drain apps-1 --dump -", "explain in.yaml", "get --dump in.yaml"] {
            let run = folder("", &text).run(command);
            assert_eq!((run.status, run.out.as_str()), (2, ""), "{command}: {fault}");
            assert_has(&run.err, &[fault]);
        }
    }
}

#[test]
fn the_time_of_a_dump_is_when_it_was_taken() {
    let (before, after) = DUMP.split_once("takenAt: \"").unwrap();
    let held_for = |dump: &str| {
        let answer: Value = serde_json::from_str(&folder("", dump).run("why node/gpu-1 --dump - -o json").out).unwrap();
        answer["holds"][0]["seconds"].as_i64().unwrap()
    };
    assert!(held_for(DUMP) < 60);
    assert!(held_for(&format!("{before}takenAt: \"2999{}", &after[4..])) > 365 * 86_400);
}

#[test]
fn an_empty_kind_is_known_to_be_empty_unless_it_could_not_be_listed() {
    let unlisted = "unlisted: {ResourceQuota: you do not have permission to list resourcequotas}";
    let run = folder("", DUMP.replace("unlisted: {}", unlisted)).run("what-if drain gpu-1 --dump -");
    assert_has(&run.err, &["effects may be missed, because the user who took the dump did not have permission"]);

    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: new, namespace: shop}, spec: {runtimeClassName: kata}}";
    let in_doubt = |dump: &str| folder(pod, dump).run("why new --dump in.yaml -f s.yaml -o json").out;
    assert_has(&in_doubt(&DUMP.replace("- RuntimeClass\n", "")), &["the inputs have no RuntimeClass"]);
    assert!(!in_doubt(DUMP).contains("the inputs have no"));
}

#[test]
fn why_points_from_the_manifest_of_an_existing_workload_to_what_if_apply() {
    let advice = "kubectl placement what-if apply -f s.yaml --dump in.yaml";
    for dump in [DUMP.to_owned(), crate::dumps::dump("Node a-1\nDeployment web\nPod web-1 - 9")] {
        let run = folder(WEB, dump).run("why -A -f s.yaml -f in.yaml -o json");
        [run.out, run.err].iter().for_each(|text| assert_has(text, &["Deployment shop/web is ignored", advice]));
    }
    let new = with_dump(&WEB.replace("web", "new")).run("why -A -f s.yaml --dump in.yaml");
    assert_eq!(new.err, "");
}

#[test]
fn the_fingerprint_says_whether_a_manifest_starts_a_rollout() {
    let manifest = "
        apiVersion: batch/v1
        kind: CronJob
        metadata: {name: nightly, namespace: shop}
        spec: {jobTemplate: {spec: {template: {spec: {
          restartPolicy: OnFailure, containers: [{name: main, image: job, args: [hunter2-cron]}]}}}}}";
    let fingerprint = |yaml: &str| {
        let object = Object::from_value(&kube_yaml::from_str(yaml).unwrap(), ("", ""), "", Origin::default());
        object.unwrap().template_fingerprint().unwrap()
    };
    let dumped = DUMP.split("---\n").find(|it| it.contains("\nkind: CronJob\n")).unwrap();
    assert_eq!(fingerprint(dumped), fingerprint(manifest));
    assert_ne!(fingerprint(dumped), fingerprint(&manifest.replace("hunter2", "hunter3")));
    assert_ne!(fingerprint(dumped), fingerprint(&dumped.replace("image: job", "image: other")));
}

#[test]
fn a_dump_is_not_taken_for_manifests() {
    let run = with_dump(DUMP).run("what-if apply -f s.yaml --dump in.yaml");
    assert_eq!(run.status, 2);
    assert_has(&run.err, &["s.yaml is a dump of a cluster, not a manifest"]);
}

#[test]
fn objects_of_another_time_are_refused_beside_a_dump() {
    let run = with_dump(&crate::dumps::dump("Pod web-1 apps-1 1")).run("pools --dump in.yaml --dump s.yaml");
    assert_eq!(run.status, 2);
    assert_has(&run.err, &["Pod shop/web-1 (s.yaml:2) comes from a cluster", "already has every Pod"]);
}

#[test]
fn an_answer_says_which_fields_of_the_settings_the_dump_leaves_out() {
    let settings = "
        pods:
          customResources: {group: kubeflow.org, kind: PyTorchJob, templates: $.spec.template}
          rules:
            - {match: {annotations: 'tier, vault'}, tolerations: a}
            - {match: {jsonPath: ['$.spec.containers[*].env', '$.spec.containers[*].image']}, tolerations: b}
        nodes: {addTaints: {match: {jsonPath: [$.spec.providerID]}, taints: 'c:PreferNoSchedule'}}";
    let lacking = ["the annotation vault", "containers[*].env", "$.spec.providerID", "the kind PyTorchJob"];
    for command in ["why -A", "what-if drain gpu-1", "explain", "diff"] {
        let run = with_dump(settings).run(&format!("{command} -s s.yaml --dump in.yaml -o json"));
        assert_has(&run.err, &lacking);
        assert_eq!(run.err.matches("the dump may leave out").count(), lacking.len(), "{command}: {}", run.err);
        assert_has(&run.out, if command.starts_with("wh") { &lacking } else { &[] });
    }
}

/// The objects of the text, one on each line: as they are, and as `dump` would write them.
fn whole_and_trimmed(text: &str) -> [String; 2] {
    let mut reader = ObjectReader::new("");
    for document in kube_yaml::documents(text).unwrap() {
        let items = document.value["items"].as_array().map_or(std::slice::from_ref(&document.value), Vec::as_slice);
        for item in items {
            reader.read(&item.to_string(), None, Origin::default());
        }
    }
    let (snapshot, trimmer) = (Snapshot::new(reader.finish()), Trimmer::for_settings(&[]));
    let kept = snapshot.objects.iter().filter(|it| Trimmer::keeps(it, &snapshot));
    let whole = Vec::from_iter(snapshot.objects.iter().map(Object::value));
    [whole, kept.map(|it| trimmer.trim(it, &snapshot)).collect()]
        .map(|all| all.iter().map(|it| format!("---\n{it}\n")).collect())
}

/// Fails if a command starts to read a field that `crates/cluster/src/dump/fields.rs` lacks.
#[test]
fn what_a_dump_leaves_out_changes_no_answer_about_the_recorded_clusters() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = ["tests/forecasts", "../../e2e-tests/pending"].map(|it| fs::read_dir(root.join(it)).unwrap());
    let files = files.into_iter().flatten().map(|it| it.unwrap().path());
    let compared = files.filter(|it| it.extension().is_some_and(|it| it == "yaml")).inspect(|file| {
        let text = fs::read_to_string(file).unwrap();
        let asked = text.lines().next().and_then(|it| it.strip_prefix("# Ask: ")?.split(',').next());
        let question = asked.filter(|it| it.starts_with("what-if")).unwrap_or("why -A");
        let [whole, trimmed] = whole_and_trimmed(&text).map(|it| folder("", it).run(&format!("{question} --dump -")));
        assert_eq!((trimmed.status, trimmed.out), (whole.status, whole.out), "{}", file.display());
    });
    assert!(compared.count() > 40);
}
