//! The presets: the files of `policy-settings`, compiled into the command.

use anyhow::Result;

use crate::input::files::TextFile;

macro_rules! presets {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../../../policy-settings/", $name, ".yaml")))),*]
    };
}

const PRESETS: &[(&str, &str)] = presets![
    "critical-addons",
    "drainable",
    "fast-failover",
    "gpu",
    "image-warmer",
    "kubeflow",
    "mig",
    "namespace-annotations",
    "prefer-spot",
    "remove-spot-taint",
    "reserve-system-pool",
    "spot",
    "startup-taint",
    "system-daemonsets",
];

pub fn names() -> impl Iterator<Item = &'static str> {
    PRESETS.iter().map(|(name, _)| *name)
}

/// The preset's text without its first line, which points editors to a schema in the repository.
pub fn text(name: &str) -> &'static str {
    let (_, file) = PRESETS.iter().find(|(known, _)| *known == name).expect("clap accepts only these names");
    file.split_once('\n').map_or(file, |(_, rest)| rest)
}

/// The comment at the top of the preset.
pub fn summary(name: &str) -> &'static str {
    text(name).lines().next().unwrap_or_default().trim_start_matches("# ")
}

pub fn read(name: &str) -> Result<TextFile> {
    TextFile::parse(format!("preset {name}"), text(name).to_owned())
}
