//! The rule that a fix writes.

use std::collections::BTreeSet;

use policy_cluster::{NodeTaint, Object, QualifiedIdentity};
use policy_core::model::{Taint, names};
use policy_core::{Arena, Json, Request, Settings, pods};
use serde_json::{Value, json};

use super::{Fixer, NoFix};
use crate::Surroundings;
use crate::values::{items, text};

/// Every stored object has this field, and no object that is being created has it.
const ONLY_IN_EXISTING_PODS: &str = "$.metadata.resourceVersion";

/// The keys of a rule, other than its name and its match.
#[derive(Default)]
pub(super) struct Body {
    pub taints: Vec<NodeTaint>,
    pub require_nodes: Vec<String>,
    /// An existing Pod can gain a toleration, but no affinity. It would then be free to go where `require_nodes`
    /// forbids.
    pub is_for_new_pods: bool,
    pub replaces: bool,
}

impl Body {
    pub fn is_empty(&self) -> bool {
        self.taints.is_empty() && self.require_nodes.is_empty()
    }

    fn to_json(&self) -> Value {
        // `key:Effect` would tolerate every value, so a taint without a value gets `key=:Effect`.
        let exactly = |it: &NodeTaint| Taint { value: Some(&it.value), ..it.as_taint() }.to_string();
        let tolerations: BTreeSet<_> = self.taints.iter().map(exactly).collect();
        json!({
            "exclude": self.is_for_new_pods.then(|| json!([{"jsonPath": ONLY_IN_EXISTING_PODS}])),
            "tolerations": Some(tolerations).filter(|it| !it.is_empty()),
            "onConflict": self.replaces.then_some("replace"),
            "requireNodes": Some(self.require_nodes.join(",")).filter(|it| !it.is_empty()),
        })
    }
}

impl Fixer<'_> {
    /// Adds a rule with the keys of `body` for `members`, which are of one workload. Returns the rule's name.
    pub(super) fn add_rule(
        &self,
        settings: &mut Value,
        workload: &QualifiedIdentity,
        members: &[&Object],
        body: &Body,
    ) -> Result<String, NoFix> {
        let workloads =
            members.iter().map(|it| self.workload_for_rule(workload, it)).collect::<Result<BTreeSet<_>, _>>()?;
        let namespace = &workload.identity.namespace;
        let is_plain = |name: &&str| name.chars().all(|it| it.is_ascii_alphanumeric() || "-./_:".contains(it));
        if let Some(name) =
            workloads.iter().map(String::as_str).chain([namespace.as_str()]).find(|name| !is_plain(name))
        {
            return Err(NoFix::OddName(name.to_owned()));
        }
        let mut rules = match settings["pods"]["rules"].take() {
            Value::Array(rules) => rules,
            Value::Null => Vec::new(),
            alone => vec![alone],
        };
        let rule = |name: &str, workloads: &[Value]| {
            let mut rule = json!({"name": name, "match": {"namespaces": [namespace], "workloads": workloads}});
            json_patch::merge(&mut rule, &body.to_json());
            rule
        };
        let workloads: Vec<_> = workloads.into_iter().map(Value::from).collect();
        let is_alike = |it: &&mut Value| **it == rule(text(&it["name"]), items(&it["match"]["workloads"]));
        let name = if let Some(alike) = rules.iter_mut().find(is_alike) {
            let (name, known) = (text(&alike["name"]).to_owned(), items(&alike["match"]["workloads"]));
            let more = workloads.into_iter().filter(|it| !known.contains(it));
            alike["match"]["workloads"] = known.iter().cloned().chain(more).collect();
            name
        } else {
            let name = free_name(&workload.identity.name, &rules);
            rules.push(rule(&name, &workloads));
            name
        };
        settings["pods"]["rules"] = rules.into();
        Ok(name)
    }

    /// Returns `Kind/name` for the workload that the policy sees behind the object.
    fn workload_for_rule(&self, workload: &QualifiedIdentity, object: &Object) -> Result<String, NoFix> {
        let (arena, none, cluster) = (Arena::new(), Settings::default(), Surroundings::of(self.snapshot, object));
        let text = object.json();
        let json = Json::parse(&text, &arena).map_err(NoFix::unreadable)?;
        let request = Request::create(object.group_and_version().0, &object.identity.kind, "", json);
        let found = pods::inspect(&request, &none, &cluster, &arena).map_err(NoFix::unreadable)?;
        let workloads = found.map(|it| it.workloads).unwrap_or_default();
        // The next Job of a CronJob has another name.
        let is_of_job = self.snapshot.controller_of(object).is_some_and(|owner| owner.is("batch", "Job"));
        let is_of_cron_job =
            is_of_job && (workload.is("batch", "CronJob") || self.snapshot.why_incomplete("Job").is_some());
        let workload = if is_of_cron_job { workloads.last() } else { workloads.first() };
        workload
            .map(|(kind, name)| format!("{kind}/{name}"))
            .ok_or_else(|| NoFix::unreadable("the policy never changes a mirror Pod"))
    }
}

fn free_name(workload: &str, rules: &[Value]) -> String {
    let letters = workload.chars().take(names::MAX_NAME_BYTES - 5);
    let stem: String =
        letters.map(|it| if it.is_ascii_alphanumeric() { it.to_ascii_lowercase() } else { '-' }).collect();
    let stem = stem.trim_matches('-');
    let mut candidates = std::iter::once(stem.to_owned()).chain((2..).map(|number| format!("{stem}-{number}")));
    candidates.find(|name| rules.iter().all(|rule| rule["name"] != *name)).unwrap_or_default()
}
