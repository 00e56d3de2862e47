//! What keeps Pods off nodes, and what settings would change, worked out from a cluster's objects. Nothing here reads
//! a file or prints.
//!
//! Gather a [`Snapshot`]. [`diagnose`] says what is wrong with each workload that is not placed, and [`fix`] the rule
//! that lets one in. A [`Simulation`] sends the snapshot through some [`Admission`], which is usually the settings
//! themselves: that gives a [`Verdict`] for each object, and [`explain`] a [`Report`], two of which one can [`compare`].
//! [`what_if`] predicts a taint or a drain, and [`pools`] lists the node pools.
//! An [`Inquiry`] says what keeps Pods off a node, and what each gate that holds the node waits for.
//! [`Together`] is the admission of several installations, and [`forecast`] says what changing one of them would do.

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
