//! Dry runs that show whether each entry of the settings acts, and whether the cluster accepts the result.

pub(crate) mod causes;
pub(crate) mod policy_server;
mod probe;
mod prober;

use std::fmt;

use policy_engines::probes::{Entry, Role};
pub(crate) use prober::{Prober, Subject};
use serde::Serialize;

/// The result of a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Shown,
    Refuted,
    NotChecked,
}

/// One dry-run write. It prints like `a Pod in shop`.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProbeResult {
    pub kind: String,
    pub namespace: String,
    /// The real object that the probe was made from; `None` if it was made up.
    pub made_from: Option<String>,
    #[serde(flatten)]
    pub finding: Finding,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub verdict: Verdict,
    /// Empty if the verdict is `Shown`.
    pub cause: String,
    /// The cluster admits the write without this installation, and refuses it with it.
    pub does_harm: bool,
}

impl Finding {
    fn shown() -> Self {
        Self { verdict: Verdict::Shown, cause: String::new(), does_harm: false }
    }

    fn refuted(cause: impl Into<String>) -> Self {
        Self { verdict: Verdict::Refuted, cause: cause.into(), does_harm: false }
    }

    fn harm(cause: String) -> Self {
        Self { does_harm: true, ..Self::refuted(cause) }
    }

    fn not_checked(cause: impl Into<String>) -> Self {
        Self { verdict: Verdict::NotChecked, cause: cause.into(), does_harm: false }
    }
}

impl fmt::Display for ProbeResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a {}", self.kind)?;
        if self.namespace.is_empty() { Ok(()) } else { write!(f, " in {}", self.namespace) }
    }
}

/// What the probes of one entry of the settings have shown.
#[derive(Clone, Debug, Serialize)]
pub struct EntryProof {
    /// Such as `rule spot`.
    pub entry: String,
    pub role: Role,
    #[serde(flatten)]
    pub finding: Finding,
    pub probes: Vec<ProbeResult>,
}

impl EntryProof {
    fn new(entry: &Entry, mut probes: Vec<ProbeResult>) -> Self {
        let finding = conclude(&probes, entry.synthetic.as_ref().err());
        if finding.verdict == Verdict::Shown {
            // If the cluster refuses a made-up object, that says nothing about real objects.
            probes.retain(|it| it.made_from.is_some() || it.finding.verdict == Verdict::Shown);
        }
        Self { entry: entry.to_string(), role: entry.role, finding, probes }
    }
}

/// Combines the findings of an entry's probes. What matters is that Pods are created, so if any Pod was tried, a
/// DaemonSet that passes is not enough.
fn conclude(probes: &[ProbeResult], why_none: Option<&String>) -> Finding {
    let refuted = probes.iter().map(|it| &it.finding).filter(|it| it.verdict == Verdict::Refuted);
    if let Some(worst) = refuted.min_by_key(|it| !it.does_harm) {
        return worst.clone();
    }
    let has_pods = probes.iter().any(|it| it.kind == "Pod");
    let deciding = probes.iter().filter(|it| it.kind == "Pod" || !has_pods);
    let best = deciding.min_by_key(|it| (it.finding.verdict != Verdict::Shown, it.made_from.is_none()));
    best.map_or_else(|| Finding::not_checked(why_none.cloned().unwrap_or_default()), |it| it.finding.clone())
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
pub struct Proof(pub Vec<EntryProof>);

impl Proof {
    pub fn with_verdict(&self, verdict: Verdict) -> impl Iterator<Item = &EntryProof> {
        self.0.iter().filter(move |it| it.finding.verdict == verdict)
    }

    pub fn count(&self, verdict: Verdict) -> usize {
        self.with_verdict(verdict).count()
    }

    pub fn is_complete(&self) -> bool {
        !self.0.is_empty() && self.count(Verdict::Shown) == self.0.len()
    }

    pub(crate) fn trials(&self) -> impl Iterator<Item = (&EntryProof, &ProbeResult)> {
        self.0.iter().flat_map(|entry| entry.probes.iter().map(move |trial| (entry, trial)))
    }

    /// Describes the first probe that the cluster refuses because of the installation.
    pub(crate) fn harm(&self) -> Option<String> {
        let (EntryProof { entry, .. }, trial) = self.trials().find(|(_, it)| it.finding.does_harm)?;
        let like = trial.made_from.as_ref().map(|real| format!(", made from {real}")).unwrap_or_default();
        Some(format!("the cluster refuses {trial}{like}, after {entry} has changed it: {}", trial.finding.cause))
    }
}

#[cfg(test)]
mod tests {
    use Verdict::{NotChecked, Refuted, Shown};

    use super::*;

    #[test]
    fn an_entry_is_shown_only_by_the_outcome_that_counts() {
        let cases: [(&[(&str, Verdict)], Verdict); 6] = [
            (&[], NotChecked),
            (&[("Node", Shown)], Shown),
            (&[("DaemonSet", Shown)], Shown),
            (&[("Pod", NotChecked), ("Pod", Shown)], Shown),
            (&[("Pod", NotChecked), ("DaemonSet", Shown)], NotChecked),
            (&[("Pod", Shown), ("DaemonSet", Refuted)], Refuted),
        ];
        for (probes, expected) in cases {
            let trial = |&(kind, verdict): &(&str, Verdict)| {
                let finding = Finding { verdict, ..Finding::shown() };
                ProbeResult { kind: kind.into(), namespace: String::new(), made_from: None, finding }
            };
            assert_eq!(conclude(&probes.iter().map(trial).collect::<Vec<_>>(), None).verdict, expected, "{probes:?}");
        }
    }
}
