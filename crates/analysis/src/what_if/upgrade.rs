//! An upgrade of node pools: its batches and surge nodes, and what the zones of the surge nodes decide.

use anyhow::Result;
use policy_cluster::{CountOrPercent, Name, ZONE_LABEL};
use policy_simulator::{NodeSet, Nodes, Plan, PoolUpgrade, numbered};
use serde::Serialize;

use super::WhatIf;
use super::new_nodes::{NodeChanges, models};

/// How many nodes of a pool are upgraded at a time. It must come to at least one.
#[derive(Clone, Copy)]
pub enum Pace {
    Surge(CountOrPercent),
    Unavailable(CountOrPercent),
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Upgrade {
    pub stops_at: Option<Name>,
    pub surge_zone_decides: bool,
    /// One for each way in which the surge nodes may fall into zones.
    pub surges: Vec<Surge>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Surge {
    pub zones: Vec<Name>,
    pub breaks: bool,
    pub stops_at: Option<Name>,
}

impl Upgrade {
    pub(super) fn new(plan: &Plan<'_>) -> Self {
        let zones = |choice| plan.surge_nodes(choice).filter_map(|node| node.labels.get(ZONE_LABEL)).collect();
        let surges =
            (0..plan.surge_choices()).map(|choice| Surge { zones: zones(choice), breaks: false, stops_at: None });
        Self { surges: surges.collect(), ..Self::default() }
    }
}

impl WhatIf<'_> {
    /// The zones take turns to get a surge node. Which zone begins is not known beforehand.
    pub(super) fn pool_upgrades(&self, nodes: &Nodes, chosen: &NodeSet, pace: Pace) -> Result<Vec<PoolUpgrade>> {
        let pools = nodes.pools.values().map(|pool| pool.and(chosen).without(&nodes.virtual_nodes));
        let upgrade = |pool: NodeSet| {
            let (Pace::Surge(count) | Pace::Unavailable(count)) = pace;
            let batch = count.rounded_up(pool.len()).clamp(1, pool.len());
            let surge = if matches!(pace, Pace::Surge(_)) { batch } else { 0 };
            let kinds =
                models(nodes, &pool).into_iter().map(|it| self.new_node(it.name, &NodeChanges::default(), "surge"));
            let kinds = kinds.collect::<Result<Vec<_>>>()?;
            let from = |first| (0..surge).map(|at| numbered(&kinds[(first + at) % kinds.len()], at + 1)).collect();
            let choices = if surge % kinds.len() == 0 { 1 } else { kinds.len() };
            Ok(PoolUpgrade { nodes: pool.iter().collect(), batch, surges: (0..choices).map(from).collect() })
        };
        pools.filter(|pool| !pool.is_empty()).map(upgrade).collect()
    }
}
