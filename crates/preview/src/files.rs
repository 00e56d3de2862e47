//! From paths to documents.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use kube_yaml::{Document, Problem};

use crate::terminal::Progress;

pub const MOST_BYTES: u64 = 1 << 30;
const TOO_LARGE: &str = "the input is over 1 GiB: split it, by namespace for example";

pub struct TextFile {
    pub name: String,
    pub text: String,
    pub documents: Vec<Document>,
}

impl TextFile {
    pub fn read(path: &Path, most_bytes: u64) -> Result<Self> {
        let name = if is_stdin(path) { "<stdin>".to_owned() } else { path.display().to_string() };
        let bytes = read_bytes(path, most_bytes).with_context(|| format!("cannot read {name}"))?;
        let located = |problem: Problem| anyhow!("{name}:{}: {}", problem.line, problem.message);
        let text = kube_yaml::decode(bytes).map_err(located)?;
        let progress = Progress::new(&format!("reading {name}"), text.len());
        let documents = kube_yaml::documents_with_progress(&text, &mut |read| progress.reach(read)).map_err(located)?;
        Ok(Self { name, text, documents })
    }

    /// What kubectl reads otherwise than it looks, each with its line.
    pub fn traps(&self) -> impl Iterator<Item = &Problem> {
        self.documents.iter().flat_map(|document| &document.traps)
    }
}

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn read_bytes(path: &Path, most_bytes: u64) -> Result<Vec<u8>> {
    let source: Box<dyn Read> = if is_stdin(path) {
        Box::new(io::stdin())
    } else {
        ensure!(fs::metadata(path)?.len() <= most_bytes, TOO_LARGE);
        Box::new(File::open(path)?)
    };
    let mut bytes = Vec::new();
    source.take(most_bytes + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= most_bytes, TOO_LARGE);
    Ok(bytes)
}

/// Reads the paths in order, each folder's files by name.
pub fn read_all(paths: &[PathBuf]) -> Result<Vec<TextFile>> {
    let paths = expand(paths)?;
    let known_bytes: u64 = paths.iter().filter_map(|path| fs::metadata(path).ok()).map(|found| found.len()).sum();
    ensure!(known_bytes <= MOST_BYTES, TOO_LARGE);
    let mut left = MOST_BYTES;
    let read =
        |path: &PathBuf| TextFile::read(path, left).inspect(|file| left = left.saturating_sub(file.text.len() as u64));
    paths.iter().map(read).collect()
}

pub fn expand(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if is_stdin(path) || !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let before = files.len();
        walk(path, &mut files).with_context(|| format!("cannot read the folder {}", path.display()))?;
        ensure!(files.len() > before, "{} has no .yaml, .yml or .json file: name the files instead", path.display());
    }
    Ok(files)
}

/// Passes over hidden entries, and over links to folders, which could loop.
fn walk(folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let path = entry.path();
        let has_extension = |wanted| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted));
        if entry.file_type()?.is_dir() {
            walk(&path, files)?;
        } else if ["yaml", "yml", "json"].into_iter().any(has_extension) {
            files.push(path);
        }
    }
    Ok(())
}
