//! Whether a gate's `readyWhen` holds. Pods are looked up last, and each query is made once.

use super::{Unmet, Write};
use crate::model::wording::Plain;
use crate::model::{Decision, Unreadable};
use crate::settings::{Gate, PodQuery};

pub(super) struct Readiness<'w, 'a> {
    write: &'w Write<'a>,
    answers: Vec<(&'a PodQuery<'a>, Result<bool, String>)>,
}

impl<'w, 'a> Readiness<'w, 'a> {
    pub fn new(write: &'w Write<'a>) -> Self {
        Self { write, answers: Vec::new() }
    }

    pub fn first_unmet(
        &mut self,
        gate: &'a Gate<'a>,
        decision: &mut Decision<'a>,
    ) -> Result<Option<Unmet<'a>>, Unreadable> {
        if let Some(unmet) = self.write.node.first_unmet(&gate.ready_when, &self.write.effort)? {
            return Ok(Some(unmet));
        }
        for query in &gate.ready_when.pods {
            // No Pod can be ready on a node that is only now registering.
            let answer = if self.write.old.is_some() { self.answer(query)? } else { Ok(false) };
            if let Err(cause) = &answer {
                decision.warn(format_args!(
                    "gate {}: cannot list Pods in namespace {}, so the node is not ready: {}",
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
        self.write.effort.spend_each(self.answers.len(), query.labels.cost())?;
        if let Some((_, answer)) = self.answers.iter().find(|(asked, _)| *asked == query) {
            return Ok(answer.clone());
        }
        let answer = self.write.cluster.pods(query.namespace, &query.labels.to_string()).map(|pods| {
            let mut here = pods.iter().filter(|pod| pod.is_ready_on(self.write.node.name));
            here.any(|pod| query.labels.first_unmet(|key| pod.label(key)).is_none())
        });
        self.answers.push((query, answer.clone()));
        Ok(answer)
    }
}
