//! The rule that keeps a workload on nodes that are about to be tainted.

use std::collections::HashSet;

use serde_json::Value;

use super::rule::Body;
use super::{Fixer, NoFix, fence};
use crate::scheduler::{Node, Placement};
use crate::successor::before_admission;
use crate::templates::next_pod;
use crate::{Detail, NodeTaint, Object, QualifiedIdentity};

impl Fixer<'_> {
    /// Adds a rule to `settings`, and checks by simulation that it works. `nodes` are about to get `taints`. Returns
    /// the rule's name, or `None` if no new rule is needed.
    pub fn keep(
        &self,
        workload: &QualifiedIdentity,
        (nodes, taints): (&[&str], &[&NodeTaint]),
        settings: &mut Value,
    ) -> Result<Option<String>, NoFix> {
        if workload.is("", "Pod") || workload.is("batch", "Job") {
            return Err(NoFix::NoNextPod);
        }
        let subject = &self
            .next_object(workload)
            .ok_or_else(|| NoFix::unreadable("neither a Pod of the workload nor its template was found"))?;
        let in_the_way = |placement: &Placement| -> Vec<&NodeTaint> {
            taints
                .iter()
                .copied()
                .filter(|it| placement.is_stopped_by(&it.as_taint()) || placement.is_evicted_by(&it.as_taint()))
                .collect()
        };
        let current = self.outcome(subject, settings)?.placement;
        let needed = in_the_way(&current);
        if needed.is_empty() {
            return Ok(None);
        }
        if let Some(taint) = needed.iter().find(|taint| self.is_temporary(taint)) {
            return Err(NoFix::TemporaryTaint((*taint).clone()));
        }
        if let Some(taint) = needed.iter().find(|taint| self.is_reserved(taint)) {
            return Err(NoFix::Reserved((*taint).clone()));
        }
        let require_nodes = self.fence_for(workload, &current, nodes, &needed)?;
        let has_pending_pod = || self.pods_of(workload).any(|pod| pod.is_unscheduled_pod() && !pod.is_daemon_pod());
        let is_for_new_pods = !require_nodes.is_empty() && has_pending_pod();
        let mut body = Body { taints: needed, require_nodes, is_for_new_pods, replaces: false };
        // An existing toleration with `tolerationSeconds` comes first and wins, unless the new toleration replaces it.
        for replaces in [false, true] {
            body.replaces = replaces;
            let mut fixed = settings.clone();
            let name = self.add_rule(&mut fixed, workload, &[subject], &body)?;
            if in_the_way(&self.outcome(subject, &fixed)?.placement).is_empty() {
                *settings = fixed;
                return Ok(Some(name));
            }
        }
        Err(NoFix::EarlierRule { node: "these nodes".to_owned() })
    }

    /// The object that a rule for the workload must change: its next Pod, or a DaemonSet itself.
    pub fn next_object(&self, workload: &QualifiedIdentity) -> Option<Object> {
        match (self.snapshot.get_qualified(workload), self.pods_of(workload).next()) {
            // A DaemonSet chooses its nodes by its template.
            (Some(it), _) if workload.is("apps", "DaemonSet") => {
                let kind = (it.api_version.as_str(), it.identity.kind.as_str());
                Some(Object::new(&it.value(), kind, &it.identity.namespace, it.origin.clone(), Detail::Everything))
            }
            (_, Some(pod)) => Some(before_admission(pod, self.snapshot)),
            (stored, None) => stored.and_then(|it| next_pod(it, &it.value())),
        }
    }

    fn pods_of(&self, workload: &QualifiedIdentity) -> impl Iterator<Item = &Object> {
        self.snapshot.of_core_kind("Pod").filter(move |pod| {
            pod.identity.namespace == workload.identity.namespace
                && self.snapshot.qualified_lineage(pod).contains(workload)
        })
    }

    /// The requirements that keep the workload off other nodes which have one of the taints already.
    fn fence_for(
        &self,
        workload: &QualifiedIdentity,
        current: &Placement,
        tainted: &[&str],
        taints: &[&NodeTaint],
    ) -> Result<Vec<String>, NoFix> {
        let in_use = self.pods_of(workload).filter_map(|pod| pod.node_name.as_deref());
        let own: HashSet<_> = in_use.chain(tainted.iter().copied()).collect();
        let read = |it: &Object| Node::read(&it.identity.name, &it.value()).map_err(NoFix::unreadable);
        let nodes = self.snapshot.of_core_kind("Node").map(read).collect::<Result<Vec<_>, _>>()?;
        let (unwanted, wanted): (Vec<_>, Vec<_>) = (nodes.iter().filter(|node| current.selects(node)))
            .partition(|node| !own.contains(node.name.as_str()) && fence::is_opened(node, current, taints));
        fence::between(&wanted, &unwanted)
    }
}
