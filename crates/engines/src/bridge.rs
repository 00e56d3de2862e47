//! Temporary guards for the time in which new settings replace the old settings.
//!
//! Policies are updated one at a time. A guard allows only the tolerations that the rules of its own settings add.
//! While the rules of other settings are active, the guard would refuse Pods that both settings allow. A bridging guard
//! also allows the tolerations that those other rules add.

use policy_core::Settings;
use policy_core::model::Toleration;
use policy_core::settings::{OnConflict, Rule};
use serde_json::{Value, json};

use crate::engine::Engine;
use crate::installation::Installation;
use crate::objects::{cel_policies, kubewarden};

impl<'a> Installation<'a> {
    /// Returns these settings plus unnamed rules, so that the guards allow what the rules of `others` produce.
    ///
    /// Returns `None` if the normal guards are already safe.
    pub fn bridged_settings(&self, others: &[&Settings<'a>]) -> Option<Settings<'a>> {
        let own_rules = grants(self.settings, false);
        let mut more: Vec<_> = others.iter().flat_map(|other| grants(other, false)).collect();
        more.retain(|rule| !own_rules.contains(rule));
        // The module always runs its own rules before its guards. In CEL, those rules may not be active yet.
        if self.engine != Engine::Kubewarden {
            for other in others.iter().filter(|other| !has_the_same_guards(other, self.settings)) {
                let their_removals = grants(other, true);
                more.extend(grants(self.settings, true).into_iter().filter(|rule| !their_removals.contains(rule)));
            }
        }
        (!more.is_empty() && self.settings.pods.has_denying_guard()).then(|| {
            let mut bridged = self.settings.clone();
            bridged.pods.rules.extend(more);
            bridged
        })
    }

    /// The objects of [`Self::objects`] that refuse Pods, compiled from [`Self::bridged_settings`].
    pub fn bridging_guards(&self, bridged: &Settings<'_>) -> Vec<Value> {
        let mut objects = match self.engine {
            Engine::Kubewarden => self.kubewarden_policies_with(bridged),
            Engine::Native | Engine::Kyverno => cel_policies::denying(self, bridged),
        };
        self.add_record(&mut objects);
        objects
    }

    /// Kubewarden's policies for Pods, with the rules of `bridged`.
    fn kubewarden_policies_with(&self, bridged: &Settings<'_>) -> Vec<Value> {
        let mut policies = kubewarden::objects(self);
        policies.retain(|policy| policy["spec"]["settings"]["pods"].is_object());
        for policy in &mut policies {
            json_patch::merge(&mut policy["spec"]["settings"]["pods"], &bridged.to_value()["pods"]);
            if bridged.reads_namespaces() {
                policy["spec"]["contextAwareResources"] = json!([{"apiVersion": "v1", "kind": "Namespace"}]);
            }
        }
        policies
    }
}

fn has_the_same_guards(a: &Settings<'_>, b: &Settings<'_>) -> bool {
    a.pods.reserved_taints == b.pods.reserved_taints && a.pods.allowed_tolerations == b.pods.allowed_tolerations
}

/// Unnamed rules that allow the tolerations that these settings add. With `of_removals`, the rules allow the
/// tolerations that these settings remove.
fn grants<'a>(settings: &Settings<'a>, of_removals: bool) -> Vec<Rule<'a>> {
    let mut grants = Vec::new();
    for rule in settings.pods.rules.iter().chain(&settings.gate_rules()) {
        let replaced = rule.tolerations.iter().filter(|_| rule.on_conflict == OnConflict::Replace);
        let removed = replaced.map(|it| Toleration::exists(it.key, None)).chain(rule.remove_tolerations.clone());
        let tolerations = if of_removals { removed.collect() } else { rule.tolerations.clone() };
        for matcher in rule.matches().iter().filter(|_| !tolerations.is_empty()) {
            grants.push(Rule {
                matcher: matcher.clone(),
                exclude: rule.exclude.clone(),
                tolerations: tolerations.clone(),
                allow_wildcard: true,
                ..Rule::default()
            });
        }
    }
    grants
}
