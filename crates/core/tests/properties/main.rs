//! Tests the policy's guarantees on generated settings and objects. There are few distinct keys, so that keys collide.

mod generate;
mod harness;
mod nodes;
mod pods;
mod splice;
mod text_forms;
mod tolerations;
