//! The objects that `manifests` prints, made without the command.

use policy_core::{Arena, Json, Settings};
use policy_engines::{Engine, Installation, Options};
use serde_json::{Value, json};

use super::chart::IMAGE;
use crate::merged;

/// `values` are chart values. The error lists the reasons why the engine refuses them.
pub fn compile(engine: Engine, name: &str, values: &Value) -> Result<Vec<Value>, String> {
    compile_for(34, engine, name, values)
}

/// `kube_minor` is the 34 of Kubernetes 1.34.
pub fn compile_for(kube_minor: u32, engine: Engine, name: &str, values: &Value) -> Result<Vec<Value>, String> {
    let arena = Arena::new();
    let settings = json!({"pods": values["pods"], "nodes": values["nodes"]});
    let settings = Settings::read(Json::from_value(&settings, &arena).unwrap()).unwrap();
    let values = merged(json!({"image": IMAGE}), values);
    let options = Options::read(&values).unwrap();
    let installation = Installation {
        name,
        engine,
        settings: &settings,
        values: &values,
        options: &options,
        kube_minor,
        foreign_tolerations: &[],
    };
    installation.objects().map_err(|refusals| refusals.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
}
