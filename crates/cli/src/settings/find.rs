//! Finds the settings in a file: a preset, the chart's values, installed objects, a Flux HelmRelease or an Argo CD
//! Application.

use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};
use kube_yaml::Outline;
use policy_core::Settings;
use policy_core::settings::{Path, Shape, Step};
use policy_engines::options::CHART_DEFAULTS;
use policy_engines::record;
use policy_install::installed::PROJECT;
use serde_json::{Map, Value};

use super::policy_scope::PolicyScope;
use crate::input::files::TextFile;
use crate::output;

/// Kubewarden publishes its own policies here.
const KUBEWARDENS_MODULES: &str = "ghcr.io/kubewarden/policies/";

/// One set of settings in a file.
pub struct FoundSettings {
    pub settings: Value,
    /// The chart's other values next to the settings. `None` if the settings come from a Kubewarden policy.
    pub chart_values: Option<Map<String, Value>>,
    /// True if the settings are a whole YAML document. Helm merges all such documents of a file into one set of values.
    pub is_document: bool,
    /// The index of the document, and the keys that lead to the settings. `None` if they cannot be edited in place.
    pub place: Option<(usize, Vec<String>)>,
    /// The policy object around the settings, if there is one.
    pub policy: Option<PolicyScope>,
    /// Why a rule must not be added here, with the way out.
    pub refusal: Option<String>,
    file: String,
    outline: Option<Rc<Outline>>,
    /// The path from the top of the outline to the settings.
    prefix: Path,
    /// The number of lines before the outline's text. It is not zero if the settings are inside a YAML string.
    lines_before: usize,
}

impl FoundSettings {
    /// The line of `path` in the file. If the file does not have `path`, the line of its nearest parent.
    pub fn line(&self, path: &Path) -> usize {
        let Some(mut outline) = self.outline.as_deref() else { return 1 };
        let mut line = outline.line;
        for step in self.prefix.0.iter().chain(&path.0) {
            let below = match step {
                Step::Key(key) => outline.member(key),
                // The settings allow a single item instead of a list.
                Step::Index(_) if !outline.is_list() => continue,
                Step::Index(index) => outline.item(*index).map(|item| (item.line, item)),
            };
            let Some(below) = below else { break };
            (line, outline) = below;
        }
        self.lines_before + line
    }

    /// As `file:line`.
    pub fn location(&self, path: &Path) -> String {
        format!("{}:{}", self.file, self.line(path))
    }

    fn at(settings: Value, file: &TextFile, outline: Option<Rc<Outline>>, prefix: Path) -> Self {
        Self {
            settings,
            chart_values: None,
            is_document: false,
            place: None,
            policy: None,
            refusal: None,
            file: file.name.clone(),
            outline,
            prefix,
            lines_before: 0,
        }
    }

    /// Moves the chart's own values to `chart_values`. Unknown keys stay in the settings, so that a misspelt key is
    /// reported.
    fn into_values(mut self) -> Self {
        let is_chart_value =
            |key: &str| key == "global" || (key != "pods" && key != "nodes" && CHART_DEFAULTS.get(key).is_some());
        let mut chart_values = Map::new();
        if let Some(values) = self.settings.as_object_mut() {
            (chart_values, *values) = std::mem::take(values).into_iter().partition(|(key, _)| is_chart_value(key));
        }
        Self { chart_values: Some(chart_values), ..self }
    }
}

pub fn find(file: &TextFile) -> Result<Vec<FoundSettings>> {
    if file.documents.is_empty() {
        return Ok(vec![FoundSettings::at(Map::new().into(), file, None, Path::default()).into_values()]);
    }
    let mut candidates = Vec::new();
    for index in 0..file.documents.len() {
        add_candidates(file, index, &mut candidates)?;
    }
    // If the file has only one policy, the user means that policy, even if all its keys are misspelt.
    let is_alone = |found: &FoundSettings| {
        found.chart_values.is_none() && !matches!(found.prefix.0.first(), Some(Step::Key(key)) if key == "items")
    };
    if let [(only, is_ours)] = candidates.as_mut_slice() {
        *is_ours |= is_alone(only);
    }
    let found: Vec<_> = candidates.into_iter().filter_map(|(found, is_ours)| is_ours.then_some(found)).collect();
    ensure!(
        !found.is_empty(),
        "{} has manifests but no settings of this policy: name a file with the top-level key `pods` or `nodes`, or a \
         file with this policy's installed objects, HelmRelease or Application",
        file.name
    );
    Ok(found)
}

/// Adds each set of settings in one document, together with whether it belongs to this policy.
fn add_candidates(file: &TextFile, index: usize, candidates: &mut Vec<(FoundSettings, bool)>) -> Result<()> {
    let (document, mut outline) = (&file.documents[index], None);
    let mut found = |settings: &Value, prefix: Path| {
        let outline = outline.get_or_insert_with(|| Rc::new(document.full_outline(&file.text)));
        let key = |step: &Step| if let Step::Key(key) = step { Some(key.to_string()) } else { None };
        let is_generated = document.value["metadata"]["annotations"].get(record::VALUES).is_some();
        let keys = prefix.0.iter().map(key).collect::<Option<_>>().filter(|_| !is_generated);
        FoundSettings {
            place: keys.map(|keys| (index, keys)),
            ..FoundSettings::at(settings.clone(), file, Some(outline.clone()), prefix)
        }
    };
    let value = &document.value;
    if !value["kind"].is_string() {
        candidates.push((FoundSettings { is_document: true, ..found(value, Path::default()).into_values() }, true));
        return Ok(());
    }
    let objects = match value["items"].as_array() {
        Some(items) => {
            items.iter().enumerate().map(|(at, item)| (item, Path::default().key("items").index(at))).collect()
        }
        None => vec![(value, Path::default())],
    };
    for (object, path) in objects {
        if let Some(recorded) = object["metadata"]["annotations"][record::VALUES].as_str() {
            let at = found(&Value::Null, path.clone().key("metadata").key("annotations").key(record::VALUES));
            let values = serde_json::from_str(recorded).with_context(|| {
                format!(
                    "{}: the annotation {} is not valid JSON. Generate the objects again with `kubectl placement \
                     manifests`",
                    at.location(&Path::default()),
                    record::VALUES
                )
            })?;
            add_recorded(object, FoundSettings { settings: values, ..at }.into_values(), candidates);
        }
        let (spec, path) = (&object["spec"], path.key("spec"));
        let mut add = |mut found: FoundSettings, names: &[&Value], elsewhere: &[(&Value, &str)]| {
            let is_ours = names.iter().any(|name| name.to_string().contains(PROJECT)) || has_our_keys(&found.settings);
            for (_, key) in elsewhere.iter().filter(|(value, _)| is_ours && is_given(value)) {
                // Helm does not join lists: one source's rules replace those of all others.
                found.refusal = Some(format!(
                    "values also come from {key}, and Helm would keep only one list of rules: name the values file \
                     that has your rules"
                ));
                let location = found.location(&Path::default());
                output::warn(format_args!(
                    "{location}: the values of {key} are not read: put them in a file, and name the file with another \
                     -s"
                ));
            }
            candidates.push((found, is_ours));
        };
        match object["kind"].as_str() {
            Some("ClusterAdmissionPolicy" | "AdmissionPolicy") => {
                let mut found = found(&record::settings_in_spec(object), path.key("settings"));
                found.refusal = refusal_of_module(object);
                found.policy = Some(PolicyScope(object.clone()));
                add(found, &[&spec["module"], &object["metadata"]["labels"]], &[]);
            }
            Some("HelmRelease") => {
                let values = found(&spec["values"], path.key("values")).into_values();
                let chart = &spec["chart"]["spec"];
                let elsewhere = [(spec, "valuesFrom"), (chart, "valuesFiles"), (chart, "valuesFile")];
                add(values, &[&chart["chart"], &spec["chartRef"]], &elsewhere.map(|(parent, key)| (&parent[key], key)));
            }
            Some("Application") => {
                let listed = spec["sources"].as_array().into_iter().flatten().enumerate();
                let listed = listed.map(|(at, source)| (source, path.clone().key("sources").index(at)));
                for (source, path) in listed.chain([(&spec["source"], path.clone().key("source"))]) {
                    let (helm, path) = (&source["helm"], path.key("helm"));
                    let values = match (&helm["valuesObject"], helm["values"].as_str()) {
                        (Value::Null, None) => continue,
                        (Value::Null, Some(text)) => in_text(found(&Value::Null, path.key("values")), text)?,
                        (values, _) => found(values, path.key("valuesObject")),
                    };
                    let elsewhere = ["valueFiles", "parameters", "fileParameters"].map(|key| (&helm[key], key));
                    add(values.into_values(), &[&source["chart"], &source["repoURL"]], &elsewhere);
                }
            }
            _ => {}
        }
    }
    Ok(())
}

fn is_given(value: &Value) -> bool {
    !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty())
}

/// The module may be published under any name, so its settings count as a sign too. Labels do not: tools copy them to
/// every object of an application.
fn refusal_of_module(policy: &Value) -> Option<String> {
    let module = policy["spec"]["module"].as_str().unwrap_or_default();
    let is_ours = module.contains(PROJECT)
        || (has_our_keys(&policy["spec"]["settings"]) && !module.contains(KUBEWARDENS_MODULES));
    (!is_ours).then(|| {
        format!(
            "the policy runs another module, {module:?}: name the file of this project's policy. If that is this \
             project's module, first add `pods: {{rules: []}}` to spec.settings"
        )
    })
}

/// Adds the values that an installed object records, unless an earlier object recorded the same values.
fn add_recorded(object: &Value, mut recorded: FoundSettings, candidates: &mut Vec<(FoundSettings, bool)>) {
    if object["kind"] == "ClusterAdmissionPolicy" {
        // Kubewarden runs the settings in the spec, and somebody may have edited those. So the recorded
        // settings are ignored.
        recorded.settings = Map::new().into();
    }
    let is_known = |(other, _): &(FoundSettings, bool)| {
        (&other.settings, &other.chart_values) == (&recorded.settings, &recorded.chart_values)
    };
    if !candidates.iter().any(is_known) {
        candidates.push((recorded, true));
    }
}

/// Parses values that are inside a YAML string. The string starts on the line after the key that `found` points to.
fn in_text(found: FoundSettings, text: &str) -> Result<FoundSettings> {
    let lines_before = found.line(&Path::default());
    let documents = kube_yaml::documents(text);
    let documents =
        documents.map_err(|problem| anyhow!("{}:{}: {}", found.file, lines_before + problem.line, problem.message))?;
    let outline = documents.first().map(|document| Rc::new(document.full_outline(text)));
    let settings = documents.into_iter().next().map(|document| document.value).unwrap_or_default();
    Ok(FoundSettings { settings, outline, prefix: Path::default(), lines_before, place: None, ..found })
}

/// Whether `settings` has the section `pods` or `nodes` with one of that section's keys. Letter case and a final `s`
/// are ignored, because either name may be misspelt.
fn has_our_keys(settings: &Value) -> bool {
    let Shape::Map { keys: sections, .. } = Settings::shape() else { return false };
    settings.as_object().into_iter().flatten().any(|(written, value)| {
        sections.iter().any(|section| {
            let Shape::Map { keys, .. } = &section.shape else { return false };
            let is_near = |written: &str, key: &str| {
                written.trim_end_matches('s').eq_ignore_ascii_case(key.trim_end_matches('s'))
            };
            let mut inner = value.as_object().into_iter().flatten();
            is_near(written, section.name)
                && inner.any(|(written, _)| keys.iter().any(|key| is_near(written, key.name)))
        })
    })
}
