//! Warnings about what an engine does not do.

use crate::engine::Engine;
use crate::installation::Installation;
use crate::pods::kind_group::kind_groups;

impl Installation<'_> {
    /// What the user should know about running these settings on this engine.
    pub fn caveats(&self) -> Vec<String> {
        let mut caveats = Vec::new();
        if self.options.aks.enabled && self.engine != Engine::Kubewarden {
            caveats.push(format!("--aks has no effect on the engine {}. It is only for Kubewarden", self.engine));
        }
        if self.engine != Engine::Kyverno {
            return caveats;
        }
        let hidden = self.hidden_by_kyverno();
        if !hidden.is_empty() {
            caveats.push(format!(
                "Kyverno's filters hide {} from these policies; to apply the policies there too, \
                 change config.resourceFilters and config.webhooks in Kyverno's chart",
                hidden.join(", ")
            ));
        }
        if !self.settings.nodes.is_idle() {
            let caveat = "on Kyverno only the controller holds nodes, \
                          so Pods can be scheduled on a new node for a moment after it registers";
            caveats.push(caveat.to_owned());
        }
        caveats
    }

    /// The hidden namespaces, and the hidden kinds that the policies would otherwise receive.
    fn hidden_by_kyverno(&self) -> Vec<String> {
        let (kyverno, kind_groups) = (&self.options.kyverno, kind_groups(self.settings, self.options));
        let kinds = kyverno.hidden_kinds.iter().filter(|kind| kind_groups.iter().any(|it| it.has(kind)));
        kyverno.hidden_namespaces.iter().cloned().chain(kinds.map(|kind| format!("every {kind}"))).collect()
    }
}
