//! The flags that say what to install, and on which engine.

use anyhow::{Context, Result, bail, ensure};
use policy_analysis::shell_word;
use policy_core::Arena;
use policy_engines::Engine;
use serde_json::{Value, json};

use crate::settings::{self, Loaded, Sources};

#[derive(clap::Args)]
pub struct InstallFlags {
    #[command(flatten)]
    settings: Sources,
    /// The engine that runs the policy
    #[arg(long, value_name = "kubewarden|native|kyverno")]
    pub engine: Option<Engine>,
    /// The image of the policy module, for the engine kubewarden
    #[arg(long, value_name = "REFERENCE")]
    image: Option<String>,
    /// Also install the controller, from this image. An empty value means no controller
    #[arg(long, value_name = "REFERENCE")]
    controller_image: Option<String>,
    /// Let Kubewarden also act in the namespaces that AKS hides from webhooks. On AKS, apply does this by itself
    #[arg(long)]
    aks: bool,
    /// With "protect", the policy changes and rejects objects. With "monitor", it only reports what would happen
    #[arg(long, value_parser = ["protect", "monitor"])]
    mode: Option<String>,
    /// Short for --mode monitor
    #[arg(long, conflicts_with = "mode")]
    monitor: bool,
    /// Set a value of the Helm chart, in YAML, such as 'kinds=[Job]'. Can be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// kubectl's users type `-f FILE` by habit. It is accepted only so that the error can point to `-s`.
    #[arg(short = 'f', long = "filename", hide = true)]
    filename: Option<String>,
    /// A file name without a flag, accepted for the same reason.
    #[arg(hide = true)]
    file_without_flag: Option<String>,
}

impl InstallFlags {
    /// Loads the settings. The flags override the chart values in the settings files.
    pub fn load(&self) -> Result<Loaded> {
        self.load_with(self.aks || self.engine.is_some_and(|engine| engine != Engine::Kubewarden))
    }

    /// Like `load`, for a command that sees by itself whether the cluster is AKS.
    pub fn load_for_a_live_cluster(&self) -> Result<Loaded> {
        self.load_with(true)
    }

    fn load_with(&self, is_aks_settled: bool) -> Result<Loaded> {
        ensure!(
            self.filename.is_none(),
            "this command reads settings, not manifests: name the settings file with -s, not -f"
        );
        if let Some(file) = &self.file_without_flag {
            bail!("{file} needs a flag: name a settings file with -s {}", shell_word(file));
        }
        let mut loaded = settings::load_with_advice(&self.settings, is_aks_settled)?;
        ensure!(
            !loaded.read(&Arena::new())?.is_idle() || loaded.settings["nodes"]["gates"].is_array(),
            "these settings are empty, and would do nothing: check the settings file. To delete the last gate and \
             release its nodes, write `nodes: {{gates: []}}`. To remove an installation, run `kubectl placement \
             uninstall`"
        );
        for assignment in &self.set {
            let (path, value) =
                assignment.split_once('=').with_context(|| format!("--set {assignment} has no =: write KEY=VALUE"))?;
            ensure!(
                !["pods", "nodes"].contains(&path.split('.').next().unwrap_or_default()),
                "--set cannot change settings: put {path} in a settings file, and name that file with -s"
            );
            let value = if value.is_empty() { Ok("".into()) } else { kube_yaml::from_str(value) };
            let value =
                value.with_context(|| format!("cannot read --set {assignment} as YAML; put the value in quotes"))?;
            json_patch::merge(
                &mut loaded.chart_values,
                &path.rsplit('.').fold(value, |inner, key| json!({key: inner})),
            );
        }
        let mode = self.mode.as_deref().or(self.monitor.then_some("monitor"));
        let given = [
            self.image.as_ref().map(|image| json!({"image": image})),
            self.controller_image.as_ref().map(|image| json!({"controller": {"image": image}})),
            self.aks.then(|| json!({"aks": {"enabled": true}})),
            mode.map(|mode| json!({"mode": mode})),
        ];
        given.iter().flatten().for_each(|patch: &Value| json_patch::merge(&mut loaded.chart_values, patch));
        Ok(loaded)
    }
}
