//! Letting gates go. Removing a gate would strand the nodes that it holds, so it is retired until they are free.

use std::collections::BTreeSet;

use anyhow::Result;
use policy_analysis::{Detail, Object, Snapshot};
use policy_core::model::marks;
use policy_core::settings::Gate;
use policy_core::{Arena, Section};
use policy_engines::Engine;
use serde_json::json;

use super::{Deadline, Target};
use crate::live::installed::Installed;
use crate::live::snapshot::{Gatherer, NODES, reference};
use crate::live::{Api, Refusal};
use crate::settings::Loaded;
use crate::terminal::{self, counted};

#[derive(Default)]
pub struct Retirement {
    pub gates: BTreeSet<String>,
    /// For each engine in use: what it has, with those gates retired.
    targets: Vec<Target>,
    /// Whether some of the gates could still take hold of a node.
    any_is_active: bool,
}

/// Whether `new` would take back everything that `old` has put on a node.
fn succeeds(new: &Gate<'_>, old: &Gate<'_>) -> bool {
    new.name == old.name
        && old.taints.iter().all(|taint| new.taints.iter().any(|own| own.names(taint)))
        && (new.cordon || !old.cordon)
        && old.labels.waiting.iter().all(|(key, _)| new.labels.keys().any(|own| own == *key))
}

impl Retirement {
    /// `next` is what is to follow, if anything.
    pub fn plan(api: &Api, all: &[Installed], installed: &Installed, next: Option<&Target>) -> Result<Self> {
        let (arena, mut retirement) = (Arena::new(), Self::default());
        let kept = next
            .filter(|next| next.acts())
            .map(|next| next.loaded.read(&arena))
            .transpose()?
            .unwrap_or_default()
            .nodes
            .gates;
        for engine in Engine::ALL {
            let revisions = installed
                .revisions
                .iter()
                .rev()
                .filter(|it| it.engine == engine && it.loaded.chart_values["mode"] != "monitor");
            for revision in revisions {
                let mut settings = revision.loaded.read(&arena)?;
                let is_dropped = |gate: &&mut Gate<'_>| !kept.iter().any(|new| succeeds(new, gate));
                let dropped: Vec<_> = settings.nodes.gates.iter_mut().filter(is_dropped).collect();
                if dropped.is_empty() {
                    continue;
                }
                for gate in dropped {
                    retirement.any_is_active |= !std::mem::replace(&mut gate.retired, true);
                    retirement.gates.insert(gate.name.to_owned());
                }
                if retirement.targets.iter().all(|newer| newer.engine != engine) {
                    let loaded = Loaded { settings: settings.to_value(), ..revision.loaded.clone() };
                    retirement.targets.push(Target::in_cluster(api, all, &installed.name, engine, loaded)?);
                }
            }
        }
        Ok(retirement)
    }

    /// The nodes that have a mark of these gates, or anything else that retiring them takes off.
    pub fn held<'s>(&self, snapshot: &'s Snapshot) -> Result<Vec<&'s Object>> {
        let mut held = Vec::new();
        for target in &self.targets {
            target.with(|installation| {
                for node in snapshot.of_core_kind("Node") {
                    let (arena, value) = (Arena::new(), node.value());
                    let marked = [marks::WAITING_FOR, marks::CORDONED_BY]
                        .map(|mark| value["metadata"]["annotations"][mark].as_str());
                    let request = policy_core::Request::empty_update(
                        "",
                        "Node",
                        "",
                        policy_core::Json::parse(&node.json, &arena)?,
                    );
                    let surroundings = snapshot.surroundings(node);
                    let changes = policy_core::decide(&request, installation.settings, &surroundings, &arena).changes;
                    let acting =
                        changes.iter().filter(|it| it.source.section == Section::Gates).filter_map(|it| it.source.name);
                    if marked.into_iter().flat_map(marks::names_in).chain(acting).any(|gate| self.gates.contains(gate))
                    {
                        held.push(node);
                    }
                }
                anyhow::Ok(())
            })?;
        }
        held.sort_by_key(|node| &node.identity);
        held.dedup_by_key(|node| &node.identity);
        Ok(held)
    }

    pub fn nodes(&self, api: &Api) -> Result<Snapshot> {
        let detail = crate::inputs::detail_for(self.targets.iter().map(|target| &target.loaded));
        let mut gatherer = Gatherer::new(api, if self.targets.is_empty() { Detail::Placement } else { detail });
        anyhow::ensure!(
            self.targets.is_empty() || gatherer.add(NODES, "")?,
            "a gate cannot be retired without the right to list nodes"
        );
        Ok(gatherer.finish())
    }

    /// Such as `gate warm, which holds 2 nodes: a, b`.
    pub fn describe(&self, api: &Api) -> Result<Option<String>> {
        let nodes = self.nodes(api)?;
        let held: Vec<_> = self.held(&nodes)?.into_iter().map(|node| &node.identity.name).collect();
        let names = if held.is_empty() { String::new() } else { format!(": {}", policy_analysis::fix::some_of(&held)) };
        let gates = Vec::from_iter(self.gates.iter().map(String::as_str)).join(", ");
        Ok((!gates.is_empty())
            .then(|| format!("First it retires gate {gates}, and releases {}{names}.", counted(held.len(), "node"))))
    }

    pub fn carry_out(&self, api: &Api, deadline: Deadline) -> Result<()> {
        if !self.any_is_active && self.held(&self.nodes(api)?)?.is_empty() {
            return Ok(());
        }
        self.targets.iter().try_for_each(|target| target.put_in_force(api, deadline))?;
        deadline.wait_until(|| {
            let nodes = self.nodes(api)?;
            let (held, mut refusal) = (self.held(&nodes)?, String::new());
            for node in &held {
                match api.patch(&reference(node), &json!({}), false) {
                    Err(error) if Refusal::code_of(&error).is_some() => {
                        refusal = format!(", and a write was refused: {error}")
                    }
                    written => drop(written?),
                }
            }
            let names: Vec<_> = held.iter().map(|node| &node.identity.name).collect();
            Ok((!held.is_empty())
                .then(|| format!("a retired gate still holds {}{refusal}", policy_analysis::fix::some_of(&names))))
        })?;
        self.gates.iter().try_for_each(|gate| terminal::say(format_args!("Gate {gate} is retired, and holds no node.")))
    }
}
