use super::forms;
use super::reader::Field;
use crate::model::json_path::JsonPath;
use crate::model::{Glob, Selector, Subject, names};

/// Every part that is not empty must hold.
#[derive(Clone, Default)]
pub struct PodMatch<'a> {
    /// The place in its list, for messages.
    pub index: usize,
    pub namespaces: Vec<Glob<'a>>,
    pub namespace_labels: Selector<'a>,
    pub workloads: Vec<WorkloadPattern<'a>>,
    pub labels: Selector<'a>,
    pub annotations: Selector<'a>,
    pub requests: Vec<&'a str>,
    pub json_paths: Vec<JsonPath<'a>>,
}

#[derive(Clone)]
pub struct WorkloadPattern<'a> {
    pub kind: Glob<'a>,
    pub name: Glob<'a>,
}

impl<'a> PodMatch<'a> {
    pub(super) fn from_field(field: &Field<'a, '_>) -> Self {
        let [namespaces, namespace_labels, workloads, labels, annotations, requests, json_paths] = field.fields([
            "namespaces",
            "namespaceLabels",
            "workloads",
            "labels",
            "annotations",
            "requests",
            "jsonPath",
        ]);
        Self {
            index: field.index(),
            namespaces: forms::match_globs(&namespaces),
            namespace_labels: forms::match_selector(&namespace_labels, Subject::Labels),
            workloads: forms::non_empty(&workloads, |field| {
                field.comma_list(|item| item.parsed(WorkloadPattern::parse))
            }),
            labels: forms::match_selector(&labels, Subject::Labels),
            annotations: forms::match_selector(&annotations, Subject::Annotations),
            requests: forms::match_resources(&requests),
            json_paths: forms::match_json_paths(&json_paths),
        }
    }

    /// For `exclude` and `toleratedBy`, where an item that matches every Pod is surely a mistake.
    pub(super) fn narrowing_list(field: &Field<'a, '_>) -> Vec<Self> {
        field.list(|item| {
            let (matcher, clean) = item.cleanly(|| Self::from_field(item));
            if clean && matcher.is_empty() {
                item.refuse(
                    &"is empty, so it would match every Pod: name some, such as {namespaces: games}, or remove it",
                );
            }
            Some(matcher)
        })
    }

    fn is_empty(&self) -> bool {
        self.namespaces.is_empty()
            && self.namespace_labels.is_empty()
            && self.workloads.is_empty()
            && self.labels.is_empty()
            && self.annotations.is_empty()
            && self.requests.is_empty()
            && self.json_paths.is_empty()
    }

    /// A name that is too long for a namespace is left to matching proper, which counts its work.
    pub(super) fn rules_out(&self, namespace: &str) -> bool {
        namespace.len() <= names::MOST_NAME_BYTES
            && !self.namespaces.is_empty()
            && !self.namespaces.iter().any(|glob| glob.matches(namespace))
    }

    pub(super) fn is_only_daemon_sets(&self) -> bool {
        !self.workloads.is_empty() && self.workloads.iter().all(|workload| workload.kind.is_exactly("DaemonSet"))
    }
}

impl<'a> WorkloadPattern<'a> {
    fn parse(text: &'a str) -> Result<Self, String> {
        let (kind, name) = names::cut(text, b'/').unwrap_or((text, "*"));
        let pattern = forms::glob(kind).and_then(|kind| Ok(Self { kind, name: forms::glob(name)? }));
        pattern.map_err(|cause| format!("write a workload as Kind/name, such as DaemonSet/kube-proxy; {cause}"))
    }
}
