//! Works out from a cluster's objects what keeps Pods off nodes, and what settings would change. Nothing here reads a
//! file or prints.
//!
//! Everything starts from a [`Snapshot`]. [`diagnose`] says what is wrong with each workload whose Pods are not
//! scheduled, and [`fix`] writes a rule that helps. An [`Inquiry`] says what keeps Pods off one node, and what each
//! gate that holds the node waits for. [`what_if`] predicts the effects of a taint or a drain, and [`pools`] lists the
//! node pools.
//!
//! A [`Simulation`] sends the snapshot through an [`Admission`], and gets a [`Verdict`] for each object. The admission
//! is usually one set of settings, or [`Together`] for several installations. [`explain()`] turns a simulation into a
//! [`Report`], and [`compare`] compares two reports. [`forecast`] says what changing one installation would do.

mod admission;
mod comparison;
mod constraints;
mod diagnosis;
mod events;
mod explainer;
pub mod fix;
mod forecast;
mod holds;
mod identity;
mod keepers;
mod node_names;
mod nodes;
mod object;
mod origins;
mod pod_status;
pub mod pools;
mod problems;
mod provenance;
mod reach;
mod remedies;
mod report;
mod scheduler;
mod scope;
mod simulation;
mod slips;
mod snapshot;
mod successor;
mod taints;
mod templates;
mod together;
mod values;
pub mod what_if;
mod workload_pods;
mod workloads;

pub use admission::{Admission, Verdict, admit};
pub use comparison::{Difference, compare};
pub use diagnosis::{Candidate, Diagnosis, Finding, Refuser, Situation, Step, diagnose};
pub use explainer::{Explainer, Explanation};
pub use forecast::{Forecast, forecast};
pub use holds::{Barrier, Hold, Inquiry, NodeDiagnosis, open_without_pod_note};
pub use identity::{Identity, QualifiedIdentity, group_of, kind_name};
pub use keepers::Keeper;
pub use node_names::{NodeVocabulary, choose_nodes};
pub use nodes::{NodeReport, Wait, waits_of, with_gate_states};
pub use object::{Detail, Object};
pub use origins::toleration_origins;
pub use problems::{NodeVerdict, Problem, problems};
pub use reach::Reach;
pub use remedies::{Remedy, rescued_by_a_write, shell_word};
pub use report::{LockOut, Report, explain};
pub use scheduler::{Cause, DeviceFault, NodeTaint, Obstacle, Reason, VolumeFault};
pub use scope::Scope;
pub use simulation::{Progress, Simulation};
pub use slips::passed_over;
pub use snapshot::{Snapshot, Surroundings};
pub use taints::UnmatchedToleration;
pub use templates::spec_pointer_of;
pub use together::{Layer, Together};
pub use workloads::{WorkloadReport, namesakes};
