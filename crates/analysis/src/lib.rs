//! Works out from a cluster's objects what keeps Pods off nodes, and what settings would change. Nothing here reads a
//! file or prints.
//!
//! Everything starts from a [`Snapshot`]. [`diagnose`] says what is wrong with each workload whose Pods are not
//! scheduled, and [`fix`] writes a rule that helps. A [`NodeDiagnoser`] says what keeps Pods off one node, and what each
//! gate that holds the node waits for. [`what_if`] predicts the effects of a taint or a drain, and [`pools`] lists the
//! node pools.
//!
//! A [`Simulation`] sends the snapshot through an [`Admission`], and gets a [`Verdict`] for each object. The admission
//! is usually one set of settings, or [`CombinedAdmission`] for several installations. [`explain()`] turns a simulation into a
//! [`Report`], and [`compare`] compares two reports. [`forecast`] says what changing one installation would do.

mod admission;
mod combined_admission;
mod diagnosis;
mod events;
mod explain;
pub mod fix;
mod gates;
mod holds;
mod identity;
mod messages;
mod node_selection;
mod object;
mod pod_status;
pub mod pools;
mod scheduler;
mod simulation;
mod snapshot;
mod step;
mod successor;
mod taints;
mod templates;
mod values;
pub mod what_if;
mod workload_pods;

pub use admission::{Admission, Verdict, admit};
pub use combined_admission::{CombinedAdmission, Layer};
pub use diagnosis::{
    Candidate, Diagnosis, Finding, NodeVerdict, Problem, Refuser, Scope, Situation, diagnose, problems,
    toleration_origins,
};
pub use explain::{
    ClosedNode, Difference, Explainer, Explanation, Forecast, Harm, HarmKind, Installer, Leftover, LockOut, NodeReport,
    Reach, Remedy, Report, UnmatchedToleration, WorkloadReport, compare, explain, forecast, ignored_objects, namesakes,
    pods_fixed_by_update,
};
pub use gates::{Wait, gates_in_marks, recorded_holds, waits_of, with_gate_states};
pub use holds::{Barrier, Hold, NodeDiagnoser, NodeDiagnosis, open_without_pod_note};
pub use identity::{Identity, QualifiedIdentity, group_of, kind_name};
pub use messages::{shell_word, with_message};
pub use node_selection::{NodeVocabulary, choose_nodes};
pub use object::{Detail, Object};
pub use pod_status::{StuckContainer, stuck_container};
pub use scheduler::{Cause, DeviceFault, NodeTaint, Obstacle, Reason, VolumeFault};
pub use simulation::{Progress, Simulation};
pub use snapshot::{Snapshot, Surroundings};
pub use step::Step;
pub use templates::spec_pointer_of;

// The names that the first release had.
#[doc(hidden)]
pub use explain::{ignored_objects as passed_over, pods_fixed_by_update as rescued_by_a_write};
