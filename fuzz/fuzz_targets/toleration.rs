#![no_main]

use policy_core::model::Toleration;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(toleration) = Toleration::parse(text) {
        assert_eq!(Toleration::parse(&toleration.to_string()), Ok(toleration));
        assert!(toleration.covers(&toleration));
    }
});
