//! What to install, and which namespaces the installation leaves out.

use policy_core::Settings;
use policy_core::settings::Enforcement;
use serde_json::Value;

use crate::engine::Engine;
use crate::options::{FailurePolicy, Mode, Options};

pub const KUBE_SYSTEM: &str = "kube-system";

#[derive(Clone, Copy)]
pub struct Installation<'a> {
    /// The prefix of every object's name.
    pub name: &'a str,
    pub engine: Engine,
    pub settings: &'a Settings<'a>,
    /// The chart's values, from which `options` was read. The keys `pods` and `nodes` are ignored here.
    pub values: &'a Value,
    pub options: &'a Options,
    /// The minor version of Kubernetes, such as 34 for 1.34.
    pub kube_minor: u32,
    /// The tolerations that the controller needs because of the gates and taints of other installations.
    pub foreign_tolerations: &'a [Value],
}

impl Installation<'_> {
    /// The namespace in which the waker or the controller runs. No policy of this installation acts there.
    pub fn helper_namespace(&self) -> String {
        match self.engine {
            Engine::Kubewarden => self.options.kubewarden.namespace.clone(),
            _ => format!("{}-controller", self.name),
        }
    }

    /// The namespaces whose Pods are neither changed nor guarded.
    pub fn unseen_namespaces(&self) -> Vec<String> {
        let mut names = self.excluded_namespaces();
        match self.engine {
            Engine::Kubewarden if self.fails_closed_on_kubewarden() && !self.settings.changes_pods() => {
                names.push(KUBE_SYSTEM.to_owned());
            }
            Engine::Kyverno => names.extend(self.options.kyverno.hidden_namespaces.clone()),
            _ => {}
        }
        names
    }

    pub(crate) fn excluded_namespaces(&self) -> Vec<String> {
        let has_own = self.engine == Engine::Kubewarden || self.options.has_controller();
        self.options.exclude_namespaces.iter().cloned().chain(has_own.then(|| self.helper_namespace())).collect()
    }

    /// Whether Pods are refused while the policy server is down. Otherwise a Pod could avoid a guard during an outage.
    pub(crate) fn fails_closed_on_kubewarden(&self) -> bool {
        let pods = &self.settings.pods;
        let denies = pods.has_denying_guard()
            || pods.namespace_annotations
            || (self.settings.reads_namespaces() && pods.on_namespace_error == Enforcement::Deny);
        match self.options.pod_failure_policy {
            FailurePolicy::ByGuards => denies && self.options.mode == Mode::Protect,
            chosen => chosen == FailurePolicy::Fail,
        }
    }
}
