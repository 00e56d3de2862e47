//! Tests the built module in `policy-host`. These tests need only Rust.

mod cases;
mod docs;
mod imports;
mod limits;
mod packaging;
mod released;
mod schema;
mod wire;
