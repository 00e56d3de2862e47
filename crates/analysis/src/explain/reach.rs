//! The nodes that a Pod can use, judged only by taints, cordons, selectors and node affinity.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use serde::Serialize;

use crate::scheduler::{Node, Placement};

#[derive(Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reach {
    pub nodes: Vec<Arc<str>>,
    /// The other nodes, by the first thing that blocks each.
    pub blocked_by: BTreeMap<String, Vec<Arc<str>>>,
}

/// Most workloads of a cluster have the same placement, so each result is computed once and stored once.
pub(crate) struct ReachCache<'a> {
    nodes: Vec<(Arc<str>, &'a Node)>,
    by_placement: Mutex<HashMap<String, Arc<Reach>>>,
    distinct: Mutex<HashSet<Arc<Reach>>>,
}

impl<'a> ReachCache<'a> {
    pub fn new(nodes: impl Iterator<Item = &'a Node>) -> Self {
        let nodes = nodes.map(|node| (node.name.as_str().into(), node)).collect();
        Self { nodes, by_placement: Mutex::default(), distinct: Mutex::default() }
    }

    pub fn reach(&self, placement: &Placement) -> Result<Arc<Reach>> {
        const UNPOISONED: &str = "no holder panics";
        let key = serde_json::to_string(placement)?;
        if let Some(known) = self.by_placement.lock().expect(UNPOISONED).get(&key) {
            return Ok(known.clone());
        }
        let mut reach = Reach::default();
        for (name, node) in &self.nodes {
            match placement.obstacles(node).next() {
                None => reach.nodes.push(name.clone()),
                Some(cause) => reach.blocked_by.entry(cause.obstacle().to_string()).or_default().push(name.clone()),
            }
        }
        let mut distinct = self.distinct.lock().expect(UNPOISONED);
        let reach = distinct.get(&reach).cloned().unwrap_or_else(|| reach.into());
        distinct.insert(reach.clone());
        self.by_placement.lock().expect(UNPOISONED).insert(key, reach.clone());
        Ok(reach)
    }
}
