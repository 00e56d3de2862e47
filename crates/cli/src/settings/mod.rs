//! From the files and presets that were named to one set of settings.

pub mod compiled;
mod file;
mod find;
mod join;
pub mod presets;
mod sources;

use std::fmt;

use anyhow::{Result, ensure};
pub use file::SettingsFile;
pub use find::{Found, find};
use join::Joined;
use policy_core::settings::{Path, Severity};
use policy_core::{Arena, Diagnostic, Json, Settings};
pub use policy_install::Loaded;
use serde_json::{Map, Value};
pub use sources::Sources;

use crate::files::TextFile;
use crate::module::Module;
use crate::terminal;

pub const NO_SETTINGS: &str = "no settings: name a file with -s, or a preset with --preset";
const HIDDEN_ON_AKS: &str = "is for kube-system, which AKS hides from Kubewarden's webhook";

/// A diagnostic at its place in a file.
pub struct Finding {
    pub severity: Severity,
    /// As `file:line`.
    pub location: String,
    pub line: usize,
    pub message: String,
}

impl Finding {
    fn at(found: &Found, diagnostic: &Diagnostic) -> Self {
        let (location, line) = (found.location(&diagnostic.path), found.line(&diagnostic.path));
        Self { severity: diagnostic.severity, location, line, message: diagnostic.to_string() }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.location, self.message)
    }
}

/// Settings that cannot be read get a warning.
pub fn read_all<'a>(all: &[&Loaded], arena: &'a Arena) -> Vec<Settings<'a>> {
    let read =
        |loaded: &&Loaded| loaded.read(arena).inspect_err(|error| terminal::warn(format_args!("{error:#}"))).ok();
    all.iter().filter_map(read).collect()
}

/// Errors, or else warnings. With `module`, the errors are that module's.
fn diagnose(settings: &Value, module: Option<&Module>) -> Result<Vec<Diagnostic>> {
    let arena = Arena::new();
    let mut ours = Settings::check(Json::from_value(settings, &arena)?);
    let Some(module) = module else { return Ok(ours) };
    ours.retain(|diagnostic| diagnostic.severity == Severity::Warning);
    Ok([module.errors_in(settings)?, ours].concat())
}

/// What is wrong with each set of settings in one file, in the order of the file.
pub fn check_each(found: &[Found], module: Option<&Module>) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for part in found {
        let diagnostics = diagnose(&part.settings, module)?
            .into_iter()
            .chain(hidden_on_aks(&part.settings, part.chart_values.as_ref()));
        findings.extend(diagnostics.map(|diagnostic| Finding::at(part, &diagnostic)));
    }
    findings.extend(halves_given_twice(found.iter().filter(|part| part.is_document)));
    findings.sort_by_key(|finding| (finding.severity, finding.line));
    Ok(findings)
}

/// Of a half that two documents of a values file give, Helm takes the last in silence.
fn halves_given_twice<'f>(parts: impl Iterator<Item = &'f Found> + Clone) -> Vec<Finding> {
    let mut findings = Vec::new();
    for half in ["pods", "nodes"] {
        let mut giving = parts.clone().filter(|part| !part.settings[half].is_null());
        let Some(first) = giving.next() else { continue };
        for part in giving.filter(|part| part.settings[half] != first.settings[half]) {
            let path = Path::default().key(half);
            let message =
                format!("this file gives {half} twice, here and at {}, with different settings", first.location(&path));
            let help = "put them in one document, or in two files that each have their own -s";
            findings.push(Finding::at(part, &Diagnostic::error(path, &message, &help)));
        }
    }
    findings
}

/// For values that are meant for kube-system on AKS, and would do nothing there.
fn hidden_on_aks(settings: &Value, chart_values: Option<&Map<String, Value>>) -> Option<Diagnostic> {
    let arena = Arena::new();
    let read = Settings::read(Json::from_value(settings, &arena).ok()?).ok()?;
    let is_decided = chart_values?.get("aks").is_some_and(|aks| !aks["enabled"].is_null());
    let is_for_aks = ["kubernetes.azure.com/", "agentpool"].iter().any(|label| settings.to_string().contains(label));
    let rules = [read.pods.rules.clone(), read.gate_rules()].concat();
    let names_it = |rule: &&policy_core::settings::Rule<'_>| {
        rule.matches().iter().flat_map(|matcher| &matcher.namespaces).any(|name| name.as_str() == "kube-system")
    };
    let rule = rules.iter().find(names_it).filter(|_| is_for_aks && !is_decided)?;
    Some(Diagnostic::warning(rule.source.path(), &HIDDEN_ON_AKS, &"add aks: {enabled: true} to the values"))
}

/// Joins the settings of several files. The findings are those of the whole, or else the errors of its parts.
pub fn join(files: &[TextFile], module: Option<&Module>) -> Result<(Loaded, Vec<Finding>)> {
    let (mut parts, mut findings) = (Vec::new(), Vec::new());
    for file in files {
        let mut found = find(file)?;
        findings.extend(check_each(&found, module)?.into_iter().filter(|finding| finding.severity == Severity::Error));
        if findings.is_empty() {
            findings.extend(halves_given_twice(found.iter()));
        }
        drop_repeated_halves(&mut found);
        parts.extend(found);
    }
    let mut loaded = Loaded::default();
    for values in parts.iter().filter_map(|part| part.chart_values.clone()) {
        let mut excluded = loaded.excluded_namespaces();
        json_patch::merge(&mut loaded.chart_values, &values.into());
        if !excluded.is_empty() {
            excluded.extend(
                loaded.excluded_namespaces().into_iter().filter(|name| !excluded.contains(name)).collect::<Vec<_>>(),
            );
            loaded.chart_values["excludeNamespaces"] = excluded.into();
        }
    }
    if let Some(first) = parts.first().filter(|_| findings.is_empty()) {
        let mut joined = Joined::of(&parts);
        findings.append(&mut joined.clashes);
        let values = loaded.chart_values.as_object().filter(|_| parts.iter().any(|part| part.chart_values.is_some()));
        let diagnostics =
            diagnose(&joined.settings, module)?.into_iter().chain(hidden_on_aks(&joined.settings, values));
        findings.extend(diagnostics.map(|diagnostic| joined.locate(&diagnostic, first)));
        loaded.settings = joined.settings;
    }
    Ok((loaded, findings))
}

/// The chart gives the same half to several policies.
fn drop_repeated_halves(found: &mut [Found]) {
    for half in ["pods", "nodes"] {
        let giving = found.iter_mut().filter_map(|part| part.settings.get_mut(half)).filter(|value| !value.is_null());
        giving.skip(1).for_each(|value| *value = Value::Null);
    }
}

/// Fails on any error in the settings.
pub fn load(sources: &Sources, module: Option<&Module>) -> Result<Loaded> {
    load_with_warnings(sources, module).map(|(loaded, _)| loaded)
}

/// As `load`, and prints what `check` would warn of. A flag may have settled what AKS hides.
pub fn load_with_advice(sources: &Sources, is_aks_settled: bool) -> Result<Loaded> {
    let (loaded, mut warnings) = load_with_warnings(sources, None)?;
    warnings.retain(|warning| !(is_aks_settled && warning.message.contains(HIDDEN_ON_AKS)));
    warnings.iter().for_each(crate::terminal::warn);
    Ok(loaded)
}

fn load_with_warnings(sources: &Sources, module: Option<&Module>) -> Result<(Loaded, Vec<Finding>)> {
    ensure!(!sources.is_empty(), NO_SETTINGS);
    let files = sources.read()?;
    files.iter().for_each(TextFile::warn_of_surprises);
    let (loaded, findings) = join(&files, module)?;
    let errors: Vec<_> =
        findings.iter().filter(|finding| finding.severity == Severity::Error).map(Finding::to_string).collect();
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok((loaded, findings))
}
