//! What will run where.

use policy_cluster::Identity;
use serde::Serialize;

use super::{NodeReport, WorkloadReport};

pub(crate) const CAVEAT: &str = "The nodes in this report are those that taints, cordons, node selectors and required \
    node affinity allow. Resources, Pod affinity, topology spread and volumes are checked where the settings make Pods \
    move. To check them for any workload, run `kubectl placement why`.";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report<'a> {
    pub workloads: Vec<WorkloadReport>,
    pub nodes: Vec<NodeReport>,
    /// Rules, gates and taint lists, by name or path.
    pub unmatched: Vec<String>,
    pub locked_out: Vec<LockOut<'a>>,
    pub restart_commands: Vec<String>,
    pub note: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LockOut<'a> {
    pub gate: &'a str,
    pub daemon_set: Identity,
    pub taint: String,
}
