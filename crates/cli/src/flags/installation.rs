//! The flag that chooses one of several installations.

use anyhow::{Result, bail};
use policy_install::installed::{DEFAULT_NAME, Installed};

#[derive(Clone, clap::Args)]
pub struct InstallationFlag {
    /// The name of the installation [default: the only installation, or else "placement"]
    #[arg(long)]
    pub name: Option<String>,
}

impl InstallationFlag {
    pub fn name_among(&self, all: &[Installed]) -> Result<String> {
        let names: Vec<_> = all.iter().map(|it| it.name.as_str()).collect();
        Ok(match (&self.name, names.as_slice()) {
            (Some(name), _) => name,
            (None, [only]) => *only,
            (None, _) if names.is_empty() || names.contains(&DEFAULT_NAME) => DEFAULT_NAME,
            (None, _) => bail!("there are several installations: choose one of {} with --name", names.join(", ")),
        }
        .to_owned())
    }

    pub fn among<'i>(&self, all: &'i [Installed]) -> Result<Option<&'i Installed>> {
        let name = self.name_among(all)?;
        Ok(all.iter().find(|it| it.name == name))
    }
}
