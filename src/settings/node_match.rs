use super::forms;
use super::reader::Field;
use crate::model::json_path::JsonPath;
use crate::model::{Glob, Selector, Subject, names};

/// Every part that is not empty must hold.
pub struct NodeMatch<'a> {
    pub names: Vec<Glob<'a>>,
    pub labels: Selector<'a>,
    pub annotations: Selector<'a>,
    pub conditions: Selector<'a>,
    pub allocatable: Vec<&'a str>,
    pub json_paths: Vec<JsonPath<'a>>,
    /// Only `readyWhen` has these.
    pub pods: Vec<PodQuery<'a>>,
}

#[derive(PartialEq)]
pub struct PodQuery<'a> {
    pub namespace: &'a str,
    pub labels: Selector<'a>,
}

impl<'a> NodeMatch<'a> {
    pub(super) fn from_match(field: &Field<'a, '_>) -> Self {
        Self::from_parts(field.fields(["names", "labels", "annotations", "conditions", "allocatable", "jsonPath"]))
    }

    pub(super) fn from_ready_when(field: &Field<'a, '_>) -> Self {
        let [parts @ .., pods] =
            field.fields(["names", "labels", "annotations", "conditions", "allocatable", "jsonPath", "pods"]);
        Self { pods: forms::non_empty(&pods, |field| field.list(PodQuery::from_field)), ..Self::from_parts(parts) }
    }

    fn from_parts([names, labels, annotations, conditions, allocatable, json_paths]: [Field<'a, '_>; 6]) -> Self {
        Self {
            names: forms::match_globs(&names),
            labels: forms::match_selector(&labels, Subject::Labels),
            annotations: forms::match_selector(&annotations, Subject::Annotations),
            conditions: forms::match_selector(&conditions, Subject::Conditions),
            allocatable: forms::match_resources(&allocatable),
            json_paths: forms::match_json_paths(&json_paths),
            pods: Vec::new(),
        }
    }

    /// Reads a match that must narrow something down.
    pub(super) fn required(field: &Field<'a, '_>, read: fn(&Field<'a, '_>) -> Self, example: &str) -> Self {
        let (matcher, clean) = field.cleanly(|| read(field.required(example)));
        if clean && matcher.is_empty() {
            field.refuse(&format_args!("is empty, so it would hold for every node: add {example}"));
        }
        matcher
    }

    fn is_empty(&self) -> bool {
        self.names.is_empty()
            && self.labels.is_empty()
            && self.annotations.is_empty()
            && self.conditions.is_empty()
            && self.allocatable.is_empty()
            && self.json_paths.is_empty()
            && self.pods.is_empty()
    }
}

impl<'a> PodQuery<'a> {
    fn from_field(field: &Field<'a, '_>) -> Option<Self> {
        let [namespace, labels] = field.fields(["namespace", "labels"]);
        let labels = forms::match_selector(labels.required("the Pod's labels, such as app=warmer"), Subject::Labels);
        Some(Self {
            namespace: namespace.required("the Pod's namespace").checked_text(names::check_dns_label)?,
            labels,
        })
    }
}
