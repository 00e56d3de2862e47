//! Whatever is printed parses back to the same value.

use policy_core::model::{Effect, Operator, Relation, Requirement, Selector, Subject, Taint, Toleration};
use proptest::collection::vec;
use proptest::option::of;
use proptest::prelude::*;
use proptest::sample::select;

use crate::harness::config;

/// The words include the keywords of the text forms.
fn word() -> impl Strategy<Value = &'static str> {
    select(
        &["", "a", "op", "OP", "Exists", "exists", "for", "in", "notin", "7", "-7", "True", "a.b/c", "NoSchedule"][..],
    )
}

fn effect() -> impl Strategy<Value = Option<Effect<'static>>> {
    of(select(&[Effect::NoSchedule, Effect::PreferNoSchedule, Effect::NoExecute][..]))
}

proptest! {
    #![proptest_config(config(5000))]

    #[test]
    fn tolerations(
        key in word(), value in word(), effect in effect(),
        operator in select(&[Operator::Equal, Operator::Equal, Operator::Exists, Operator::Lt, Operator::Gt][..]),
        seconds in of(select(&[i64::MIN, -1, 0, 300, i64::MAX][..])),
    ) {
        let value = if operator == Operator::Exists { "" } else { value };
        let toleration = Toleration { key, operator, value, effect, seconds: seconds.filter(|_| effect == Some(Effect::NoExecute)) };
        prop_assume!(toleration.checked().is_ok());
        let text = toleration.to_string();
        prop_assert_eq!(Toleration::parse(&text), Ok(toleration));
    }

    #[test]
    fn taints(key in word(), value in of(word()), effect in effect()) {
        let taint = Taint { key, value, effect };
        prop_assume!(taint.checked().is_ok());
        let text = taint.to_string();
        prop_assert_eq!(Taint::parse(&text), Ok(taint));
    }

    #[test]
    fn selectors(parts in vec((word(), any::<bool>(), vec(word(), 0..3)), 1..4)) {
        let requirements = parts.into_iter().filter_map(|(key, negated, values)| {
            let relations = if values.is_empty() { [Relation::Exists, Relation::DoesNotExist] } else { [Relation::In, Relation::NotIn] };
            Requirement::new(key, relations[usize::from(negated)], values, Subject::Labels).ok()
        });
        let selector = Selector(requirements.collect());
        let text = selector.to_string();
        prop_assert_eq!(Selector::parse(&text, Subject::Labels), Ok(selector));
    }
}
