//! The settings that `--fix` adds its rules to.

use anyhow::{Result, anyhow};
use policy_analysis::QualifiedIdentity;
use policy_engines::Engine;
use policy_install::Target;
use policy_install::installed::DEFAULT_NAME;

use super::Case;
use crate::settings::{Loaded, SettingsFile};
use crate::terminal;
use crate::which::Which;

pub struct Base {
    pub loaded: Loaded,
    unseen_namespaces: Vec<String>,
    pub is_installed: bool,
    other_manager: Option<&'static str>,
}

impl Base {
    pub fn new(loaded: Loaded, installation: Option<(&str, Engine)>) -> Result<Self> {
        let unseen_namespaces = match installation.or(loaded.has_image().then_some((DEFAULT_NAME, Engine::Kubewarden)))
        {
            Some((name, engine)) => Target::new(name, engine, loaded.clone())?.unseen_namespaces(),
            None => loaded.excluded_namespaces(),
        };
        Ok(Self { loaded, unseen_namespaces, is_installed: installation.is_some(), other_manager: None })
    }

    /// Those of the file, or else of `-s`, or else the installed ones.
    pub fn of(which: &Which, case: &Case, in_file: Option<&Loaded>) -> Result<Self> {
        let installed = match &case.installed {
            Ok(all) => which.among(all)?,
            Err(_) if in_file.is_some() => None,
            // Settings without the installed ones would drop those when they are applied.
            Err(error) => {
                return Err(anyhow!(
                    "{error:#}\nName the current settings with -s, or use --patch, which needs no such right"
                ));
            }
        };
        let loaded = in_file.or(case.given.as_ref()).or(installed.map(|it| &it.newest().loaded));
        let base =
            Self::new(loaded.cloned().unwrap_or_default(), installed.map(|it| (it.name.as_str(), it.newest().engine)))?;
        Ok(Self { other_manager: installed.and_then(|it| it.other_manager()), ..base })
    }

    pub fn sees(&self, workload: &QualifiedIdentity) -> bool {
        !self.unseen_namespaces.contains(&workload.identity.namespace)
    }

    /// Prints the settings, or writes their rules to the file.
    pub fn hand_over(&self, file: Option<&SettingsFile>, is_changed: bool) -> Result<()> {
        if self.loaded.is_monitor() {
            terminal::warn("these settings are in monitor mode, so nothing changes until you set mode: protect");
        }
        if let Some(manager) = self.other_manager {
            terminal::note(format_args!(
                "The installation is managed by {manager}: these are its values, to be changed there."
            ));
        }
        match file {
            Some(file) if is_changed => file.write(&self.loaded),
            Some(_) => Ok(()),
            None => terminal::print_data(&kube_yaml::to_yaml(&self.loaded.values())),
        }
    }
}
