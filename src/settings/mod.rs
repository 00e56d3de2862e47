//! Typed settings. A request reads only its own half; `Settings::read` reads both and checks them against each other.

mod cross_checks;
mod forms;
mod gates;
mod node_match;
mod nodes;
mod pod_match;
mod pods;
mod reader;
mod rules;

pub use forms::namespace_tolerations;
pub use gates::{Gate, Mode};
pub use node_match::{NodeMatch, PodQuery};
pub use nodes::{NodeSettings, TaintList};
pub use pod_match::{PodMatch, WorkloadPattern};
pub use pods::{CustomResource, PodSettings, ReservedTaint, Response};
pub use reader::Problems;
pub use rules::{OnConflict, Rule};

use crate::json::Json;
use reader::{Field, read_all};

pub struct Settings<'a> {
    pub pods: PodSettings<'a>,
    pub nodes: NodeSettings<'a>,
}

impl<'a> Settings<'a> {
    pub fn read(settings: Json<'a>) -> Result<Self, Problems> {
        read_halves(Some(settings), |root, pods, nodes| {
            let settings = Self { pods: PodSettings::from_field(pods, None), nodes: NodeSettings::from_field(nodes) };
            cross_checks::check(&settings, root.problems());
            Self { pods: settings.pods.with_passes(&settings.nodes.gates), ..settings }
        })
    }
}

impl<'a> PodSettings<'a> {
    /// As much as a request in `namespace` needs.
    pub fn read(settings: Option<Json<'a>>, namespace: &str) -> Result<Self, Problems> {
        read_halves(settings, |_, pods, nodes| {
            Self::from_field(pods, Some(namespace)).with_passes(&gates::with_passes(nodes))
        })
    }
}

impl<'a> NodeSettings<'a> {
    pub fn read(settings: Option<Json<'a>>) -> Result<Self, Problems> {
        read_halves(settings, |_, _, nodes| Self::from_field(nodes))
    }
}

fn read_halves<'a, T>(
    settings: Option<Json<'a>>,
    read: impl FnOnce(&Field<'a, '_>, &Field<'a, '_>, &Field<'a, '_>) -> T,
) -> Result<T, Problems> {
    read_all(settings, "", |root| {
        let [pods, nodes] = root.fields(["pods", "nodes"]);
        read(root, &pods, &nodes)
    })
}
