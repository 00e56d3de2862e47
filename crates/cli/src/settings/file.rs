//! `--fix --write`: adds rules to a settings file, and keeps the rest of the file's text.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use policy_analysis::shell_word;
use serde_json::{Value, json};

use crate::input::files::{self, TextFile};
use crate::output;
use crate::settings::{self, Loaded, Sources};

const BY_HAND: &str = "run the command without --write, and copy the rule by hand";

pub struct SettingsFile {
    path: PathBuf,
    /// The content when the file was read, to detect a change by somebody else. `None` if the file does not exist.
    bytes: Option<Vec<u8>>,
    file: TextFile,
    /// `None` if the file has no settings yet.
    pub loaded: Option<Loaded>,
}

impl SettingsFile {
    pub fn read(path: &Path) -> Result<Self> {
        ensure!(!files::is_stdin(path), "--write needs a file name, not -. To print the settings, remove --write");
        if !path.try_exists().with_context(|| format!("cannot read {}", path.display()))? {
            let file = TextFile::parse(path.display().to_string(), String::new())?;
            return Ok(Self { path: path.to_owned(), bytes: None, file, loaded: None });
        }
        ensure!(path.is_file(), "{} is not a file: name the settings file for --write", path.display());
        let file = TextFile::read(path)?;
        let load = || settings::load(&Sources::of_files(&[path.to_owned()]), None);
        let loaded = (!file.documents.is_empty()).then(load).transpose()?;
        // The path is resolved, so that a symbolic link is not replaced by a regular file.
        Ok(Self { path: path.canonicalize()?, bytes: Some(fs::read(path)?), file, loaded })
    }

    pub fn write(&self, fixed: &Loaded) -> Result<()> {
        let TextFile { name, text, .. } = &self.file;
        let edited = match &self.loaded {
            Some(loaded) if loaded.settings == fixed.settings => {
                output::note(format_args!("{name} already has the rule, and was not changed."));
                return Ok(());
            }
            Some(_) => self.with_rules(&fixed.settings["pods"]["rules"])?,
            None if text.trim().is_empty() && self.path.extension().is_some_and(|it| it == "json") => {
                format!("{:#}\n", fixed.values())
            }
            None if text.is_empty() || text.ends_with('\n') => text.clone() + &kube_yaml::to_yaml(&fixed.values()),
            None => format!("{text}\n{}", kube_yaml::to_yaml(&fixed.values())),
        };
        self.replace_with(&edited).with_context(|| format!("cannot write {name}"))?;
        output::note(format_args!(
            "Wrote {name}. Nothing changes in the cluster until you run `kubectl placement apply -s {}`.",
            shell_word(name)
        ));
        Ok(())
    }

    fn with_rules(&self, rules: &Value) -> Result<String> {
        let TextFile { name, text, documents } = &self.file;
        let found = settings::find(&self.file)?;
        let mut with_pods = found.iter().filter(|it| !it.settings["pods"].is_null());
        let place = with_pods.next().or(found.first()).and_then(|it| it.place.clone());
        let Some((index, pointer)) = place.filter(|_| with_pods.next().is_none()) else {
            bail!(
                "cannot edit {name}, because its settings are in generated objects, in a YAML string or in several \
                 places: {BY_HAND}"
            );
        };
        let (document, mut wanted) = (&documents[index], documents[index].value.clone());
        let patch = pointer.iter().rev().fold(json!({"pods": {"rules": rules}}), |inner, key| json!({key: inner}));
        json_patch::merge(&mut wanted, &patch);
        let (old, new) = (&text[document.span.clone()], kube_yaml::edit(text, document, &wanted));
        let mut comments = old.lines().filter_map(|line| Some(line[line.find('#')?..].trim_end()));
        ensure!(
            comments.all(|comment| new.contains(comment)),
            "a comment in {name} would be lost: write pods.rules in that file as a list, or {BY_HAND}"
        );
        Ok([&text[..document.span.start], &new, &text[document.span.end..]].concat())
    }

    /// Keeps the file's encoding. Replaces the file atomically, so that an interruption leaves the old file complete.
    fn replace_with(&self, text: &str) -> Result<()> {
        let bytes = kube_yaml::encode_like(self.bytes.as_deref().unwrap_or_default(), text);
        if self.bytes.is_none() {
            return Ok(fs::File::create_new(&self.path)?.write_all(&bytes)?);
        }
        ensure!(
            fs::read(&self.path).ok() == self.bytes,
            "the file changed while this command ran: run the command again"
        );
        let permissions = fs::metadata(&self.path)?.permissions();
        ensure!(!permissions.readonly(), "the file is read-only: make it writable, or {BY_HAND}");
        let mut new = tempfile::NamedTempFile::new_in(self.path.parent().context("the path has no parent folder")?)?;
        new.write_all(&bytes)?;
        new.as_file().set_permissions(permissions)?;
        new.persist(&self.path)?;
        Ok(())
    }
}
