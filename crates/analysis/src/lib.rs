//! What the settings would do to a cluster, worked out from its objects. Nothing here reads a file or prints.
//!
//! Gather a [`Snapshot`], and make a [`Simulation`] of it with some [`Admission`], which is usually the settings
//! themselves. That gives a [`Verdict`] for each object, and [`explain`] a [`Report`] of what would run where.

mod admission;
mod nodes;
mod reach;
mod report;
mod simulation;
mod snapshot;
mod workloads;

pub use admission::{Admission, Verdict, admit};
pub use nodes::{NodeReport, Wait};
pub use report::{LockOut, Report, explain};
pub use simulation::{Progress, Simulation};
pub use snapshot::{Identity, Object, Snapshot, Surroundings};
pub use workloads::{Reach, WorkloadReport};
