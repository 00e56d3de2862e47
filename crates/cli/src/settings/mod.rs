//! Loads the files and presets that the user named, and joins them into one set of settings.

mod file;
mod find;
pub mod generated;
mod join;
mod overwrite;
mod policy_scope;
pub mod presets;
mod sources;

use std::fmt;

use anyhow::{Result, ensure};
pub use file::SettingsFile;
pub use find::FoundSettings;
use join::Joined;
pub use overwrite::LockedFile;
use policy_core::settings::{Path, Severity};
use policy_core::{Arena, Diagnostic, Json, Settings};
use policy_engines::record;
pub use policy_install::Loaded;
use serde_json::{Map, Value};
pub use sources::Sources;

use crate::input::Module;
use crate::input::files::TextFile;
use crate::output;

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
    fn at(found: &FoundSettings, diagnostic: &Diagnostic) -> Self {
        let (location, line) = (found.location(&diagnostic.path), found.line(&diagnostic.path));
        Self { severity: diagnostic.severity, location, line, message: diagnostic.to_string() }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.location, self.message)
    }
}

/// Parses each set of settings. A set that cannot be parsed is skipped with a warning.
pub fn read_all<'a>(all: &[&Loaded], arena: &'a Arena) -> Vec<Settings<'a>> {
    let read = |loaded: &&Loaded| loaded.read(arena).inspect_err(|error| output::warn(format_args!("{error:#}"))).ok();
    all.iter().filter_map(read).collect()
}

/// Finds the settings in a file. Those of a policy that was dumped from a cluster or generated are read as the module
/// reads them, so their empty keys are absent.
pub fn find(file: &TextFile) -> Result<Vec<FoundSettings>> {
    let is_installed = |object: &Value| {
        object["metadata"]["uid"].is_string() || object["metadata"]["annotations"][record::VALUES].is_string()
    };
    let policies = generated::objects_in(file).filter(|(object, _)| is_installed(object));
    let installed: Vec<_> = policies.map(|(policy, _)| record::settings_in_spec(policy)).collect();
    let mut found = find::find(file)?;
    for part in found.iter_mut().filter(|part| part.chart_values.is_none() && installed.contains(&part.settings)) {
        Settings::remove_blanks(&mut part.settings);
    }
    Ok(found)
}

/// Returns the errors, or the warnings if there is no error. With `module`, the errors come from that module.
fn diagnose(settings: &Value, module: Option<&Module>) -> Result<Vec<Diagnostic>> {
    let arena = Arena::new();
    let mut ours = Settings::check(Json::from_value(settings, &arena)?);
    if let Some(module) = module {
        ours.retain(|diagnostic| diagnostic.severity == Severity::Warning);
        ours.splice(..0, module.errors_in(settings)?);
    }
    let mut blanks = Settings::refuse_blanks(settings);
    if !blanks.is_empty() {
        ours.retain(|diagnostic| diagnostic.severity == Severity::Error);
        blanks.retain(|blank| ours.iter().all(|error| error.path != blank.path));
    }
    Ok([blanks, ours].concat())
}

/// What is wrong with each set of settings in one file, in the order of the file.
pub fn check_each(found: &[FoundSettings], module: Option<&Module>) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for part in found {
        let diagnostics = diagnose(&part.settings, module)?
            .into_iter()
            .chain(hidden_on_aks(&part.settings, part.chart_values.as_ref()));
        findings.extend(diagnostics.map(|diagnostic| Finding::at(part, &diagnostic)));
    }
    findings.extend(sections_given_twice(found.iter().filter(|part| part.is_document)));
    findings.sort_by_key(|finding| (finding.severity, finding.line));
    Ok(findings)
}

/// Reports a section (`pods` or `nodes`) that two documents of one file set differently. Helm would silently use the
/// last.
fn sections_given_twice<'f>(parts: impl Iterator<Item = &'f FoundSettings> + Clone) -> Vec<Finding> {
    let mut findings = Vec::new();
    for section in ["pods", "nodes"] {
        let mut giving = parts.clone().filter(|part| !part.settings[section].is_null());
        let Some(first) = giving.next() else { continue };
        for part in giving.filter(|part| part.settings[section] != first.settings[section]) {
            let path = Path::default().key(section);
            let message = format!(
                "this file gives {section} twice, here and at {}, with different settings",
                first.location(&path)
            );
            let help = "put both in one YAML document, or use two files and name each file with -s";
            findings.push(Finding::at(part, &Diagnostic::error(path, &message, &help)));
        }
    }
    findings
}

/// Warns of a rule for kube-system on AKS, where only `apply` and `helm install` can set `aks.enabled` by themselves.
fn hidden_on_aks(settings: &Value, chart_values: Option<&Map<String, Value>>) -> Option<Diagnostic> {
    let arena = Arena::new();
    let read = Settings::read(Json::from_value(settings, &arena).ok()?).ok()?;
    let is_decided = chart_values?.get("aks").is_some_and(|aks| !aks["enabled"].is_null());
    let is_for_aks = ["kubernetes.azure.com/", "agentpool"].iter().any(|label| settings.to_string().contains(label));
    let rules = [read.pods.rules.clone(), read.gate_rules()].concat();
    let names_kube_system = |rule: &&policy_core::settings::Rule<'_>| {
        rule.matches().iter().flat_map(|matcher| &matcher.namespaces).any(|name| name.as_str() == "kube-system")
    };
    let rule = rules.iter().find(names_kube_system).filter(|_| is_for_aks && !is_decided)?;
    let help = "for `manifests` or Argo CD, which cannot see the cluster, add aks: {enabled: true} to the values. \
        On another engine, aks: {enabled: false} ends this warning";
    Some(Diagnostic::warning(rule.source.path(), &HIDDEN_ON_AKS, &help))
}

/// Joins the settings of several files. If any file has errors, returns those errors. Otherwise returns the findings of
/// the joined settings.
pub fn join(files: &[TextFile], module: Option<&Module>) -> Result<(Loaded, Vec<Finding>)> {
    join_found(files.iter().map(find).collect::<Result<_>>()?, module)
}

fn join_found(by_file: Vec<Vec<FoundSettings>>, module: Option<&Module>) -> Result<(Loaded, Vec<Finding>)> {
    let (mut parts, mut findings) = (Vec::new(), Vec::new());
    for mut found in by_file {
        findings.extend(check_each(&found, module)?.into_iter().filter(|finding| finding.severity == Severity::Error));
        if findings.is_empty() {
            findings.extend(sections_given_twice(found.iter()));
        }
        drop_repeated_sections(&mut found);
        parts.extend(found);
    }
    let mut loaded = with_merged_chart_values(&parts);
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

/// Later values override earlier values, except that the lists of `excludeNamespaces` are joined.
fn with_merged_chart_values(parts: &[FoundSettings]) -> Loaded {
    let mut loaded = Loaded::default();
    for values in parts.iter().filter_map(|part| part.chart_values.clone()) {
        let earlier = loaded.excluded_namespaces();
        json_patch::merge(&mut loaded.chart_values, &values.into());
        if !earlier.is_empty() {
            let mut added = loaded.excluded_namespaces();
            added.retain(|name| !earlier.contains(name));
            loaded.chart_values["excludeNamespaces"] = [earlier, added].concat().into();
        }
    }
    loaded
}

/// The chart copies the same section into several policies. Only the first copy counts.
fn drop_repeated_sections(found: &mut [FoundSettings]) {
    for section in ["pods", "nodes"] {
        let giving =
            found.iter_mut().filter_map(|part| part.settings.get_mut(section)).filter(|value| !value.is_null());
        giving.skip(1).for_each(|value| *value = Value::Null);
    }
}

/// Fails on any error in the settings.
pub fn load(sources: &Sources, module: Option<&Module>) -> Result<Loaded> {
    load_with_warnings(sources, module).map(|(loaded, _)| loaded)
}

/// Like `load`, and also prints the warnings of `check`. `is_aks_settled` drops the warning about AKS, for when a flag
/// has already dealt with it.
pub fn load_with_advice(sources: &Sources, is_aks_settled: bool) -> Result<Loaded> {
    let (loaded, mut warnings) = load_with_warnings(sources, None)?;
    warnings.retain(|warning| !(is_aks_settled && warning.message.contains(HIDDEN_ON_AKS)));
    warnings.iter().for_each(output::warn);
    Ok(loaded)
}

/// Like `load`, for settings that are in force already, such as the controller's ConfigMap. An empty key is absent.
pub fn load_installed(sources: &Sources, module: Option<&Module>) -> Result<Loaded> {
    let mut by_file = find_all(sources)?;
    by_file.iter_mut().flatten().for_each(|part| Settings::remove_blanks(&mut part.settings));
    unless_invalid(join_found(by_file, module)?).map(|(loaded, _)| loaded)
}

fn load_with_warnings(sources: &Sources, module: Option<&Module>) -> Result<(Loaded, Vec<Finding>)> {
    unless_invalid(join_found(find_all(sources)?, module)?)
}

fn find_all(sources: &Sources) -> Result<Vec<Vec<FoundSettings>>> {
    ensure!(!sources.is_empty(), NO_SETTINGS);
    let files = sources.read()?;
    files.iter().for_each(TextFile::warn_of_surprises);
    files.iter().map(find).collect()
}

fn unless_invalid((loaded, findings): (Loaded, Vec<Finding>)) -> Result<(Loaded, Vec<Finding>)> {
    let errors: Vec<_> =
        findings.iter().filter(|finding| finding.severity == Severity::Error).map(Finding::to_string).collect();
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok((loaded, findings))
}
