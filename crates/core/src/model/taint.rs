use std::fmt;

use super::messages::Plain;
use super::names::{self, cut};
use super::{Budget, Effect, Invalid, Unreadable, unreadable};
use crate::json::{Edit, Json};

/// A taint, or a pattern for taints. In a pattern, a missing value or effect matches any.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Taint<'a> {
    pub key: &'a str,
    pub value: Option<&'a str>,
    pub effect: Option<Effect<'a>>,
}

impl<'a> Taint<'a> {
    /// Splits `key[=value][:Effect]` without validating it. An effect that Kubernetes does not have becomes `Unknown`.
    pub(super) fn split(text: &'a str) -> Self {
        let (rest, effect) =
            cut(text, b':').map_or((text, None), |(rest, effect)| (rest, Some(Effect::parse_or_unknown(effect))));
        let (key, value) = cut(rest, b'=').map_or((rest, None), |(key, value)| (key, Some(value)));
        Self { key, value, effect }
    }

    pub fn parse(text: &'a str) -> Result<Self, Invalid> {
        Self::split(text).checked()
    }

    /// Refuses a taint that the API server would refuse.
    pub fn checked(self) -> Result<Self, Invalid> {
        let value = names::check_value(self.value.unwrap_or_default());
        Invalid::all([names::check_key(self.key).err(), value.err(), self.effect.and_then(Effect::fault)])
            .map(|()| self)
    }

    /// An entry of a Node's `spec.taints`.
    pub(crate) fn read(entry: Json<'a>) -> Result<Self, Unreadable> {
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

    /// Whether one of `wanted` is among `present`.
    pub(crate) fn any_named<'t>(
        wanted: &[Self],
        mut present: impl ExactSizeIterator<Item = &'t Self>,
        budget: &Budget,
    ) -> Result<bool, Unreadable>
    where
        'a: 't,
    {
        budget.spend_each(present.len(), wanted.iter().map(Self::cost).sum::<usize>() + 1)?;
        Ok(present.any(|taint| wanted.iter().any(|wanted| wanted.names(taint))))
    }

    /// The most budget steps that one comparison with this taint can take.
    pub(crate) fn cost(&self) -> usize {
        1 + self.key.len() / 4
    }

    /// This avoids k8s-openapi's `Taint`, which would link a date formatter for `timeAdded`.
    pub(crate) fn to_edit(self, time_added: Option<&'a str>) -> Edit<'a> {
        let (value, effect) = (self.value.filter(|value| !value.is_empty()), self.effect.map(Effect::as_str));
        let fields = [("key", Some(self.key)), ("value", value), ("effect", effect), ("timeAdded", time_added)];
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
