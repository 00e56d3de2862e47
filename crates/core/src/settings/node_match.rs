use super::Syntax;
use super::forms::{NotEmpty, Optional, Required, Text, dns_label, list, match_part};
use super::keys::{Form, Map, keys, map};
use super::pod_match::{json_paths, names, resources};
use super::reader::Field;
use super::selectors::{any_of, match_selector};
use crate::model::messages::Quoted;
use crate::model::{Duration, Glob, Invalid, JsonPath, Selector, Subject};

/// The conditions that a kubelet reports itself, every five minutes while nothing changes.
pub const KUBELET_CONDITIONS: [&str; 4] = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"];
/// Two reporting periods of a kubelet, so that one late report does no harm.
pub(super) const SAFE_MAX_AGE: Duration = Duration { seconds: 600 };

keys! {
    /// Selects Nodes. A Node must meet every part that is not empty.
    pub struct NodeMatch<'a> {
        "names" => names: Vec<Glob<'a>> as names();
        "labels" => labels: Selector<'a> as match_selector(Subject::Labels);
        "annotations" => annotations: Selector<'a> as match_selector(Subject::Annotations);
        "conditions" => conditions: Selector<'a> as match_selector(Subject::Conditions);
        "allocatable" => allocatable: Vec<Glob<'a>> as resources();
        "jsonPath" => json_paths: Vec<JsonPath<'a>> as json_paths();
    }
}

impl<'a> Map<'a> for NodeMatch<'a> {}

impl NodeMatch<'_> {
    /// Whether a kubelet's status report can change the answer.
    pub fn reads_status(&self) -> bool {
        let Self { names: _, labels: _, annotations: _, conditions, allocatable, json_paths } = self;
        !conditions.is_empty()
            || !allocatable.is_empty()
            || json_paths.iter().any(|path| !path.stays_within(&["metadata", "spec"]))
    }
}

keys! {
    /// A `readyWhen` without `anyOf`, or one of its alternatives. A node must meet every part that is given.
    pub struct Readiness<'a> {
        includes node: NodeMatch<'a>;
        "pods" => pods: Vec<PodQuery<'a>> as match_part(list(map()));
        "maxAge" => max_age: Option<Duration> as positive_duration();
    } with {
        /// The index in `anyOf`, for messages.
        index: usize,
    }
}

impl<'a> Map<'a> for Readiness<'a> {
    fn finish(&mut self, field: &Field<'a, '_>) {
        self.index = field.index();
        let Some(max_age) = self.max_age else { return };
        let conditions = &self.node.conditions.0;
        if conditions.is_empty() && !field.had_problem_in(&["conditions"]) {
            let help = "add the conditions whose age maxAge limits, or remove maxAge";
            field.member("maxAge").refuse(&"has no effect without conditions", &help);
        }
        let of_kubelet = conditions.iter().find(|condition| KUBELET_CONDITIONS.contains(&condition.key));
        if let Some(condition) = of_kubelet.filter(|_| max_age < SAFE_MAX_AGE) {
            let message = format_args!("is too short for {}, which a kubelet reports every 5 minutes", condition.key);
            field.member("maxAge").refuse(&message, &"use 10m or more");
        }
    }
}

keys! {
    /// What a gate waits for: all of `all`, and one of `any_of` if there are any.
    pub struct ReadyWhen<'a> {
        includes all: Readiness<'a>;
        "anyOf" => any_of: Vec<Readiness<'a>> as any_of(
            non_empty_node_match("name what to wait for, or remove this item"),
            |item| item.member("anyOf").is_present(),
        );
    }
}

impl<'a> Map<'a> for ReadyWhen<'a> {
    fn finish(&mut self, field: &Field<'a, '_>) {
        self.all.finish(field);
    }
}

impl<'a> ReadyWhen<'a> {
    /// `all`, then each alternative.
    pub fn parts(&self) -> impl Iterator<Item = &Readiness<'a>> {
        std::iter::once(&self.all).chain(&self.any_of)
    }

    pub fn pod_queries(&self) -> impl Iterator<Item = &PodQuery<'a>> {
        self.parts().flat_map(|part| &part.pods)
    }

    pub fn has_pods(&self) -> bool {
        self.pod_queries().next().is_some()
    }

    pub fn has_max_age(&self) -> bool {
        self.parts().any(|part| part.max_age.is_some())
    }
}

keys! {
    /// Pods that a gate waits for.
    pub struct PodQuery<'a> {
        "namespace" => namespace: &'a str as Required(dns_label(), "the Pod's namespace");
        "labels" => labels: Selector<'a>
            as Required(match_selector(Subject::Labels), "the Pod's labels, such as app=warmer");
    }
}

impl<'a> Map<'a> for PodQuery<'a> {}

/// A Node match that must not be empty.
pub(super) fn non_empty_node_match<'a, M: Map<'a>>(help: &'static str) -> impl Form<'a, Value = M> {
    NotEmpty { form: map(), message: "is empty, so it would match every node", help }
}

pub(super) fn positive_duration<'a>() -> impl Form<'a, Value = Option<Duration>> {
    Optional(Text(Syntax::Duration, |text| match Duration::parse(text)? {
        duration if duration.seconds > 0 => Ok(duration),
        _ => Err(Invalid::new(
            format_args!("{} is zero or negative", Quoted(text)),
            "write it like 10m, or remove this key",
        )),
    }))
}
