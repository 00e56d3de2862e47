//! The Kubernetes objects of each engine, and those of the controller and the waker.

pub mod cel_policies;
pub mod helpers;
pub mod kubewarden;

use policy_core::Diagnostic;
use policy_core::settings::Path;
use serde_json::{Value, json};

use crate::cel::{self, Expr};
use crate::engine::Engine;
use crate::installation::Installation;
use crate::limits::{MAX_OBJECT_BYTES, MAX_VALUES_BYTES};
use crate::pods::filter::{Purpose, named, namespace_expressions};
use crate::refusals;

pub const ADMISSION: &str = "admissionregistration.k8s.io";

impl Installation<'_> {
    /// Returns the objects in the order in which to apply them. The error lists every refusal.
    pub fn objects(&self) -> Result<Vec<Value>, Vec<Diagnostic>> {
        let refusals = refusals::of(self);
        if !refusals.is_empty() {
            return Err(refusals);
        }
        self.objects_without_checks()
    }

    /// Like [`Self::objects`], but skips the engine's refusals. Use it for settings that are already installed, because
    /// an earlier release may have accepted settings that this release refuses.
    pub fn objects_without_checks(&self) -> Result<Vec<Value>, Vec<Diagnostic>> {
        let mut objects = match self.engine {
            Engine::Kubewarden => kubewarden::objects(self),
            Engine::Native | Engine::Kyverno => cel_policies::objects(self),
        };
        if !self.settings.is_idle() || (self.engine == Engine::Kyverno && self.options.clean_up_nodes) {
            objects.extend(helpers::objects(self));
        }
        self.add_record(&mut objects);
        let is_too_large = |object: &Value| object.to_string().len() > MAX_OBJECT_BYTES || has_long_expression(object);
        if self.recorded_values().to_string().len() > MAX_VALUES_BYTES || objects.iter().any(is_too_large) {
            let message = format!(
                "with the engine {}, these settings make an object that is too large for the API server",
                self.engine
            );
            let help =
                "split the settings into installations for different namespaces or nodes, each with its own --name";
            return Err(vec![Diagnostic::error(Path::default(), &message, &help)]);
        }
        Ok(objects)
    }

    /// The selector uses only `matchExpressions`, because Kubewarden's controller usually drops `matchLabels`.
    fn namespace_selector(&self, purpose: Purpose, excluded: Vec<String>) -> Value {
        let mut expressions = namespace_expressions(self.settings, purpose);
        expressions.extend((!excluded.is_empty()).then(|| named("NotIn", excluded)));
        if expressions.is_empty() { Value::Null } else { json!({"matchExpressions": expressions}) }
    }

    fn match_conditions(&self, conditions: Vec<(&str, Expr)>) -> Value {
        let all = conditions.into_iter().chain([("is-no-probe-for-another-revision", self.is_for_this_revision())]);
        let needed = all.filter(|(_, test)| test.as_bool() != Some(true));
        needed.map(|(name, test)| json!({"name": name, "expression": test.to_string()})).collect()
    }
}

fn has_long_expression(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_long_expression),
        Value::Object(members) => {
            value["expression"].as_str().is_some_and(|text| !cel::is_within_limits(text))
                || members.values().any(has_long_expression)
        }
        _ => false,
    }
}
