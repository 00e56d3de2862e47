use policy_core::model::Toleration;
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use crate::generate::{self, kind, object, spec_of, tolerations};
use crate::harness::{Answer, World, config, items, request};

const UNREACHABLE: Toleration<'static> = Toleration::DEFAULTS[1];

fn append(list: &mut Value, toleration: Toleration<'_>) {
    *list = [items(list), &[json!(toleration.to_api())]].concat().into();
}

/// Some rules have their own time for a taint that Kubernetes tolerates by default.
fn world() -> impl Strategy<Value = World> {
    let times = vec(weighted(0.3, select(&[0, 30, 300, 600][..])), 3);
    (generate::world(), times).prop_map(|(mut world, times)| {
        let rules = world.settings["pods"]["rules"].as_array_mut().unwrap().iter_mut();
        for (rule, seconds) in rules.zip(times).filter(|(_, seconds)| seconds.is_some()) {
            append(&mut rule["tolerations"], Toleration { seconds, ..UNREACHABLE });
        }
        world
    })
}

/// Half of the templates have Kubernetes' default.
fn template() -> impl Strategy<Value = Value> + Clone {
    (generate::template(), any::<bool>()).prop_map(|(mut template, has_default)| {
        if has_default {
            append(&mut template["spec"]["tolerations"], UNREACHABLE);
        }
        template
    })
}

/// What the controllers make of a workload.
fn pod_of(workload: &Value) -> Value {
    let mut pod = object("Pod", &workload["spec"]["template"]);
    let owner = if workload["kind"] == "Deployment" {
        json!(["ReplicaSet", "web-abc"])
    } else {
        json!([workload["kind"], "web"])
    };
    pod["metadata"]["labels"]["pod-template-hash"] = "abc".into();
    pod["metadata"]["ownerReferences"] = json!([{"kind": owner[0], "name": owner[1], "controller": true}]);
    pod
}

fn placement(object: &Value) -> [Value; 3] {
    let spec = object.pointer(spec_of(object)).unwrap();
    let mut tolerations: Vec<_> = items(&spec["tolerations"]).iter().map(Value::to_string).collect();
    tolerations.sort();
    [tolerations.into(), spec["nodeSelector"].clone(), spec["affinity"].clone()]
}

proptest! {
    #![proptest_config(config(1500))]

    #[test]
    fn the_result_sent_again_needs_no_change(world in world(), kind in kind(), new in template(), old in weighted(0.5, template())) {
        let old = old.map(|old| object(kind, &old));
        if let Some(result) = world.admit(&request(&object(kind, &new), old.as_ref())) {
            prop_assert_eq!(world.answer(&request(&result, old.as_ref())), Answer::Unchanged);
        }
    }

    #[test]
    fn a_pod_made_from_a_mutated_template_passes_untouched(world in world(), kind in kind(), template in generate::template()) {
        prop_assume!(kind != "Pod");
        if let Some(workload) = world.admit(&request(&object(kind, &template), None)) {
            prop_assert_eq!(world.answer(&request(&pod_of(&workload), None)), Answer::Unchanged);
        }
    }

    /// `diff` and `render` see a manifest, which lacks the defaults that a real Pod arrives with.
    #[test]
    fn the_default_makes_no_difference_to_the_time_that_rules_give(
        rules in vec((select(&[None, Some(0), Some(30), Some(600)][..]), select(&["extend", "keep", "replace"][..])), 1..4),
    ) {
        let rule = |(seconds, mode)| json!({"tolerations": Toleration { seconds, ..UNREACHABLE }.to_string(), "onConflict": mode});
        let rules: Vec<_> = rules.into_iter().map(rule).collect();
        let world = World { settings: json!({"pods": {"rules": rules}}), ..World::default() };
        let first = |tolerations: Value| {
            let pod = object("Pod", &json!({"metadata": {}, "spec": {"tolerations": tolerations}}));
            world.admit(&request(&pod, None)).unwrap()["spec"]["tolerations"][0].take()
        };
        prop_assert_eq!(first(json!([UNREACHABLE.to_api()])), first(json!([])));
    }

    #[test]
    fn skipping_a_look_up_never_changes_the_result(mut world in world(), kind in kind(), new in template(), old in weighted(0.5, template())) {
        world.namespace = Some(json!({"labels": {"tier": "batch"}}));
        for rule in world.settings["pods"]["rules"].as_array_mut().unwrap().iter_mut().step_by(2) {
            rule["match"] = json!({"namespaceLabels": "tier=batch"});
        }
        let mut decided = world.clone();
        let settings = world.settings.to_string().replace(r#""namespaceLabels":"tier=batch""#, r#""namespaces":"shop""#);
        decided.settings = serde_json::from_str(&settings).unwrap();
        // A look-up is skipped where a rule has nothing left to do, so the policy's own results are the hard inputs.
        let new = object(kind, &new);
        let stored = decided.admit(&request(&new, None));
        for old in [None, old.map(|old| object(kind, &old)), stored.clone()] {
            for request in stored.iter().chain([&new]).map(|object| request(object, old.as_ref())) {
                prop_assert_eq!(world.answer(&request), decided.answer(&request));
            }
        }
    }

    #[test]
    fn a_pod_update_never_loses_a_toleration(world in world(), old in template(), added in tolerations(2)) {
        let old = object("Pod", &old);
        let mut new = old.clone();
        new["spec"]["tolerations"] = [items(&old["spec"]["tolerations"]), items(&added)].concat().into();
        if let Some(result) = world.admit(&request(&new, Some(&old))) {
            let kept = items(&result["spec"]["tolerations"]);
            prop_assert!(items(&old["spec"]["tolerations"]).iter().all(|toleration| kept.contains(toleration)), "{result}");
            prop_assert_eq!(&placement(&result)[1..], &placement(&old)[1..]);
        }
    }

    #[test]
    fn an_old_object_can_always_lose_a_finalizer(world in world(), kind in kind(), template in template(), is_deleted in any::<bool>()) {
        let mut new = object(kind, &template);
        new["metadata"]["deletionTimestamp"] = json!(is_deleted.then_some("2026-01-01T00:00:00Z"));
        let mut old = new.clone();
        old["metadata"]["finalizers"] = json!(["example.com/hold"]);
        let may_gain = kind == "Pod" && !is_deleted && template["spec"]["nodeName"].is_null();
        let answer = world.answer(&request(&new, Some(&old)));
        prop_assert!(answer == Answer::Unchanged || (may_gain && answer != Answer::Rejected), "{answer:?}");
    }

    #[test]
    fn a_manifest_can_be_applied_again(world in world(), is_job in any::<bool>(), template in template()) {
        let mut manifest = object(if is_job { "Job" } else { "Pod" }, &template);
        if let Some(mut stored) = world.admit(&request(&manifest, None)) {
            for pod in [&mut manifest, &mut stored].into_iter().filter(|_| !is_job) {
                pod["spec"]["nodeName"] = "node-1".into();
            }
            let result = world.admit(&request(&manifest, Some(&stored)));
            prop_assert_eq!(result.as_ref().map(placement), Some(placement(&stored)));
        }
    }
}
