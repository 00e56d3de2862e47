//! Small helpers for messages and for the commands that they suggest.

use k8s_openapi::jiff::SignedDuration;

/// Lists the first few names, and says how many more there are.
pub fn some_of(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 3;
    let shown: Vec<_> = names.iter().take(SHOWN).map(AsRef::as_ref).collect();
    let more = if names.len() > SHOWN { format!(" and {} more", names.len() - SHOWN) } else { String::new() };
    shown.join(", ") + &more
}

/// Quotes a word for a shell. People paste these commands, and the names in them may come from an untrusted file.
pub fn shell_word(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-./=_".contains(c)) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// `reason: message`, or whichever of the two there is.
pub fn with_message(reason: &str, message: &str) -> String {
    [reason, message].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}

/// Such as `1 node` or `2 nodes`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Formats a duration, such as `45s`, `23m` or `2h 5m`. Clock skew can make it negative, which is shown as zero.
pub fn rounded(seconds: i64) -> String {
    format!("{:#}", SignedDuration::from_secs(if seconds < 120 { seconds.max(0) } else { seconds / 60 * 60 }))
}
