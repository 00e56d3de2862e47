//! The value of an installation's `HELD_BY` annotation: what each of its gates has put on the node.
//!
//! The entries are comma-separated, such as `mig holds,mig taint example.com/mig:NoSchedule,mig label mig=no`.

use std::fmt;

use super::names::cut;
use super::{Taint, marks};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry<'a> {
    pub gate: &'a str,
    pub fact: Fact<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fact<'a> {
    /// The gate matches the node and does not hold it. This tells an old gate from one that is new or was renamed.
    Open,
    Holds,
    /// The taint has no value here.
    Taint(Taint<'a>),
    Label(&'a str, &'a str),
    Cordon,
}

/// Skips what is not an entry.
pub fn entries(mark: Option<&str>) -> impl Iterator<Item = Entry<'_>> {
    marks::names_in(mark).filter_map(|text| {
        let (gate, rest) = cut(text, b' ')?;
        let fact = match cut(rest, b' ').unwrap_or((rest, "")) {
            ("open", "") => Fact::Open,
            ("holds", "") => Fact::Holds,
            ("cordon", "") => Fact::Cordon,
            ("taint", taint) => Fact::Taint(Taint::parse(taint).ok().filter(|taint| taint.effect.is_some())?),
            ("label", label) => cut(label, b'=').map(|(key, value)| Fact::Label(key, value))?,
            _ => return None,
        };
        Some(Entry { gate, fact })
    })
}

pub fn to_text(entries: &[Entry<'_>]) -> String {
    entries.iter().map(Entry::to_string).collect::<Vec<_>>().join(",")
}

impl fmt::Display for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gate = self.gate;
        match self.fact {
            Fact::Open => write!(f, "{gate} open"),
            Fact::Holds => write!(f, "{gate} holds"),
            Fact::Cordon => write!(f, "{gate} cordon"),
            Fact::Label(key, value) => write!(f, "{gate} label {key}={value}"),
            Fact::Taint(Taint { key, effect, .. }) => {
                write!(f, "{gate} taint {key}:{}", effect.map_or("", super::Effect::as_str))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_written_as_they_are_read() {
        let mark = "a cordon,a holds,a label example.com/a=,a taint example.com/a:NoSchedule,b open";
        assert_eq!(to_text(&Vec::from_iter(entries(Some(mark)))), mark);
        assert_eq!(entries(Some("a,a taint b,a taint :NoSchedule,a label b,a holds b,a sings")).count(), 0);
    }
}
