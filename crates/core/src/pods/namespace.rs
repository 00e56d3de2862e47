//! The request's Namespace: fetched when first needed, and remembered.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use bumpalo::Bump;

use crate::cluster::{Cluster, Metadata};
use crate::json::Json;
use crate::model::messages::{Plain, Quoted};
use crate::model::{Toleration, names};
use crate::settings::{self, Step};

const DEFAULT_TOLERATIONS: &str = "scheduler.alpha.kubernetes.io/defaultTolerations";
pub(super) const WHITELIST: &str = "scheduler.alpha.kubernetes.io/tolerationsWhitelist";
pub(super) const NODE_SELECTOR: &str = "scheduler.alpha.kubernetes.io/node-selector";

pub(super) struct Namespace<'a> {
    pub name: &'a str,
    honours_annotations: bool,
    cluster: &'a dyn Cluster,
    arena: &'a Bump,
    metadata: OnceCell<Result<Metadata, String>>,
    annotations: OnceCell<Annotations<'a>>,
}

/// The parsed annotations. A list is empty if its annotation is absent. An error says how the annotation is malformed.
pub(super) struct Annotations<'a> {
    pub default_tolerations: Result<Vec<Toleration<'a>>, String>,
    pub whitelist: Result<Vec<Toleration<'a>>, String>,
    pub node_selector: Result<Vec<(&'a str, &'a str)>, String>,
}

impl<'a> Namespace<'a> {
    pub fn new(name: &'a str, honours_annotations: bool, cluster: &'a dyn Cluster, arena: &'a Bump) -> Self {
        Self { name, honours_annotations, cluster, arena, metadata: OnceCell::new(), annotations: OnceCell::new() }
    }

    pub fn metadata(&self) -> Option<&Metadata> {
        self.metadata.get_or_init(|| self.cluster.namespace(self.name)).as_ref().ok()
    }

    /// Returns `None` if `namespaceAnnotations` is off, or the Namespace cannot be read.
    pub fn annotations(&self) -> Option<&Annotations<'a>> {
        let metadata = self.honours_annotations.then(|| self.metadata())??;
        let text = |key| &*self.arena.alloc_str(metadata.annotation(key).unwrap_or_default().trim_ascii());
        Some(self.annotations.get_or_init(|| Annotations {
            default_tolerations: self.tolerations(text(DEFAULT_TOLERATIONS), DEFAULT_TOLERATIONS),
            whitelist: self.tolerations(text(WHITELIST), WHITELIST),
            node_selector: node_selector(text(NODE_SELECTOR)).map_err(|cause| format!("{NODE_SELECTOR}: {cause}")),
        }))
    }

    pub fn has_whitelist(&self) -> bool {
        self.annotations().is_some_and(|found| !found.whitelist.as_ref().is_ok_and(Vec::is_empty))
    }

    fn tolerations(&self, text: &'a str, annotation: &'static str) -> Result<Vec<Toleration<'a>>, String> {
        if text.is_empty() {
            return Ok(Vec::new());
        }
        let list = Json::parse(text, self.arena).map_err(|error| format!("{annotation} {error}"))?;
        settings::namespace_tolerations(list).map_err(|problems| {
            let first = problems.into_iter().next().map(|mut problem| {
                problem.path.0.insert(0, Step::Key(annotation.to_owned()));
                problem.to_string()
            });
            first.unwrap_or_default()
        })
    }

    /// The errors in the parts of the Namespace that were needed. `onNamespaceError` decides whether they reject the
    /// request.
    pub fn errors(&self) -> Vec<String> {
        if let Some(Err(cause)) = self.metadata.get() {
            return vec![format!("cannot read namespace {}: {}", Quoted(self.name), Plain(cause))];
        }
        let Some(annotations) = self.annotations.get() else { return Vec::new() };
        let causes = [annotations.default_tolerations.as_ref().err(), annotations.node_selector.as_ref().err()];
        causes.into_iter().flatten().map(|cause| self.malformed(cause)).collect()
    }

    pub fn malformed(&self, cause: &str) -> String {
        format!("namespace {} has a malformed annotation: {cause}", Quoted(self.name))
    }
}

fn node_selector(text: &str) -> Result<Vec<(&str, &str)>, String> {
    let pair = |pair| {
        let (key, value) = names::cut(pair, b'=').ok_or_else(|| format!("{} is not key=value", Quoted(pair)))?;
        let (key, value) = (key.trim_ascii(), value.trim_ascii());
        names::check_key(key).and(names::check_value(value)).map(|_| (key, value)).map_err(|cause| cause.to_string())
    };
    let pairs = text.split(',').filter(|_| !text.is_empty()).map(pair).collect::<Result<Vec<_>, _>>()?;
    // As in PodNodeSelector, the last value of a repeated key counts.
    let mut by_key = BTreeMap::new();
    by_key.extend(pairs);
    Ok(by_key.into_iter().collect())
}
