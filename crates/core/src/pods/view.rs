//! A Pod or pod template. Each field is parsed when it is first needed.

use std::collections::BTreeSet;

use super::tolerations::Tolerations;
use crate::json::Json;
use crate::model::unreadable::{self, Lazy};
use crate::model::{StringMap, Unreadable, quantity};

/// Whether a Pod has its `nodeName`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Binding {
    Bound,
    Unbound,
}

pub(super) struct PodView<'a> {
    pub pod: Json<'a>,
    pub spec: Json<'a>,
    pub binding: Binding,
    pub node_selector: Option<Json<'a>>,
    pub affinity: Option<Json<'a>>,
    tolerations: Option<Json<'a>>,
    labels: Lazy<'a, StringMap<'a>>,
    annotations: Lazy<'a, StringMap<'a>>,
    selected_labels: Lazy<'a, StringMap<'a>>,
    resources: Lazy<'a, BTreeSet<&'a str>>,
}

impl<'a> PodView<'a> {
    pub fn read(pod: Json<'a>) -> Result<Self, Unreadable> {
        let [metadata, spec] = pod.pick(["metadata", "spec"]);
        let spec = unreadable::required_object(spec, "spec")?;
        let [node_name, tolerations, node_selector, affinity] =
            spec.pick(["nodeName", "tolerations", "nodeSelector", "affinity"]);
        let has_node = !unreadable::text(node_name, "spec.nodeName")?.is_empty();
        let metadata = unreadable::object(metadata, "metadata")?;
        Ok(Self {
            pod,
            spec,
            binding: if has_node { Binding::Bound } else { Binding::Unbound },
            node_selector: unreadable::object(node_selector, "spec.nodeSelector")?,
            affinity: unreadable::object(affinity, "spec.affinity")?,
            tolerations,
            labels: Lazy::new(metadata),
            annotations: Lazy::new(metadata),
            selected_labels: Lazy::new(node_selector),
            resources: Lazy::new(Some(spec)),
        })
    }

    pub fn tolerations(&self) -> Result<Tolerations<'a>, Unreadable> {
        Tolerations::read(self.tolerations)
    }

    pub fn labels(&self) -> Result<&StringMap<'a>, Unreadable> {
        self.labels.get(|metadata| metadata_map(metadata, "labels"))
    }

    pub fn annotations(&self) -> Result<&StringMap<'a>, Unreadable> {
        self.annotations.get(|metadata| metadata_map(metadata, "annotations"))
    }

    /// `spec.nodeSelector`, as the request has it.
    pub fn selected_labels(&self) -> Result<&StringMap<'a>, Unreadable> {
        self.selected_labels.get(|json| StringMap::read(json, "spec.nodeSelector"))
    }

    /// The resources for which a container or init container has a request or limit above zero.
    pub fn resources(&self) -> Result<&BTreeSet<&'a str>, Unreadable> {
        self.resources.get(|spec| {
            let mut names = BTreeSet::new();
            let lists = unreadable::members(spec, ["containers", "initContainers"]);
            for (list, field) in lists.into_iter().zip(["spec.containers", "spec.initContainers"]) {
                for container in unreadable::objects(list, field)? {
                    add_resources(container, &mut names).map_err(|cause| cause.under(field))?;
                }
            }
            Ok(names)
        })
    }
}

fn metadata_map<'a>(metadata: Option<Json<'a>>, key: &str) -> Result<StringMap<'a>, Unreadable> {
    StringMap::read(metadata.and_then(|metadata| metadata.get(key)), key).map_err(|cause| cause.under("metadata"))
}

fn add_resources<'a>(container: Json<'a>, names: &mut BTreeSet<&'a str>) -> Result<(), Unreadable> {
    let resources = unreadable::object(container.get("resources"), "resources")?;
    let maps = unreadable::members(resources, ["requests", "limits"]);
    for (amounts, field) in maps.into_iter().zip(["resources.requests", "resources.limits"]) {
        let amounts = unreadable::object(amounts, field)?.into_iter().flat_map(Json::members);
        names.extend(amounts.filter(|(_, amount)| quantity::is_positive(*amount)).map(|(name, _)| name));
    }
    Ok(())
}
