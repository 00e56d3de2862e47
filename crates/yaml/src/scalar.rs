//! What an unquoted scalar means in YAML 1.1, as kubectl's reader has it.

use serde_json::{Number, Value};

/// `Err` for `.inf` and `.nan`, which JSON cannot hold.
pub(crate) fn resolve(text: &str) -> Result<Value, String> {
    Ok(resolve_unless_text(text)?.unwrap_or_else(|| text.into()))
}

#[inline]
pub(crate) fn is_text(text: &str) -> bool {
    match text.as_bytes() {
        // No other word starts with one of these letters, or is so long.
        [b'a'..=b'e' | b'g'..=b'm' | b'p'..=b's' | b'u'..=b'x', ..] | [b'A'..=b'z', _, _, _, _, _, ..] => true,
        // A quantity, and a UID.
        [b'0'..=b'9', .., b'm' | b'i'] | [_, _, _, _, _, _, _, _, b'-', _, _, _, _, b'-', ..] => true,
        _ => matches!(resolve_unless_text(text), Ok(None)),
    }
}

pub(crate) fn resolve_unless_text(text: &str) -> Result<Option<Value>, String> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => Some(true.into()),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => Some(false.into()),
        _ if !text.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '+' | '-' | '.')) => None,
        _ if matches!(text.trim_start_matches(['+', '-']), ".inf" | ".Inf" | ".INF" | ".nan" | ".NaN" | ".NAN") => {
            return Err(format!("{text} is not a number that JSON can hold: put it in quotes"));
        }
        _ => number(&text.replace('_', "")).map(Value::Number),
    })
}

fn number(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (digits, radix) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (digits, 16),
        Some(("0o" | "0O", digits)) => (digits, 8),
        Some(("0b" | "0B", digits)) => (digits, 2),
        _ => (unsigned, if unsigned.starts_with('0') { 8 } else { 10 }),
    };
    let whole = i128::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with(['+', '-']));
    whole.and_then(|whole| Number::from_i128(if text.starts_with('-') { -whole } else { whole })).or_else(|| {
        let is_decimal = unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.');
        let float: f64 = text.parse().ok().filter(|_| is_decimal)?;
        // kubectl passes the value on as JSON, where 1.0 is written 1.
        if float.fract() == 0.0 && float.abs() < 1e15 { Some((float as i64).into()) } else { Number::from_f64(float) }
    })
}

/// A warning for a scalar whose value is not what it looks like.
pub(crate) fn surprise(text: &str, value: &Value) -> Option<String> {
    let surprises = match value {
        Value::Bool(flag) => !text.eq_ignore_ascii_case(&flag.to_string()),
        Value::Number(number) => !number.is_f64() && number.to_string() != text,
        _ => false,
    };
    surprises.then(|| format!("kubectl reads {text} as {value}; if you mean the text, write \"{text}\""))
}
