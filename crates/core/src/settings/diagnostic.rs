use std::fmt::{self, Display};

use crate::model::messages::Plain;

/// Something that is wrong with the settings, or that will hurt. It prints as `path: message: help`.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub path: Path,
    pub message: String,
    /// The way out.
    pub help: String,
    /// The earlier entry, where two clash.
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
    /// An item that stands alone in the place of a list has index 0.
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
