//! An admission policy in CEL, before it becomes one of Kubernetes' own objects or one of Kyverno's.

use policy_core::settings::Enforcement;
use policy_core::{Section, Source};
use serde_json::Value;

use crate::cel::patch::Patch;
use crate::cel::{Expr, Program};

pub struct Policy {
    /// The suffix of the objects' names.
    pub suffix: String,
    pub is_for_nodes: bool,
    /// Whether a failure is ignored, whatever `podFailurePolicy` says.
    pub must_fail_open: bool,
    pub resource_rules: Vec<Value>,
    /// The match conditions, with their names. They skip the requests that the policy would not change or refuse.
    pub conditions: Vec<(&'static str, Expr)>,
    pub program: Program,
    pub body: Body,
}

pub enum Body {
    Mutation(Patch),
    Validations(Enforcement, Vec<Validation>),
}

pub struct Validation {
    pub holds: Expr,
    pub message: Expr,
}

/// The prefix of the CEL variables of one entry of the settings: `rule_spot`, or `rules_0` if the entry has no name.
pub fn variable_of(source: Source<'_>) -> String {
    match source.name {
        Some(name) => {
            let noun = if source.section == Section::Gates { "gate" } else { "rule" };
            format!("{noun}_{}", name.replace('-', "_"))
        }
        None => source.to_string().rsplit('.').next().unwrap_or_default().replace('[', "_").replace(']', ""),
    }
}
