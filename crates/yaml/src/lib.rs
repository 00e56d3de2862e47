//! YAML and JSON as kubectl reads them, with the place of each value, and edits that keep a document's text.
//!
//! [`decode`] a file's bytes, and read its [`documents`]. Then [`edit`] one, or write a value anew with [`to_yaml`].
//! Read a text that may be large as [`Batches`].

mod batch;
mod build;
mod compact;
mod cut;
mod document;
mod edit;
mod encoding;
mod list_end;
mod outline;
mod read;
mod repair;
mod scalar;
mod split;
mod write;

pub use batch::{Batch, List, MAX_PIECE_BYTES, Piece};
pub use compact::Compact;
pub use cut::Batches;
pub use document::{Document, Problem, Surprise};
pub use edit::edit;
pub use encoding::{decode, encode_like};
pub use outline::Outline;
pub use read::{documents, from_str};
pub use write::{to_compact_yaml, to_flow, to_yaml};
