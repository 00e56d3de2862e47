use std::fmt;

use super::names::{self, cut};
use super::wording::Plain;
use super::{Effect, Unreadable, unreadable};
use crate::json::{Edit, Json};

/// A taint, or a pattern for taints: what is left out stands for any.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Taint<'a> {
    pub key: &'a str,
    pub value: Option<&'a str>,
    pub effect: Option<Effect<'a>>,
}

impl<'a> Taint<'a> {
    /// Splits `key[=value][:Effect]`, checking only the effect.
    pub(super) fn split(text: &'a str) -> Result<Self, String> {
        let (rest, effect) = match cut(text, b':') {
            Some((rest, effect)) => (rest, Some(Effect::parse(effect)?)),
            None => (text, None),
        };
        let (key, value) = cut(rest, b'=').map_or((rest, None), |(key, value)| (key, Some(value)));
        Ok(Self { key, value, effect })
    }

    pub fn parse(text: &'a str) -> Result<Self, String> {
        Self::split(text)?.checked()
    }

    pub fn checked(self) -> Result<Self, String> {
        names::check_key(self.key)?;
        names::check_value(self.value.unwrap_or_default())?;
        Ok(self)
    }

    /// An entry of a Node's `spec.taints`.
    pub fn read(entry: Json<'a>) -> Result<Self, Unreadable> {
        let [key, value, effect] = entry.pick(["key", "value", "effect"]);
        Ok(Self {
            key: unreadable::text(key, "key")?,
            value: Some(unreadable::text(value, "value")?),
            effect: Effect::from_wire(unreadable::text(effect, "effect")?),
        })
    }

    /// Whether `other` is this taint. Identity is key and effect, never the value.
    pub fn names(&self, other: &Taint<'_>) -> bool {
        self.key == other.key && self.effect.is_none_or(|effect| Some(effect) == other.effect)
    }

    /// The steps that one comparison with this taint can take.
    pub fn cost(&self) -> usize {
        1 + self.key.len() / 4
    }

    /// Written by hand: k8s-openapi's `Taint` would link a date formatter for `timeAdded`.
    pub fn to_edit(self) -> Edit<'a> {
        let value = self.value.filter(|value| !value.is_empty());
        let fields = [("key", Some(self.key)), ("value", value), ("effect", self.effect.map(Effect::as_str))];
        Edit::object(None, fields.map(|(name, text)| (name, text.map(Edit::String))))
    }
}

impl fmt::Display for Taint<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Plain(self.key).fmt(f)?;
        if let Some(value) = self.value {
            write!(f, "={}", Plain(value))?;
        }
        self.effect.map_or(Ok(()), |effect| write!(f, ":{}", Plain(effect.as_str())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identity_ignores_the_value() {
        let taint = |text| Taint::parse(text).unwrap();
        assert!(taint("a=1:NoSchedule").names(&taint("a=2:noschedule")));
        assert!(taint("a").names(&taint("a:NoExecute")));
        assert!(!taint("a:NoSchedule").names(&taint("a:NoExecute")));
    }

    #[test]
    fn malformed_text_is_refused() {
        for text in ["", ":NoSchedule", "a:", "a=b=c:NoSchedule", "a:NoSchedule:NoExecute", "a b:NoSchedule"] {
            assert!(Taint::parse(text).is_err(), "{text}");
        }
    }
}
