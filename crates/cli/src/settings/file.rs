//! `--fix --write`: adds rules to a settings file, and keeps the rest of the file's text.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use policy_analysis::shell_word;
use policy_cluster::{Object, Snapshot};
use serde_json::{Value, json};

use super::overwrite::LockedFile;
use super::policy_scope::PolicyScope;
use crate::input::files::{self, TextFile};
use crate::output;
use crate::settings::{self, FoundSettings, Loaded, Sources};

const BY_HAND: &str = "run the command without --write, and copy the rule by hand";

/// The index of the document that gets the rules, and the keys that lead to its settings.
type Place = (usize, Vec<String>);

pub struct SettingsFile {
    path: PathBuf,
    /// Held from the read to the write, so that each of several runs adds to what the one before it wrote.
    locked: LockedFile,
    file: TextFile,
    place: Place,
    policy: Option<PolicyScope>,
    /// `None` if the file has no settings yet.
    pub loaded: Option<Loaded>,
}

impl SettingsFile {
    /// Fails if a rule in this file would do nothing, or would replace other rules.
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        ensure!(!files::is_stdin(path), "--write needs a file name, not -. To print the settings, remove --write");
        ensure!(path.is_file() || !path.exists(), "{name} is not a file: name the settings file for --write");
        let locked = LockedFile::open(path).with_context(|| format!("cannot open {name}"))?;
        let file = if locked.bytes.is_some() { TextFile::read(path)? } else { TextFile::parse(name, String::new())? };
        let (mut place, mut policy, mut loaded) = Default::default();
        if !file.documents.is_empty() {
            (place, policy) = place_for_rules(&file)?;
            loaded = Some(settings::load(&Sources::of_files(&[path.to_owned()]), None)?);
        }
        Ok(Self { path: path.to_owned(), locked, file, place, policy, loaded })
    }

    /// Why a rule in this file would never reach this Pod or DaemonSet.
    pub fn why_it_misses(&self, object: impl FnOnce() -> Option<Object>, snapshot: &Snapshot) -> Option<String> {
        let cause = self.policy.as_ref()?.why_it_misses(&object()?, snapshot)?;
        Some(format!("a rule would have no effect, because the policy in {} {cause}", self.file.name))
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
        let bytes = kube_yaml::encode_like(self.locked.bytes.as_deref().unwrap_or_default(), &edited);
        self.locked.overwrite(&bytes).with_context(|| format!("cannot write {name}"))?;
        if self.policy.as_ref().is_some_and(PolicyScope::is_monitor) {
            output::warn("the policy is in monitor mode, so nothing changes until you set mode: protect");
        }
        let next_step = if self.place.1.is_empty() {
            format!("run `kubectl placement apply -s {}`", shell_word(name))
        } else {
            "commit or apply the file".to_owned()
        };
        output::note(format_args!("Wrote {name}. Nothing changes in the cluster until you {next_step}."));
        Ok(())
    }

    fn with_rules(&self, rules: &Value) -> Result<String> {
        let TextFile { name, text, documents } = &self.file;
        let (index, pointer) = &self.place;
        let (document, mut wanted) = (&documents[*index], documents[*index].value.clone());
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
}

/// The settings that have `pods`, or else the first that can take a rule.
fn place_for_rules(file: &TextFile) -> Result<(Place, Option<PolicyScope>)> {
    let (name, found) = (&file.name, settings::find(file)?);
    let refusal =
        |it: &FoundSettings| it.refusal.clone().or_else(|| it.policy.as_ref()?.why_no_rule_works().map(str::to_owned));
    let mut with_pods = found.iter().filter(|it| !it.settings["pods"].is_null());
    let chosen = with_pods.next().or_else(|| found.iter().find(|it| refusal(it).is_none())).or(found.first());
    let Some((chosen, place)) =
        chosen.and_then(|it| Some((it, it.place.clone()?))).filter(|_| with_pods.next().is_none())
    else {
        bail!(
            "cannot edit {name}, because its settings are in generated objects, in a YAML string or in several \
             places: {BY_HAND}"
        );
    };
    if let Some(refusal) = refusal(chosen) {
        bail!("cannot add a rule to {name}, because {refusal}. Or {BY_HAND}");
    }
    Ok((place, chosen.policy.clone()))
}
