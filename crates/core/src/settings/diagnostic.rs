use std::fmt::{self, Display};

use crate::model::messages::Plain;

/// An error in the settings, or a warning about them. It prints as `path: message: help`.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub path: Path,
    pub message: String,
    /// How to fix the problem.
    pub help: String,
    /// The path of the earlier entry, if two entries clash.
    pub clashes_with: Option<Path>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
}

impl Diagnostic {
    pub fn error(path: Path, message: &dyn Display, help: &dyn Display) -> Self {
        let (message, help) = (message.to_string(), help.to_string());
        Self { severity: Severity::Error, path, message, help, clashes_with: None }
    }

    pub fn warning(path: Path, message: &dyn Display, help: &dyn Display) -> Self {
        Self { severity: Severity::Warning, ..Self::error(path, message, help) }
    }
}

impl Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}", self.path, self.message, self.help)
    }
}

impl Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Error => "error",
            Self::Warning => "warning",
        })
    }
}

/// A place in the settings. It prints as `pods.rules[1].tolerations[0]`, and the top as `settings`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Path(pub Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Key(String),
    /// A single item that is written instead of a list has index 0.
    Index(usize),
}

impl Path {
    #[must_use]
    pub fn key(mut self, key: &str) -> Self {
        self.0.push(Step::Key(key.to_owned()));
        self
    }

    #[must_use]
    pub fn index(mut self, index: usize) -> Self {
        self.0.push(Step::Index(index));
        self
    }
}

impl Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("settings");
        }
        self.0.iter().enumerate().try_for_each(|(depth, step)| match step {
            Step::Key(key) if depth == 0 => Plain(key).fmt(f),
            Step::Key(key) => write!(f, ".{}", Plain(key)),
            Step::Index(index) => write!(f, "[{index}]"),
        })
    }
}
