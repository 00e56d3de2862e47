use super::wording::{Quoted, suggestion};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect<'a> {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
    /// Found on an object, perhaps from a later Kubernetes. Settings never hold one.
    Unknown(&'a str),
}

impl<'a> Effect<'a> {
    const KNOWN: [Self; 3] = [Self::NoSchedule, Self::PreferNoSchedule, Self::NoExecute];

    /// An effect as people type it, in any letter case.
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::KNOWN.into_iter().find(|effect| effect.as_str().eq_ignore_ascii_case(text)).ok_or_else(|| {
            format!("{} is not an effect: {}", Quoted(text), suggestion(text, &Self::KNOWN.map(Self::as_str)))
        })
    }

    /// An effect as an object spells it.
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
