use std::fmt::{self, Display};

/// One mistake in the user's input, and how to fix it.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub message: String,
    pub help: String,
}

/// Why a text or a value is refused: one fault, or several.
#[derive(Clone, Debug, PartialEq)]
pub struct Invalid(pub Vec<Fault>);

impl Invalid {
    #[cold]
    pub(crate) fn new(message: impl Display, help: impl Display) -> Self {
        Self(vec![Fault { message: message.to_string(), help: help.to_string() }])
    }

    /// Collects the faults of several checks, so that the user can fix them all at once.
    pub(crate) fn all<const N: usize>(checks: [Option<Self>; N]) -> Result<(), Self> {
        let mut faults = Vec::new();
        for mut invalid in checks.into_iter().flatten() {
            faults.append(&mut invalid.0);
        }
        if faults.is_empty() { Ok(()) } else { Err(Self(faults)) }
    }
}

impl Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(|Fault { message, help }| format!("{message}: {help}")).collect();
        f.write_str(&lines.join("; "))
    }
}

impl std::error::Error for Invalid {}
