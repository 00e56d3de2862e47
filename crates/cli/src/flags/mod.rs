//! The flags that several commands share.

mod connection;
mod consent;
mod install;
mod installation;
mod nodes;

pub use connection::ConnectionFlags;
pub use consent::Consent;
pub use install::InstallFlags;
pub use installation::InstallationFlag;
pub use nodes::{NodeChoice, selector};

/// The values of `-o`.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}
