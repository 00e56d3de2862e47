//! Parses RFC 3339 times. jiff's parser would work, but its error messages alone are a quarter of the Wasm module.

/// Seconds since the Unix epoch for `2026-01-31T09:30:00Z`, also with a fraction or an offset.
pub fn parse_seconds(text: &str) -> Option<i64> {
    let (stamp, rest) = text.split_at_checked("2026-01-31T09:30:00".len())?;
    let [year, month, day, hour, minute, second] = numbers(stamp, "dddd-dd-ddTdd:dd:dd")?;
    let zone =
        rest.strip_prefix('.').map_or(rest, |fraction| fraction.trim_start_matches(|c: char| c.is_ascii_digit()));
    let offset = |clock| numbers(clock, "dd:dd").map(|[hours, minutes]| hours * 3600 + minutes * 60);
    let offset = match zone.split_at_checked(1)? {
        ("Z", "") => 0,
        ("+", clock) => offset(clock)?,
        ("-", clock) => -offset(clock)?,
        _ => return None,
    };
    let valid = (1..=12).contains(&month) && (1..=31).contains(&day) && hour < 24 && minute < 60 && second <= 60;
    valid.then(|| (days(year, month, day) - days(1970, 1, 1)) * 86_400 + hour * 3600 + minute * 60 + second - offset)
}

/// The runs of digits in `text`, which must look like `shape`, where `d` is a digit.
fn numbers<const N: usize>(text: &str, shape: &str) -> Option<[i64; N]> {
    let (mut numbers, mut at) = ([0; N], 0);
    for (byte, expected) in text.bytes().zip(shape.bytes()) {
        if expected == b'd' {
            let number = numbers.get_mut(at)?;
            *number = *number * 10 + i64::from(char::from(byte).to_digit(10)?);
        } else {
            at += (byte == expected).then_some(1)?;
        }
    }
    (text.len() == shape.len()).then_some(numbers)
}

/// Days from a fixed start. Counting years from March puts the leap day last.
fn days(year: i64, month: i64, day: i64) -> i64 {
    let (year, month) = if month < 3 { (year - 1, month + 9) } else { (year, month - 3) };
    year * 365 + year / 4 - year / 100 + year / 400 + (month * 153 + 2) / 5 + day
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;

    use super::*;

    #[test]
    fn agrees_with_jiff() {
        for seconds in (0..40_000_000_000).step_by(1_234_567) {
            let text = Timestamp::from_second(seconds).unwrap().to_string();
            assert_eq!(parse_seconds(&text), Some(seconds), "{text}");
        }
        for text in ["2024-02-29T23:59:59.123456Z", "2026-01-01T00:00:00+05:30", "2026-01-01T00:00:00.5-08:00"] {
            assert_eq!(parse_seconds(text), Some(text.parse::<Timestamp>().unwrap().as_second()), "{text}");
        }
    }

    #[test]
    fn anything_else_is_not_a_time() {
        for text in [
            "",
            "yesterday",
            "2026-01-01T00:00:00",
            "2026-13-01T00:00:00Z",
            "2026-01-01T00:00:00+1",
            "2026/01/01T00:00:00Z",
        ] {
            assert_eq!(parse_seconds(text), None, "{text}");
        }
    }
}
