//! YAML in kubectl's layout. A string is left unquoted only where YAML 1.1 reads it back as that string.

use std::fmt::Write;

use serde_json::Value;

use crate::scalar;

pub fn to_yaml(value: &Value) -> String {
    let mut out = String::new();
    write_value(&mut out, value, 0, false);
    out
}

/// Like `to_yaml`, but writes a short list of scalars on one line.
pub fn to_compact_yaml(value: &Value) -> String {
    let mut out = String::new();
    write_value(&mut out, value, 0, true);
    out
}

fn is_short_list(value: &Value) -> bool {
    const MAX_COLUMNS: usize = 80;
    let is_scalar = |item: &Value| !item.is_object() && !item.is_array();
    value.as_array().is_some_and(|items| items.iter().all(is_scalar)) && to_flow(value).len() <= MAX_COLUMNS
}

/// Writes the value on one line, in flow style.
pub fn to_flow(value: &Value) -> String {
    let text = |text: &str| {
        let mut out = String::new();
        // YAML readers disagree about a colon in an unquoted scalar in flow style.
        if text.contains(':') {
            write_quoted(&mut out, text)
        } else {
            write_string(&mut out, text)
        }
        out
    };
    match value {
        Value::Object(members) => {
            let members: Vec<_> =
                members.iter().map(|(key, member)| format!("{}: {}", text(key), to_flow(member))).collect();
            format!("{{{}}}", members.join(", "))
        }
        Value::Array(items) => format!("[{}]", items.iter().map(to_flow).collect::<Vec<_>>().join(", ")),
        Value::String(string) => text(string),
        _ => value.to_string(),
    }
}

/// Appends the value to `out`. If the value takes several lines, `out` must end at column `indent`.
fn write_value(out: &mut String, value: &Value, indent: usize, is_compact: bool) {
    match value {
        _ if is_compact && is_short_list(value) => out.extend([&to_flow(value), "\n"]),
        Value::Object(members) if !members.is_empty() => {
            for (index, (key, member)) in members.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                write_string(out, key);
                out.push(':');
                let below = match member {
                    _ if is_compact && is_short_list(member) => None,
                    Value::Object(members) if !members.is_empty() => Some(indent + 2),
                    Value::Array(items) if !items.is_empty() => Some(indent),
                    _ => None,
                };
                out.push(if below.is_some() { '\n' } else { ' ' });
                pad(out, below.unwrap_or_default());
                write_value(out, member, below.unwrap_or(indent + 2), is_compact);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                out.push_str("- ");
                write_value(out, item, indent + 2, is_compact);
            }
        }
        Value::String(text) if indent > 0 && fits_a_block(text) => {
            out.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
            for line in text.lines() {
                pad(out, if line.is_empty() { 0 } else { indent });
                out.extend([line, "\n"]);
            }
        }
        Value::String(text) => {
            write_string(out, text);
            out.push('\n');
        }
        _ => out.extend([&value.to_string(), "\n"]),
    }
}

fn pad(out: &mut String, columns: usize) {
    out.extend(std::iter::repeat_n(' ', columns));
}

fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Whether to write a block scalar, which keeps scripts readable. Text that needs an indentation or "keep" indicator is
/// quoted instead.
fn fits_a_block(text: &str) -> bool {
    text.trim_end_matches('\n').contains('\n')
        && !text.starts_with([' ', '\n'])
        && !text.ends_with("\n\n")
        && text.lines().all(|line| !line.ends_with(' '))
        && !text.contains(|character| character != '\n' && is_unprintable(character))
}

fn write_string(out: &mut String, text: &str) {
    if can_be_plain(text) { out.push_str(text) } else { write_quoted(out, text) }
}

fn write_quoted(out: &mut String, text: &str) {
    out.push('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => out.extend(['\\', character]),
            '\n' => out.push_str("\\n"),
            _ if is_unprintable(character) => drop(write!(out, "\\u{:04x}", u32::from(character))),
            _ => out.push(character),
        }
    }
    out.push('"');
}

fn can_be_plain(text: &str) -> bool {
    // Other readers take 2026-01-31 for a date and 1:30 for a number.
    let may_be_a_time = text.starts_with(|c: char| c.is_ascii_digit()) && text.contains(['-', ':']);
    let is_flag = text.trim_start_matches('-').starts_with(|c: char| c.is_ascii_alphabetic());
    (is_flag || text.starts_with(|c: char| c.is_ascii_digit() || c == '/'))
        && !text.starts_with("---")
        && !may_be_a_time
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=@+ ".contains(c))
        && !text.ends_with([':', ' '])
        && !text.contains(": ")
        && scalar::resolve(text).is_ok_and(|value| value.is_string())
}
