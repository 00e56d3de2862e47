use std::fmt;

use super::Syntax;
use super::forms::{NotEmpty, Text, comma_list, list, match_part};
use super::keys::{Form, Map, keys, map};
use super::reader::Field;
use super::selectors::match_selector;
use crate::model::{Glob, Invalid, JsonPath, Selector, Subject, names};

keys! {
    /// Selects Pods. A Pod must meet every part that is not empty.
    pub struct PodMatch<'a> {
        "namespaces" => namespaces: Vec<Glob<'a>> as names();
        "namespaceLabels" => namespace_labels: Selector<'a> as match_selector(Subject::Labels);
        "workloads" => workloads: Vec<WorkloadPattern<'a>>
            as match_part(comma_list(Text(Syntax::Workload, WorkloadPattern::parse)));
        "labels" => labels: Selector<'a> as match_selector(Subject::Labels);
        "annotations" => annotations: Selector<'a> as match_selector(Subject::Annotations);
        "nodeSelector" => node_selector: Selector<'a> as match_selector(Subject::Labels);
        "requests" => requests: Vec<Glob<'a>> as resources();
        "jsonPath" => json_paths: Vec<JsonPath<'a>> as json_paths();
    } with {
        /// The index of this match in its list, for messages.
        index: usize,
    }
}

impl<'a> Map<'a> for PodMatch<'a> {
    fn finish(&mut self, field: &Field<'a, '_>) {
        self.index = field.index();
    }
}

impl PodMatch<'_> {
    pub(super) fn is_only_daemon_sets(&self) -> bool {
        !self.workloads.is_empty()
            && self.workloads.iter().all(|workload| workload.kind.equals_ignoring_case("DaemonSet"))
    }
}

pub(super) fn names<'a>() -> impl Form<'a, Value = Vec<Glob<'a>>> {
    match_part(comma_list(Text(Syntax::Name, Glob::parse)))
}

pub(super) fn resources<'a>() -> impl Form<'a, Value = Vec<Glob<'a>>> {
    match_part(comma_list(Text(Syntax::Resource, Glob::parse_resource)))
}

pub(super) fn json_paths<'a>() -> impl Form<'a, Value = Vec<JsonPath<'a>>> {
    match_part(list(Text(Syntax::JsonPath, JsonPath::parse)))
}

/// For `exclude` and `toleratedBy`, where an item that matches every Pod is surely a mistake.
pub(super) fn non_empty_pod_matches<'a>() -> impl Form<'a, Value = Vec<PodMatch<'a>>> {
    list(NotEmpty {
        form: map(),
        message: "is empty, so it would match every Pod",
        help: "name the Pods, such as {namespaces: games}, or remove this item",
    })
}

/// `Kind/name`, where the kind may be in any letter case.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkloadPattern<'a> {
    pub kind: Glob<'a>,
    pub name: Glob<'a>,
}

impl<'a> WorkloadPattern<'a> {
    fn parse(text: &'a str) -> Result<Self, Invalid> {
        let (kind, name) = names::cut(text, b'/').unwrap_or((text, "*"));
        let pattern = Glob::parse(kind).and_then(|kind| Ok(Self { kind, name: Glob::parse(name)? }));
        pattern.map_err(|mut invalid| {
            for fault in &mut invalid.0 {
                fault.help.insert_str(0, "write a workload as Kind/name, such as DaemonSet/kube-proxy, and ");
            }
            invalid
        })
    }
}

impl fmt::Display for WorkloadPattern<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.as_str() {
            "*" => self.kind.fmt(f),
            name => write!(f, "{}/{name}", self.kind),
        }
    }
}
