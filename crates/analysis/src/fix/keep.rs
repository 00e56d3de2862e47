//! The rule that keeps a workload on nodes that are about to be tainted.

use std::collections::HashSet;

use policy_cluster::{Name, Node, NodeTaint, Object, Placement, QualifiedIdentity};
use policy_simulator::{NoPolicy, PodMaker};
use serde_json::Value;

use super::rule::Body;
use super::{Fixer, NoFix, fence};
use crate::templates::new_pod_like;

impl Fixer<'_> {
    /// Adds a rule to `settings`, and checks by simulation that it works. `nodes` are about to get `taints`. Returns
    /// the rule's name, or `None` if no new rule is needed.
    pub fn keep(
        &self,
        workload: &QualifiedIdentity,
        (nodes, taints): (&[Name], &[NodeTaint]),
        settings: &mut Value,
    ) -> Result<Option<String>, NoFix> {
        if workload.is("", "Pod") || workload.is("batch", "Job") {
            return Err(NoFix::NoNextPod);
        }
        let subject = &self
            .next_object(workload)
            .ok_or_else(|| NoFix::unreadable("neither a Pod of the workload nor its template was found"))?;
        let in_the_way = |placement: &Placement| -> Vec<NodeTaint> {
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
            return Err(NoFix::TemporaryTaint(*taint));
        }
        if let Some(taint) = needed.iter().find(|taint| self.is_reserved(taint)) {
            return Err(NoFix::Reserved(*taint));
        }
        let require_nodes = self.fence_for(workload, &current, nodes, &needed)?;
        let has_pending_pod = || {
            self.snapshot.pods_of(workload).any(|pod| pod.object.is_unscheduled_pod() && !pod.object.is_daemon_pod())
        };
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
        let stored = self.snapshot.get_qualified(workload);
        // A DaemonSet chooses its nodes by its template.
        if let Some(it) = stored.filter(|_| workload.is("apps", "DaemonSet")) {
            return Object::from_value(&it.value(), ("apps/v1", "DaemonSet"), &it.identity.namespace, it.origin);
        }
        let model = self.snapshot.pods_of(workload).next().map(|pod| pod.object).or(stored)?;
        new_pod_like(model, &PodMaker::new(self.snapshot, &NoPolicy).before_quotas(model, false)?.pod.spec.placement)
    }

    /// The requirements that keep the workload off other nodes which have one of the taints already.
    fn fence_for(
        &self,
        workload: &QualifiedIdentity,
        current: &Placement,
        tainted: &[Name],
        taints: &[NodeTaint],
    ) -> Result<Vec<String>, NoFix> {
        let in_use = self.snapshot.pods_of(workload).filter_map(|pod| pod.node);
        let own: HashSet<_> = in_use.chain(tainted.iter().copied()).collect();
        let nodes = self.snapshot.all::<Node>().map(|it| it.body);
        let (unwanted, wanted): (Vec<_>, Vec<_>) = (nodes.filter(|node| current.selects(node)))
            .partition(|node| !own.contains(&node.name) && fence::is_opened(node, current, taints));
        fence::between(&wanted, &unwanted)
    }
}
