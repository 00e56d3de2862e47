use std::process::Command;

use serde_json::Value;

use crate::{path, try_run, yaml_documents};

pub const IMAGE: &str = "127.0.0.1/policy:test";

pub fn try_render(values: &Value) -> Result<Vec<Value>, String> {
    let mut helm = Command::new("helm");
    helm.args(["template", "placement", "--values", "-", "--set", &format!("image={IMAGE}")]).arg(path("deploy/chart"));
    try_run(&mut helm, &values.to_string()).map(|text| yaml_documents(&text))
}

pub fn render(values: &Value) -> Vec<Value> {
    try_render(values).unwrap()
}

pub fn of_kind<'a>(manifests: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    manifests.iter().filter(move |manifest| manifest["kind"] == kind)
}
