use std::collections::BTreeSet;
use std::fmt;

use crate::json::{self, Json, Replacement};
use crate::model::{Taint, Toleration, Unreadable};
use crate::settings::Source;

/// Nobody would read more warnings than this, and the API server truncates them.
const MAX_WARNINGS: usize = 20;
/// Spare capacity for typical additions, so that the object is copied only once.
const SPARE_BYTES: usize = 1024;

/// One part of a change to an object, with the entry of the settings behind it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change<'a> {
    pub source: Source<'a>,
    pub action: Action<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action<'a> {
    AddToleration(Toleration<'a>),
    RemoveToleration(Toleration<'a>),
    SetNodeSelector {
        key: &'a str,
        value: &'a str,
    },
    RequireNodes,
    PreferNodes,
    AddTaint(Taint<'a>),
    RemoveTaint(Taint<'a>),
    /// A gate records a taint that the node already has as its own.
    StampTaint(Taint<'a>),
    Cordon,
    Uncordon,
    /// One of a gate's labels is set or, for `None`, removed.
    SetLabel {
        key: &'a str,
        value: Option<&'a str>,
    },
    SetMarks,
    /// A gate removes its name from `released-by`.
    EndRelease,
    /// The TTL annotation is removed. The controller manager restores it with an update, in which the policy may change
    /// the taints or the cordon.
    Wake,
}

/// What to do with a request. The default accepts it unchanged.
#[derive(Default)]
pub struct Decision<'a> {
    /// The changes, in the order in which they were made.
    pub changes: Vec<Change<'a>>,
    pub warnings: Vec<String>,
    /// The first reason to reject. A rejected object is not changed.
    pub rejection: Option<String>,
    object: Option<Json<'a>>,
    pub(crate) replacements: Vec<Replacement<'a>>,
}

impl<'a> Decision<'a> {
    pub(crate) fn about(object: Json<'a>) -> Self {
        Self { object: Some(object), ..Self::default() }
    }

    pub fn unchanged_because(reason: impl fmt::Display) -> Self {
        Self { warnings: vec![format!("accepted unchanged: {reason}")], ..Self::default() }
    }

    pub fn unreadable(cause: &Unreadable) -> Self {
        Self::unchanged_because(format_args!("cannot read the request: {cause}"))
    }

    pub fn changes_object(&self) -> bool {
        self.rejection.is_none() && !self.replacements.is_empty()
    }

    /// The object's JSON with the changes made, if there are any. All other text is copied as it was.
    pub fn changed_object(&self) -> Option<String> {
        self.changes_object().then(|| {
            let mut text = String::new();
            self.write_object(&mut text);
            text
        })
    }

    /// Appends the text of [`Self::changed_object`] to `out`.
    pub fn write_object(&self, out: &mut String) {
        if let Some(object) = self.object {
            out.reserve(object.raw().len() + SPARE_BYTES);
            json::splice(out, object, &self.replacements);
        }
    }

    /// The audit annotation: the rules and gates behind the changes, in the order of the settings.
    pub fn applied(&self) -> String {
        let mut sources = BTreeSet::new();
        sources.extend(self.changes.iter().map(|change| change.source));
        // A rule and a gate may share a name.
        let mut seen = BTreeSet::new();
        let distinct = sources.iter().filter(|source| source.name.is_none_or(|name| seen.insert(name)));
        distinct.map(Source::to_string).collect::<Vec<_>>().join(",")
    }

    /// Takes the arguments unformatted, so that a warning past the limit costs nothing.
    pub(crate) fn warn(&mut self, warning: fmt::Arguments<'_>) {
        if self.warnings.len() < MAX_WARNINGS {
            let warning = warning.to_string();
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
    }

    pub(crate) fn reject(&mut self, reason: fmt::Arguments<'_>) {
        self.rejection.get_or_insert_with(|| reason.to_string());
    }
}
