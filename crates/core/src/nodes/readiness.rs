//! Checks whether a node meets a gate's `readyWhen`. Pods are looked up last, and each query is made once.

use super::{Unmet, Write};
use crate::cluster::Pod;
use crate::decision::Decision;
use crate::model::messages::Plain;
use crate::model::{Duration, Unreadable};
use crate::settings::{Gate, PodQuery, Readiness};

/// For this long after a Node is created, a Pod that was Ready before then does not count.
///
/// A node can be recreated under its old name, while the old node's Pod objects still exist and are still Ready.
pub const PREDECESSOR_PERIOD: Duration = Duration { seconds: 120 };

/// How to learn whether the Pods that a gate waits for are Ready.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AwaitedPods {
    LookUp,
    /// Assume that the Pods are Ready.
    Assume,
}

pub(super) struct ReadinessCheck<'w, 'a> {
    write: &'w Write<'a>,
    answers: Vec<(&'a PodQuery<'a>, Result<bool, String>)>,
    /// The earliest time at which a checked result changes without any write, in seconds since the Unix epoch.
    pub changes_at: Option<i64>,
}

impl<'w, 'a> ReadinessCheck<'w, 'a> {
    pub fn new(write: &'w Write<'a>) -> Self {
        Self { write, answers: Vec::new(), changes_at: None }
    }

    pub fn may_change_at(&mut self, time: i64) {
        self.changes_at = Some(self.changes_at.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn first_unmet(
        &mut self,
        gate: &'a Gate<'a>,
        pods: AwaitedPods,
        decision: &mut Decision<'a>,
    ) -> Result<Option<Unmet<'a>>, Unreadable> {
        let ready_when = &gate.ready_when;
        if let Some(unmet) = self.unmet_on_node(&ready_when.all)? {
            return Ok(Some(unmet));
        }
        let (mut unmet, mut still_possible) = (Vec::new(), Vec::new());
        for alternative in &ready_when.any_of {
            match self.unmet_on_node(alternative)? {
                Some(reason) => unmet.push(reason),
                None => still_possible.push(alternative),
            }
        }
        if still_possible.is_empty() && !unmet.is_empty() {
            return Ok(Some(Unmet::AnyOf(unmet)));
        }
        if pods == AwaitedPods::Assume {
            return Ok(None);
        }
        let missing = self.missing_pod(gate, &ready_when.all, decision)?;
        if missing.is_some()
            || still_possible.is_empty()
            || still_possible.iter().any(|alternative| alternative.pods.is_empty())
        {
            return Ok(missing);
        }
        for alternative in still_possible {
            let Some(missing) = self.missing_pod(gate, alternative, decision)? else { return Ok(None) };
            unmet.push(missing);
        }
        Ok(Some(Unmet::AnyOf(unmet)))
    }

    /// Checks everything except `pods`.
    fn unmet_on_node(&mut self, part: &'a Readiness<'a>) -> Result<Option<Unmet<'a>>, Unreadable> {
        let Write { node, budget, cluster, .. } = self.write;
        let unmet = node.first_unmet(&part.node, budget)?;
        let Some(max_age) = part.max_age.filter(|_| unmet.is_none()) else { return Ok(unmet) };
        for requirement in &part.node.conditions.0 {
            let Some(condition) = node.conditions()?.get(requirement.key) else { continue };
            let stale_at = condition.heartbeat().map(|time| time.saturating_add(max_age.seconds).saturating_add(1));
            match stale_at.filter(|&time| time > cluster.now()) {
                Some(time) => self.may_change_at(time),
                None => return Ok(Some(Unmet::Heartbeat(requirement.key, max_age))),
            }
        }
        Ok(None)
    }

    fn missing_pod(
        &mut self,
        gate: &Gate<'a>,
        part: &'a Readiness<'a>,
        decision: &mut Decision<'a>,
    ) -> Result<Option<Unmet<'a>>, Unreadable> {
        for query in &part.pods {
            // No Pod can be ready on a node that is only now registering.
            let answer = if self.write.old.is_some() { self.answer(query)? } else { Ok(false) };
            if let Err(cause) = &answer {
                decision.warn(format_args!(
                    "gate {}: cannot list Pods in namespace {}, so the gate treats those Pods as not ready: {}",
                    gate.name,
                    query.namespace,
                    Plain(cause)
                ));
            }
            if answer != Ok(true) {
                return Ok(Some(Unmet::Pod(query)));
            }
        }
        Ok(None)
    }

    fn answer(&mut self, query: &'a PodQuery<'a>) -> Result<Result<bool, String>, Unreadable> {
        self.write.budget.spend_each(self.answers.len(), query.labels.cost())?;
        if let Some((_, answer)) = self.answers.iter().find(|(asked, _)| *asked == query) {
            return Ok(answer.clone());
        }
        let Write { node, cluster, .. } = self.write;
        let answer = match cluster.pods(query.namespace, &query.labels.to_string(), node.name) {
            Ok(pods) => Ok(self.has_ready_pod(query, &pods)?),
            Err(cause) => Err(cause),
        };
        self.answers.push((query, answer.clone()));
        Ok(answer)
    }

    fn has_ready_pod(&mut self, query: &PodQuery<'_>, pods: &[Pod]) -> Result<bool, Unreadable> {
        let write = self.write;
        for pod in pods {
            if !pod.is_ready_on(write.node.name) || query.labels.first_unmet(|key| pod.label(key)).is_some() {
                continue;
            }
            let counts_from = match pod.ready_since() {
                Some(since) if Some(since) < write.node.created_at()? => {
                    write.older_than_at(Some(PREDECESSOR_PERIOD))?
                }
                _ => None,
            };
            match counts_from.filter(|&time| time > write.cluster.now()) {
                Some(time) => self.may_change_at(time),
                None => return Ok(true),
            }
        }
        Ok(false)
    }
}
