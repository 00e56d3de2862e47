//! Unscheduled Pods, and DaemonSets that taints keep off nodes, with their obstacles in words.
//!
//! This is a part of what [`diagnose`] finds.

use anyhow::Result;
use policy_core::Settings;

use super::{Candidate, Finding, Scope, diagnose};
use crate::{Cause, Identity, Object, Obstacle, QualifiedIdentity, Snapshot};

/// One template of a workload.
pub struct Problem<'s> {
    pub workload: Identity,
    /// Its unscheduled Pods.
    pub pods: Vec<&'s Object>,
    /// The DaemonSet, if it lacks Pods.
    pub daemon_set: Option<&'s Object>,
    /// The scheduler's own message.
    pub message: Option<String>,
    /// The node with the fewest obstacles comes first. For a DaemonSet, these are only the nodes where its Pod is
    /// missing or Pending.
    pub nodes: Vec<NodeVerdict>,
    /// The obstacles that apply to every node. They are listed here only if there is no node to list them under.
    pub without_nodes: Vec<Obstacle>,
    /// What could not be judged.
    pub notes: Vec<String>,
}

impl Problem<'_> {
    /// `workload`, with its API group.
    pub fn qualified_workload(&self, snapshot: &Snapshot) -> QualifiedIdentity {
        let member = self.pods.first().copied().or(self.daemon_set);
        let lineage = member.map(|member| snapshot.qualified_lineage(member)).unwrap_or_default();
        let found = lineage.into_iter().rfind(|it| it.identity == self.workload);
        QualifiedIdentity { identity: self.workload.clone(), group: found.map(|it| it.group).unwrap_or_default() }
    }
}

#[derive(Default)]
pub struct NodeVerdict {
    pub name: String,
    /// As a selector, such as `agentpool=gpu`.
    pub pool: Option<String>,
    pub obstacles: Vec<Obstacle>,
}

/// `settings` are those of every installation. They are needed to recognize a gate's taint.
pub fn problems<'s>(snapshot: &'s Snapshot, settings: &[&Settings<'_>], scope: &Scope) -> Result<Vec<Problem<'s>>> {
    let obstacles = |causes: &[Cause]| causes.iter().map(Cause::obstacle).collect();
    let verdict =
        |it: &Candidate| NodeVerdict { name: it.name().to_owned(), pool: it.pool(), obstacles: obstacles(&it.causes) };
    let problem = |finding: Finding<'s>| Problem {
        nodes: finding.nodes.iter().filter(|it| !it.is_node_pool).map(verdict).collect(),
        without_nodes: obstacles(&finding.without_nodes),
        workload: finding.workload.identity,
        pods: finding.pods,
        daemon_set: finding.daemon_set,
        message: finding.message,
        notes: finding.not_checked,
    };
    let findings = diagnose(snapshot, settings, scope, None)?.findings.into_iter();
    Ok(findings.filter(|it| !it.pods.is_empty() || it.daemon_set.is_some()).map(problem).collect())
}
