use std::fmt;

use super::Unreadable;
use crate::json::Replacement;

/// More would not be read, and the API server truncates them.
const MOST_WARNINGS: usize = 20;

/// The parts of the settings that can change an object, in the order in which they act.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Rules,
    RemoveTaints,
    AddTaints,
    Gates,
    ExtendedResources,
    NamespaceAnnotations,
}

/// The entry of the settings behind a change. It prints as its name or, lacking one, as its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source<'a> {
    pub section: Section,
    pub index: Option<usize>,
    pub name: Option<&'a str>,
}

impl Source<'_> {
    pub const fn whole(section: Section) -> Self {
        Self { section, index: None, name: None }
    }

    pub fn path(&self) -> String {
        Self { name: None, ..*self }.to_string()
    }
}

impl fmt::Display for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = self.name {
            return f.write_str(name);
        }
        f.write_str(match self.section {
            Section::Rules => "pods.rules",
            Section::RemoveTaints => "nodes.removeTaints",
            Section::AddTaints => "nodes.addTaints",
            Section::Gates => "nodes.gates",
            Section::ExtendedResources => "pods.extendedResources",
            Section::NamespaceAnnotations => "pods.namespaceAnnotations",
        })?;
        self.index.map_or(Ok(()), |index| write!(f, "[{index}]"))
    }
}

/// What to do with a request. The default accepts it unchanged.
#[derive(Default)]
pub struct Decision<'a> {
    pub replacements: Vec<Replacement<'a>>,
    pub applied: Vec<Source<'a>>,
    pub warnings: Vec<String>,
    /// The first reason to reject; it outranks the replacements.
    pub rejection: Option<String>,
}

impl Decision<'_> {
    pub fn unchanged_because(reason: impl fmt::Display) -> Self {
        Self { warnings: vec![format!("accepted unchanged: {reason}")], ..Self::default() }
    }

    pub fn unreadable(cause: &Unreadable) -> Self {
        Self::unchanged_because(format_args!("cannot read the request: {cause}"))
    }

    /// Takes the arguments unformatted, so that a warning past the limit costs nothing.
    pub fn warn(&mut self, warning: fmt::Arguments<'_>) {
        if self.warnings.len() < MOST_WARNINGS {
            let warning = warning.to_string();
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
    }

    pub fn reject(&mut self, reason: fmt::Arguments<'_>) {
        self.rejection.get_or_insert_with(|| reason.to_string());
    }
}
