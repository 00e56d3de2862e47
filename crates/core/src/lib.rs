//! Defines what the settings mean. The other crates of this project only feed this crate, or present its results.
//!
//! Read [`Settings`], then [`decide`] a [`Request`]. The result depends only on those two and on what the
//! [`Cluster`] answers. Everything is borrowed from its JSON text, with an [`Arena`] for what must be built.
//!
//! ```
//! use policy_core::{Action, Arena, Json, NoCluster, Request, Settings, decide};
//!
//! let arena = Arena::new();
//! let settings = r#"{"pods": {"rules": [{"name": "spot", "tolerations": "spot:NoSchedule"}]}}"#;
//! let settings = Settings::read(Json::parse(settings, &arena).unwrap()).unwrap();
//! let pod = Json::parse(r#"{"spec": {}}"#, &arena).unwrap();
//!
//! let decision = decide(&Request::create("", "Pod", "shop", pod), &settings, &NoCluster, &arena);
//! assert_eq!(decision.applied(), "spot");
//! assert!(matches!(decision.changes[0].action, Action::AddToleration(added) if added.key == "spot"));
//! assert!(decision.changed_object().unwrap().contains("NoSchedule"));
//! ```
//!
//! - [`settings`] has the typed settings, which can be inspected and written back.
//! - [`pods::inspect`] and [`nodes::inspect`] say what matches an object, and [`nodes::plan`] when to look again.
//! - [`needs`] says which objects and fields a set of settings can touch.
//! - [`model`] has Kubernetes' own ideas, such as a toleration and a selector.

// Kubewarden turns a panic into a denial, whatever the failure policy is.
#![cfg_attr(
    not(test),
    deny(
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::string_slice,
        clippy::panic,
        clippy::unreachable
    )
)]
#![forbid(unsafe_code)]

mod cluster;
mod decision;
mod json;
pub mod model;
pub mod needs;
pub mod nodes;
pub mod pods;
mod request;
pub mod settings;

pub use bumpalo::Bump as Arena;
pub use cluster::{Cluster, Metadata, NoCluster, Pod};
pub use decision::{Action, Change, Decision};
pub use json::{Json, SyntaxError, write_string as write_json_string};
pub use request::Request;
pub use settings::{Diagnostic, Section, Settings, Source};

/// The parts that have fuzz targets of their own.
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing {
    pub use crate::json::{Edit, Replacement, splice};
    pub use crate::model::budget::Budget;
    pub use crate::model::json_path::document::Document;
}

/// Decides an admission request. An unreadable request is accepted unchanged, unless that would bypass a guard.
pub fn decide<'a>(
    request: &Request<'a>,
    settings: &'a Settings<'a>,
    cluster: &'a dyn Cluster,
    arena: &'a Arena,
) -> Decision<'a> {
    if request.is_for_node() {
        nodes::plan(request, &settings.nodes, cluster, arena).decision
    } else if request.subresource.is_empty() {
        pods::decide(request, settings, cluster, arena)
    } else {
        Decision::default()
    }
}
