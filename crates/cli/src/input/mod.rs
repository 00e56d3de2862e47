//! Reads what the user names on the command line: files, dumps of a cluster, and a built policy module.

mod dump;
pub mod files;
mod module;

pub use dump::{Dump, DumpFile};
pub use module::{Module, ModuleWithSettings};
