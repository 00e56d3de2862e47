//! The desired state of an installation.

use anyhow::{Result, anyhow, ensure};
use policy_analysis::Layer;
use policy_core::model::names;
use policy_core::{Arena, Settings};
use policy_engines::{Engine, Installation, Options, STABLE_KUBE_MINOR};
use serde_json::Value;

use crate::Loaded;
use crate::resource::Resource;

/// Leaves room for the longest suffix in a label's 63 characters.
const MAX_NAME_LENGTH: usize = 40;

#[derive(Clone)]
pub struct Target {
    pub name: String,
    pub engine: Engine,
    pub loaded: Loaded,
    pub options: Options,
    pub kube_minor: u32,
    /// The tolerations that the controller needs because of the taints of other installations.
    pub(crate) foreign_tolerations: Vec<Value>,
    /// `status` and `uninstall` must work on an installed revision, even if this release would refuse to install it.
    pub(crate) is_installed: bool,
}

impl Target {
    pub fn new(name: &str, engine: Engine, loaded: Loaded) -> Result<Self> {
        loaded.read(&Arena::new())?;
        let options = Options::read(&loaded.chart_values).map_err(|fault| anyhow!("{fault}"))?;
        Ok(Self {
            name: name.to_owned(),
            engine,
            loaded,
            options,
            kube_minor: STABLE_KUBE_MINOR,
            foreign_tolerations: Vec::new(),
            is_installed: false,
        })
    }

    pub(crate) fn settings<'a>(&self, arena: &'a Arena) -> Settings<'a> {
        self.loaded.read(arena).expect("Target::new has validated these settings")
    }

    /// Returns the settings, or empty settings in monitor mode. Both have the installation's name.
    pub(crate) fn acting_settings<'a>(&self, arena: &'a Arena) -> Settings<'a> {
        let settings = self.settings(arena);
        let name = settings.nodes.installation.unwrap_or_else(|| arena.alloc_str(&self.name));
        let Settings { pods, nodes } = if self.acts() { settings } else { Settings::default() };
        Settings { pods, nodes: nodes.of_installation(Some(name)) }
    }

    /// `settings` must be the result of `acting_settings`.
    pub(crate) fn layer<'a>(&'a self, settings: &'a Settings<'a>) -> Layer<'a> {
        Layer { installation: &self.name, settings, unseen_namespaces: self.unseen_namespaces() }
    }

    pub fn with<T>(&self, read: impl FnOnce(&Installation<'_>) -> T) -> T {
        let arena = Arena::new();
        let settings = self.settings(&arena);
        let Self { name, engine, options, kube_minor, foreign_tolerations, .. } = self;
        let values = &self.loaded.chart_values;
        read(&Installation {
            name,
            engine: *engine,
            settings: &settings,
            values,
            options,
            kube_minor: *kube_minor,
            foreign_tolerations,
        })
    }

    pub fn objects(&self) -> Result<Vec<Value>> {
        let is_valid = names::check_dns_label(&self.name).is_ok() && self.name.len() <= MAX_NAME_LENGTH;
        ensure!(
            is_valid,
            "{:?} is not a valid installation name. Use at most {MAX_NAME_LENGTH} lower-case letters, digits \
             and hyphens, and start and end with a letter or digit",
            self.name
        );
        self.with(|it| if self.is_installed { it.objects_without_checks() } else { it.objects() })
            .map_err(|refusals| anyhow!(refusals.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")))
    }

    pub(crate) fn resources(&self) -> Result<Vec<Resource>> {
        Resource::all(self.objects()?)
    }

    pub fn revision(&self) -> String {
        self.with(|it| it.revision())
    }

    pub fn unseen_namespaces(&self) -> Vec<String> {
        self.with(|it| it.unseen_namespaces())
    }

    /// False in monitor mode.
    pub fn acts(&self) -> bool {
        !self.loaded.is_monitor()
    }

    /// Returns the name that the objects of the controller or waker have, if the installation can have either.
    pub(crate) fn helper_name(&self) -> Option<String> {
        let waker = (self.engine == Engine::Kubewarden).then_some("waker");
        self.options.has_controller().then_some("controller").or(waker).map(|helper| format!("{}-{helper}", self.name))
    }
}
