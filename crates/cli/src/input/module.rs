//! `--policy`: runs a built WebAssembly module instead of `policy_core`.

use std::path::Path as FilePath;
use std::sync::Arc;

use anyhow::{Context, Result};
use policy_analysis::{Admission, Surroundings, Verdict};
use policy_core::Diagnostic;
use policy_core::settings::Path;
use policy_host::{Grant, Lookups, Objects, Policy};
use serde_json::Value;

use crate::input::files;

pub struct Module(Policy);

impl Module {
    pub fn load(path: &FilePath) -> Result<Self> {
        let load = || Policy::load(&files::read_bytes(path)?);
        load().map(Self).with_context(|| format!("cannot load the policy {}", path.display()))
    }

    /// A module reports its errors as lines of `path: message: help`.
    pub fn errors_in(&self, settings: &Value) -> Result<Vec<Diagnostic>> {
        let parse = |line: &str| {
            let (path, rest) = line.split_once(": ").unwrap_or(("settings", line));
            let (message, help) = rest.split_once(": ").unwrap_or((rest, "see that module's manual"));
            let steps = path.split(['.', '[']).filter(|_| path != "settings");
            let path = steps.fold(Path::default(), |path, step| match step.strip_suffix(']').map(str::parse) {
                Some(Ok(index)) => path.index(index),
                _ => path.key(step),
            });
            Diagnostic::error(path, &message, &help)
        };
        Ok(self.0.settings_problems(settings)?.iter().flat_map(|lines| lines.split('\n')).map(parse).collect())
    }
}

pub struct ModuleWithSettings<'m>(pub &'m Module, pub &'m Value);

impl Admission for ModuleWithSettings<'_> {
    fn admit(&self, request: &Value, surroundings: &Surroundings<'_>) -> Result<Verdict> {
        let Self(Module(policy), settings) = self;
        let lookups = Lookups::new(Arc::new(Objects(surroundings.as_stored())), Grant::namespaces_and_pods());
        let review = policy.review(request, settings, &lookups)?;
        let reworded = |message: &String| message.replace("Host error: cannot find", "the inputs must include");
        Ok(Verdict {
            applied: review.applied().into_iter().flat_map(|names| names.split(',')).map(str::to_owned).collect(),
            warnings: review.warnings.iter().map(reworded).collect(),
            rejection: review.rejection.as_ref().map(reworded),
            changed: review.mutated_object,
        })
    }
}
