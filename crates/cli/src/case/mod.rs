//! What `why`, `what-if` and `pools` look at: the objects of the cluster or of dumps, and the settings.

mod base;
pub mod gather;
mod target;

use std::path::PathBuf;

use anyhow::{Result, ensure};
pub use base::Base;
use policy_analysis::{Admission, Snapshot, Together, shell_word};
use policy_core::{Arena, Settings};
use policy_install::Connection;
use policy_install::cluster::Api;
use policy_install::cluster::snapshot::Gatherer;
use policy_install::installed::{self, Installed};
pub use target::Named;

use crate::dump::Dump;
use crate::inputs::{Installations, detail_for, ensure_one_stdin, installed_in};
use crate::settings::{self, Loaded, Sources};
use crate::which::Which;

#[derive(clap::Args)]
pub struct CaseFlags {
    /// Read these dumps, or - for standard input, and not the cluster
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub settings: Sources,
    #[command(flatten)]
    pub which: Which,
}

pub struct Case {
    pub snapshot: Snapshot,
    /// `None` where the objects are from dumps.
    pub api: Option<Api>,
    /// Those of `-s`, which take the place of the installed ones.
    pub given: Option<Loaded>,
    pub installed: Result<Vec<Installed>>,
}

/// Which installations a question counts, beside the settings of `-s`.
#[derive(Clone, Copy, PartialEq)]
pub enum BesideGiven {
    None,
    /// All but the one that those settings are for.
    Others,
}

impl CaseFlags {
    /// `list` lists the objects of the live cluster. It is given the settings that count.
    pub fn gather(
        &self,
        connection: &Connection,
        beside_given: BesideGiven,
        list: impl FnOnce(Gatherer<'_>, &Api, &[Settings<'_>]) -> Result<Snapshot>,
    ) -> Result<Case> {
        ensure_one_stdin(&self.files, &self.settings)?;
        let given = (!self.settings.is_empty()).then(|| settings::load(&self.settings, None)).transpose()?;
        let reads_installed = given.is_none() || beside_given == BesideGiven::Others;
        if !self.files.is_empty() {
            let (_, objects) = Dump::read(&self.files, connection.namespace_in_files(), detail_for(&given))?;
            ensure!(
                !objects.is_empty(),
                "there is nothing to look at: dump the cluster with kubectl get nodes,all,events -A -o yaml"
            );
            let installed = if reads_installed { installed_in(&objects) } else { Ok(Vec::new()) };
            return Ok(Case { snapshot: Snapshot::of_newest(objects), api: None, given, installed });
        }
        let (api, arena) = (Api::connect(connection)?, Arena::new());
        let installed = if reads_installed { installed::policies(&api) } else { Ok(Vec::new()) };
        let loaded = all_settings(&given, &installed);
        let settings: Vec<_> = loaded.iter().filter_map(|it| it.read(&arena).ok()).collect();
        let snapshot = list(Gatherer::new(&api, detail_for(loaded)), &api, &settings)?;
        Ok(Case { snapshot, api: Some(api), given, installed })
    }

    /// These flags again, for a further question about the same inputs. Each word has a space before it.
    pub fn as_typed(&self) -> String {
        let files = self.files.iter().flat_map(|file| ["-f".to_owned(), file.display().to_string()]);
        let name = self.which.name.iter().flat_map(|name| ["--name".to_owned(), name.clone()]);
        files.chain(self.settings.as_flags()).chain(name).map(|word| format!(" {}", shell_word(&word))).collect()
    }
}

fn all_settings<'l>(given: &'l Option<Loaded>, installed: &'l Result<Vec<Installed>>) -> Vec<&'l Loaded> {
    given.iter().chain(installed.iter().flatten().map(|it| &it.newest().loaded)).collect()
}

impl Case {
    pub fn all_settings(&self) -> Vec<&Loaded> {
        all_settings(&self.given, &self.installed)
    }

    /// Calls `ask` with what a write would meet: every installation that acts, and the settings of `-s` in place of one.
    pub fn with_admission<T>(&self, which: &Which, ask: impl FnOnce(&dyn Admission) -> Result<T>) -> Result<T> {
        let installed = self.installed.as_ref().map(Clone::clone).unwrap_or_default();
        let (chosen, arena) = (Installations::choose(Ok(installed), which, self.given.clone(), None)?, Arena::new());
        // Settings that were named count even in monitor mode, since the question is what they would do.
        let own =
            (self.given.is_some() || !chosen.loaded.is_monitor()).then(|| chosen.loaded.read(&arena)).transpose()?;
        let others = chosen.others.iter().map(|other| other.loaded.read(&arena)).collect::<Result<Vec<_>>>()?;
        let layers = chosen.others.iter().zip(&others).map(|(other, settings)| other.layer(settings));
        ask(&Together::by_name(layers.chain(own.iter().map(|own| chosen.layer(&chosen.loaded, own)))))
    }

    /// Why the installed settings are not counted, if they are not.
    pub fn unread_settings(&self) -> Option<String> {
        self.installed.as_ref().err().map(|error| format!("the installed gates and rules are not known: {error:#}"))
    }
}
