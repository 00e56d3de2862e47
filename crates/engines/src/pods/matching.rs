//! Evaluates a Pod match in CEL.

use policy_core::settings::{PodMatch, PodSettings};

use super::workloads::Workloads;
use crate::cel::{Expr, all, any, empty_list, empty_map, null};
use crate::matching::{IfUnknown, exact_keys, has_some, is_named, metadata, satisfies, selects};

/// `pod` or `namespace` is `None` if the expression cannot read it. Every check of that object is then unknown.
#[derive(Clone)]
pub struct PodFacts<'p> {
    pub pod: Option<Expr>,
    pub namespace: Option<Expr>,
    pub namespace_name: Expr,
    pub workloads: Workloads<'p>,
    /// Only a custom resource can have `null` in the place of a map or a list.
    pub may_have_nulls: bool,
    pub settings: &'p PodSettings<'p>,
}

impl PodFacts<'_> {
    pub fn member(&self, of: &Expr, name: &'static str, default: Expr) -> Expr {
        if !self.may_have_nulls {
            return of.field_or(name, default);
        }
        of.field_or(name, null()).bind("v", |value| value.is(null()).then(default, value))
    }

    pub fn in_spec(&self, pod: &Expr, name: &'static str, default: Expr) -> Expr {
        self.member(&pod.field("spec"), name, default)
    }

    pub fn is_daemon(&self) -> Expr {
        self.workloads.is_daemon()
    }

    /// Whether one of `matches` holds, and none of `exclude`.
    pub fn applies(&self, matches: &[PodMatch<'_>], exclude: &[PodMatch<'_>], if_unknown: IfUnknown) -> Expr {
        let one_of =
            |list: &[PodMatch<'_>], if_unknown| any(list.iter().map(|matcher| self.holds(matcher, if_unknown)));
        one_of(matches, if_unknown).and(one_of(exclude, if_unknown.opposite()).not())
    }

    fn holds(&self, matcher: &PodMatch<'_>, if_unknown: IfUnknown) -> Expr {
        let PodMatch {
            namespaces,
            namespace_labels,
            workloads,
            labels,
            annotations,
            node_selector,
            requests,
            json_paths,
            index: _,
        } = matcher;
        let reading = |subject: &Option<Expr>, is_asked: bool, test: &dyn Fn(&Expr) -> Expr| match subject {
            _ if !is_asked => true.into(),
            Some(subject) => test(subject),
            None => if_unknown.answer(),
        };
        let in_metadata = |pod: &Expr, map| self.member(&self.member(pod, "metadata", empty_map()), map, empty_map());
        let hidden = hidden_fields(self.settings);
        let paths = json_paths.iter().map(|path| match exact_keys(path, &hidden) {
            Some(keys) => reading(&self.pod, true, &|pod| selects(pod, &keys)),
            None => if_unknown.answer(),
        });
        let parts = [
            is_named(&self.namespace_name, namespaces),
            reading(&self.pod, !labels.is_empty(), &|pod| satisfies(&in_metadata(pod, "labels"), labels)),
            self.workloads.has_one_of(workloads, if_unknown),
            reading(&self.pod, !annotations.is_empty(), &|pod| {
                satisfies(&in_metadata(pod, "annotations"), annotations)
            }),
            reading(&self.pod, !node_selector.is_empty(), &|pod| {
                satisfies(&self.in_spec(pod, "nodeSelector", empty_map()), node_selector)
            }),
            reading(&self.pod, !requests.is_empty(), &|pod| self.requests(pod, |name| is_named(name, requests))),
            reading(&self.namespace, !namespace_labels.is_empty(), &|namespace| {
                satisfies(&metadata(namespace, "labels"), namespace_labels)
            }),
        ];
        all(parts.into_iter().chain(paths))
    }

    /// Whether there is a request or limit above zero for a resource whose name passes `test`.
    pub fn requests(&self, pod: &Expr, test: impl Fn(&Expr) -> Expr) -> Expr {
        self.containers(pod)
            .exists("c", |container| any(self.amounts(container).map(|amounts| has_some(&amounts, &test))))
    }

    pub fn containers(&self, pod: &Expr) -> Expr {
        self.in_spec(pod, "containers", empty_list()).plus(self.in_spec(pod, "initContainers", empty_list()))
    }

    /// A container's requests, and its limits.
    pub fn amounts(&self, container: &Expr) -> [Expr; 2] {
        let resources = self.member(container, "resources", empty_map());
        ["requests", "limits"].map(|name| self.member(&resources, name, empty_map()))
    }
}

/// The Pod fields that are hidden from a JSONPath. `nodeName` is hidden when a scheduled Pod is matched as it was
/// before scheduling.
pub fn hidden_fields(settings: &PodSettings<'_>) -> Vec<Vec<&'static str>> {
    [settings.written_fields(), vec![vec!["spec", "nodeName"]]].concat()
}

pub fn is_extended_resource(name: &Expr) -> Expr {
    const KEY: &str =
        r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?$";
    all([
        name.method("contains", ["/".into()]),
        name.method("contains", ["kubernetes.io/".into()]).not(),
        name.method("startsWith", ["requests.".into()]).not(),
        name.method("matches", [KEY.into()]),
    ])
}
