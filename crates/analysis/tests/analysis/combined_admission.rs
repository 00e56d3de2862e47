use policy_analysis::{CombinedAdmission, Simulation, Verdict};

use crate::*;

fn verdict(layers: &[&Layer<'static>]) -> Verdict {
    let snapshot = Snapshot::new(objects(&[object("v1 Pod", "web", json!({}))]));
    let admission = &CombinedAdmission(layers.iter().copied().cloned().collect());
    let simulation =
        Simulation { snapshot: &snapshot, admission, excluded_namespaces: &[], new_nodes: false, progress: &Silent };
    let pod = &snapshot.objects[0];
    simulation.verdict(pod, &simulation.request(pod)).unwrap()
}

#[test]
fn every_guard_judges_the_result_of_all_rules() {
    let reserved = "reservedTaints: {taint: 'spot:NoSchedule'}";
    let (adds, removes) = (&rule(SPOT), &rule("removeTolerations: 'spot:NoSchedule'"));
    let guard = &layer("guards", &format!("pods: {{{reserved}}}"));
    let granting = &layer("guards", &format!("pods: {{rules: {{{SPOT}}}, {reserved}}}"));
    let cleaning = &layer("guards", &format!("pods: {{rules: {{removeTolerations: 'spot:NoSchedule'}}, {reserved}}}"));
    let blind = &Layer { unseen_namespaces: vec!["shop".to_owned()], ..guard.clone() };
    for (row, (layers, is_rejected)) in [
        (vec![adds, guard], true),
        (vec![guard, adds], true),
        (vec![adds, guard, removes], false),
        (vec![cleaning, adds], true),
        (vec![adds, cleaning], false),
        (vec![adds, granting], false),
        (vec![adds, blind], false),
        (vec![], false),
    ]
    .into_iter()
    .enumerate()
    {
        let Verdict { rejection, changed, .. } = verdict(&layers);
        assert_eq!(rejection.is_some(), is_rejected, "row {row}");
        if let Some(reason) = rejection {
            assert!(reason.ends_with("pods.reservedTaints[0] (a guard of the installation \"guards\")"), "{reason}");
            assert_eq!(changed, None);
        }
    }
}

#[test]
fn the_changes_add_up() {
    let Verdict { changed, applied, .. } =
        verdict(&[&rule(&format!("name: a, {SPOT}")), &rule("name: b, nodeSelector: {pool: spot}")]);
    assert_eq!(changed.unwrap()["spec"], yaml(&format!("{{{TOLERATES}, nodeSelector: {{pool: spot}}}}")));
    assert_eq!(applied, ["a", "b"]);
}
