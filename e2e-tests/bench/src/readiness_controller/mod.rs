//! Compares our controller with node-readiness-controller. `import` converts that controller's rules to our settings.

mod behaviour;
mod cost;

use std::any::Any;
use std::env;
use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, Result};
use e2e_tests::cluster::controller::with_controller;
use e2e_tests::cluster::{ControlPlane, Process, eventually};
use e2e_tests::{announce, items, yaml};
use policy_engines::Engine;
use serde_json::{Value, json};

pub fn run() -> Result<()> {
    let Some(program) = env::var_os("NODE_READINESS_CONTROLLER") else {
        announce(
            "SKIPPED: the comparison with node-readiness-controller; name its program in NODE_READINESS_CONTROLLER",
        );
        return Ok(());
    };
    let crd =
        env::var("NODE_READINESS_CRD").context("name its CustomResourceDefinition's file in NODE_READINESS_CRD")?;
    let theirs = Contender::Theirs { program: fs::canonicalize(program)?, crd: fs::read_to_string(crd)? };
    behaviour::compare(&theirs)?;
    cost::compare(&theirs)
}

enum Contender {
    /// The controller, with the engine `native`.
    Ours,
    Theirs {
        program: PathBuf,
        crd: String,
    },
}

/// A running contender, with its own control plane.
struct Running {
    process_id: u32,
    /// The process ends when this is dropped.
    _process: Box<dyn Any>,
    plane: ControlPlane,
}

fn rule(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "readiness.node.x-k8s.io/v1alpha1", "kind": "NodeReadinessRule", "metadata": {"name": name}, "spec": spec})
}

impl Contender {
    fn name(&self) -> &'static str {
        if matches!(self, Self::Ours) { "ours" } else { "node-readiness-controller" }
    }

    fn start(&self, rules: &[Value]) -> Running {
        let mut plane = ControlPlane::start_api_server_only().on(Engine::Native);
        let Self::Theirs { program, crd } = self else {
            let list = json!({"apiVersion": "v1", "kind": "List", "items": rules});
            let values = yaml(&plane.placement_with_input("import -", &list.to_string()).expect(0, &[]).stdout);
            plane.install(&with_controller(&values));
            plane.prepare_controller(&values);
            let is_dry = values["mode"] == "monitor";
            let controller = plane.start_controller(if is_dry { &["--dry-run"] } else { &[] });
            return Running { process_id: controller.process.0.id(), _process: Box::new(controller), plane };
        };
        plane.kubectl("apply -f -", crd);
        plane.kubectl("wait --for=condition=Established crd --all --timeout=120s", "");
        let mut command = plane.command(program.to_str().unwrap());
        command.arg("--health-probe-bind-address=0").stderr(File::create(plane.file("theirs.log")).unwrap());
        let process = Process(command.spawn().unwrap());
        for rule in rules.iter() {
            plane.api.create(rule);
        }
        eventually("node-readiness-controller has seen the rules", || {
            let stored = plane.api.list("NodeReadinessRule", "", "");
            stored.iter().all(|rule| !items(&rule["metadata"]["finalizers"]).is_empty() && !rule["status"].is_null())
        });
        Running { process_id: process.0.id(), _process: Box::new(process), plane }
    }
}
