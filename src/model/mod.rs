//! Kubernetes' ideas, each with its rules. Nothing here knows the settings or the wire.

mod decision;
pub mod duration;
mod effect;
mod effort;
mod glob;
pub mod json_path;
pub mod marks;
pub mod names;
pub mod quantity;
mod request;
mod selector;
mod string_map;
mod taint;
pub mod timestamp;
mod toleration;
pub mod unreadable;
pub mod wording;
mod workload_kind;

pub use decision::{Decision, Section, Source};
pub use effect::Effect;
pub use effort::Effort;
pub use glob::Glob;
pub use request::Request;
pub use selector::{Relation, Requirement, Selector, Subject};
pub use string_map::StringMap;
pub use taint::Taint;
pub use toleration::{Operator, Toleration};
pub use unreadable::Unreadable;
pub use workload_kind::{TemplatePath, WorkloadKind};
