//! Packaging steps that need no kwctl.

mod image;
mod krew;
mod schema;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use wasm_encoder::{CustomSection, Section};

const METADATA_SECTION: &str = "io.kubewarden.metadata";

#[derive(Parser)]
enum Task {
    /// Append the metadata section that policy-server requires
    Annotate { metadata: PathBuf, module: PathBuf, output: PathBuf },
    /// Print the manifest's annotations, for `oras push --annotation-file`
    OciAnnotations { metadata: PathBuf },
    /// Generate settings.schema.json and the chart's values.schema.json
    Generate,
    /// Print the Artifact Hub package with its image
    Artifacthub { package: PathBuf, image: String },
    /// Write the controller's image as an OCI layout, from programs given as ARCHITECTURE=PATH
    Image { folder: PathBuf, programs: Vec<String> },
    /// Draw a file of coloured terminal output as an SVG picture
    Picture { terminal: PathBuf, picture: PathBuf },
    /// Print the krew manifest for the plugin's archives
    Krew { repository: String, archives: Vec<PathBuf> },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Annotate { metadata, module, output } => {
            let wasm = fs::read(&module).with_context(|| format!("cannot read {}", module.display()))?;
            fs::write(&output, annotated(wasm, read_map(&metadata)?)?)?;
        }
        Task::OciAnnotations { metadata } => {
            println!("{}", json!({"$manifest": oci_annotations(&read_map(&metadata)?)}))
        }
        Task::Image { folder, programs } => image::write_layout(&folder, &programs)?,
        Task::Picture { terminal, picture } => {
            fs::write(picture, anstyle_svg::Term::new().render_svg(fs::read_to_string(terminal)?.trim_end()))?
        }
        Task::Krew { repository, archives } => {
            print!("{}", kube_yaml::to_yaml(&krew::manifest(&repository, &archives)?))
        }
        Task::Generate => {
            for (path, text) in generated(Path::new("."))? {
                fs::write(path, text)?;
            }
        }
        Task::Artifacthub { package, image } => {
            print!("{}", with_image(&fs::read_to_string(package)?, &image)?)
        }
    }
    Ok(())
}

/// Each generated file of the project at `root`, with its text.
fn generated(root: &Path) -> Result<[(PathBuf, String); 2]> {
    let manual = fs::read_to_string(root.join(schema::MANUAL))?;
    let [settings, values] = schema::generate(&manual, read_map(&root.join(schema::VALUES_SCHEMA))?)?;
    Ok([(schema::SETTINGS_SCHEMA, settings), (schema::VALUES_SCHEMA, values)]
        .map(|(path, schema)| (root.join(path), schema::to_text(&schema))))
}

fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

fn with_image(package: &str, image: &str) -> Result<String> {
    let is_reference = !image.is_empty() && image.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c));
    ensure!(is_reference, "{image:?} is not an image reference: write it like REGISTRY/NAME:TAG");
    let read = kube_yaml::from_str(package)?;
    let earlier = read["containersImages"][0]["image"]
        .as_str()
        .context("the package has no containersImages[0].image: add it")?;
    Ok(package.replace(earlier, image))
}

fn read_map(path: &Path) -> Result<Value> {
    let read = || anyhow::Ok(kube_yaml::from_str(&fs::read_to_string(path)?)?);
    let metadata = read().with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(metadata.is_object(), "{} must be a map", path.display());
    Ok(metadata)
}

fn annotated(mut wasm: Vec<u8>, mut metadata: Value) -> Result<Vec<u8>> {
    ensure!(wasm.starts_with(b"\0asm"), "the module is not WebAssembly");
    // Kubewarden reads the first such section, so a second would be ignored.
    let is_annotated = wasm.windows(METADATA_SECTION.len()).any(|bytes| bytes == METADATA_SECTION.as_bytes());
    ensure!(!is_annotated, "the module is annotated already: start from policy.wasm");
    metadata["protocolVersion"] = "v1".into();
    CustomSection { name: METADATA_SECTION.into(), data: metadata.to_string().into_bytes().into() }
        .append_to(&mut wasm);
    Ok(wasm)
}

/// Chooses annotations as `kwctl push` does: only one-line values, plus the source under the key that registries link
/// to.
fn oci_annotations(metadata: &Value) -> Map<String, Value> {
    let mut annotations = metadata["annotations"].as_object().cloned().unwrap_or_default();
    annotations.retain(|_, value| value.as_str().is_some_and(|text| !text.contains('\n')));
    if let Some(source) = annotations.get("io.kubewarden.policy.source").cloned() {
        annotations.insert("org.opencontainers.image.source".into(), source);
    }
    annotations
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_package_names_its_image_everywhere() {
        let package = fs::read_to_string("../../artifacthub-pkg.yml").unwrap();
        let completed = with_image(&package, "localhost/policy:v1").unwrap();
        assert_eq!((completed.matches("localhost/policy:v1").count(), package.contains("${")), (3, false));
        assert_eq!(with_image(&completed, "localhost/policy:v1").unwrap(), completed);
        assert!(with_image(&package, "a: b").is_err());
    }

    #[test]
    fn the_generated_files_are_up_to_date() {
        for (path, text) in generated(Path::new("../..")).unwrap() {
            assert!(
                fs::read_to_string(&path).unwrap() == text,
                "{} is out of date: run `make generate`",
                path.display()
            );
        }
    }

    #[test]
    fn a_module_is_annotated_once() {
        let once = annotated(b"\0asm\x01\0\0\0".to_vec(), json!({"mutating": true})).unwrap();
        assert!(once.ends_with(br#"io.kubewarden.metadata{"mutating":true,"protocolVersion":"v1"}"#));
        assert!(annotated(once, json!({})).unwrap_err().to_string().contains("already"));
    }
}
