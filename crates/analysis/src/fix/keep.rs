//! The rule that keeps a workload on nodes that are about to be tainted.

use serde_json::{Value, json};

use super::{Fixer, NoFix};
use crate::scheduler::Placement;
use crate::successor::before_admission;
use crate::taints::is_temporary_taint;
use crate::templates::next_pod;
use crate::{NodeTaint, Object, QualifiedIdentity};

impl Fixer<'_> {
    /// Adds a rule to `settings`, and checks by simulation that it works. Returns the rule's name, or `None` if no new
    /// rule is needed.
    pub fn keep(
        &self,
        workload: &QualifiedIdentity,
        taints: &[&NodeTaint],
        settings: &mut Value,
    ) -> Result<Option<String>, NoFix> {
        if workload.is("", "Pod") || workload.is("batch", "Job") {
            return Err(NoFix::NoNextPod);
        }
        let stored = self.snapshot.get_qualified(workload);
        let is_its = |pod: &&Object| {
            pod.identity.namespace == workload.identity.namespace
                && self.snapshot.qualified_lineage(pod).contains(workload)
        };
        let next = match self.snapshot.of_core_kind("Pod").find(is_its) {
            Some(pod) => Some(before_admission(pod, self.snapshot)),
            None => stored.and_then(|it| next_pod(it, &it.value())),
        };
        // A DaemonSet chooses its nodes by its template.
        let subject = stored.filter(|_| workload.is("apps", "DaemonSet")).or(next.as_ref());
        let subject =
            subject.ok_or_else(|| NoFix::unreadable("neither a Pod of the workload nor its template was found"))?;

        let in_the_way = |placement: &Placement| -> Vec<&NodeTaint> {
            taints
                .iter()
                .copied()
                .filter(|it| placement.is_stopped_by(&it.as_taint()) || placement.is_evicted_by(&it.as_taint()))
                .collect()
        };
        let needed = in_the_way(&self.outcome(subject, settings)?.placement);
        if needed.is_empty() {
            return Ok(None);
        }
        if let Some(taint) = needed.iter().find(|taint| is_temporary_taint(&taint.key)) {
            return Err(NoFix::TemporaryTaint((*taint).clone()));
        }
        let tolerations: Vec<_> = needed.iter().map(ToString::to_string).collect();
        // An existing toleration with `tolerationSeconds` comes first and wins, unless the new toleration replaces it.
        for on_conflict in [None, Some("replace")] {
            let (mut fixed, body) = (settings.clone(), json!({"tolerations": tolerations, "onConflict": on_conflict}));
            let name = self.add_rule(&mut fixed, workload, &[subject], &body)?;
            if in_the_way(&self.outcome(subject, &fixed)?.placement).is_empty() {
                *settings = fixed;
                return Ok(Some(name));
            }
        }
        Err(NoFix::EarlierRule { node: "these nodes".to_owned() })
    }
}
