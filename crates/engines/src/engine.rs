//! The engines that can run the settings.

use std::fmt;
use std::str::FromStr;

/// The first minor version of Kubernetes with MutatingAdmissionPolicy in beta.
pub const OLDEST_KUBE_MINOR: u32 = 34;
/// The first minor version of Kubernetes in which MutatingAdmissionPolicy is `v1`.
pub const STABLE_KUBE_MINOR: u32 = 36;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Engine {
    Kubewarden,
    Native,
    Kyverno,
}

impl Engine {
    pub const ALL: [Self; 3] = [Self::Kubewarden, Self::Native, Self::Kyverno];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Kubewarden => "kubewarden",
            Self::Native => "native",
            Self::Kyverno => "kyverno",
        }
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl FromStr for Engine {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::ALL.into_iter().find(|engine| engine.as_str() == text).ok_or("use kubewarden, native or kyverno")
    }
}
