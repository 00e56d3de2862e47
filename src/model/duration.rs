//! Durations as `90s`, `10m` or `1h30m`.

use super::wording::Quoted;

pub fn parse_seconds(text: &str) -> Result<i64, String> {
    let seconds = match text.strip_prefix('-') {
        Some(rest) => total(rest).map(|seconds| -seconds),
        None => total(text),
    };
    seconds
        .and_then(|seconds| i64::try_from(seconds).ok())
        .ok_or_else(|| format!("{} is not a duration: write it like 90s, 10m or 1h30m", Quoted(text)))
}

fn total(text: &str) -> Option<i128> {
    let (mut rest, mut seconds) = (text, 0);
    for (unit, length) in [(b'h', 3600), (b'm', 60), (b's', 1)] {
        if let Some((count, after)) = super::names::cut(rest, unit) {
            let count: u64 = count.parse().ok().filter(|_| !count.starts_with('+'))?;
            (rest, seconds) = (after, seconds + i128::from(count) * length);
        }
    }
    (rest.is_empty() && !text.is_empty()).then_some(seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_add_up() {
        for (text, seconds) in [("90s", 90), ("10m", 600), ("1h30m", 5400), ("1h1m1s", 3661), ("-5s", -5)] {
            assert_eq!(parse_seconds(text), Ok(seconds));
        }
        for text in ["", "-", "10", "m", "1.5h", "1d", "5ms", "1m1h", "1h 5m", "+5s", "9223372036854775807h"] {
            assert!(parse_seconds(text).is_err(), "{text}");
        }
    }
}
