//! The settings that `--fix` adds its rules to.

use anyhow::{Result, anyhow};
use policy_cluster::QualifiedIdentity;
use policy_engines::Engine;
use policy_install::Target;
use policy_install::installed::DEFAULT_NAME;

use super::ClusterState;
use crate::flags::InstallationFlag;
use crate::output;
use crate::settings::{Loaded, SettingsFile};

pub struct BaseSettings {
    pub loaded: Loaded,
    unseen_namespaces: Vec<String>,
    pub is_installed: bool,
    other_manager: Option<&'static str>,
}

impl BaseSettings {
    pub fn new(loaded: Loaded, installation: Option<(&str, Engine)>) -> Result<Self> {
        let unseen_namespaces = match installation.or(loaded.has_image().then_some((DEFAULT_NAME, Engine::Kubewarden)))
        {
            Some((name, engine)) => Target::new(name, engine, loaded.clone())?.unseen_namespaces(),
            None => loaded.excluded_namespaces(),
        };
        Ok(Self { loaded, unseen_namespaces, is_installed: installation.is_some(), other_manager: None })
    }

    /// Takes the settings in the file of `--write`, or else the settings of `-s`, or else the installed settings.
    pub fn of(installation_flag: &InstallationFlag, cluster: &ClusterState, in_file: Option<&Loaded>) -> Result<Self> {
        let installed = match &cluster.installed {
            Ok(all) => installation_flag.among(all)?,
            Err(_) if in_file.is_some() => None,
            // New settings that lack the installed rules would remove those rules when they are applied.
            Err(error) => {
                return Err(anyhow!(
                    "{error:#}\nName the file of the current settings with -s. Or use `kubectl placement why --fix \
                     --patch`, which needs no permission to read the installation"
                ));
            }
        };
        let loaded = in_file.or(cluster.given.as_ref()).or(installed.map(|it| &it.newest().loaded));
        let base =
            Self::new(loaded.cloned().unwrap_or_default(), installed.map(|it| (it.name.as_str(), it.newest().engine)))?;
        Ok(Self { other_manager: installed.and_then(|it| it.other_manager()), ..base })
    }

    pub fn sees_namespace_of(&self, workload: &QualifiedIdentity) -> bool {
        !self.unseen_namespaces.iter().any(|it| *it == *workload.identity.namespace)
    }

    /// Prints the settings, or writes their rules to the file.
    pub fn print_or_write(&self, file: Option<&SettingsFile>, is_changed: bool) -> Result<()> {
        if self.loaded.is_monitor() {
            output::warn("these settings are in monitor mode, so nothing changes until you set mode: protect");
        }
        if let Some(manager) = self.other_manager {
            output::note(format_args!(
                "The installation is managed by {manager}. These settings are the installation's values: change them \
                 in {manager}."
            ));
        }
        match file {
            Some(file) if is_changed => file.write(&self.loaded),
            Some(_) => Ok(()),
            None => output::print_data(&kube_yaml::to_yaml(&self.loaded.values())),
        }
    }
}
