//! `pods.checkOnly`: guards judge a workload's template in place of its Pods, which is safe only where the two match
//! alike.

use super::forms::{Choice, list};
use super::keys::Form;
use super::{PodMatch, PodSettings, Rule};
use crate::model::Selector;

/// The labels and annotations that Kubernetes' controllers give a Pod, and that its template lacks.
const KEYS_FROM_CONTROLLERS: [&str; 4] =
    ["pod-template-hash", "controller-revision-hash", "controller-uid", "job-name"];
const PREFIXES_FROM_CONTROLLERS: [&str; 3] =
    ["apps.kubernetes.io/", "batch.kubernetes.io/", "statefulset.kubernetes.io/"];
/// The resources that a LimitRange usually gives a Pod.
const DEFAULTED_RESOURCES: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

pub(super) fn kinds<'a>() -> impl Form<'a, Value = Vec<&'static str>> {
    list(Choice(&[
        ("Deployment", "Deployment"),
        ("StatefulSet", "StatefulSet"),
        ("ReplicaSet", "ReplicaSet"),
        ("ReplicationController", "ReplicationController"),
        ("Job", "Job"),
        ("CronJob", "CronJob"),
        ("PodTemplate", "PodTemplate"),
    ]))
}

impl<'a> PodSettings<'a> {
    /// Whether there is any guard, a Namespace's whitelist included.
    pub fn may_judge(&self) -> bool {
        self.has_guards() || self.namespace_annotations
    }

    /// Matches the templates of this kind that the guards might refuse although they would accept the Pods. Such a
    /// template is not judged. `gate_rules` are those of the same settings.
    pub fn undecidable_templates(&self, gate_rules: &[Rule<'a>], kind: &str) -> Vec<PodMatch<'a>> {
        let affects_guards = |rule: &&Rule<'a>| {
            !rule.tolerations.is_empty()
                || !rule.remove_tolerations.is_empty()
                || (self.namespace_annotations && !rule.node_selector.is_empty())
        };
        let rules = self.rules.iter().chain(gate_rules).filter(affects_guards);
        let entries = rules
            .map(|rule| (rule.matches(), rule.exclude.as_slice()))
            .chain(self.allowed_tolerations.iter().map(|it| (std::slice::from_ref(&it.matcher), it.exclude.as_slice())))
            .chain(self.reserved_taints.iter().map(|it| (it.allow.as_slice(), [].as_slice())));
        let mut undecidable = Vec::new();
        for (matches, exclude) in entries {
            let is_exclusion_open = exclude.iter().any(|it| it.known_from_template(kind) != *it);
            for matcher in matches {
                let known = matcher.known_from_template(kind);
                if is_exclusion_open || known != *matcher {
                    undecidable.push(known);
                }
            }
        }
        undecidable
    }
}

impl PodMatch<'_> {
    /// This match without the parts that can give one answer for a template and another for its Pods.
    fn known_from_template(&self, kind: &str) -> Self {
        let without_added_keys = |selector: &mut Selector<'_>| {
            selector.0.retain(|it| {
                !KEYS_FROM_CONTROLLERS.contains(&it.key)
                    && !PREFIXES_FROM_CONTROLLERS.iter().any(|prefix| it.key.starts_with(prefix))
            });
        };
        // A JSONPath can read any field that the API server fills in.
        let mut known = Self { json_paths: Vec::new(), ..self.clone() };
        without_added_keys(&mut known.labels);
        without_added_keys(&mut known.annotations);
        if self.requests.iter().any(|glob| DEFAULTED_RESOURCES.iter().any(|name| glob.matches(name))) {
            known.requests.clear();
        }
        // A CronJob's Pods also count as a Job's.
        if kind == "CronJob" && self.workloads.iter().any(|it| it.kind.matches_in_any_case("Job")) {
            known.workloads.clear();
        }
        known
    }
}
