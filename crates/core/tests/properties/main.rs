//! The promises, over generated settings and objects. The alphabets are small, so that keys collide.

mod generate;
mod harness;
mod nodes;
mod pods;
mod splice;
mod text_forms;
mod tolerations;
