//! Names the entry of the settings that a change or a message comes from.

use std::fmt;

use super::Path;

/// The parts of the settings that act on an object, in the order in which they act.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    #[default]
    Rules,
    RemoveTaints,
    AddTaints,
    Gates,
    ExtendedResources,
    NamespaceAnnotations,
    AllowedTolerations,
    ReservedTaints,
    CustomResources,
}

impl Section {
    fn keys(self) -> [&'static str; 2] {
        match self {
            Self::Rules => ["pods", "rules"],
            Self::RemoveTaints => ["nodes", "removeTaints"],
            Self::AddTaints => ["nodes", "addTaints"],
            Self::Gates => ["nodes", "gates"],
            Self::ExtendedResources => ["pods", "extendedResources"],
            Self::NamespaceAnnotations => ["pods", "namespaceAnnotations"],
            Self::AllowedTolerations => ["pods", "allowedTolerations"],
            Self::ReservedTaints => ["pods", "reservedTaints"],
            Self::CustomResources => ["pods", "customResources"],
        }
    }
}

/// An entry of the settings. It prints as its name, or as its path if it has no name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source<'a> {
    pub section: Section,
    pub index: Option<usize>,
    pub name: Option<&'a str>,
}

impl Source<'_> {
    pub const fn whole(section: Section) -> Self {
        Self { section, index: None, name: None }
    }

    pub fn path(&self) -> Path {
        let [half, key] = self.section.keys();
        let section = Path::default().key(half).key(key);
        self.index.into_iter().fold(section, Path::index)
    }
}

impl fmt::Display for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name {
            Some(name) => f.write_str(name),
            None => self.path().fmt(f),
        }
    }
}
