//! Choosing the dry-run writes for each entry, and sending one.

use std::collections::HashMap;

use anyhow::Result;
use policy_client::{Api, Refusal, Reply, Run, describe, side_by_side, snapshot, text, unless_refused};
use policy_cluster::{Object, QualifiedIdentity, Snapshot};
use policy_core::Settings;
use policy_engines::probes::{Entry, Expectation, Namespaces};
use policy_engines::record::{MANAGER, PROBE};
use serde_json::{Value, json};

use super::{Finding, ProbeResult};
use crate::samples::{self, Sample};

/// How many real objects are tried in all, shared among the entries that change objects.
const REAL_OBJECTS: usize = 100;
/// Each entry gets at least this many.
const MIN_REAL_OBJECTS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Write {
    Create,
    /// Gives a stored DaemonSet the probe's template.
    Restart,
    /// An empty update of a stored Pod or Node. No quota can block it.
    EmptyUpdate,
}

pub struct Probe {
    pub object: Value,
    pub write: Write,
    made_from: Option<String>,
}

impl Probe {
    pub fn synthetic(object: Value) -> Self {
        Self { object, write: Write::Create, made_from: None }
    }

    pub fn trial(&self, finding: Finding) -> ProbeResult {
        let [kind, namespace] =
            [&self.object["kind"], &self.object["metadata"]["namespace"]].map(|it| text(it).to_owned());
        ProbeResult { kind, namespace, made_from: self.made_from.clone(), finding }
    }

    /// Sends the dry run. If `revision` is given, the policies of all other revisions ignore the request.
    pub fn send(&self, api: &Api, revision: Option<&str>) -> Result<Result<Reply, Refusal>> {
        let (mut object, mark) = (self.object.clone(), json!({"metadata": {"annotations": {PROBE: revision}}}));
        json_patch::merge(&mut object, &mark);
        let answer = match self.write {
            Write::Create => api.dry_run_create(&object),
            Write::Restart | Write::EmptyUpdate => {
                let mut operations = vec![set("/metadata/annotations", &object["metadata"]["annotations"])];
                if self.write == Write::Restart {
                    let template = &mut object["spec"]["template"];
                    json_patch::merge(template, &json!({"metadata": {"annotations": {PROBE: "restart"}}}));
                    operations.push(set("/spec/template", template));
                }
                api.json_patch(&object, MANAGER, &operations.into(), Run::Dry)
            }
        };
        answer.map(Ok).or_else(|error| error.downcast().map(Err))
    }
}

fn set(path: &str, value: &Value) -> Value {
    json!({"op": "add", "path": path, "value": value})
}

pub struct Chooser<'c> {
    pub api: &'c Api,
    pub settings: &'c Settings<'c>,
    pub namespaces: &'c Namespaces,
    pub unseen_namespaces: Vec<String>,
    /// False if the engine's admission never sees a Node.
    pub probes_nodes: bool,
}

impl Chooser<'_> {
    /// Returns each entry's probes: first the made-up probes, then the probes made from real objects that the entry
    /// matches.
    pub fn probes_of(&self, entries: &[Entry], snapshot: &Snapshot) -> Result<Vec<Vec<Probe>>> {
        let mut samples = Vec::new();
        if entries.iter().any(|it| !it.role.is_for_nodes()) {
            samples.extend(samples::of_workloads(snapshot));
        }
        if self.probes_nodes && entries.iter().any(|it| it.role.is_for_nodes()) {
            samples.extend(samples::of_nodes(snapshot));
        }
        samples.retain(|it| !self.unseen_namespaces.contains(&it.source.identity.namespace.to_string()));
        let sources_of = |entry: &Entry| {
            let can_do_harm = entry.expected == Expectation::Changed && !entry.role.is_for_nodes();
            let share = MIN_REAL_OBJECTS.max(if can_do_harm { REAL_OBJECTS / entries.len() } else { 0 });
            let fits = |sample: &&Sample<'_>| {
                entry.made_from(self.settings, self.namespaces, sample.object()).is_some()
                    || (can_get_empty_update(sample.source)
                        && entry.changes_stored(self.settings, self.namespaces, &sample.source.value()))
            };
            Vec::from_iter(samples.iter().filter(fits).take(share).map(|it| it.source))
        };
        let sources: Vec<_> = entries.iter().map(sources_of).collect();
        let stored = read_again(self.api, &sources.concat())?;
        let probes_of = |(entry, sources): (&Entry, Vec<&Object>)| {
            let mut probes: Vec<_> = entry.synthetic.iter().flatten().cloned().map(Probe::synthetic).collect();
            for source in sources {
                let stored = stored[&source.qualified_identity()].iter();
                probes.extend(stored.flat_map(|stored| self.made_from(entry, source, stored)));
            }
            probes
        };
        Ok(entries.iter().zip(sources).map(probes_of).collect())
    }

    fn made_from(&self, entry: &Entry, source: &Object, stored: &Value) -> Vec<Probe> {
        let write = if stored["kind"] == "DaemonSet" { Write::Restart } else { Write::Create };
        let new =
            entry.made_from(self.settings, self.namespaces, &samples::as_new_object(stored)).map(|it| (it, write));
        let gets_empty_update =
            can_get_empty_update(source) && entry.changes_stored(self.settings, self.namespaces, stored);
        let writes = new.into_iter().chain(gets_empty_update.then(|| (stored.clone(), Write::EmptyUpdate)));
        writes.map(|(object, write)| Probe { object, write, made_from: Some(describe(stored)) }).collect()
    }
}

/// The snapshot lacks `managedFields`, and may be older than the stored objects. `None` is for an object that is gone,
/// or that the user may not read.
fn read_again(api: &Api, objects: &[&Object]) -> Result<HashMap<QualifiedIdentity, Option<Value>>> {
    let distinct: HashMap<_, _> = objects.iter().map(|it| (it.qualified_identity(), snapshot::reference(it))).collect();
    let read = |(name, reference): &(_, _)| Ok((*name, unless_refused(403, api.get(reference))?.flatten()));
    side_by_side(&Vec::from_iter(distinct), read).into_iter().collect()
}

fn can_get_empty_update(object: &Object) -> bool {
    object.is_unscheduled_pod() || object.is_core("Node")
}
