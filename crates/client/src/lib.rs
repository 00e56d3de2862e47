//! Connects to a cluster as kubectl does, and lists and writes objects of any kind. This crate prints nothing.
//!
//! Make an [`Api`] from a [`Connection`]. [`snapshot`] lists what the simulator needs.

mod api;
mod connection;
mod deadline;
mod object;
mod side_by_side;
pub mod snapshot;
mod transport;
mod writes;

pub use api::Api;
pub use connection::Connection;
pub use deadline::{Deadline, give_up};
pub use object::{annotation, describe, items, text};
pub use side_by_side::{MAX_REQUESTS, side_by_side};
pub use transport::{Refusal, Reply, unless_refused};
pub use writes::{Run, escape_pointer_key};
