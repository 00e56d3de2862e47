//! Chooses the installation that a command is about, and finds the other installations that act in the same cluster.

use anyhow::{Result, anyhow};
use policy_analysis::{Admission, CombinedAdmission, Layer, Surroundings, Verdict};
use policy_core::{Arena, Settings};
use policy_engines::{Engine, Options};
use policy_install::Target;
use policy_install::installed::{DEFAULT_NAME, Installed};
use serde_json::{Value, json};

use crate::flags::InstallationFlag;
use crate::input::ModuleWithSettings;
use crate::output;
use crate::settings::Loaded;

pub struct Installations {
    /// The installation that the command is about. It need not exist.
    pub name: String,
    /// The engine that was asked for, or that is in use.
    pub engine: Option<Engine>,
    /// The settings of `-s`, or else the installed settings, or else empty settings.
    pub loaded: Loaded,
    /// The installed settings, if the settings of `-s` replace them.
    pub replaced: Option<Loaded>,
    /// The other installations that act.
    pub others: Vec<OtherInstallation>,
    /// True if no flag chooses an installation. The question is then about the whole cluster.
    pub is_about_whole_cluster: bool,
}

#[derive(Clone)]
pub struct OtherInstallation {
    name: String,
    pub loaded: Loaded,
    unseen_namespaces: Vec<String>,
}

impl Installations {
    pub fn only(loaded: Loaded) -> Self {
        let name = DEFAULT_NAME.to_owned();
        Self { name, engine: None, loaded, replaced: None, others: Vec::new(), is_about_whole_cluster: false }
    }

    /// `given` has the settings of `-s`, and `against` has the settings of `--against`.
    pub fn choose(
        all: Result<Vec<Installed>>,
        installation_flag: &InstallationFlag,
        given: Option<Loaded>,
        against: Option<&Loaded>,
    ) -> Result<Self> {
        let all = match all {
            // With `-s`, the command can work without the installed settings.
            Err(error) if given.is_some() => {
                output::warn(format_args!("the installed settings are ignored: {error:#}"));
                Vec::new()
            }
            all => all?,
        };
        let is_about_whole_cluster = given.is_none() && against.is_none() && installation_flag.name.is_none();
        let name = match name_of(&all, installation_flag, against) {
            Ok(name) => name,
            Err(error) if given.is_none() && against.is_some() => return Err(error),
            Err(error) => {
                if given.is_some() {
                    output::warn(format_args!(
                        "the given settings are treated as an additional installation, because {error}"
                    ));
                }
                DEFAULT_NAME.to_owned()
            }
        };
        let own = all.iter().find(|it| it.name == name).map(Installed::newest);
        let installed = own.map(|it| it.loaded.clone());
        let (loaded, replaced) = match given {
            Some(given) => (given, installed.filter(|it| it.read(&Arena::new()).is_ok())),
            None => (installed.unwrap_or_default(), None),
        };
        let others = all.iter().filter(|it| it.name != name).filter_map(OtherInstallation::if_acting).collect();
        Ok(Self { name, engine: own.map(|it| it.engine), loaded, replaced, others, is_about_whole_cluster })
    }

    /// All the settings that objects may be sent through.
    pub fn all_settings(&self) -> impl Iterator<Item = &Loaded> {
        [&self.loaded].into_iter().chain(&self.replaced).chain(self.others.iter().map(|other| &other.loaded))
    }

    /// The namespaces that the installation would not see if it had these settings.
    pub fn unseen_with(&self, loaded: &Loaded) -> Vec<String> {
        unseen_namespaces(&self.name, self.engine, loaded)
    }

    /// The installation as it would be with `loaded`. `settings` is the parsed form of `loaded`.
    pub fn layer<'l>(&'l self, loaded: &Loaded, settings: &'l Settings<'l>) -> Layer<'l> {
        Layer { installation: &self.name, settings, unseen_namespaces: self.unseen_with(loaded) }
    }
}

/// If exactly one installation has the settings of `--against`, that installation is the one that changes. As one of
/// the other installations, it would keep its old rules in force and hide every node that a workload loses.
fn name_of(all: &[Installed], installation_flag: &InstallationFlag, against: Option<&Loaded>) -> Result<String> {
    let canonical = |loaded: &Loaded| loaded.read(&Arena::new()).map(|it| it.to_value()).ok();
    let old = against.and_then(canonical);
    let has_old_settings = |it: &&Installed| old.is_some() && old == canonical(&it.newest().loaded);
    match (&installation_flag.name, all.iter().filter(has_old_settings).collect::<Vec<_>>().as_slice()) {
        (None, [only]) => Ok(only.name.clone()),
        _ => installation_flag.name_among(all),
    }
}

fn unseen_namespaces(name: &str, engine: Option<Engine>, loaded: &Loaded) -> Vec<String> {
    let target = engine.and_then(|engine| Target::new(name, engine, loaded.clone()).ok());
    target.map_or_else(|| loaded.excluded_namespaces(), |target| target.unseen_namespaces())
}

/// The settings as they act in a cluster, where the value `kinds` says which workloads are changed.
pub fn following_kinds(loaded: &Loaded) -> Result<Loaded> {
    let kinds = json!({"kinds": loaded.chart_values["kinds"]});
    let unchanged = Options::read(&kinds).map_err(|fault| anyhow!("{fault}"))?.unchanged_kinds();
    let mut loaded = loaded.clone();
    // A policy that was written by hand may have its own list.
    if loaded.settings["pods"]["checkOnly"].is_null() {
        json_patch::merge(&mut loaded.settings, &json!({"pods": {"checkOnly": unchanged}}));
    }
    Ok(loaded)
}

impl OtherInstallation {
    pub fn following_kinds(&self) -> Result<Self> {
        Ok(Self { loaded: following_kinds(&self.loaded)?, ..self.clone() })
    }

    pub fn layer<'l>(&'l self, settings: &'l Settings<'l>) -> Layer<'l> {
        Layer { installation: &self.name, settings, unseen_namespaces: self.unseen_namespaces.clone() }
    }

    fn if_acting(installed: &Installed) -> Option<Self> {
        let (name, newest) = (installed.name.clone(), installed.newest());
        if newest.loaded.is_monitor() {
            return None;
        }
        if let Err(error) = newest.loaded.read(&Arena::new()) {
            output::warn(format_args!("the installation {name} is ignored: {error:#}"));
            return None;
        }
        let unseen_namespaces = unseen_namespaces(&name, Some(newest.engine), &newest.loaded);
        Some(Self { name, loaded: newest.loaded.clone(), unseen_namespaces })
    }
}

/// The module of `--policy`, together with other installations. A module mutates and validates in one call. So it runs
/// first, and runs again at the end to validate what the other installations changed.
pub struct ModuleBesideOthers<'m> {
    pub module: ModuleWithSettings<'m>,
    pub unseen_namespaces: &'m [String],
    pub others: &'m [Layer<'m>],
}

impl Admission for ModuleBesideOthers<'_> {
    fn admit(&self, request: &Value, surroundings: &Surroundings<'_>) -> Result<Verdict> {
        let others = CombinedAdmission::by_name(self.others.iter().cloned());
        if self.unseen_namespaces.iter().any(|namespace| request["namespace"] == **namespace) {
            return others.admit(request, surroundings);
        }
        let (mut verdict, mut request) = (Verdict::default(), request.clone());
        for admission in [&self.module as &dyn Admission, &others] {
            let Verdict { changed, applied, warnings, rejection } = admission.admit(&request, surroundings)?;
            verdict.warnings.extend(warnings);
            if rejection.is_some() {
                return Ok(Verdict { rejection, warnings: verdict.warnings, ..Verdict::default() });
            }
            verdict.applied.extend(applied);
            changed.iter().for_each(|object| request["object"] = object.clone());
            verdict.changed = changed.or(verdict.changed);
        }
        Ok(match self.module.admit(&request, surroundings)?.rejection {
            None => verdict,
            rejection => Verdict { rejection, warnings: verdict.warnings, ..Verdict::default() },
        })
    }
}
