//! What will run where.

use serde::Serialize;

use super::{NodeReport, WorkloadReport};
use crate::Identity;

pub(crate) const CAVEAT: &str = "This report checks taints, cordons, node selectors and required node affinity. It \
    does not check resources, Pod affinity, topology spread or volumes. To check those \
    too, run `kubectl placement why`.";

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
