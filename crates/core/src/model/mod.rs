//! Kubernetes concepts and their rules. Nothing here depends on the settings.

pub(crate) mod budget;
mod count_or_percent;
mod duration;
mod effect;
mod glob;
pub mod held_by;
mod invalid;
pub(crate) mod json_path;
pub mod marks;
pub(crate) mod messages;
pub mod names;
pub mod quantity;
mod selector;
mod string_map;
mod taint;
pub(crate) mod timestamp;
mod toleration;
pub(crate) mod unreadable;
mod workload_kind;

pub(crate) use budget::Budget;
pub use count_or_percent::CountOrPercent;
pub use duration::Duration;
pub use effect::Effect;
pub use glob::Glob;
pub use invalid::{Fault, Invalid};
pub use json_path::JsonPath;
pub use messages::nearest;
pub use selector::{Relation, Requirement, Selector, Subject};
pub(crate) use string_map::StringMap;
pub use taint::Taint;
pub use toleration::{Operator, Toleration};
pub use unreadable::Unreadable;
pub use workload_kind::{TemplateKeys, WorkloadKind};
