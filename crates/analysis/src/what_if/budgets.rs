//! The PodDisruptionBudgets that would keep a drain from ending.

use std::collections::HashMap;

use anyhow::{Context, Result};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use policy_core::model::CountOrPercent;
use serde::Deserialize;
use serde_json::Value;

use super::{Effect, Predictor, When};
use crate::Object;
use crate::scheduler::selects;
use crate::values::{condition, count, items, text};

struct Budget<'s> {
    object: &'s Object,
    value: Value,
    selector: Option<LabelSelector>,
    /// The Pods that the drain must evict, each with whether it is healthy.
    pods: Vec<(&'s Object, bool)>,
}

impl Budget<'_> {
    fn covers(&self, pod: &Value) -> bool {
        selects(self.selector.as_ref(), |key| pod["metadata"]["labels"][key].as_str())
    }
}

/// A Pod that came without its conditions is taken to be Ready.
fn is_healthy(pod: &Value) -> bool {
    items(&pod["status"]["conditions"]).is_empty() || condition(pod, "Ready", "True").is_some()
}

impl<'s> Predictor<'s> {
    /// Call this after the new Pods are scheduled, because a budget recovers only if they run.
    pub(super) fn check_budgets(&mut self, evicted: &[(usize, &'s Object)]) -> Result<()> {
        let mut by_namespace = HashMap::<_, Vec<_>>::new();
        for object in self.what_if.snapshot.of_kind("policy", "PodDisruptionBudget") {
            let value = object.value();
            let selector =
                Option::deserialize(&value["spec"]["selector"]).with_context(|| format!("cannot read {object}"))?;
            by_namespace.entry(&object.identity.namespace).or_default().push(Budget {
                object,
                value,
                selector,
                pods: Vec::new(),
            });
        }
        for &(_, pod) in evicted {
            let Some(budgets) = by_namespace.get_mut(&pod.identity.namespace) else { continue };
            let value = pod.value();
            // The API server evicts a Pod that has not started without asking any budget.
            let mut covering: Vec<_> =
                budgets.iter_mut().filter(|it| value["status"]["phase"] != "Pending" && it.covers(&value)).collect();
            match covering.as_mut_slice() {
                [only] => only.pods.push((pod, is_healthy(&value))),
                several => {
                    let note = "The API server refuses to evict a Pod that has more than one PodDisruptionBudget.";
                    several.iter().for_each(|budget| self.block(pod, budget.object, note.to_owned(), false));
                }
            }
        }
        by_namespace
            .values()
            .flatten()
            .filter(|budget| !budget.pods.is_empty())
            .for_each(|budget| self.check_budget(budget));
        Ok(())
    }

    fn check_budget(&mut self, budget: &Budget<'s>) {
        let (name, [healthy, desired, allowed]) = (&budget.object.identity.name, self.state_of(budget));
        let (ready, unready): (Vec<_>, Vec<_>) = budget.pods.iter().copied().partition(|(_, is_healthy)| *is_healthy);
        let lets_unready_go = budget.value["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow"
            || allowed > 0
            || (desired > 0 && healthy >= desired);
        let is_never_replaced =
            |pod: &Object| self.impacts.never_replaces(&self.workloads.workload_of(pod), &pod.identity.name);
        let for_good = ready.iter().filter(|(pod, _)| is_never_replaced(pod)).count();

        let note = match allowed {
            0 => format!(
                "The PodDisruptionBudget {name} allows no disruption (healthy Pods: {healthy}, required: \
                 {desired})."
            ),
            _ => format!(
                "The PodDisruptionBudget {name} allows {allowed} of its Pods to be down, and {for_good} would not \
                 be replaced by a running Pod."
            ),
        };
        // If the Pods that are never replaced use up the whole budget, the drain ends only if it happens to evict them
        // last.
        if for_good >= allowed && ready.len() > allowed {
            ready
                .iter()
                .for_each(|(pod, _)| self.block(pod, budget.object, note.clone(), allowed > 0 && for_good == allowed));
        }
        if !lets_unready_go {
            unready.iter().for_each(|(pod, _)| self.block(pod, budget.object, note.clone(), false));
        }
    }

    /// Returns `currentHealthy`, `desiredHealthy` and `disruptionsAllowed`. For a budget without a status, they are
    /// computed from its Pods.
    fn state_of(&self, budget: &Budget<'_>) -> [usize; 3] {
        let (spec, status) = (&budget.value["spec"], &budget.value["status"]);
        if status["disruptionsAllowed"].is_number() {
            return ["currentHealthy", "desiredHealthy", "disruptionsAllowed"]
                .map(|key| count(&status[key]).unwrap_or(0));
        }
        let pods = self
            .workloads
            .by_workload
            .values()
            .flatten()
            .filter(|pod| pod.identity.namespace == budget.object.identity.namespace);
        let pods: Vec<_> = pods.map(|pod| pod.value()).filter(|pod| budget.covers(pod)).collect();
        let healthy = pods.iter().filter(|pod| pod["spec"]["nodeName"].is_string() && is_healthy(pod)).count();
        let number =
            |value: &Value| count(value).or_else(|| Some(text(value).parse::<CountOrPercent>().ok()?.of(pods.len())));
        let desired = number(&spec["minAvailable"])
            .or(number(&spec["maxUnavailable"]).map(|down| pods.len().saturating_sub(down)));
        [healthy, desired.unwrap_or(0), healthy.saturating_sub(desired.unwrap_or(0))]
    }

    fn block(&mut self, pod: &Object, budget: &Object, note: String, depends_on_order: bool) {
        let impact = self.impacts.add(Effect::BlocksDrain, &self.workloads.workload_of(pod), When::NOW);
        impact.depends_on_order = depends_on_order && (impact.depends_on_order || impact.pods.is_empty());
        impact.pods.insert(pod.identity.name.clone());
        impact.disruption_budgets.insert(budget.identity.name.clone());
        impact.note(note);
    }
}
