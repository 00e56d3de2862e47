//! An installation as a dump has it: its settings, without its objects.

use anyhow::{Context, Result, anyhow, ensure};
use policy_cluster::Name;
use policy_cluster::dump::Head;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::journal::Journal;
use super::{Installed, Record};
use crate::Loaded;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    name: String,
    /// The newest is last.
    revisions: Vec<Revision>,
    managed_by: Option<Name>,
    unfinished: Option<Journal>,
}

#[derive(Deserialize, Serialize)]
struct Revision {
    revision: String,
    engine: String,
    values: Value,
}

impl Installed {
    pub fn summary(&self) -> Value {
        let revision = |it: &Record| Revision {
            revision: it.revision.clone(),
            engine: it.engine.to_string(),
            values: it.loaded.values(),
        };
        let mut summary = json!(Summary {
            name: self.name.clone(),
            revisions: self.records.iter().map(revision).collect(),
            managed_by: self.other_manager().map(Name::from),
            unfinished: self.journal.clone(),
        });
        summary.as_object_mut().into_iter().for_each(|members| members.retain(|_, it| !it.is_null()));
        summary
    }

    fn from_summary(summary: &Value) -> Result<Self> {
        let Summary { name, revisions, managed_by, unfinished: journal } = Summary::deserialize(summary)?;
        ensure!(!revisions.is_empty(), "the installation {name} has no revision");
        let record = |Revision { revision, engine, values }| {
            let engine = engine.parse().map_err(|_| anyhow!("{engine} is not an engine"))?;
            Ok(Record { revision, engine, loaded: Loaded::from_values(&values) })
        };
        let records = revisions.into_iter().map(record).collect::<Result<_>>()?;
        let manager = managed_by.map(Into::into);
        Ok(Self { name, objects: Vec::new(), records, journal, manager, unread: Vec::new() })
    }
}

/// What was installed when the dump was taken.
pub fn in_dump(head: &Head) -> Result<Vec<Installed>> {
    if let Some(error) = &head.installations_error {
        return Err(anyhow!("when the dump was taken: {error}"));
    }
    let all: Result<_> = head.installations.iter().map(Installed::from_summary).collect();
    all.context("cannot read the installations in the dump")
}
