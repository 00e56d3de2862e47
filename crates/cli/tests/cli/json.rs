//! `-o json` always prints JSON, even after an error, and exits with the same status as the text output.

use serde_json::{Value, json};

use crate::{Folder, POD, SPOT, assert_has, folder};

const INVALID: &str = "pods:\n  rules:\n    - tolerations: a:NoSchedul\n";

#[track_caller]
fn json_of(folder: &Folder, arguments: &str, status: i32) -> Value {
    let run = folder.run(&format!("{arguments} -o json"));
    assert_eq!([run.status, folder.run(arguments).status], [status; 2], "{run:?}");
    serde_json::from_str(&run.out).unwrap_or_else(|_| panic!("{run:?}"))
}

#[test]
fn check() {
    let folder = folder(SPOT, INVALID).with("odd.yaml", format!("{SPOT}{SPOT}")).with("broken.yaml", "{");
    let valid = json!({"files": ["s.yaml"], "valid": true, "findings": [], "faithfulPolicies": 0});
    assert_eq!(json_of(&folder, "check s.yaml", 0), json!({"valid": true, "results": [valid], "errors": []}));

    let mut report = json_of(&folder, "check s.yaml in.yaml", 1);
    assert_eq!((&report["valid"], &report["results"][0]), (&json!(false), &valid));
    let finding = &mut report["results"][1]["findings"][0];
    assert_has(finding["message"].take().as_str().unwrap(), &["is not an effect"]);
    assert_eq!(*finding, json!({"severity": "error", "file": "in.yaml", "line": 3, "message": null}));

    assert_eq!(json_of(&folder, "check odd.yaml --strict", 1)["results"][0]["findings"][0]["severity"], "warning");
    for arguments in ["check", "check s.yaml missing.yaml", "check broken.yaml"] {
        let report = json_of(&folder, arguments, 2);
        assert_eq!((&report["valid"], report["errors"].as_array().unwrap().len()), (&json!(false), 1));
    }
}

#[test]
fn diff() {
    let toleration = json!({"effect": "NoSchedule", "key": "spot", "operator": "Exists"});
    let changed = json!({
        "namespace": "shop", "kind": "Pod", "name": "web", "group": "", "origin": "in.yaml:1", "applied": ["spot"],
        "patch": [{"op": "add", "path": "/spec/tolerations", "value": [toleration]}], "warnings": [], "rejected": null,
    });
    assert_eq!(
        json_of(&folder(SPOT, POD), "diff -s s.yaml in.yaml", 1),
        json!({"objects": [changed], "summary": {"changed": 1, "rejected": 0, "unchanged": 0}})
    );
    assert_eq!(json_of(&folder("{}", POD), "diff -s s.yaml", 0)["objects"], json!([]));
    let guarded =
        folder("pods: {reservedTaints: {taint: 'a:NoSchedule'}}", format!("{POD}  tolerations: [{{key: a}}]\n"));
    assert_has(json_of(&guarded, "diff -s s.yaml", 3)["objects"][0]["rejected"].as_str().unwrap(), &["reserved"]);
    assert_has(json_of(&folder(INVALID, POD), "diff -s s.yaml", 2)["errors"][0].as_str().unwrap(), &["s.yaml:3"]);
}
