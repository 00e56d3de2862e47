#![no_main]

use policy_core::model::Taint;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(taint) = Taint::parse(text) {
        assert_eq!(Taint::parse(&taint.to_string()), Ok(taint));
    }
});
