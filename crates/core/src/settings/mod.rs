//! Typed settings. `docs/settings.md` describes each key; here it is declared once, with `keys!`.
//!
//! From that one declaration come the reader, the writer ([`Settings::to_value`]) and the [`Shape`] that the JSON
//! Schema is made from.

mod advice;
mod blanks;
mod check_only;
mod circles;
mod cross_checks;
mod diagnostic;
mod forms;
mod gates;
mod guards;
mod keys;
mod node_match;
mod nodes;
mod pod_match;
mod pods;
mod reader;
mod rules;
mod selectors;
mod shape;
mod source;
mod taints;

use std::cell::OnceCell;

pub use circles::{Agent, circles_of_gates};
pub use diagnostic::{Diagnostic, Path, Severity, Step};
pub use gates::{Gate, GateLabels, Mode};
pub use guards::{AllowedTolerations, Enforcement, ReservedTaint};
pub use node_match::{KUBELET_CONDITIONS, NodeMatch, PodQuery, Readiness, ReadyWhen};
pub use nodes::{NodeSettings, TaintAddition, TaintRemoval};
pub use pod_match::{PodMatch, WorkloadPattern};
pub use pods::{CustomResource, PodSettings, TemplatePath};
pub use rules::{OnConflict, Rule};
use serde_json::Value;
pub use shape::{Key, Shape, Syntax};
pub use source::{Section, Source};
pub(crate) use taints::namespace_tolerations;

use crate::json::Json;
use crate::request::Request;
use keys::{Form, Map, keys, map};
use reader::{Scope, read_all};

keys! {
    /// One whole set of settings.
    pub struct Settings<'a> {
        "pods" => pods: PodSettings<'a> as map();
        "nodes" => nodes: NodeSettings<'a> as map();
    }
}

impl<'a> Map<'a> for Settings<'a> {}

impl<'a> Settings<'a> {
    /// Reads all the settings, and checks their entries against each other. The error lists every problem.
    pub fn read(json: Json<'a>) -> Result<Self, Vec<Diagnostic>> {
        read_all(Some(json), Scope::Everything, |root| {
            let settings = map().read_if_present(root).unwrap_or_default();
            cross_checks::check(&settings, root.problems());
            settings
        })
    }

    /// Reads only the entries that can act on `request`, from settings that [`Self::read`] has accepted.
    ///
    /// Kubewarden sends the settings with every request, so this is much of what a request costs.
    pub fn read_for(json: Option<Json<'a>>, request: &Request<'a>) -> Result<Self, Vec<Diagnostic>> {
        let labels = OnceCell::new();
        let can_skip_gate = |key: &str, value: &str| {
            let labels = labels.get_or_init(|| request.labels_of_unmarked_status_update());
            labels.as_ref().is_some_and(|labels| labels.get(key) != Some(value))
        };
        let scope = if request.is_for_node() {
            Scope::Node { can_skip_gate: &can_skip_gate }
        } else {
            Scope::Pod { namespace: request.namespace }
        };
        read_all(json, scope, |root| map().read_if_present(root).unwrap_or_default())
    }

    /// The errors of invalid settings. For valid settings, the warnings about what will cause problems.
    pub fn check(json: Json<'a>) -> Vec<Diagnostic> {
        Self::read(json).map_or_else(|errors| errors, |settings| advice::for_settings(&settings, json))
    }

    /// The settings in their canonical form, without defaults. Reading the result gives settings with the same meaning.
    pub fn to_value(&self) -> Value {
        map().write(self)
    }

    /// How settings may be written.
    pub fn shape() -> Shape {
        map::<Self>().shape()
    }

    /// The rules that the gates' `toleratedBy` are short for. They apply after `pods.rules`.
    pub fn gate_rules(&self) -> Vec<Rule<'a>> {
        self.nodes.gates.iter().filter_map(Gate::toleration_rule).collect()
    }

    /// Whether any Pod can be changed. Guards only refuse.
    pub fn changes_pods(&self) -> bool {
        self.pods.makes_changes() || !self.gate_rules().is_empty()
    }

    /// Whether the settings never change a request, refuse it or warn about it.
    pub fn is_idle(&self) -> bool {
        !self.pods.makes_changes() && !self.pods.has_guards() && self.nodes.is_idle()
    }

    /// Every Pod match that is written in the settings, with its path.
    pub fn pod_matches(&self) -> Vec<(Path, &PodMatch<'a>)> {
        let mut found = Vec::new();
        let rules = self.pods.rules.iter().map(|rule| (rule.source, &rule.matcher, &rule.exclude));
        let allowed = self.pods.allowed_tolerations.iter().map(|entry| (entry.source, &entry.matcher, &entry.exclude));
        let mut lists = Vec::new();
        for (source, matcher, exclude) in rules.chain(allowed) {
            found.push((source.path().key("match"), matcher));
            lists.push((source, "exclude", exclude));
        }
        lists.extend(self.pods.reserved_taints.iter().map(|reserved| (reserved.source, "allow", &reserved.allow)));
        for gate in &self.nodes.gates {
            lists.extend(gate.tolerated_by.as_ref().map(|list| (gate.source, "toleratedBy", list)));
        }
        for (source, key, list) in lists {
            found.extend(list.iter().map(|matcher| (source.path().key(key).index(matcher.index), matcher)));
        }
        found
    }

    /// Every Node match that is written in the settings, those in `readyWhen` included, with its path.
    pub fn node_matches(&self) -> Vec<(Path, &NodeMatch<'a>)> {
        let matches = self.nodes.entries().map(|(source, matcher, _)| (source.path().key("match"), matcher));
        let readiness = self.nodes.gates.iter().flat_map(Gate::readiness).map(|(path, part)| (path, &part.node));
        matches.chain(readiness).collect()
    }
}

impl serde::Serialize for Settings<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_value().serialize(serializer)
    }
}
