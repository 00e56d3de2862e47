//! What to install, and which namespaces the installation leaves out.

use policy_core::Settings;
use policy_core::settings::{Enforcement, NodeSettings};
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

/// Whether an entry acts on a Node after it has registered.
fn needs_updates(nodes: &NodeSettings<'_>) -> bool {
    !nodes.gates.is_empty() || !nodes.add_taints.is_empty()
}

impl<'a> Installation<'a> {
    /// The settings with the installation's name, if they have holds to record or may have to clean up.
    pub(crate) fn named_settings(&self) -> Settings<'a> {
        let nodes = self.settings.nodes.clone();
        let needs_name = self.options.clean_up_nodes || nodes.gates.iter().any(|gate| !gate.retired);
        let name = needs_name.then(|| nodes.installation.unwrap_or(self.name));
        Settings { nodes: nodes.of_installation(name), ..self.settings.clone() }
    }

    /// The settings of each policy for Nodes, and its mode.
    ///
    /// A policy that sees updates cleans up after former gates. Without one, a policy is added that does nothing else.
    /// That policy also ends the holds after a switch to monitor mode.
    pub(crate) fn node_policies(&self) -> Vec<(Settings<'a>, Mode)> {
        let (nodes, mode) = (self.named_settings().nodes, self.options.mode);
        let needs_clean_up = match mode {
            Mode::Protect => !needs_updates(&nodes),
            Mode::Monitor => !nodes.gates.is_empty(),
        };
        let clean_up = NodeSettings::default().of_installation(nodes.installation);
        let clean_up = (needs_clean_up && self.options.clean_up_nodes).then_some((clean_up, Mode::Protect));
        let name = nodes.installation.filter(|_| needs_updates(&nodes));
        let main = (!nodes.is_idle()).then(|| (nodes.of_installation(name), mode));
        main.into_iter()
            .chain(clean_up)
            .map(|(nodes, mode)| (Settings { nodes, ..Settings::default() }, mode))
            .collect()
    }

    /// The end of the name of one of [`Self::node_policies`].
    ///
    /// The clean-up has the name of the policy that runs gates, so that each replaces the other. Left beside that
    /// policy, by a tool that does not prune, it would end every hold.
    pub(crate) fn node_policy_suffix(&self, nodes: &NodeSettings<'_>, mode: Mode) -> &'static str {
        match mode {
            _ if nodes.is_idle() || !self.options.clean_up_nodes => "nodes",
            // On the other engine, a policy in monitor mode is of another kind.
            Mode::Monitor if self.engine == Engine::Kubewarden => "monitor",
            Mode::Protect if !needs_updates(nodes) => "untaint",
            _ => "nodes",
        }
    }

    /// The controller's settings. It needs the name for gates, and on Kyverno, where no policy sees Nodes, to clean up.
    pub(crate) fn controller_settings(&self) -> Settings<'a> {
        let needs_name = self.engine == Engine::Kyverno || !self.settings.nodes.gates.is_empty();
        if needs_name { self.named_settings() } else { self.settings.clone() }
    }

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
