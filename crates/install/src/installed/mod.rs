//! Reads what is installed, from the objects that `apply`, `manifests` or the chart created.

pub(crate) mod journal;
pub(crate) mod kinds;
mod managers;
mod record;
mod summary;
pub(crate) mod trust;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use journal::{HEARTBEAT, HOLDER, Journal};
use kinds::{ADMISSION, CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, KUBEWARDEN_POLICIES, KYVERNO_POLICIES, WEBHOOKS};
use kinds::{API_VERSIONS, IN_HELPER_NAMESPACE, native_version};
pub(crate) use managers::other_manager;
use policy_client::snapshot::{Kind, NAMESPACES};
use policy_client::{Api, describe, side_by_side, unless_refused};
use policy_engines::checksum;
use policy_engines::record::{self as keys, NAME_LABEL};
pub use record::Record;
use serde_json::{Value, json};
pub use summary::in_dump;
use trust::{helper_locations, is_claimed, tenant_can_write};

use crate::resource::Resource;

/// The text that the names of the module, the chart and the repository all contain.
pub const PROJECT: &str = "taints-and-tolerations";
pub const DEFAULT_NAME: &str = "placement";

#[derive(Clone)]
pub struct Installed {
    pub name: String,
    /// The installation's objects, with the cluster-wide objects first.
    pub(crate) objects: Vec<Resource>,
    /// The revisions, newest last. There are several only while `apply` is running, or after it was interrupted.
    pub records: Vec<Record>,
    /// The journal of a run that is in progress, or that did not finish.
    pub(crate) journal: Option<Journal>,
    pub(crate) manager: Option<&'static str>,
    /// The objects that a controller or waker may have, but that the user has no permission to list.
    pub(crate) unread: Vec<String>,
}

impl Installed {
    pub fn newest(&self) -> &Record {
        self.records.last().expect("an installation has at least one revision")
    }

    /// Returns the tool that manages the installation and would undo our changes, if there is such a tool.
    pub fn other_manager(&self) -> Option<&'static str> {
        self.manager
    }

    /// Returns `apply` or `uninstall`, if that command is running or did not finish.
    pub fn unfinished_command(&self) -> Option<&'static str> {
        self.journal.as_ref().map(Journal::command).or((self.records.len() > 1).then_some("apply"))
    }

    pub(crate) fn ensure_ours(&self, advice: &str) -> Result<()> {
        if let Some(manager) = self.other_manager() {
            bail!("{manager} manages the installation {}, and would undo this change. {advice}", self.name);
        }
        if let Some(object) = self.unread.first() {
            bail!(
                "you do not have permission to list {object}, which may be part of the installation. Ask \
                 your cluster administrator for that permission"
            );
        }
        Ok(())
    }

    /// Returns the stored object that has the same kind and name as `object`.
    pub(crate) fn stored(&self, object: &Resource) -> Option<&Resource> {
        self.objects.iter().find(|own| own.is_same_as(object))
    }

    pub(crate) fn record_of(&self, object: &Resource) -> Option<&Record> {
        self.records.iter().find(|it| it.revision == object.metadata.annotation(keys::REVISION))
    }

    /// The objects that no tenant can write.
    pub(crate) fn trusted(&self) -> impl Iterator<Item = &Resource> {
        self.objects.iter().filter(|object| !tenant_can_write(object))
    }

    /// The holder and the heartbeat of each lock on its objects.
    pub(crate) fn locks(&self) -> BTreeSet<[String; 2]> {
        let marks = self.trusted().map(|it| [HOLDER, HEARTBEAT].map(|key| it.metadata.annotation(key).to_owned()));
        marks.filter(|[holder, _]| !holder.is_empty()).collect()
    }

    /// Two reads give the same fingerprint only if nobody has changed the installation between them.
    pub(crate) fn fingerprint(&self) -> BTreeSet<[String; 4]> {
        let print = |it: &Resource| {
            let revision = it.metadata.annotation(keys::REVISION).to_owned();
            [it.to_string(), it.metadata.uid.clone(), revision, checksum::of(it.json())]
        };
        self.objects.iter().map(print).collect()
    }
}

/// Reads each installation with only the objects that record its settings. This needs fewer permissions than
/// [`everything`].
pub fn policies(api: &Api) -> Result<Vec<Installed>> {
    api.discover_ahead(&API_VERSIONS)?;
    let has_kyverno = api.plural(KYVERNO_POLICIES.0, KYVERNO_POLICIES.1)?.is_some();
    // On Kyverno, the settings for Nodes have no policy. Only the controller's objects record them.
    among(list(api, has_kyverno.then_some(CLUSTER_ROLES))?)
}

pub fn everything(api: &Api) -> Result<Vec<Installed>> {
    api.discover_ahead(&API_VERSIONS)?;
    let bindings = native_version(api)?.map(|version| (version, "MutatingAdmissionPolicyBinding"));
    let others = [(ADMISSION, "ValidatingAdmissionPolicyBinding"), WEBHOOKS, CLUSTER_ROLES, CLUSTER_ROLE_BINDINGS];
    let mut objects = list(api, bindings.into_iter().chain(others))?;
    let mut unread: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for installed in among(objects.clone())? {
        let mut wanted = BTreeSet::new();
        for (namespace, name) in helper_locations(&installed.name, &installed.records, &installed.objects) {
            wanted.extend(IN_HELPER_NAMESPACE.map(|kind| (kind, namespace.clone(), name.clone())));
            wanted.insert((NAMESPACES, String::new(), name));
        }
        let wanted = Vec::from_iter(wanted);
        let lists = side_by_side(&wanted, |(kind, namespace, name)| api.list_named(*kind, namespace, name));
        for ((kind, namespace, name), list) in wanted.iter().zip(lists) {
            match unless_refused(403, list)? {
                Some(found) => objects.extend(found),
                None => {
                    let object = json!({"kind": kind.1, "metadata": {"namespace": namespace, "name": name}});
                    unread.entry(installed.name.clone()).or_default().push(describe(&object));
                }
            }
        }
    }
    let with_unread = |it: Installed| Installed { unread: unread.remove(&it.name).unwrap_or_default(), ..it };
    Ok(among(objects)?.into_iter().map(with_unread).collect())
}

fn list<'k>(api: &Api, more: impl IntoIterator<Item = Kind<'k>>) -> Result<Vec<Value>> {
    let ours = format!("{NAME_LABEL}={}", keys::PROJECT);
    let native = native_version(api)?.map(|version| (version, "MutatingAdmissionPolicy"));
    let policies = [
        KUBEWARDEN_POLICIES,
        KYVERNO_POLICIES,
        (KYVERNO_POLICIES.0, "ValidatingPolicy"),
        (ADMISSION, "ValidatingAdmissionPolicy"),
    ];
    let kinds: Vec<_> = policies.into_iter().chain(native).chain(more).collect();
    // A policy that was written by hand has no label.
    let lists = side_by_side(&kinds, |kind| api.list(*kind, "", if *kind == KUBEWARDEN_POLICIES { "" } else { &ours }));
    let lists: Vec<_> = lists.into_iter().collect::<Result<_>>().context("cannot read what is installed")?;
    Ok(lists.into_iter().flatten().collect())
}

/// Groups the objects into installations, and ignores objects that belong to none.
pub fn among(objects: impl IntoIterator<Item = Value>) -> Result<Vec<Installed>> {
    let mut by_name: BTreeMap<String, Vec<Resource>> = BTreeMap::new();
    for object in Resource::all(objects)? {
        let (metadata, policy) = (&object.metadata, object.kubewarden_policy());
        let is_labelled = metadata.label(NAME_LABEL) == keys::PROJECT;
        let runs_the_module = policy.is_some_and(|it| it.spec.module.contains(PROJECT));
        let name = metadata.annotations.get(keys::NAME).or(metadata.labels.get(keys::INSTANCE_LABEL));
        let name = name.unwrap_or(&metadata.name).clone();
        // Kubewarden and Kyverno make objects of their own for a policy, and may copy its labels to them.
        let is_made_for_ours = !metadata.owner_references.is_empty() && policy.is_none();
        if (is_labelled || runs_the_module) && !metadata.is_being_deleted() && !is_made_for_ours {
            by_name.entry(name).or_default().push(object);
        }
    }
    let real = by_name.into_iter().filter(|(_, found)| !found.iter().all(tenant_can_write));
    real.map(|(name, found)| read(name, found)).collect()
}

fn read(name: String, found: Vec<Resource>) -> Result<Installed> {
    let (unproven, mut objects): (Vec<_>, Vec<_>) = found.into_iter().partition(tenant_can_write);
    let mut records = record::read_all(&objects)?;
    let journal = objects.iter().filter_map(Journal::on).reduce(|mut all, another| {
        all.former_gates.extend(another.former_gates);
        all
    });
    // An interrupted run may have written an interim revision last. The revision that it was installing counts as the
    // newest.
    records.sort_by_key(|it| journal.as_ref().is_some_and(|journal| journal.revision.as_ref() == Some(&it.revision)));

    let places = helper_locations(&name, &records, &objects);
    let (namespaces, helpers): (Vec<_>, Vec<_>) = unproven.into_iter().partition(Resource::is_namespace);
    let namespaces: Vec<_> = namespaces.into_iter().filter(|it| is_claimed(it, &objects)).collect();
    let is_ours = |helper: &Resource| {
        let (namespace, own) = (helper.metadata.namespace.clone(), helper.metadata.name.clone());
        // The controller's own Namespace has the controller's name. Any other namespace is Kubewarden's, which the
        // administrator chose.
        let is_in_our_namespace = namespace != own || namespaces.iter().any(|it| it.metadata.name == namespace);
        is_in_our_namespace && places.contains(&(namespace, own))
    };
    let helpers: Vec<_> = helpers.into_iter().filter(is_ours).collect();
    objects.extend(namespaces.into_iter().chain(helpers));
    let manager = objects.iter().find_map(other_manager);
    Ok(Installed { name, objects, records, journal, manager, unread: Vec::new() })
}
