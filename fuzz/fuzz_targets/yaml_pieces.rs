//! A text that is read as a stream, by the quick readers, gives what it gives when it is read whole.

#![no_main]

use kube_yaml::{Batches, Problem};
use serde_json::Value;

fn streamed(text: &str) -> Result<Vec<Value>, Problem> {
    let mut values = Vec::new();
    for batch in Batches::new(text.as_bytes()) {
        let batch = batch?;
        batch.for_each(|piece, compact| {
            match compact {
                Some(compact) => values.push(serde_json::from_str(compact.json).unwrap()),
                None => values.extend(batch.documents(piece)?.into_iter().map(|it| it.value)),
            }
            Ok(())
        })?;
    }
    Ok(values)
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    // Each seed is one line, so its line breaks are escaped.
    let text = text.replace("\\n", "\n");
    let whole = kube_yaml::documents(&text).map(|all| all.into_iter().map(|it| it.value).collect::<Vec<_>>());
    match (streamed(&text), whole) {
        (Err(problem), Ok(_)) if problem.message.contains("breaks off") => {}
        // After a JSON value, only the stream allows a comment and then more, and only the full parser allows YAML.
        (Ok(_), Err(_)) | (Err(_), Ok(_))
            if text
                .lines()
                .any(|line| line.trim_start_matches(['-', '.', ' ', '\t', '\u{feff}']).starts_with(['{', '['])) => {}
        (streamed, whole) => assert_eq!(streamed.ok(), whole.ok()),
    }
});
