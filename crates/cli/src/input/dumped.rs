//! Reads files that stand for a cluster: the output of `dump` or of `kubectl get`, and manifests beside it.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use policy_analysis::what_if::WHOLE_DUMP;
use policy_analysis::{shell_word, some_of};
use policy_cluster::dump::{self, Head, Trimmer};
use policy_cluster::{Object, Snapshot, kind_name};
use policy_core::Settings;
use policy_install::installed::{self, Installed};

use super::load::load;

pub struct Dumped {
    pub objects: Vec<Object>,
    /// `None` unless `dump` wrote one of the files.
    pub head: Option<Head>,
    pub installed: Result<Vec<Installed>>,
}

impl Dumped {
    pub fn read(paths: &[PathBuf], default_namespace: &str) -> Result<Self> {
        let mut objects = load(paths, default_namespace, None)?;
        let Some((head, own)) = dump::unwrap(&mut objects).map_err(|cause| anyhow!(cause))? else {
            return Ok(Self { installed: installed_in(&objects), objects, head: None });
        };
        let installed = installed::in_dump(&head).and_then(|mut all| {
            let mut beside = installed_in(objects[..own.start].iter().chain(&objects[own.end..]))?;
            beside.retain(|other| all.iter().all(|it| it.name != other.name));
            all.append(&mut beside);
            Ok(all)
        });
        Ok(Self { objects, head: Some(head), installed })
    }

    /// For the flag `--dump`, whose files must not be empty.
    pub fn read_cluster(paths: &[PathBuf], default_namespace: &str) -> Result<Self> {
        let dumped = Self::read(paths, default_namespace)?;
        ensure!(
            !dumped.objects.is_empty() || dumped.head.is_some(),
            "the dump has no objects. To dump the cluster, run `{WHOLE_DUMP}`"
        );
        Ok(dumped)
    }

    /// A warning for each file with manifests of objects that the cluster has, because the cluster's objects count.
    pub fn ignored_manifests(&self) -> Vec<String> {
        let manifests = self.objects.iter().filter(|it| !it.is_stored && !it.identity.name.is_empty());
        let manifests: HashMap<_, _> = manifests.map(|it| (it.qualified_identity(), it)).collect();
        let stored = self.objects.iter().filter(|it| it.is_stored && !manifests.is_empty());
        let stored = stored.filter(|it| Trimmer::keeps_kind(&it.group, &it.identity.kind) && !it.is_core("Namespace"));
        let pairs = stored.filter_map(|stored| Some((*manifests.get(&stored.qualified_identity())?, stored)));
        let warning = |pairs: Vec<(&Object, &Object)>| {
            let names = Vec::from_iter(pairs.iter().map(|(manifest, _)| manifest.qualified_identity().to_string()));
            let [file, dump] = [pairs[0].0, pairs[0].1].map(|it| shell_word(&it.origin.source.replace("<stdin>", "-")));
            format!(
                "the manifest of {} is ignored, because the dump has that object. To see what the manifest would \
                 change: kubectl placement what-if apply -f {file} --dump {dump}",
                some_of(&names)
            )
        };
        crate::output::grouped(pairs, |(manifest, _)| manifest.origin.source).into_iter().map(warning).collect()
    }
}

/// Gives the snapshot the time and the coverage of the dump that it was made of, if there is one.
pub fn with_head(mut snapshot: Snapshot, head: Option<&Head>) -> Snapshot {
    head.into_iter().for_each(|head| snapshot.set_head(head));
    snapshot
}

/// A warning for each field and kind that the settings read, and that the dump lacks.
pub fn gaps_of_dump(head: &Head, settings: &Settings<'_>) -> Vec<String> {
    let fields = Trimmer { annotations: head.annotations.clone() }.left_out(settings);
    let kinds = settings.pods.custom_resources.iter().map(|it| kind_name(it.group, it.kind));
    let kinds = kinds.filter(|kind| !head.whole_kinds.contains(kind) && !head.unlisted.contains_key(kind.as_str()));
    let warning = |gap| {
        format!(
            "an answer from the dump may be wrong, because the settings read {gap}, which the dump may leave out. To be \
             sure, ask the cluster itself"
        )
    };
    fields.into_iter().chain(kinds.map(|kind| format!("the kind {kind}"))).map(warning).collect()
}

/// The installations whose objects are among these.
fn installed_in<'o>(objects: impl IntoIterator<Item = &'o Object>) -> Result<Vec<Installed>> {
    let may_be_ours = |it: &&Object| {
        let is_labelled = it.labels.iter().any(|(_, value)| value.contains(installed::PROJECT));
        !it.is_core("Pod") && (is_labelled || it.identity.kind == "ClusterAdmissionPolicy")
    };
    installed::among(objects.into_iter().filter(may_be_ours).map(Object::value))
}
