//! Valid settings compile for every engine or are refused, and their text never escapes from a CEL string.
//!
//! No Rust crate reads Kubernetes' CEL, so the parity tests judge its meaning.

#![no_main]

use policy_core::{Arena, Json, Settings};
use policy_engines::{Engine, Installation, Options};
use serde_json::{Value, json};

/// Every string ends, and outside strings there is only plain ASCII whose brackets pair up.
fn check_expression(text: &str) {
    let (mut open, mut characters) = (Vec::new(), text.chars());
    while let Some(character) = characters.next() {
        match character {
            '\'' => loop {
                match characters.next().expect(text) {
                    '\'' => break,
                    '\\' => drop(characters.next()),
                    inside => assert!(!inside.is_control(), "{text}"),
                }
            },
            '(' | '[' | '{' => open.push(character),
            ')' | ']' | '}' => assert!(
                matches!((open.pop(), character), (Some('('), ')') | (Some('['), ']') | (Some('{'), '}')),
                "{text}"
            ),
            other => assert!(other.is_ascii_alphanumeric() || " \n.,:?!=<>&|+-_".contains(other), "{text}"),
        }
    }
    assert!(open.is_empty(), "{text}");
}

fn check(value: &Value) {
    for key in ["expression", "messageExpression"] {
        value[key].as_str().into_iter().for_each(check_expression);
    }
    let members =
        value.as_object().into_iter().flatten().filter(|(key, _)| *key != "settings").map(|(_, member)| member);
    members.chain(value.as_array().into_iter().flatten()).for_each(check);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let arena = Arena::new();
    let Ok(settings) =
        Json::parse_bytes(bytes, &arena).map_err(drop).and_then(|json| Settings::read(json).map_err(drop))
    else {
        return;
    };
    let values = &json!({"image": "a", "kinds": ["CronJob", "ReplicaSet"], "controller": {"image": "b"}});
    let options = &Options::read(values).unwrap();
    for engine in Engine::ALL {
        let installation = Installation {
            name: "a",
            engine,
            settings: &settings,
            values,
            options,
            kube_minor: 34,
            foreign_tolerations: &[],
        };
        installation.objects().unwrap_or_default().iter().for_each(check);
    }
});
