//! Installs settings in a live cluster, and checks them there with dry runs. This crate prints nothing.
//!
//! Read the [`Inventory`], and then the [`Facts`]. A [`Plan`] is made from the facts with no I/O. Show its [`Preview`],
//! and [`execute_plan`] exactly that plan. [`health`] checks whether an installation works.

mod aks;
mod conflicts;
mod dry_run;
mod earlier_module;
mod execute;
mod facts;
pub mod health;
mod holds;
pub mod installed;
mod kyverno;
mod plan;
pub mod proof;
pub mod release;
mod resource;
mod samples;
mod target;
mod token;
mod values;
mod workloads;

pub use execute::{Outcome, Placement, ProgressMessage, execute_plan, wait_for_other_run};
pub use facts::{Facts, Inventory};
pub use plan::{Changes, GateChanges, Plan, Preview};
pub use target::Target;
pub use values::Loaded;
