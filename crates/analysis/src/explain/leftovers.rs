//! Finds stored Pod templates that still have what a removed rule added, and builds the commands that clean them.

use anyhow::{Context, Result};
use policy_cluster::{Identity, Object};
use policy_core::model::WorkloadKind;
use serde::Serialize;
use serde_json::{Value, json};

use crate::constraints::{self, Constraint};
use crate::provenance::Provenance;
use crate::templates::{pointer_step, spec_pointers};
use crate::values::items;
use crate::{Layer, Simulation, Surroundings, shell_word};

/// A workload whose template has something that the old settings add and the new settings do not. The workload's own
/// manifest may be the source too.
#[derive(Debug, Serialize)]
pub struct Leftover {
    pub workload: Identity,
    /// Such as `toleration spot:NoSchedule`.
    pub kept: Vec<String>,
    /// The `kubectl patch` command. It changes nothing if the patched fields have changed in the meantime.
    pub command: String,
}

/// `remaining` are the installations that act once `old` is gone.
pub(crate) fn find_leftovers(
    simulation: &Simulation<'_>,
    old: &Layer<'_>,
    remaining: &[Layer<'_>],
) -> Result<Vec<Leftover>> {
    let search = Search {
        simulation,
        old,
        from_old: Provenance::new(old),
        from_remaining: remaining.iter().map(Provenance::new).collect(),
    };
    let mut objects: Vec<_> = simulation.snapshot.objects.iter().filter(|object| can_be_cleaned(object)).collect();
    objects.sort_by_key(|object| (&object.identity, &object.api_version));
    let found = simulation.in_parallel("reading templates", &objects, |object| {
        search.keeper(object).with_context(|| object.to_string())
    })?;
    Ok(found.into_iter().flatten().collect())
}

/// Pods and Jobs cannot be cleaned, because the API server refuses such a change to their spec.
fn can_be_cleaned(object: &Object) -> bool {
    let kind = WorkloadKind::built_in(object.group_and_version().0, &object.identity.kind).map(|(kind, _)| kind);
    let is_fixed = matches!(kind, Some(WorkloadKind::Pod | WorkloadKind::Fixed)) || object.is_core("Node");
    object.is_stored && object.request.is_none() && !object.is_being_deleted() && !is_fixed
}

struct Search<'a> {
    simulation: &'a Simulation<'a>,
    old: &'a Layer<'a>,
    from_old: Provenance<'a>,
    from_remaining: Vec<Provenance<'a>>,
}

impl Search<'_> {
    fn keeper(&self, object: &Object) -> Result<Option<Leftover>> {
        let (request, surroundings) =
            (self.simulation.request(object), Surroundings::of(self.simulation.snapshot, object));
        let (mut kept, mut patch) = (Vec::new(), Vec::new());
        for pointer in spec_pointers(object, &request["object"], &[self.old.settings]) {
            let mut dropped = self.from_old.given(&request, &pointer, &surroundings)?;
            if dropped.is_empty() {
                continue;
            }
            for remaining in &self.from_remaining {
                let still_given = remaining.given(&request, &pointer, &surroundings)?;
                dropped.retain(|constraint| !still_given.contains(constraint));
            }
            let spec = request["object"].pointer(&pointer).context("a pointer leads to a spec")?;
            patch.extend(removals(spec, &pointer, &dropped));
            let new: Vec<_> = dropped.iter().map(ToString::to_string).filter(|it| !kept.contains(it)).collect();
            kept.extend(new);
        }
        Ok((!kept.is_empty()).then(|| Leftover { workload: object.identity, kept, command: command(object, patch) }))
    }
}

/// Builds the JSON Patch operations that remove `dropped` from the spec. Each change comes after a `test` of the old
/// value.
fn removals(spec: &Value, pointer: &str, dropped: &[Constraint]) -> Vec<Value> {
    let mut operations = Vec::new();
    let mut change = |field: String, stored: &Value, replacement: Option<&Value>| {
        let path = format!("{pointer}/{field}");
        operations.push(json!({"op": "test", "path": path, "value": stored}));
        operations.push(match replacement {
            Some(value) => json!({"op": "replace", "path": path, "value": value}),
            None => json!({"op": "remove", "path": path}),
        });
    };
    // Remove from the end, so that the indexes of the other entries stay valid.
    for (index, entry) in items(&spec["tolerations"]).iter().enumerate().rev() {
        if dropped.contains(&Constraint::toleration(entry)) {
            change(format!("tolerations/{index}"), entry, None);
        }
    }
    for (key, value) in spec["nodeSelector"].as_object().into_iter().flatten() {
        if dropped.contains(&Constraint::node_selector(key, value)) {
            change(format!("nodeSelector/{}", pointer_step(key)), value, None);
        }
    }
    let mut cleaned = spec.clone();
    constraints::remove(&mut cleaned, |constraint| dropped.contains(constraint));
    if cleaned["affinity"] != spec["affinity"] {
        let [stored, left] = [spec, &cleaned].map(|spec| &spec["affinity"]["nodeAffinity"]);
        change("affinity/nodeAffinity".to_owned(), stored, Some(left).filter(|left| !left.is_null()));
    }
    operations
}

fn command(object: &Object, patch: Vec<Value>) -> String {
    let Identity { namespace, kind, name } = object.qualified_identity().with_group_in_kind();
    let place = if namespace.is_empty() { String::new() } else { format!(" -n {}", shell_word(&namespace)) };
    let resource = shell_word(&format!("{}/{name}", kind.to_lowercase()));
    format!("kubectl patch {resource}{place} --type=json -p {}", shell_word(&Value::from(patch).to_string()))
}
