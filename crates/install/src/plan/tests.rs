//! Tests of planning. They need no cluster, because they build their facts by hand.

use policy_analysis::Progress;
use policy_client::text;
use policy_cluster::{Object, Snapshot};
use policy_engines::Engine::{self, Kubewarden, Kyverno, Native};
use serde_json::{Value, json};

use super::{Plan, Step};
use crate::dry_run::DryRun;
use crate::resource::Resource;
use crate::{Facts, Inventory, Loaded, Target, installed};

const RULE: &str = "pods: {rules: {name: spot, match: {namespaces: shop}, tolerations: spot}}";
const OTHER_RULE: &str = "pods: {rules: {name: gpu, match: {namespaces: shop}, tolerations: gpu}}";
const GUARD: &str = "pods: {reservedTaints: {taint: 'spot:NoSchedule'}}";
const WHITELIST: &str = "pods: {allowedTolerations: {match: {namespaces: shop}, tolerations: listed}}";
const GATE: &str = "nodes: {gates: {name: warm, readyWhen: {labels: warm}, taints: 'a:NoSchedule'}}";
const NEW_TAINT: &str = "nodes: {gates: {taints: 'b:NoSchedule'}}";
const TIMEOUT: &str = "nodes: {gates: {timeout: 10m}}";
const CONTROLLER: &str = "controller: {image: first/image}";

const CLUSTER: &str = "
- {apiVersion: v1, kind: Namespace, metadata: {name: shop}}
- {apiVersion: v1, kind: Node, metadata: {name: cheap}, spec: {taints: [{key: spot, effect: NoSchedule}]}}
- apiVersion: v1
  kind: Node
  metadata:
    name: cold
    labels: {taints-and-tolerations/waiting: 'true'}
    annotations: {taints-and-tolerations/waiting-for: warm}
  spec: {taints: [{key: a, effect: NoSchedule}]}
- {apiVersion: v1, kind: Pod, metadata: {name: web, namespace: shop}, spec: {containers: [{name: web}]}}";

struct Silent;

impl Progress for Silent {
    fn start(&self, _: &str, _: usize) {}
    fn advance(&self) {}
    fn finish(&self) {}
}

/// An engine, and pieces of values that are merged.
type Install<'i> = (Engine, &'i [&'i str]);

fn target(name: &str, (engine, pieces): Install<'_>) -> Target {
    let mut values = if engine == Kubewarden { json!({"image": "a/b"}) } else { json!({}) };
    pieces.iter().for_each(|piece| json_patch::merge(&mut values, &kube_yaml::from_str(piece).unwrap()));
    Target::new(name, engine, Loaded::from_values(&values)).unwrap()
}

fn objects(name: &str, install: Install<'_>) -> Vec<Value> {
    target(name, install).objects().unwrap()
}

/// Builds the facts for the installation `p`, in a cluster that has `stored`. `new` is `None` for `uninstall`.
fn facts(stored: Vec<Value>, new: Option<Install<'_>>) -> Facts {
    let target = new.map(|new| target("p", new));
    let unchanged =
        target.iter().flat_map(|it| it.resources().unwrap()).filter(|it| stored.contains(it.json())).collect();
    let installations = installed::among(stored).unwrap();
    let native_version = Some("admissionregistration.k8s.io/v1");
    let read = |it: &Value| {
        let mut stored = it.clone();
        stored["metadata"]["uid"] = it["metadata"]["name"].clone();
        Object::from_value(&stored, ("v1", text(&it["kind"])), "", policy_cluster::Origin::in_cluster()).unwrap()
    };
    Facts {
        name: "p".to_owned(),
        target,
        inventory: Inventory { installations, native_version, has_kyverno: true },
        snapshot: Snapshot::new(kube_yaml::from_str(CLUSTER).unwrap().as_array().unwrap().iter().map(read).collect()),
        dry_run: DryRun { unchanged, foreign: Vec::new() },
        token: "token".to_owned(),
        unread_filters: None,
    }
}

fn plan(old: Option<Install<'_>>, new: Option<Install<'_>>) -> Plan {
    Plan::new(facts(old.map(|old| objects("p", old)).unwrap_or_default(), new), false, &Silent).unwrap()
}

fn refusal(facts: Facts) -> String {
    format!("{:#}", Plan::new(facts, false, &Silent).err().expect("the plan is refused"))
}

#[test]
fn steps_come_in_an_order_that_is_safe_after_each() {
    type Case<'c> = (&'c str, Option<Install<'c>>, Option<Install<'c>>, &'c [&'c str]);
    let cases: [Case<'_>; 8] = [
        (
            "Pods are probed before nodes are changed, and Pending Pods are updated last",
            None,
            Some((Native, &[RULE, GATE])),
            &[
                "create MutatingAdmissionPolicy p-pods",
                "for Pods",
                "create MutatingAdmissionPolicy p-nodes",
                "for Nodes",
                "update Pod",
            ],
        ),
        (
            "the Namespace is claimed before any permission is granted in it",
            None,
            Some((Native, &[GATE, CONTROLLER])),
            &[
                "create ClusterRole ",
                "create Namespace",
                "record the ownership of Namespace",
                "create ClusterRoleBinding",
                "create Deployment",
            ],
        ),
        (
            "a whitelist is widened before the rules change, and narrowed afterwards",
            Some((Native, &[RULE, WHITELIST])),
            Some((Native, &[OTHER_RULE, WHITELIST])),
            &[
                "replace ValidatingAdmissionPolicy ",
                "wait until the guards allow",
                "replace MutatingAdmissionPolicy p-pods",
                "for Pods",
                "replace ValidatingAdmissionPolicy ",
            ],
        ),
        (
            "the last gate is retired before the clean-up replaces it",
            Some((Native, &[RULE, GATE])),
            Some((Native, &[RULE])),
            &[
                "replace MutatingAdmissionPolicy p-nodes",
                "wait for the retired",
                "replace MutatingAdmissionPolicy p-nodes",
                "update the held nodes",
            ],
        ),
        (
            "a hold is recorded before its gate's taint changes",
            Some((Native, &[GATE])),
            Some((Native, &[GATE, NEW_TAINT])),
            &["record on nodes", "replace MutatingAdmissionPolicy p-nodes", "update the held nodes"],
        ),
        (
            "the old engine is removed only after the new one is compared with it",
            Some((Native, &[RULE])),
            Some((Kyverno, &[RULE])),
            &["create MutatingPolicy", "compare the engines on Pods", "delete MutatingAdmissionPolicy", "stop acting"],
        ),
        (
            "on Kyverno, the controller runs before the old engine lets go of nodes",
            Some((Native, &[GATE])),
            Some((Kyverno, &[GATE, CONTROLLER])),
            &["create Deployment", "wait for the controller", "delete MutatingAdmissionPolicy p-nodes"],
        ),
        (
            "uninstall removes guards before rules, and frees nodes before the last object goes",
            Some((Native, &[RULE, WHITELIST, GATE])),
            None,
            &[
                "wait for the retired",
                "delete ValidatingAdmissionPolicy ",
                "wait for the API server",
                "delete MutatingAdmissionPolicy p-pods",
                "update the held nodes",
                "delete MutatingAdmissionPolicy p-nodes",
            ],
        ),
    ];
    for (name, old, new, in_order) in cases {
        let steps = plan(old, new).preview.steps;
        let mut rest = steps.iter();
        assert!(in_order.iter().all(|words| rest.any(|step| step.contains(words))), "{name}: {steps:#?}");
    }
}

#[test]
fn every_plan_ends_with_the_objects_of_its_target_and_shows_each_that_it_writes() {
    let all: [Option<Install<'_>>; 9] = [
        None,
        Some((Native, &[RULE])),
        Some((Native, &[RULE, WHITELIST, GATE])),
        Some((Native, &[OTHER_RULE, WHITELIST, GATE, NEW_TAINT, CONTROLLER])),
        Some((Native, &[RULE, GATE, "mode: monitor"])),
        Some((Kubewarden, &[RULE, WHITELIST, GATE])),
        Some((Kubewarden, &[GATE, NEW_TAINT, CONTROLLER])),
        Some((Kyverno, &[OTHER_RULE, GUARD])),
        Some((Kyverno, &[RULE, GATE, CONTROLLER])),
    ];
    for (old, new) in all.iter().flat_map(|old| all.iter().map(move |new| (*old, *new))) {
        let Plan { steps, preview, .. } = plan(old, new);
        let [mut cluster, wanted] =
            [old, new].map(|it| it.map(|it| target("p", it).resources().unwrap()).unwrap_or_default());
        let shown = [preview.objects.added, preview.objects.changed, preview.objects.dropped].concat();
        for step in &steps {
            let (Step::Create(object) | Step::Replace(object) | Step::Delete(object)) = step else { continue };
            let was_there = cluster.extract_if(.., |it| it.is_same_as(object)).count() == 1;
            assert_eq!(was_there, !matches!(step, Step::Create(_)), "{old:?} to {new:?}: {step}");
            assert!(shown.iter().any(|it| step.to_string().ends_with(it)), "{old:?} to {new:?}: {step}");
            cluster.extend((!matches!(step, Step::Delete(_))).then(|| object.clone()));
        }
        let is_there = |object: &Resource| {
            let sum = policy_engines::checksum::of;
            cluster.iter().any(|it| it.is_same_as(object) && sum(it.json()) == sum(object.json()))
        };
        assert!(cluster.len() == wanted.len() && wanted.iter().all(is_there), "{old:?} to {new:?}");
    }
}

#[test]
fn the_preview_says_what_a_change_means() {
    let new_image = "controller: {image: second/image}";
    type Case<'c> = (&'c [&'c str], Option<&'c [&'c str]>, &'c str, Value);
    let cases: [Case<'_>; 14] = [
        (&[WHITELIST], Some(&[WHITELIST]), "/upToDate", json!(true)),
        (&[GATE], Some(&[GATE]), "/gates/nodesMarkedAgain", json!(["cold"])),
        (&[GATE], Some(&[GATE, "nodes: {gates: {name: hot}}"]), "/gates/nodesHandedOver", json!(["cold"])),
        (&[GATE], Some(&[GATE, "nodes: {gates: {name: hot}}"]), "/gates/releasedNodes", json!([])),
        (&[GATE], Some(&[GATE, RULE]), "/rescues", json!(["Pod shop/web"])),
        (&[GATE], None, "/gates/releasedNodes", json!(["cold"])),
        (&[GATE], Some(&[GATE, "nodes: {gates: {match: {labels: gpu}}}"]), "/gates/nodesNoLongerHeld", json!(["cold"])),
        (&[GATE], Some(&[GATE, NEW_TAINT]), "/gates/nodesNoLongerHeld", json!([])),
        (&[GATE], Some(&[GATE, "mode: monitor"]), "/gates/releasedNodes", json!(["cold"])),
        (&[GATE], Some(&[GATE, NEW_TAINT]), "/gates/releasedNodes", json!([])),
        (&[GATE], Some(&[GATE, NEW_TAINT]), "/gates/nodesKeptHeld", json!(["cold"])),
        (&[RULE], None, "/differences/0/loses", json!(["cheap"])),
        (
            &[GATE],
            Some(&[OTHER_RULE]),
            "/warnings/0",
            json!("The rule gpu (pods.rules[0]) tolerates gpu, but no node has such a taint."),
        ),
        (
            &[GATE, CONTROLLER],
            Some(&[GATE, new_image]),
            "/imagesAndRights/added",
            json!(["Deployment p-controller/p-controller runs the image second/image"]),
        ),
    ];
    for (old, new, pointer, expected) in cases {
        let preview = json!(plan(Some((Native, old)), new.map(|new| (Native, new))).preview);
        assert_eq!(preview.pointer(pointer), Some(&expected), "{old:?} to {new:?}: {preview:#}");
    }
}

#[test]
fn what_would_harm_another_installation_is_refused() {
    let renamed = "nodes: {gates: {name: other}}";
    let cases: [(&[&str], &[&str], &str); 4] = [
        (&[GUARD], &[RULE], "a guard of the installation q refuses what the rule spot of the installation p adds"),
        (&[RULE], &[GUARD], "a guard of the installation p refuses what the rule spot of the installation q adds"),
        (&[WHITELIST], &[RULE], "a guard of the installation q refuses"),
        (&[GATE], &[GATE, renamed], "also uses the taint a:NoSchedule"),
    ];
    for (theirs, ours, words) in cases {
        let said = refusal(facts(objects("q", (Native, theirs)), Some((Native, ours))));
        assert!(said.contains(words), "{said}");
        let only_monitored = objects("q", (Native, &[theirs, &["mode: monitor"]].concat()));
        assert!(Plan::new(facts(only_monitored, Some((Native, ours))), false, &Silent).is_ok());
    }
}

#[test]
fn a_plan_needs_its_own_namespace_and_permission_to_list_nodes() {
    let mut taken = facts(Vec::new(), Some((Native, &[GATE, CONTROLLER])));
    taken.dry_run.foreign =
        Resource::all([json!({"kind": "Namespace", "metadata": {"name": "p-controller"}})]).unwrap();
    assert!(refusal(taken).contains("did not create it"));

    let mut blind = facts(objects("p", (Native, &[GATE])), None);
    blind.snapshot.mark_unlisted("Node", "you do not have permission to list nodes".to_owned());
    assert!(refusal(blind).contains("permission to list nodes"));
}

#[test]
fn leaving_monitor_mode_says_what_will_happen() {
    let preview = plan(Some((Native, &[RULE, "mode: monitor"])), Some((Native, &[RULE]))).preview;
    assert_eq!(preview.settings.changed, ["mode: monitor -> protect (the policy will start to change objects)"]);
}

#[test]
fn a_second_run_frees_the_nodes_of_a_gate_that_only_the_journal_remembers() {
    let mut stored = objects("p", (Native, &[RULE]));
    let journal = plan(Some((Native, &[RULE, GATE])), Some((Native, &[RULE]))).journal;
    stored[0]["metadata"]["annotations"][installed::journal::UNFINISHED] = json!(journal).to_string().into();
    let second = Plan::new(facts(stored, Some((Native, &[RULE]))), false, &Silent).unwrap();
    assert_eq!(second.preview.unfinished, Some("apply"));
    assert!(second.steps.iter().any(|step| matches!(step, Step::SettleNodes(gates) if gates[0]["name"] == "warm")));
}

#[test]
fn a_gate_that_lacks_the_taint_of_a_node_with_its_mark_draws_a_warning() {
    let warnings = |pieces| plan(None, Some((Native, pieces))).preview.forecast.warnings.join("\n");
    assert!(warnings(&[GATE, NEW_TAINT]).contains("The node will keep a:NoSchedule"));
    assert!(!warnings(&[GATE]).contains("The node will keep"));
}

#[test]
fn a_later_apply_keeps_max_held_unless_it_is_turned_off() {
    let loaded = |more: &str| Loaded::from_values(&kube_yaml::from_str(&format!("{GATE}\n{more}")).unwrap());
    let first = Target::new("placement", Native, loaded("controller: {image: a/b, maxHeld: 20%}")).unwrap();
    let inventory =
        Inventory { installations: installed::among(first.objects().unwrap()).unwrap(), ..Inventory::default() };
    let has_max_held = |given| {
        json!(inventory.target("placement", None, given).unwrap().objects().unwrap())
            .to_string()
            .contains("--max-held=20%")
    };
    assert!(has_max_held(loaded("")));
    assert!(!has_max_held(Loaded { chart_values: json!({"controller": {"maxHeld": ""}}), ..loaded("") }));
}

#[test]
fn a_gate_that_needs_the_controller_is_installed_only_after_the_controller_runs() {
    let pods = "nodes: {gates: {readyWhen: {pods: {namespace: shop, labels: app=agent}}}}";
    let reports = "nodes: {wake: false, gates: {readyWhen: {conditions: Warm}}}";
    for engine in [Native, Kubewarden] {
        for (more, is_needed) in [(TIMEOUT, true), (pods, true), (reports, true), ("{}", false)] {
            let steps = plan(None, Some((engine, &[GATE, more, CONTROLLER]))).preview.steps;
            let place = |end: &str| steps.iter().position(|step| step.ends_with(end)).unwrap();
            assert_eq!(place("wait for the controller") < place("Policy p-nodes"), is_needed, "{more}: {steps:#?}");
        }
    }
}

#[test]
fn a_taint_that_leaves_a_rollout_without_room_is_harm() {
    let dump = kube_yaml::from_str(include_str!("../../../cli/tests/forecasts/full-pool.yaml")).unwrap();
    let read = |it| Object::from_value(it, ("", ""), "", policy_cluster::Origin::in_cluster());
    let snapshot = Snapshot::new(dump["items"].as_array().unwrap().iter().filter_map(read).collect());
    let taint = "nodes: {addTaints: {match: {labels: pool=a}, taints: 'dedicated=x:NoSchedule'}}";
    let facts = Facts { snapshot, ..facts(Vec::new(), Some((Native, &[taint]))) };
    let harms = json!(Plan::new(facts, false, &Silent).unwrap().preview)["harms"].take();
    assert_eq!((&harms[0]["kind"], &harms[1]), (&json!("noNodes"), &Value::Null));
    assert!(text(&harms[0]["message"]).contains("shop/web: 1 Pod would be Pending at the next rollout"), "{harms}");
}
