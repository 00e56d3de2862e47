//! The live cluster: what is installed, a plan from there to a target, its execution, and the proof. Nothing here prints.
//!
//! Read the [`Inventory`], and then the [`Facts`]. A [`Plan`] is made from the facts with no I/O. Show its [`Preview`],
//! and [`carry_out`] exactly that plan. [`health`] says what an installation can be shown to do.

mod clashes;
pub mod cluster;
mod connection;
mod deadline;
mod execute;
mod facts;
pub mod health;
mod holds;
pub mod installed;
mod kyverno;
mod plan;
pub mod proof;
pub mod release;
mod target;
mod token;
mod values;
mod workloads;

pub use connection::Connection;
pub use deadline::Deadline;
pub use execute::{News, Outcome, Placement, carry_out, wait_for_other_run};
pub use facts::{Facts, Inventory};
pub use plan::{Changes, GateChanges, Plan, Preview};
pub use target::Target;
pub use values::Loaded;
