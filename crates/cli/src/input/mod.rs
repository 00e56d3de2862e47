//! Reads what the user names on the command line: files, dumps of a cluster, and a built policy module.

mod dump;
mod dumped;
pub mod files;
mod load;
mod module;
mod objects;

pub use dump::{Dump, DumpFile};
pub use dumped::{Dumped, gaps_of_dump, with_head};
pub use load::{read_manifests, read_with_text};
pub use module::{Module, ModuleWithSettings};
