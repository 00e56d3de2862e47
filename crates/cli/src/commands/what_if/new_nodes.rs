//! The flags that add nodes before the change.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use policy_analysis::choose_nodes;
use policy_analysis::what_if::{MOST_NODES, NewNodes, NodeChanges, NodeCount};
use policy_cluster::{Amounts, Name, Node, Snapshot};
use policy_core::model::{Relation, nearest};

use super::nodes::edits;
use crate::flags::selector;

#[derive(clap::Args)]
#[command(next_help_heading = "New nodes")]
pub struct NewNodeFlags {
    /// Add this many nodes first, or auto for as many as the Pending Pods need
    #[arg(long, value_name = "COUNT | auto", allow_negative_numbers = true)]
    add_nodes: Option<String>,
    /// The existing node that the new nodes are like
    #[arg(long, value_name = "NODE", requires = "add_nodes")]
    like: Option<String>,
    /// What each new node has instead, such as cpu=4,memory=16Gi
    #[arg(long, value_name = "RESOURCES", requires = "like", value_delimiter = ',')]
    allocatable: Vec<String>,
    /// Labels to set (KEY=VALUE) or remove (KEY-) on the new nodes
    #[arg(long, value_name = "LABELS", requires = "like", value_delimiter = ',')]
    node_labels: Vec<String>,
    /// Taints to add (KEY=VALUE:EFFECT) or remove (KEY-) on the new nodes
    #[arg(long, value_name = "TAINTS", requires = "like", value_delimiter = ',')]
    node_taints: Vec<String>,
}

impl NewNodeFlags {
    pub fn read(&self, snapshot: &Snapshot) -> Result<Option<NewNodes>> {
        let Some(text) = &self.add_nodes else { return Ok(None) };
        let count = text.parse().ok().filter(|count| *count <= MOST_NODES);
        ensure!(
            count.is_some() || text == "auto",
            "--add-nodes {text}: write auto, or a whole number from 0 to {MOST_NODES}"
        );
        ensure!(
            count.is_none() || self.like.is_some(),
            "--add-nodes {text} needs to know what the nodes are like: add --like NODE"
        );
        let like = choose_nodes(snapshot, self.like.as_slice(), None).context("--like")?.pop();
        let changes = NodeChanges {
            allocatable: self
                .allocatable(like.and_then(|it| snapshot.named::<Node>(it, it)?.allocatable.map(|it| it.as_ref())))?,
            labels: self.node_labels.iter().map(|text| label(text.trim())).collect::<Result<_>>()?,
            taints: edits(&Vec::from_iter(self.node_taints.iter().map(|text| text.trim()))).context("--node-taints")?,
        };
        Ok(Some(NewNodes { count: count.map_or(NodeCount::Auto, NodeCount::Exactly), like, changes }))
    }

    /// A misspelled resource would leave the node with its model's amount.
    fn allocatable(&self, of_model: Option<&Amounts>) -> Result<Amounts> {
        let own = of_model.iter().flat_map(|it| it.iter()).map(|(resource, _): (Name, _)| resource.as_str());
        let known = Vec::from_iter(["cpu", "memory", "pods", "ephemeral-storage"].into_iter().chain(own));
        let mut amounts = BTreeMap::new();
        for text in &self.allocatable {
            let (resource, amount) = text
                .trim()
                .split_once('=')
                .with_context(|| format!("--allocatable {text}: write it like cpu=4,memory=16Gi"))?;
            ensure!(
                known.contains(&resource) || resource.contains('/') || resource.starts_with("hugepages-"),
                "--allocatable: a node has no resource {resource}: write {}",
                nearest(resource, &known).unwrap_or("cpu, memory, pods, or a name such as nvidia.com/gpu")
            );
            amounts.insert(resource, amount);
        }
        policy_cluster::parse(&serde_json::to_string(&amounts)?).map_err(|cause| anyhow!("--allocatable {cause}"))
    }
}

fn label(text: &str) -> Result<(String, Option<String>)> {
    let removed = text.strip_suffix('-').filter(|key| !key.contains('='));
    let parsed = selector("--node-labels", Some(removed.unwrap_or(text)))?.and_then(|it| it.0.into_iter().next());
    match parsed.map(|it| (it.key, it.relation, it.values)) {
        Some((key, Relation::Exists, _)) if removed.is_some() => Ok((key.to_owned(), None)),
        Some((key, Relation::In, values)) if text.contains('=') => Ok((key.to_owned(), Some(values.concat()))),
        _ => Err(anyhow!("--node-labels {text}: write KEY=VALUE to set a label, or KEY- to remove it")),
    }
}
