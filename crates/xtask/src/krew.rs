//! The manifest from which krew installs the plugin.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::sha256;

/// Each archive must be named `kubectl-placement_OS_ARCHITECTURE.tar.gz`, and must be attached to the release.
pub fn manifest(repository: &str, archives: &[PathBuf]) -> Result<Value> {
    let version = concat!("v", env!("CARGO_PKG_VERSION"));
    let platform = |archive: &PathBuf| {
        let name = archive.file_name().unwrap_or_default().to_string_lossy();
        let platform =
            name.strip_prefix("kubectl-placement_").and_then(|rest| rest.strip_suffix(".tar.gz")?.split_once('_'));
        let (os, architecture) = platform.with_context(|| {
            format!("cannot read the platform from {name}: name the archive like kubectl-placement_linux_amd64.tar.gz")
        })?;
        Ok(json!({
            "selector": {"matchLabels": {"os": os, "arch": architecture}},
            "uri": format!("{repository}/releases/download/{version}/{name}"),
            "sha256": sha256(&fs::read(archive)?),
            "bin": if os == "windows" { "kubectl-placement.exe" } else { "kubectl-placement" },
        }))
    };
    let spec = json!({
        "version": version,
        "homepage": repository,
        "shortDescription": "Find why a Pod is Pending, and install the fix",
        "description": "Names every obstacle of a Pending Pod, writes the toleration rule that lets it in, and installs that as an admission policy.",
        "platforms": archives.iter().map(platform).collect::<Result<Value>>()?,
    });
    Ok(
        json!({"apiVersion": "krew.googlecontainertools.github.com/v1alpha2", "kind": "Plugin", "metadata": {"name": "placement"}, "spec": spec}),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_archive_is_a_platform_with_its_checksum() {
        let folder = tempfile::tempdir().unwrap();
        let archive = folder.path().join("kubectl-placement_windows_amd64.tar.gz");
        fs::write(&archive, "abc").unwrap();
        let platform = manifest("https://example.com/a", &[archive]).unwrap()["spec"]["platforms"][0].take();
        assert_eq!(platform["sha256"], "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
        assert_eq!(
            (&platform["bin"], &platform["selector"]["matchLabels"]["arch"]),
            (&json!("kubectl-placement.exe"), &json!("amd64"))
        );
        assert!(manifest("", &["other.zip".into()]).is_err());
    }
}
