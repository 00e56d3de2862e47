//! The controller's image, as an OCI layout that oras can copy to a registry. It holds one static program.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::sha256;

const PROGRAM: &str = "kubectl-placement";
const TAG: &str = "controller";
const MEDIA: &str = "application/vnd.oci.image";

/// Each of `programs` is `ARCHITECTURE=PATH`. The same programs give the same digest.
pub fn write_layout(folder: &Path, programs: &[String]) -> Result<()> {
    fs::create_dir_all(folder.join("blobs/sha256"))?;
    let add = |kind: &str, bytes: &[u8]| -> Result<Value> {
        let digest = sha256(bytes);
        fs::write(folder.join("blobs/sha256").join(&digest), bytes)?;
        Ok(json!({"mediaType": format!("{MEDIA}.{kind}"), "digest": format!("sha256:{digest}"), "size": bytes.len()}))
    };
    let add_json = |kind: &str, mut value: Value| {
        (value["schemaVersion"], value["mediaType"]) = (2.into(), format!("{MEDIA}.{kind}").into());
        add(kind, value.to_string().as_bytes())
    };
    let mut manifests = Vec::new();
    for program in programs {
        let (architecture, path) = program
            .split_once('=')
            .with_context(|| format!("{program} has no architecture: write ARCHITECTURE=PATH"))?;
        let layer = archive(&fs::read(path).with_context(|| format!("cannot read {path}"))?)?;
        let mut compressed = GzEncoder::new(Vec::new(), Compression::default());
        compressed.write_all(&layer)?;
        let config = json!({
            "architecture": architecture,
            "os": "linux",
            "config": {"User": "65532:65532", "Entrypoint": [format!("/{PROGRAM}")]},
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&layer))]},
        });
        let (config, layer) =
            (add("config.v1+json", config.to_string().as_bytes())?, add("layer.v1.tar+gzip", &compressed.finish()?)?);
        let mut manifest = add_json("manifest.v1+json", json!({"config": config, "layers": [layer]}))?;
        manifest["platform"] = json!({"architecture": architecture, "os": "linux"});
        manifests.push(manifest);
    }
    let mut index = add_json("index.v1+json", json!({"manifests": manifests}))?;
    index["annotations"] = json!({"org.opencontainers.image.ref.name": TAG});
    fs::write(folder.join("index.json"), json!({"schemaVersion": 2, "manifests": [index]}).to_string())?;
    Ok(fs::write(folder.join("oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#)?)
}

fn archive(program: &[u8]) -> Result<Vec<u8>> {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_ustar());
    header.set_size(program.len() as u64);
    header.set_mode(0o555);
    header.set_uid(0);
    header.set_gid(0);
    archive.append_data(&mut header, PROGRAM, program)?;
    Ok(archive.into_inner()?)
}
