//! From the command's inputs to a simulation of them.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use policy_analysis::{Admission, Simulation, Snapshot, Verdict};
use policy_core::{Arena, Settings};

use crate::cli::Inputs;
use crate::files::{self, TextFile};
use crate::module::{Module, ModuleWithSettings};
use crate::objects::{self, Place};
use crate::terminal::{self, Page, ProgressBar, RED, YELLOW};
use crate::{Status, settings};

/// The inputs, ready to be sent through the policy.
pub struct Run<'r> {
    pub simulation: Simulation<'r>,
    /// An error only where `--policy` names a module that knows other settings than this command does.
    pub settings: &'r Result<Settings<'r>>,
    pub files: &'r [TextFile],
    /// Where each object of the snapshot is in `files`.
    pub places: &'r [Place],
}

pub fn simulate(
    inputs: &Inputs,
    module: Option<&Module>,
    command: impl FnOnce(&Run<'_>) -> Result<Status>,
) -> Result<Status> {
    ensure!(
        !inputs.files.is_empty() || !io::stdin().is_terminal(),
        "no input: name files or folders, or pipe manifests in"
    );
    let paths = if inputs.files.is_empty() { &["-".into()][..] } else { &inputs.files };
    let from_stdin =
        paths.iter().map(AsRef::as_ref).chain(inputs.settings.files()).filter(|path| files::is_stdin(path));
    ensure!(
        from_stdin.count() <= 1,
        "standard input can be read only once: put the settings or the manifests in a file"
    );
    let loaded = settings::load(&inputs.settings, module)?;
    let files = files::read_all(paths)?;
    files.iter().for_each(TextFile::warn_of_surprises);
    let (objects, places) = objects::find(&files, &inputs.namespace)?;
    if objects.is_empty() {
        terminal::warn("there is no Kubernetes object among the inputs; did the command that gives them fail?");
    }

    let arena = Arena::new();
    let settings = loaded.read(&arena);
    let in_module = module.map(|module| ModuleWithSettings(module, &loaded.settings));
    let admission: &dyn Admission = match (&in_module, &settings) {
        (Some(module), _) => module,
        (None, Ok(settings)) => settings,
        (None, Err(error)) => anyhow::bail!("{error:#}"),
    };
    let simulation = Simulation {
        snapshot: &Snapshot::new(objects),
        admission,
        excluded_namespaces: &loaded.excluded_namespaces(),
        new_nodes: inputs.new_nodes,
        progress: &ProgressBar::default(),
    };
    if let Ok(settings) = &settings {
        simulation.passed_over(settings).into_iter().for_each(terminal::warn);
        if !settings.nodes.remove_taints.is_empty() && simulation.has_existing_nodes() {
            terminal::warn(
                "removeTaints acts only as a node registers; add --new-nodes to see that for nodes that exist",
            );
        }
    }
    command(&Run { simulation, settings: &settings, files: &files, places: &places })
}

impl Run<'_> {
    /// Adds the warnings, then the rejections.
    pub fn list_messages(&self, verdicts: &[Verdict], page: &mut Page) {
        let judged = || self.simulation.snapshot.objects.iter().zip(verdicts);
        for (object, verdict) in judged() {
            verdict.warnings.iter().for_each(|warning| page.line(YELLOW, format_args!("warning: {object}: {warning}")));
        }
        for (object, verdict) in judged() {
            verdict.rejection.iter().for_each(|reason| page.line(RED, format_args!("rejected: {object}: {reason}")));
        }
    }
}
