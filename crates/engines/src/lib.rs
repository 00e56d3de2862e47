//! Turns settings into the objects that install them, for each engine. Nothing here reads or changes a cluster.
//!
//! Fill in an [`Installation`] and call [`Installation::objects`]. The same input always gives the same objects.
//! Settings are refused if the engine cannot run them exactly as the module does. [`probes`] builds the dry-run
//! requests that show whether an installation works.

mod bridge;
mod caveats;
mod cel;
pub mod checksum;
mod engine;
mod installation;
mod limits;
mod matching;
mod nodes;
mod objects;
pub mod options;
mod pods;
mod policy;
pub mod probes;
pub mod record;
mod refusals;
mod summary;

pub use engine::{Engine, OLDEST_KUBE_MINOR, STABLE_KUBE_MINOR};
pub use installation::{Installation, KUBE_SYSTEM};
pub use limits::{MAX_GATES, MAX_TOLERATIONS_IN_A_NAMESPACE, MAX_TOLERATIONS_OF_A_POD};
pub use objects::helpers::{COMPONENT_LABEL, CONTROLLER, tolerations_for};
pub use objects::kubewarden::PATH_PREFIXES;
pub use options::Options;
