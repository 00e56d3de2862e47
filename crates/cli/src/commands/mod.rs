//! One module for each command. `plan` has what `apply` and `uninstall` share.

pub mod apply;
pub mod check;
pub mod controller;
pub mod diff;
pub mod dump;
pub mod explain;
pub mod get;
pub mod import;
pub mod manifests;
mod plan;
pub mod pools;
pub mod presets;
pub mod release;
pub mod render;
pub mod status;
pub mod uninstall;
pub mod what_if;
pub mod why;
