//! Regular expressions for JSONPaths. They follow `policy_core`'s parser, except inside a filter within a filter.

use serde_json::{Value, json};

use super::build::{refuse, require, text_with};

/// Accepts every character outside ASCII, because Go and JavaScript have no common way to write "a letter".
const WORD: &str = r"(?:[-\w/]|[^\x00-\x7f])+";
const KEY: &str = r#"(?:'[^'\\]*'|"[^"'\\]*")"#;
/// A quote after a backslash does not end the text.
const TEXT: &str = r#"(?:'(?:[^'\\]|\\+[^\\])*'|"(?:[^"\\]|\\+[^\\])*")"#;
const INDEX: &str = "-?0*[0-9]{1,10}";
const MAX_NESTING: usize = 8;

pub fn any() -> String {
    let bound = format!(" *(?:{INDEX} *)?");
    let several = format!(r"{KEY}(?:\s*,\s*{KEY})+|{INDEX}(?: *, *{INDEX})+|{bound}:{bound}(?:: *(?:0*[1-9][0-9]*)?)?");
    format!(r"\$(?:{}|\.?\[\s*(?:{several})\s*\])*", single_step(&condition()))
}

/// A path of keys and `*`.
pub fn of_keys() -> String {
    format!(r"\$(?:\.(?:\*|{WORD})|\.?\[\s*(?:\*|{KEY})\s*\])*")
}

/// What a pattern for the steps cannot count.
pub fn refusals() -> Vec<Value> {
    let outside_text = |also: &str| format!(r#"(?:[^'"{also}]|{TEXT})"#);
    let flat = outside_text("()");
    let balanced = (0..MAX_NESTING).fold(format!("{flat}*"), |inner, _| format!(r"(?:{flat}|\({inner}\))*"));
    let descents = format!(r"^(?:{}*\.\.){{3}}", outside_text(""));
    vec![
        require(json!({"pattern": format!("^{balanced}$")}), "a JSONPath that closes each parenthesis and quote"),
        refuse(text_with(&descents), "a JSONPath with .. at most twice"),
        refuse(text_with(r"\S[\s\S]{1000}[\s\S]{23,}\S"), "a JSONPath of at most 1024 characters"),
    ]
}

/// A step that names one key or index, `*`, or a filter with this condition. Only such a step can follow `..`.
fn single_step(condition: &str) -> String {
    let choice = format!(r"\*|{KEY}|0*[0-9]{{1,10}}|\?\s*\({condition}\)");
    format!(r"\.\.?(?:\*|{WORD})|\.{{0,2}}\[\s*(?:{choice})\s*\]|\.?\[\s*{INDEX}\s*\]|\.\.\[\s*-0+\s*\]")
}

fn condition() -> String {
    let field = format!("@(?:{})*", single_step(r"[\s\S]*"));
    let number = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?";
    let literal = format!("(?:{TEXT}|{number}|{})", super::grammar::any_case(&["true", "false"]));
    let compares = r"\s*(?:[=!]=|[<>]=?)\s*";
    let test = format!(r"[\s(]*(?:{field}(?:{compares}(?:{field}|{literal}))?|{literal}{compares}{field})[\s)]*");
    format!(r"{test}(?:(?:&&|\|\|){test})*")
}
