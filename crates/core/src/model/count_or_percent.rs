use std::fmt;
use std::str::FromStr;

/// A number of nodes or Pods, written as a count or as a percentage, like a DaemonSet's `maxUnavailable`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CountOrPercent {
    Count(usize),
    Percent(u8),
}

impl CountOrPercent {
    /// A percentage is rounded up, as Kubernetes rounds it.
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => total.saturating_mul(percent.into()).div_ceil(100),
        }
    }
}

impl FromStr for CountOrPercent {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let limit = match text.strip_suffix('%') {
            Some(number) => number.parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
            None => text.parse().ok().map(Self::Count),
        };
        limit.ok_or("write a whole number such as 5, or a percentage up to 100 such as 20%")
    }
}

impl fmt::Display for CountOrPercent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => count.fmt(f),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_is_rounded_up() {
        for (text, nodes, limit) in [("3", 30, 3), ("10%", 30, 3), ("10%", 31, 4), ("10%", 1, 1), ("0%", 9, 0)] {
            assert_eq!(text.parse::<CountOrPercent>().map(|it| it.of(nodes)), Ok(limit), "{text} of {nodes}");
        }
        for text in ["", "%", "-1", "101%", "0.5", "ten", "10 %"] {
            assert!(text.parse::<CountOrPercent>().is_err(), "{text}");
        }
    }
}
