//! Regular expressions for the strings in the settings. Each accepts at least every string that `policy_core` accepts.

use policy_core::model::{Effect, Subject};

pub const NAME: &str = "[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?";
pub const DNS_LABEL: &str = "[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?";
pub const DOMAIN: &str = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*";
pub const GLOB: &str = "[-A-Za-z0-9.*_:]{1,253}";
pub const INTEGER: &str = "(?:0|-?[1-9][0-9]{0,18})";
pub const DURATION: &str = "(?:[0-9]+h(?:[0-9]+m)?(?:[0-9]+s)?|[0-9]+m(?:[0-9]+s)?|[0-9]+s)";
/// Where an item of a comma-separated string starts, and where it ends.
pub const START: &str = r"(?:^|,)\s*";
pub const END: &str = r"\s*(?:,|$)";

/// One of the words, in any letter case.
pub fn any_case(words: &[&str]) -> String {
    let letter = |c: char| {
        if c.is_ascii_alphabetic() {
            format!("[{}{}]", c.to_ascii_uppercase(), c.to_ascii_lowercase())
        } else {
            c.into()
        }
    };
    let words: Vec<String> = words.iter().map(|word| word.chars().map(letter).collect()).collect();
    format!("(?:{})", words.join("|"))
}

/// Matches the whole string, apart from leading and trailing white space.
pub fn whole(pattern: &str) -> String {
    format!(r"^\s*(?:{pattern})\s*$")
}

/// The key of a Kubernetes object's field, which is read in any letter case.
pub fn field(name: &str) -> String {
    format!("^{}$", any_case(&[name]))
}

pub fn key() -> String {
    format!("(?:{DOMAIN}/)?{NAME}")
}

pub fn value() -> String {
    format!("(?:{NAME})?")
}

pub fn effect() -> String {
    any_case(&Effect::KNOWN.map(Effect::as_str))
}

pub fn operator(names: &[&str]) -> String {
    format!(r"\s+{}={}", any_case(&["op"]), any_case(names))
}

/// The pattern of a toleration. Separate checks cover the rules that involve several parts of the string.
pub fn toleration() -> String {
    let (key, value, effect) = (key(), value(), format!("(?::{})?", effect()));
    let (plain, comparing) = (operator(&["Equal", "Exists"]), operator(&["Lt", "Gt"]));
    let head = format!("(?:{key}(?:={value})?{effect}|={effect}|:{})", self::effect());
    format!(r"(?:{head}(?:{plain})?|{key}={INTEGER}{effect}{comparing})(?:\s+{}\s+-?{DURATION})?", any_case(&["for"]))
}

pub fn selector_key(subject: Subject) -> String {
    if subject == Subject::Annotations { key().replace("[a-z", "[A-Za-z").replace("[-a-z", "[-A-Za-z") } else { key() }
}

pub fn selector_value(subject: Subject) -> String {
    match subject {
        Subject::Labels | Subject::NodeAffinity => value(),
        Subject::Annotations => "[^(),=]*".to_owned(),
        Subject::Conditions => any_case(&["True", "False", "Unknown"]),
    }
}

pub fn requirement(subject: Subject) -> String {
    let (key, value) = (selector_key(subject), selector_value(subject));
    let set = format!(r"\s+{}\s*\(\s*{value}\s*(?:,\s*{value}\s*)*\)", any_case(&["in", "notin"]));
    let comparison = if subject == Subject::NodeAffinity { r"|\s*[<>]\s*[0-9]+" } else { "" };
    format!(r"!\s*{key}|{key}(?:\s*(?:=|==|!=)\s*{value}|{set}{comparison})?")
}
