//! What `why`, `what-if` and `pools` look at: the objects of the cluster or of dumps, and the settings.

mod base_settings;
pub mod gather;
mod resource_name;

use std::path::PathBuf;

use anyhow::Result;
pub use base_settings::BaseSettings;
use policy_analysis::what_if::WhatIf;
use policy_analysis::{Admission, CombinedAdmission, shell_word};
use policy_client::snapshot::SnapshotBuilder;
use policy_client::{Api, Connection};
use policy_cluster::Snapshot;
use policy_core::{Arena, Settings};
use policy_install::installed::{self, Installed};
pub use resource_name::{ResourceName, long_kind};

use crate::flags::InstallationFlag;
use crate::input::{Dumped, gaps_of_dump, with_head};
use crate::settings::{self, Loaded, Sources};
use crate::simulation::{Installations, ensure_one_stdin};

#[derive(Clone, clap::Args)]
pub struct ClusterFlags {
    /// Read this dump instead of the cluster, or - for standard input. Can be repeated
    #[arg(long = "dump", value_name = "FILE")]
    pub dumps: Vec<PathBuf>,
    /// The same as --dump, except that `what-if apply` takes its manifests from here
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub settings: Sources,
    #[command(flatten)]
    pub installation_flag: InstallationFlag,
}

pub struct ClusterState {
    pub snapshot: Snapshot,
    /// `None` if the objects come from dumps.
    pub api: Option<Api>,
    /// The settings of `-s`, which replace the installed settings.
    pub given: Option<Loaded>,
    pub installed: Result<Vec<Installed>>,
    /// What the dumps leave out, or is ignored in them.
    warnings: Vec<String>,
}

/// What to do with the installed settings when the user also gives settings with `-s`.
#[derive(Clone, Copy, PartialEq)]
pub enum InstalledSettings {
    Ignore,
    /// Count every installation except the one whose settings `-s` replaces.
    CountOthers,
}

impl ClusterFlags {
    /// `list` lists the objects of the live cluster. It is given the settings that count.
    pub fn gather(
        &self,
        connection: &Connection,
        installed_settings: InstalledSettings,
        list: impl FnOnce(SnapshotBuilder<'_>, &Api, &[Settings<'_>]) -> Result<Snapshot>,
    ) -> Result<ClusterState> {
        let dumps = [&self.dumps[..], &self.files].concat();
        ensure_one_stdin(&dumps, &self.settings)?;
        let given = (!self.settings.is_empty()).then(|| settings::load(&self.settings, None)).transpose()?;
        let reads_installed = given.is_none() || installed_settings == InstalledSettings::CountOthers;
        if !dumps.is_empty() {
            let dumped = Dumped::read_cluster(&dumps, connection.namespace_in_files())?;
            let (mut warnings, arena) = (dumped.ignored_manifests(), Arena::new());
            let Dumped { objects, head, installed } = dumped;
            let installed = if reads_installed { installed } else { Ok(Vec::new()) };
            for settings in all_settings(&given, &installed).iter().filter_map(|it| it.read(&arena).ok()) {
                warnings.extend(head.iter().flat_map(|head| gaps_of_dump(head, &settings)));
            }
            let snapshot = with_head(Snapshot::of_newest(objects), head.as_ref());
            return Ok(ClusterState { snapshot, api: None, given, installed, warnings });
        }
        let (api, arena) = (Api::connect(connection)?, Arena::new());
        let installed = if reads_installed { installed::policies(&api) } else { Ok(Vec::new()) };
        let loaded = all_settings(&given, &installed);
        let settings: Vec<_> = loaded.iter().filter_map(|it| it.read(&arena).ok()).collect();
        let snapshot = list(SnapshotBuilder::new(&api), &api, &settings)?;
        Ok(ClusterState { snapshot, api: Some(api), given, installed, warnings: Vec::new() })
    }

    /// These flags as text, to append to a suggested command that reads the same inputs. Each word has a space before
    /// it.
    pub fn as_command_line(&self) -> String {
        let files = self.dumps.iter().map(|it| ("--dump", it)).chain(self.files.iter().map(|it| ("-f", it)));
        let files = files.flat_map(|(flag, file)| [flag.to_owned(), file.display().to_string()]);
        let name = self.installation_flag.name.iter().flat_map(|name| ["--name".to_owned(), name.clone()]);
        files.chain(self.settings.as_flags()).chain(name).map(|word| format!(" {}", shell_word(&word))).collect()
    }
}

fn all_settings<'l>(given: &'l Option<Loaded>, installed: &'l Result<Vec<Installed>>) -> Vec<&'l Loaded> {
    given.iter().chain(installed.iter().flatten().map(|it| &it.newest().loaded)).collect()
}

impl ClusterState {
    pub fn all_settings(&self) -> Vec<&Loaded> {
        all_settings(&self.given, &self.installed)
    }

    /// Calls `ask` with this cluster under every installation that acts. The settings of `-s` replace the settings of
    /// the chosen installation. `ask` also gets the admission that was in force before `-s`.
    pub fn with_admission<T>(
        &self,
        installation_flag: &InstallationFlag,
        ask: impl FnOnce(WhatIf<'_>, &dyn Admission) -> Result<T>,
    ) -> Result<T> {
        let installed = self.installed.as_ref().map(Clone::clone).unwrap_or_default();
        let (chosen, arena) =
            (Installations::choose(Ok(installed), installation_flag, self.given.clone(), None)?, Arena::new());
        // The settings of `-s` count even in monitor mode, because the user asks what they would do.
        let own =
            (self.given.is_some() || !chosen.loaded.is_monitor()).then(|| chosen.loaded.read(&arena)).transpose()?;
        let in_force = chosen.replaced.as_ref().filter(|it| !it.is_monitor());
        let earlier = in_force.map(|it| it.read(&arena)).transpose()?;
        let replaced = in_force.zip(earlier.as_ref()).map(|(loaded, settings)| chosen.layer(loaded, settings));
        let others = chosen.others.iter().map(|other| other.loaded.read(&arena)).collect::<Result<Vec<_>>>()?;
        let layers = chosen.others.iter().zip(&others).map(|(other, settings)| other.layer(settings));
        let admission =
            &CombinedAdmission::by_name(layers.clone().chain(own.iter().map(|own| chosen.layer(&chosen.loaded, own))));
        let what_if = WhatIf {
            snapshot: &self.snapshot,
            admission,
            replaced: replaced.as_ref(),
            restarts_daemon_sets: self.given.is_some(),
        };
        ask(what_if, &CombinedAdmission::by_name(layers.chain(replaced.clone())))
    }

    /// Warnings of installed settings that could not be read, and of what the dumps leave out or is ignored in them.
    pub fn warnings(&self) -> Vec<String> {
        let unread = self.installed.as_ref().err();
        let unread = unread.map(|error| format!("the installed gates and rules are not known: {error:#}"));
        unread.into_iter().chain(self.warnings.clone()).collect()
    }
}
