//! Questions that are put to the simulator, and their answers in words. Nothing here reads a file or prints.
//!
//! [`diagnose`] says what is wrong with each workload whose Pods do not run, [`remedies`] finds what would place them,
//! and [`fix`] writes a rule that helps. [`drains`] says what keeps Pods on a node.
//! A [`NodeDiagnoser`] says what keeps Pods off one node, and what each gate that holds the node waits for. [`what_if`]
//! predicts the effects of a change, and [`pools`] lists the node pools.
//!
//! A [`Simulation`] sends a snapshot through an [`Admission`], and gets a [`Verdict`] for each object. The admission is
//! usually one set of settings, or [`CombinedAdmission`] for several installations. [`explain()`] turns that into a
//! [`Report`], and [`compare`] compares two reports. [`forecast`] says what changing one installation would do.

mod admission;
mod blocks;
mod combined_admission;
mod constraints;
mod diagnosis;
pub mod drains;
mod explain;
pub mod fix;
mod gates;
mod holds;
mod messages;
mod node_group;
mod node_selection;
mod obstacle;
mod pod_state;
mod policy;
pub mod pools;
mod provenance;
pub mod remedies;
mod simulation;
mod step;
mod surroundings;
mod templates;
mod values;
pub mod what_if;

pub use admission::{Admission, Verdict, admit};
pub use combined_admission::{CombinedAdmission, Layer};
pub use diagnosis::{
    Acknowledgement, Candidate, Diagnosis, Eviction, Finding, Injector, Refuser, Scope, Situation, diagnose,
    is_refusal_by_quota, toleration_origins,
};
pub use explain::{
    ClosedNode, Difference, Explainer, Explanation, Forecast, Harm, HarmKind, Installer, Leftover, LockOut, NodeReport,
    Reach, Remedy, Report, UnmatchedToleration, WorkloadReport, compare, explain, forecast, harms_of_restarts,
    ignored_objects, namesakes, pods_fixed_by_update,
};
pub use gates::{Wait, gates_in_marks, recorded_holds, waits_of, with_gate_states};
pub use holds::{Barrier, Hold, NodeDiagnoser, NodeDiagnosis, open_without_pod_note};
pub use messages::{counted, shell_word, some_of, with_message};
pub use node_group::NodeGroup;
pub use node_selection::{NodeVocabulary, choose_nodes};
pub use obstacle::{Obstacle, Reason};
pub use pod_state::why_unready;
pub use simulation::{Progress, Simulation};
pub use step::Step;
pub use surroundings::Surroundings;
pub use templates::spec_pointer_of;
