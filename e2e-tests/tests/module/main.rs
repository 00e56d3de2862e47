//! The built module, in our host. These need nothing but Rust.

mod cases;
mod docs;
mod imports;
mod limits;
mod packaging;
mod released;
mod schema;
mod wire;
