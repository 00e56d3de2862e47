//! Settings with random mistakes, to compare what the schema, the chart and `core` refuse.

use fastrand::Rng;
use policy_core::Settings;
use serde_json::{Value, json};

use crate::{case, files, read, yaml};

/// The settings of every preset and every valid case that a user may type.
pub fn valid_settings() -> Vec<Value> {
    let presets = files("policy-settings", "yaml").into_iter().map(|file| yaml(&read(file)));
    let mut all: Vec<_> =
        presets.chain(case::all().iter().filter(|case| !case.is_invalid()).map(|case| case.settings())).collect();
    all.retain(|settings| Settings::refuse_blanks(settings).is_empty());
    all.sort_by_key(Value::to_string);
    all.dedup();
    all
}

/// The JSON Pointer of each value except the root.
pub fn pointers(value: &Value) -> Vec<String> {
    let members = value.as_object().into_iter().flatten().map(|(key, member)| (key.replace('/', "~1"), member));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (index.to_string(), item));
    let from = |(step, child): (String, &Value)| {
        std::iter::once(String::new()).chain(pointers(child)).map(move |below| format!("/{step}{below}"))
    };
    members.chain(items).flat_map(from).collect()
}

/// Makes one mistake: a typo, a value of another type, a value or key from other settings, or a repeated item.
pub fn add_mistake(settings: &mut Value, others: &[Value], random: &mut Rng) -> Option<()> {
    #[rustfmt::skip]
    const TYPOS: [&str; 22] = [
        "", " ", ",", ":", "=", "!", "*", "/", "-", ".", "(", ")", "A", "e", "0", ">3", ":NoExecute", " for 5m",
        " op=Exists", " op=Equal", " op=Gt", "kubernetes.azure.com/",
    ];
    let other = random.choice(others)?;
    let borrowed_from = random.choice(pointers(other))?;
    let borrowed = other.pointer(&borrowed_from)?.clone();
    let target = settings.pointer_mut(&random.choice(pointers(settings))?)?;
    match (random.usize(..6), &mut *target) {
        (0..3, Value::String(text)) if text.is_ascii() => {
            let at = [0, text.len(), random.usize(..=text.len())][random.usize(..3)];
            text.replace_range(at..text.len().min(at + random.usize(..2)), random.choice(TYPOS)?);
        }
        (0..3, Value::Object(members)) => {
            drop(members.insert(borrowed_from.rsplit('/').next()?.replace("~1", "/"), borrowed))
        }
        (0..2, Value::Array(items)) => items.push(items.first()?.clone()),
        (..4, _) => {
            *target = random.choice([
                json!(null),
                json!([]),
                json!({}),
                json!(""),
                json!(true),
                json!(7),
                json!(-1),
                json!([*target]),
            ])?
        }
        _ => *target = borrowed,
    }
    Some(())
}
