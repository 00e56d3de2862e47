//! Compares tolerations with a model of Kubernetes' own matching, one taint at a time.

use policy_core::model::{Effect, Operator, Toleration};
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::generate::{KEYS, VALUES, object, rule, template, toleration};
use crate::harness::{World, config, items, request};

/// Every taint made of the generated keys, values and effects, plus one other key, value and effect.
fn taints() -> impl Iterator<Item = [&'static str; 3]> {
    let with_key = |key| {
        VALUES
            .into_iter()
            .chain(["z"])
            .flat_map(move |value| ["NoSchedule", "NoExecute", "PreferNoSchedule"].map(|effect| [key, value, effect]))
    };
    KEYS.into_iter().chain(["z"]).flat_map(with_key)
}

/// How long the toleration tolerates the taint, or `None` if it does not.
fn seconds_tolerated(toleration: &Value, [key, value, effect]: [&str; 3]) -> Option<i64> {
    let is = |field: &str, wanted| toleration[field].is_null() || toleration[field] == wanted;
    let value_fits = toleration["operator"] == "Exists" || toleration["value"].as_str().unwrap_or_default() == value;
    (is("key", key) && is("effect", effect) && value_fits)
        .then(|| toleration["tolerationSeconds"].as_i64().unwrap_or(i64::MAX))
}

fn wire(toleration: Toleration<'_>) -> Value {
    json!(toleration.to_api())
}

proptest! {
    #![proptest_config(config(4000))]

    #[test]
    fn covering_and_sharing_agree_with_brute_force(a in toleration(), b in toleration()) {
        let durations = || taints().map(|taint| (seconds_tolerated(&wire(a), taint), seconds_tolerated(&wire(b), taint)));
        prop_assert_eq!(a.covers(&b), durations().all(|(a, b)| a >= b));
        prop_assert_eq!(a.shares_a_taint_with(&b), durations().any(|(a, b)| a.is_some() && b.is_some()));
    }

    #[test]
    fn adding_never_shortens_the_time_before_eviction(mut rules in vec(rule(), 1..4), template in template(), timed in vec(toleration(), 0..4)) {
        for rule in &mut rules {
            rule["removeTolerations"] = Value::Null;
            rule["onConflict"] = json!(if rule["onConflict"] == "keep" { "keep" } else { "extend" });
        }
        let world = World { settings: json!({"pods": {"rules": rules}}), ..World::default() };
        prop_assume!(world.is_valid());
        let mut pod = object("Pod", &template);
        // These tolerations share one key, because only then does their order matter.
        let rivals = timed.into_iter().map(|one| Toleration { key: "a", effect: Some(Effect::NoExecute), operator: if one.value.is_empty() { one.operator } else { Operator::Equal }, ..one });
        pod["spec"]["tolerations"] = rivals.map(wire).chain(items(&template["spec"]["tolerations"]).iter().cloned()).collect();
        let result = world.admit(&request(&pod, None)).unwrap();
        for taint in taints() {
            let first_match = |pod: &Value| items(&pod["spec"]["tolerations"]).iter().find_map(|toleration| seconds_tolerated(toleration, taint));
            prop_assert!(first_match(&result) >= first_match(&pod), "{taint:?} in {result}");
        }
    }
}
