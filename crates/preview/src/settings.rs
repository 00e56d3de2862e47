//! Finding the policy's settings in a preset, a values file of the chart, or a ClusterAdmissionPolicy.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use kube_yaml::{Document, Lines, Problem};
use policy_host::Policy;
use serde_json::{Value, json};

use crate::files::{self, TextFile};
use crate::terminal;

const CHART_VALUES: &str = include_str!("../../../deploy/chart/values.yaml");

/// One set of settings in a file.
pub struct Found {
    pub value: Value,
    lines: Option<Lines>,
    /// The path from the document to the settings, with a dot after it.
    prefix: String,
}

impl Found {
    /// A problem at a path of the settings.
    pub fn at(&self, path: &str, message: &str) -> Problem {
        let line = self.lines.as_ref().map_or(1, |lines| lines.nearest(&format!("{}{path}", self.prefix)));
        Problem { line, message: format!("{path}: {message}") }
    }

    /// What the module refuses, in the order of the file.
    pub fn problems(&self, policy: &Policy) -> Result<Vec<Problem>> {
        let Some(message) = policy.settings_problems(&self.value)? else { return Ok(Vec::new()) };
        let located = |line: &str| {
            line.split_once(": ").map_or_else(|| self.at("settings", line), |(path, rest)| self.at(path, rest))
        };
        let mut problems: Vec<_> = message.split('\n').map(located).collect();
        problems.sort_by_key(|problem| problem.line);
        Ok(problems)
    }
}

pub fn find(file: &TextFile) -> Result<Vec<Found>> {
    let mut found = Vec::new();
    for document in &file.documents {
        found.extend(in_document(document, &file.text));
    }
    if file.documents.is_empty() {
        found.push(Found { value: json!({}), lines: None, prefix: String::new() });
    }
    ensure!(
        !found.is_empty(),
        "{} has manifests but no settings: give a file with pods or nodes at the top, or a ClusterAdmissionPolicy",
        file.name
    );
    Ok(found)
}

fn in_document(document: &Document, text: &str) -> Vec<Found> {
    let found = |value, prefix| Found { value, lines: Some(Lines::of(document, text)), prefix };
    let of_policy = |object: &Value, prefix: &str| {
        let is_policy = object["kind"] == "ClusterAdmissionPolicy" || object["kind"] == "AdmissionPolicy";
        is_policy.then(|| found(object["spec"]["settings"].clone(), format!("{prefix}spec.settings.")))
    };
    let value = &document.value;
    if !value["kind"].is_string() {
        return vec![found(without_chart_values(value.clone()), String::new())];
    }
    match value["items"].as_array() {
        Some(items) => {
            items.iter().enumerate().filter_map(|(at, item)| of_policy(item, &format!("items[{at}]."))).collect()
        }
        None => of_policy(value, "").into_iter().collect(),
    }
}

/// Any other key stays, so that the module can name a typo.
fn without_chart_values(mut values: Value) -> Value {
    let chart = kube_yaml::from_str(CHART_VALUES).expect("the chart's values are YAML");
    if let Some(values) = values.as_object_mut() {
        values.retain(|key, _| key == "pods" || key == "nodes" || (key != "global" && chart.get(key).is_none()));
    }
    values
}

/// What is previewed.
pub struct Loaded {
    pub settings: Value,
    /// The chart's `excludeNamespaces`.
    pub excluded_namespaces: Vec<String>,
}

/// The valid settings in a file. The chart spreads them over several policies, which are joined again.
pub fn load(path: &Path, policy: &Policy) -> Result<Loaded> {
    let file = TextFile::read(path, files::MOST_BYTES)?;
    file.traps().for_each(|trap| terminal::warn(format_args!("{}:{}: {}", file.name, trap.line, trap.message)));
    let mut joined = json!({});
    for found in find(&file)? {
        let problems = found.problems(policy)?;
        let lines: Vec<_> =
            problems.iter().map(|problem| format!("{}:{}: {}", file.name, problem.line, problem.message)).collect();
        ensure!(lines.is_empty(), "{}", lines.join("\n"));
        for (key, half) in found.value.as_object().into_iter().flatten().filter(|(_, half)| !half.is_null()) {
            if joined.get(key).is_some_and(|earlier| earlier != half) {
                bail!("{} gives {key} twice, with different settings: preview one policy at a time", file.name);
            }
            joined[key] = half.clone();
        }
    }
    let excluded =
        file.documents.iter().filter_map(|document| document.value["excludeNamespaces"].as_array()).flatten();
    Ok(Loaded {
        settings: joined,
        excluded_namespaces: excluded.filter_map(Value::as_str).map(str::to_owned).collect(),
    })
}
