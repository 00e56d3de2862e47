//! A Pod or pod template, parsed only as far as somebody asks.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use super::tolerations::Tolerations;
use crate::json::Json;
use crate::model::unreadable::{self, Lazy};
use crate::model::{StringMap, Unreadable, quantity};

pub(super) struct PodView<'a> {
    pub pod: Json<'a>,
    pub spec: Json<'a>,
    pub is_bound: bool,
    pub node_selector: Option<Json<'a>>,
    pub affinity: Option<Json<'a>>,
    metadata: Option<Json<'a>>,
    tolerations: Option<Json<'a>>,
    labels: Lazy<StringMap<'a>>,
    annotations: Lazy<StringMap<'a>>,
    resources: Lazy<BTreeSet<&'a str>>,
}

impl<'a> PodView<'a> {
    pub fn read(pod: Json<'a>) -> Result<Self, Unreadable> {
        let [metadata, spec] = pod.pick(["metadata", "spec"]);
        let spec = unreadable::required_object(spec, "spec")?;
        let [node_name, tolerations, node_selector, affinity] =
            spec.pick(["nodeName", "tolerations", "nodeSelector", "affinity"]);
        Ok(Self {
            pod,
            spec,
            is_bound: !unreadable::text(node_name, "spec.nodeName")?.is_empty(),
            node_selector: unreadable::object(node_selector, "spec.nodeSelector")?,
            affinity: unreadable::object(affinity, "spec.affinity")?,
            metadata: unreadable::object(metadata, "metadata")?,
            tolerations,
            labels: OnceCell::new(),
            annotations: OnceCell::new(),
            resources: OnceCell::new(),
        })
    }

    pub fn tolerations(&self) -> Result<Tolerations<'a>, Unreadable> {
        Tolerations::read(self.tolerations)
    }

    pub fn labels(&self) -> Result<&StringMap<'a>, Unreadable> {
        unreadable::once(&self.labels, || self.metadata_map("labels"))
    }

    pub fn annotations(&self) -> Result<&StringMap<'a>, Unreadable> {
        unreadable::once(&self.annotations, || self.metadata_map("annotations"))
    }

    fn metadata_map(&self, key: &str) -> Result<StringMap<'a>, Unreadable> {
        StringMap::read(self.metadata.and_then(|metadata| metadata.get(key)), key)
            .map_err(|cause| cause.under("metadata"))
    }

    /// The resources for which a container or init container has a request or limit above zero.
    pub fn resources(&self) -> Result<&BTreeSet<&'a str>, Unreadable> {
        unreadable::once(&self.resources, || {
            let mut names = BTreeSet::new();
            let lists = self.spec.pick(["containers", "initContainers"]);
            for (list, field) in lists.into_iter().zip(["spec.containers", "spec.initContainers"]) {
                for container in unreadable::objects(list, field)? {
                    add_resources(container, &mut names).map_err(|cause| cause.under(field))?;
                }
            }
            Ok(names)
        })
    }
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
