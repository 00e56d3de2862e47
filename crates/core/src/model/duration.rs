use std::fmt;

use super::Invalid;
use super::messages::Quoted;

const UNITS: [(u8, i64); 3] = [(b'h', 3600), (b'm', 60), (b's', 1)];

/// A length of time, written as `90s`, `10m` or `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Duration {
    pub seconds: i64,
}

impl Duration {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let seconds = match text.strip_prefix('-') {
            Some(rest) => total(rest).map(|seconds| -seconds),
            None => total(text),
        };
        let seconds = seconds.and_then(|seconds| i64::try_from(seconds).ok());
        seconds.map(|seconds| Self { seconds }).ok_or_else(|| {
            Invalid::new(format_args!("{} is not a duration", Quoted(text)), "write it like 90s, 10m or 1h30m")
        })
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = UNITS.into_iter().find(|(_, length)| self.seconds % length == 0);
        let (unit, length) = whole.unwrap_or((b's', 1));
        write!(f, "{}{}", self.seconds / length, char::from(unit))
    }
}

fn total(text: &str) -> Option<i128> {
    let (mut rest, mut seconds) = (text, 0);
    for (unit, length) in UNITS {
        if let Some((count, after)) = super::names::cut(rest, unit) {
            let count: u64 = count.parse().ok().filter(|_| !count.starts_with('+'))?;
            (rest, seconds) = (after, seconds + i128::from(count) * i128::from(length));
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
            assert_eq!(Duration::parse(text), Ok(Duration { seconds }));
            assert_eq!(Duration::parse(&Duration { seconds }.to_string()), Ok(Duration { seconds }));
        }
        for text in ["", "-", "10", "m", "1.5h", "1d", "5ms", "1m1h", "1h 5m", "+5s", "9223372036854775807h"] {
            assert!(Duration::parse(text).is_err(), "{text}");
        }
    }
}
