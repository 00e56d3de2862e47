//! Reading the cluster, once, into all that a plan is made from.

use anyhow::{Context, Result, bail, ensure};
use policy_analysis::{Detail, Snapshot};
use policy_core::Arena;
use policy_engines::{Engine, OLDEST_KUBE_MINOR, Options, STABLE_KUBE_MINOR, record, tolerations_for};
use serde_json::{Value, json};

use crate::cluster::{Api, Refusal, Run, describe, is_being_deleted, snapshot, text};
use crate::installed::kinds::{KYVERNO_POLICIES, native_version};
use crate::installed::{self, Installed, Record};
use crate::{Loaded, Target, kyverno, token};

/// What is installed, and what could run a policy.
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

    /// What `apply` installs. The engine, the images, the brake and what describes the cluster stay, unless they are given again.
    pub fn target(&self, name: &str, engine: Option<Engine>, mut given: Loaded) -> Result<Target> {
        let newest = self.named(name).map(Installed::newest);
        if let Some(old) = newest.map(|it| &it.loaded.chart_values) {
            let stays = json!({
                "image": old["image"],
                "controller": {"image": old["controller"]["image"], "maxHeld": old["controller"]["maxHeld"]},
                "kubewarden": old["kubewarden"],
                "kyverno": old["kyverno"],
                "aks": {"enabled": old["aks"]["enabled"]},
            });
            let mut values = json!({});
            json_patch::merge(&mut values, &stays);
            json_patch::merge(&mut values, &given.chart_values);
            given.chart_values = values;
        }
        let engine = engine.or(newest.map(|it| it.engine)).map_or_else(|| self.choose_engine(&given), Ok)?;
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
                "nothing here can run the policy. The cluster serves neither MutatingAdmissionPolicy (on by default from Kubernetes 1.36) \
                 nor Kyverno's MutatingPolicy (1.17), and Kubewarden needs --image: get one of the three"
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

    /// A revision that is installed.
    pub(crate) fn as_recorded(&self, name: &str, record: &Record) -> Result<Target> {
        let mut target = self.in_this_cluster(Target::new(name, record.engine, record.loaded.clone())?);
        target.is_installed = true;
        Ok(target)
    }

    /// Each revision of each other installation, as far as this release can read it.
    pub(crate) fn beside(&self, name: &str) -> Vec<Target> {
        let others = self.installations.iter().filter(|other| other.name != name);
        others.flat_map(|other| other.records.iter().filter_map(|it| self.as_recorded(&other.name, it).ok())).collect()
    }

    /// The nodes, and everything that the installed settings or `target` could change.
    pub(crate) fn snapshot(&self, api: &Api, target: Option<&Target>) -> Result<Snapshot> {
        let recorded = self.installations.iter().flat_map(|it| &it.records).map(|it| &it.loaded);
        let (arena, all) = (Arena::new(), recorded.chain(target.map(|it| &it.loaded)));
        let settings: Vec<_> = all.filter_map(|loaded| loaded.read(&arena).ok()).collect();
        let is_plain = settings.iter().all(|it| Detail::needed_by(it) == Detail::Placement);
        let detail = if is_plain { Detail::Placement } else { Detail::Everything };
        snapshot::of_workloads(api, &settings.iter().collect::<Vec<_>>(), detail)
    }
}

/// All that a plan is made from.
pub struct Facts {
    pub(crate) name: String,
    /// `None` for `uninstall`.
    pub(crate) target: Option<Target>,
    pub(crate) inventory: Inventory,
    pub(crate) snapshot: Snapshot,
    /// The target's objects that are stored just as they would be written.
    pub(crate) unchanged: Vec<Value>,
    /// Stored objects that have the name of one of the target's, and are not this installation's.
    pub(crate) foreign: Vec<Value>,
    /// For the controller's Namespace, if that must be made.
    pub(crate) token: String,
    /// Why Kyverno's real filters are not known.
    pub(crate) unread_filters: Option<String>,
}

impl Facts {
    pub fn for_apply(api: &Api, inventory: Inventory, mut target: Target) -> Result<Self> {
        if let Some(installed) = inventory.named(&target.name) {
            installed.ensure_ours("change the settings there, or install beside it with another --name")?;
        }
        // The CA stays out of the record, so that the next run reads a fresh one.
        if target.engine == Engine::Kubewarden && target.options.aks.enabled && target.options.aks.ca_bundle.is_empty()
        {
            target.options.aks.ca_bundle = kubewarden_ca(api, &target.options).unwrap_or_default();
        }
        let unread_filters = kyverno::adopt_filters(api, &mut target)?;
        let objects = target.objects()?;
        let mut facts = Self { unread_filters, ..Self::read(api, inventory, target.name.clone(), Some(target))? };
        objects.iter().try_for_each(|object| facts.try_out(api, object, &objects))?;
        Ok(facts)
    }

    pub fn for_uninstall(api: &Api, inventory: Inventory, name: &str) -> Result<Self> {
        if let Some(installed) = inventory.named(name) {
            installed.ensure_ours(
                "there, set retired: true on each gate, see with status that no node is held, and then remove it",
            )?;
        }
        Self::read(api, inventory, name.to_owned(), None)
    }

    fn read(api: &Api, inventory: Inventory, name: String, target: Option<Target>) -> Result<Self> {
        let (snapshot, token) = (inventory.snapshot(api, target.as_ref())?, token::random()?);
        Ok(Self {
            name,
            target,
            inventory,
            snapshot,
            unchanged: Vec::new(),
            foreign: Vec::new(),
            token,
            unread_filters: None,
        })
    }

    pub(crate) fn installed(&self) -> Option<&Installed> {
        self.inventory.named(&self.name)
    }

    /// Writes the object as a dry run, so that nothing is written unless the API server would take it all.
    fn try_out(&mut self, api: &Api, object: &Value, all: &[Value]) -> Result<()> {
        let kind = text(&object["kind"]);
        let is_served = api.plural(text(&object["apiVersion"]), kind)?.is_some();
        ensure!(is_served, "the cluster does not serve {kind}: {}", how_to_get(object));
        let refused = || format!("nothing was changed, since the cluster would not take {}", describe(object));
        let is_ours = self.installed().is_some_and(|it| it.stored(object).is_some());
        match api.get(object)? {
            Some(stored) if is_being_deleted(&stored) => {}
            Some(stored) if !is_ours => self.foreign.push(stored),
            Some(stored) => {
                let written = api.replace(object, Run::Dry).with_context(refused)?;
                self.unchanged.extend((as_written(stored) == as_written(written)).then(|| object.clone()));
            }
            None => {
                let is_needed = |it: &Value| match text(&it["kind"]) {
                    "Namespace" => it["metadata"]["name"] == object["metadata"]["namespace"],
                    "ClusterRole" => it["metadata"]["name"] == object["roleRef"]["name"],
                    _ => false,
                };
                match api.try_creating(object) {
                    // The controller's Namespace, or the ClusterRole of this binding, is not there yet.
                    Err(error) if all.iter().any(is_needed) && Refusal::code_of(&error) == Some(404) => {}
                    // An earlier Namespace of that name may still be on its way out.
                    Err(error)
                        if all.iter().any(|it| it["kind"] == "Namespace" && is_needed(it))
                            && Refusal::code_of(&error) == Some(403) => {}
                    // Another run has just made it, which the lock will tell.
                    Err(error) if Refusal::code_of(&error) == Some(409) => {}
                    tried => drop(tried.with_context(refused)?),
                }
            }
        }
        Ok(())
    }
}

/// In base64; `None` if its Secret cannot be read.
pub(crate) fn kubewarden_ca(api: &Api, options: &Options) -> Option<String> {
    let metadata = json!({"name": "kubewarden-ca", "namespace": options.kubewarden.namespace});
    let secret = api.get(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})).ok()??;
    Some(text(&secret["data"]["ca.crt"]).to_owned())
}

fn how_to_get(object: &Value) -> &'static str {
    match text(&object["metadata"]["labels"][record::ENGINE_LABEL]).parse() {
        Ok(Engine::Kubewarden) => "install Kubewarden, or choose another --engine",
        Ok(Engine::Kyverno) => "install Kyverno 1.17 or later, or choose another --engine",
        _ => "use Kubernetes 1.36, turn the feature on in 1.34 or 1.35, or choose another --engine",
    }
}

/// Without what the API server and controllers keep up.
fn as_written(mut object: Value) -> Value {
    let kept_up =
        json!({"status": null, "metadata": {"managedFields": null, "resourceVersion": null, "generation": null}});
    json_patch::merge(&mut object, &kept_up);
    object
}
