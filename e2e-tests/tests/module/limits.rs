use e2e_tests::worst_cases::{self, MAX_BYTES, Outcome};
use e2e_tests::{POLICY, captured, merged};
use policy_host::{Lookups, payload};
use rayon::prelude::*;
use serde_json::{Value, json};

/// `make budgets` limits how many instructions these requests may take.
#[test]
fn the_costliest_requests_are_answered() {
    // In the interpreter, this is the slowest test of all, so it uses every core.
    worst_cases::all().par_iter().for_each(|case| {
        assert!(case.request.to_string().len() <= MAX_BYTES, "{}", case.name);
        assert_eq!(POLICY.settings_problems(&case.settings).unwrap(), None, "{}", case.name);
        let review = POLICY.review(&case.request, &case.settings, &case.lookups).expect(case.name);
        let outcome = match (&review.rejection, &review.mutated_object, review.warnings.as_slice()) {
            (Some(_), ..) => Outcome::Rejected,
            (_, Some(_), _) => Outcome::Changed,
            (.., [warning]) if warning.contains("more comparisons") => Outcome::TooCostly,
            _ => Outcome::Unchanged,
        };
        assert_eq!(outcome, case.outcome, "{}: {:?}", case.name, review.warnings);
    });
}

/// Returns the reply as text, because serde_json cannot parse such a deep object. Nor can policy-server.
fn reply_for_nesting(levels: usize, json_path: &str) -> String {
    let request = merged(captured("pod-create"), &json!({"object": {"spec": {"deep": "DEEP"}}}));
    let settings = json!({"pods": {"rules": {"match": {"jsonPath": json_path}, "tolerations": "a"}}});
    // The object and its spec are the first two levels.
    let lists = format!("{}{}", "[".repeat(levels - 2), "]".repeat(levels - 2));
    let payload = String::from_utf8(payload(&request, &settings)).unwrap().replace("\"DEEP\"", &lists);
    String::from_utf8(POLICY.call("validate", payload.into(), &Lookups::none()).unwrap()).unwrap()
}

#[test]
fn nesting_past_128_levels_is_unreadable_only_where_a_json_path_must_read_it() {
    assert!(reply_for_nesting(128, "$..image").contains("mutated_object"));
    assert!(reply_for_nesting(100_000, "$.spec.containers[0]").contains("mutated_object"));
    for levels in [129, 100_000] {
        let reply: Value = serde_json::from_str(&reply_for_nesting(levels, "$..image")).unwrap();
        let warning = "accepted unchanged: cannot read the request: spec.deep is nested more than 128 levels deep";
        assert_eq!(reply, json!({"accepted": true, "warnings": [warning]}));
    }
}

#[test]
fn settings_may_have_at_most_a_thousand_entries() {
    let settings = |rules| json!({"pods": {"rules": vec![json!({"tolerations": "a"}); rules]}, "nodes": {"removeTaints": {"taints": "b"}}});
    assert_eq!(POLICY.settings_problems(&settings(999)).unwrap(), None);
    assert!(POLICY.settings_problems(&settings(1000)).unwrap().unwrap().contains("the limit is 1,000"));
}
