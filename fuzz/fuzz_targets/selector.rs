#![no_main]

use policy_core::model::{Selector, Subject};

libfuzzer_sys::fuzz_target!(|text: &str| {
    for subject in [Subject::Labels, Subject::Annotations, Subject::Conditions, Subject::NodeAffinity] {
        if let Ok(selector) = Selector::parse(text, subject) {
            assert_eq!(Selector::parse(&selector.to_string(), subject), Ok(selector));
        }
    }
});
