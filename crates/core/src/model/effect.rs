use super::Invalid;
use super::messages::parse_choice;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect<'a> {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
    /// An effect found on an object, perhaps from a later Kubernetes. Valid settings never have this variant.
    Unknown(&'a str),
}

impl<'a> Effect<'a> {
    pub const KNOWN: [Effect<'static>; 3] = [Effect::NoSchedule, Effect::PreferNoSchedule, Effect::NoExecute];

    /// An effect as people type it, in any letter case.
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        parse_choice(text, "an effect", &Self::KNOWN, Effect::as_str)
    }

    /// Like `parse`, but keeps an unknown word as `Unknown`, so that it is reported together with the other faults.
    pub(crate) fn parse_or_unknown(text: &'a str) -> Self {
        Self::parse(text).unwrap_or(Self::Unknown(text))
    }

    pub(crate) fn fault(self) -> Option<Invalid> {
        let Self::Unknown(text) = self else { return None };
        Self::parse(text).err()
    }

    /// Reads the exact spelling that an API object uses. An empty string gives `None`.
    pub fn from_wire(text: &'a str) -> Option<Self> {
        let known = Self::KNOWN.into_iter().find(|effect| effect.as_str() == text);
        (!text.is_empty()).then(|| known.unwrap_or(Self::Unknown(text)))
    }

    pub fn as_str(self) -> &'a str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
            Self::Unknown(text) => text,
        }
    }
}
