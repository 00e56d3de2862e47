//! Opens files and folders, and parses small files into YAML documents.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use kube_yaml::{Document, MAX_PIECE_BYTES, Problem};
use walkdir::{DirEntry, WalkDir};

use crate::output;

/// A file that holds settings.
pub struct TextFile {
    pub name: String,
    pub text: String,
    pub documents: Vec<Document>,
}

impl TextFile {
    pub fn read(path: &Path) -> Result<Self> {
        let name = name_of(path);
        let bytes = read_bytes(path).with_context(|| format!("cannot read {name}"))?;
        let text = kube_yaml::decode(&bytes).map_err(|problem| located(&name, &problem))?;
        Self::parse(name, text)
    }

    pub fn parse(name: String, text: String) -> Result<Self> {
        Ok(Self { documents: kube_yaml::documents(&text).map_err(|problem| located(&name, &problem))?, name, text })
    }

    pub fn surprises(&self) -> impl Iterator<Item = &Problem> {
        self.documents.iter().flat_map(surprises)
    }

    pub fn warn_of_surprises(&self) {
        self.surprises().for_each(|problem| output::warn(located(&self.name, problem)));
    }
}

/// The values that kubectl reads differently from how they look, such as `010` as 8. Only fields that the policy reads
/// count, so a volume's `defaultMode: 0400` gets no warning.
pub fn surprises(document: &Document) -> impl Iterator<Item = &Problem> {
    const READ_BY_THE_POLICY: [&str; 11] = [
        "pods",
        "nodes",
        "excludeNamespaces",
        "labels",
        "annotations",
        "namespace",
        "nodeName",
        "nodeSelector",
        "affinity",
        "tolerations",
        "taints",
    ];
    let matters = |keys: &Vec<String>| keys.iter().any(|key| READ_BY_THE_POLICY.contains(&key.as_str()));
    document
        .surprises
        .iter()
        .filter(move |surprise| surprise.keys.as_ref().is_none_or(matters))
        .map(|surprise| &surprise.problem)
}

pub fn located(file: &str, problem: &Problem) -> anyhow::Error {
    anyhow!("{file}:{}: {}", problem.line, problem.message)
}

/// A file's name, for messages.
pub fn name_of(path: &Path) -> String {
    if is_stdin(path) { "<stdin>".to_owned() } else { path.display().to_string() }
}

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn open(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    Ok(if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

/// Reads a file of settings, or a policy module.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take(MAX_PIECE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= MAX_PIECE_BYTES,
        "it is over 32 MiB, which is too large for settings or a policy module: check that you named the right file"
    );
    Ok(bytes)
}

/// Replaces each folder with its files, sorted by name. The paths keep their order.
pub fn expand(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if is_stdin(path) || !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let found = in_folder(path).with_context(|| format!("cannot read the folder {}", path.display()))?;
        ensure!(!found.is_empty(), "{} has no .yaml, .yml or .json file: name the files instead", path.display());
        files.extend(found);
    }
    Ok(files)
}

/// Skips hidden entries. Also skips links to folders, because they could form a loop.
fn in_folder(folder: &Path) -> walkdir::Result<Vec<PathBuf>> {
    let is_shown = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let is_manifest = |path: &PathBuf| {
        let has_extension = |wanted| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted));
        ["yaml", "yml", "json"].into_iter().any(has_extension) && !path.is_dir()
    };
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_shown);
    entries.map(|entry| entry.map(DirEntry::into_path)).filter(|path| path.as_ref().map_or(true, is_manifest)).collect()
}
