//! Reads from the cluster, once, everything that planning needs.

use std::thread;

use anyhow::{Result, bail, ensure};
use policy_client::{Api, snapshot, text};
use policy_cluster::Snapshot;
use policy_core::settings::NodeSettings;
use policy_core::{Arena, Settings};
use policy_engines::{Engine, OLDEST_KUBE_MINOR, Options, STABLE_KUBE_MINOR, tolerations_for};
use serde_json::json;

use crate::dry_run::DryRun;
use crate::installed::kinds::{KYVERNO_POLICIES, native_version};
use crate::installed::{self, Installed, Record};
use crate::{Loaded, Target, aks, kyverno, token};

/// The installations in the cluster, and the engines that the cluster offers.
#[derive(Clone, Default)]
pub struct Inventory {
    pub installations: Vec<Installed>,
    /// The API version of MutatingAdmissionPolicy, if the cluster serves it.
    pub(crate) native_version: Option<&'static str>,
    pub(crate) has_kyverno: bool,
}

impl Inventory {
    pub fn read(api: &Api) -> Result<Self> {
        Ok(Self {
            installations: installed::everything(api)?,
            native_version: native_version(api)?,
            has_kyverno: api.plural(KYVERNO_POLICIES.0, KYVERNO_POLICIES.1)?.is_some(),
        })
    }

    pub fn named(&self, name: &str) -> Option<&Installed> {
        self.installations.iter().find(|it| it.name == name)
    }

    /// Returns what `apply` installs. The engine, the images, `controller.maxHeld` and the values that describe the
    /// cluster keep their installed values, unless `given` sets them.
    pub fn target(&self, name: &str, engine: Option<Engine>, mut given: Loaded) -> Result<Target> {
        let newest = self.named(name).map(Installed::newest);
        if let Some(old) = newest.map(|it| &it.loaded.chart_values) {
            let kept = json!({
                "image": old["image"],
                "controller": {"image": old["controller"]["image"], "maxHeld": old["controller"]["maxHeld"]},
                "kubewarden": old["kubewarden"],
                "kyverno": old["kyverno"],
                "aks": {"enabled": old["aks"]["enabled"]},
            });
            let mut values = json!({});
            json_patch::merge(&mut values, &kept);
            json_patch::merge(&mut values, &given.chart_values);
            given.chart_values = values;
        }
        let engine = match engine.or(newest.map(|it| it.engine)) {
            Some(engine) => engine,
            None => self.choose_engine(&given)?,
        };
        Ok(self.in_this_cluster(Target::new(name, engine, given)?))
    }

    fn choose_engine(&self, loaded: &Loaded) -> Result<Engine> {
        if loaded.has_image() {
            Ok(Engine::Kubewarden)
        } else if self.native_version.is_some() {
            Ok(Engine::Native)
        } else if self.has_kyverno {
            Ok(Engine::Kyverno)
        } else {
            bail!(
                "this cluster has no engine that can run the policy. Enable MutatingAdmissionPolicy (on by \
                 default from Kubernetes 1.36), or install Kyverno 1.17 or later, or install Kubewarden and \
                 pass --image"
            )
        }
    }

    fn in_this_cluster(&self, mut target: Target) -> Target {
        let is_beta = self.native_version.is_some_and(|version| version.contains("beta"));
        target.kube_minor = if is_beta { OLDEST_KUBE_MINOR } else { STABLE_KUBE_MINOR };
        let arena = Arena::new();
        let others = self.installations.iter().filter(|other| other.name != target.name);
        let settings = others.filter_map(|other| other.newest().loaded.read(&arena).ok());
        target.foreign_tolerations = settings.flat_map(|settings| tolerations_for(&settings)).collect();
        target
    }

    /// Builds the target that an installed revision describes.
    pub(crate) fn as_recorded(&self, name: &str, record: &Record) -> Result<Target> {
        let mut target = self.in_this_cluster(Target::new(name, record.engine, record.loaded.clone())?);
        target.is_installed = true;
        target.options.aks.enabled |= aks::is_undecided(&target) && self.has_webhook_for_aks(name);
        Ok(target)
    }

    fn has_webhook_for_aks(&self, name: &str) -> bool {
        self.named(name).is_some_and(|it| it.objects.iter().any(|object| !object.webhooks().is_empty()))
    }

    /// Returns every revision of every other installation, except revisions that this release cannot read.
    pub(crate) fn other_installations(&self, name: &str) -> Vec<Target> {
        let others = self.installations.iter().filter(|other| other.name != name);
        others.flat_map(|other| other.records.iter().filter_map(|it| self.as_recorded(&other.name, it).ok())).collect()
    }

    /// Lists the nodes, and every object that the installed settings or `target` could change.
    pub(crate) fn snapshot(&self, api: &Api, target: Option<&Target>, list: ListObjects) -> Result<Snapshot> {
        let recorded = self.installations.iter().flat_map(|it| &it.records).map(|it| &it.loaded);
        let (arena, all) = (Arena::new(), recorded.chain(target.map(|it| &it.loaded)));
        let settings: Vec<_> = all.filter_map(|loaded| loaded.read(&arena).ok()).collect();
        list(api, &settings.iter().collect::<Vec<_>>())
    }
}

type ListObjects = fn(&Api, &[&Settings<'_>]) -> Result<Snapshot>;

/// Everything that planning needs to know about the cluster.
pub struct Facts {
    pub(crate) name: String,
    /// `None` for `uninstall`.
    pub(crate) target: Option<Target>,
    pub(crate) inventory: Inventory,
    pub(crate) snapshot: Snapshot,
    pub(crate) dry_run: DryRun,
    /// A random token for the controller's Namespace, in case the plan creates that Namespace.
    pub(crate) token: String,
    /// A warning, if Kyverno's filters could not be read from the cluster.
    pub(crate) unread_filters: Option<String>,
}

impl Facts {
    pub fn for_apply(api: &Api, inventory: Inventory, mut target: Target) -> Result<Self> {
        if let Some(installed) = inventory.named(&target.name) {
            installed.ensure_ours(
                "Change the settings in that tool, or pass another --name to make a second installation",
            )?;
        }
        let has_webhook = inventory.has_webhook_for_aks(&target.name);
        aks::detect(api, &mut target, has_webhook)?;
        // The CA stays out of the record, so that the next run reads a fresh one.
        if target.engine == Engine::Kubewarden && target.options.aks.enabled && target.options.aks.ca_bundle.is_empty()
        {
            let ca_bundle = kubewarden_ca(api, &target.options);
            ensure!(
                ca_bundle.is_some() || !target.with(|it| it.settings.changes_pods()),
                "the webhook for AKS (--aks) needs Kubewarden's Secret kubewarden-ca in the namespace {}, and that Secret \
                 cannot be read. Check that Kubewarden is installed in that namespace, and that you may read its \
                 Secrets. To install without that webhook, add --set aks.enabled=false",
                target.options.kubewarden.namespace
            );
            target.options.aks.ca_bundle = ca_bundle.unwrap_or_default();
        }
        let unread_filters = kyverno::load_filters(api, &mut target)?;
        let (objects, installed) = (target.resources()?, inventory.named(&target.name).cloned());
        thread::scope(|scope| {
            let dry_run = scope.spawn(|| DryRun::of(api, &objects, installed.as_ref()));
            let facts = Self::read(api, inventory, target.name.clone(), Some(target))?;
            Ok(Self { dry_run: dry_run.join().expect("a dry run does not panic")?, unread_filters, ..facts })
        })
    }

    pub fn for_uninstall(api: &Api, inventory: Inventory, name: &str) -> Result<Self> {
        if let Some(installed) = inventory.named(name) {
            installed.ensure_ours(
                "In that tool, first remove the gates from the settings. When `kubectl placement status` shows \
                 no held node, remove the installation in that tool",
            )?;
        }
        Self::read(api, inventory, name.to_owned(), None)
    }

    fn read(api: &Api, inventory: Inventory, name: String, target: Option<Target>) -> Result<Self> {
        let (snapshot, token) = (inventory.snapshot(api, target.as_ref(), snapshot::for_forecast)?, token::random()?);
        Ok(Self { name, target, inventory, snapshot, dry_run: DryRun::default(), token, unread_filters: None })
    }

    /// The settings that act after the plan. They have the installation's name, even if nothing else is left.
    pub(crate) fn next_settings<'a>(&'a self, arena: &'a Arena) -> Settings<'a> {
        let nothing =
            || Settings { nodes: NodeSettings::default().of_installation(Some(&self.name)), ..Settings::default() };
        self.target.as_ref().map_or_else(nothing, |target| target.acting_settings(arena))
    }

    pub(crate) fn installed(&self) -> Option<&Installed> {
        self.inventory.named(&self.name)
    }
}

/// Returns Kubewarden's CA certificate in base64, or `None` if its Secret cannot be read.
pub(crate) fn kubewarden_ca(api: &Api, options: &Options) -> Option<String> {
    let metadata = json!({"name": "kubewarden-ca", "namespace": options.kubewarden.namespace});
    let secret = api.get(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})).ok()??;
    Some(text(&secret["data"]["ca.crt"]).to_owned())
}
