//! What settings need of a cluster: which objects they act on, and which fields they read.
//!
//! Admission filters, the controller's watches and permissions, and the fields that are kept from a dump all come from
//! here. Each match struct is destructured without `..`, and each consumer matches on every field variant. So the
//! compiler points to these consumers when you add a matcher.

use std::collections::BTreeSet;

use crate::model::{JsonPath, Requirement};
use crate::settings::{Gate, NodeMatch, NodeSettings, PodMatch, PodQuery, PodSettings, Readiness, Rule, Settings};

/// A part of a Pod, or of its Namespace, that a decision reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodField<'n> {
    NamespaceName,
    NamespaceLabels,
    NamespaceAnnotations,
    Owner,
    Labels,
    Annotation(&'n str),
    NodeSelector,
    Resources,
    Path(&'n JsonPath<'n>),
}

/// A part of a Node that a decision reads, besides the taints, the cordon and the marks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeField<'n> {
    Name,
    Labels,
    Annotation(&'n str),
    Conditions,
    Heartbeats,
    Allocatable,
    Path(&'n JsonPath<'n>),
}

/// Objects that must be watched, to make decisions outside admission.
#[derive(Clone, Debug, PartialEq)]
pub enum Watch {
    Nodes,
    AwaitedPods {
        namespace: String,
        labels: String,
    },
    DaemonSets {
        namespace: String,
    },
    /// A `namespace` of `None` means all namespaces.
    UnscheduledPods {
        namespace: Option<String>,
    },
    Namespaces,
}

/// The namespaces in which some entries can act.
#[derive(Clone, Debug, PartialEq)]
pub struct Reach<'n> {
    /// `None` means that any name is possible.
    pub names: Option<BTreeSet<&'n str>>,
    /// The label requirements that all of these namespaces meet.
    pub labels: Vec<Requirement<'n>>,
}

impl<'n> Reach<'n> {
    const EVERYWHERE: Self = Self { names: None, labels: Vec::new() };
    const NOWHERE: Self = Self { names: Some(BTreeSet::new()), labels: Vec::new() };

    /// The namespaces in which at least one of these matches can select a Pod.
    pub fn of<'m>(matches: impl IntoIterator<Item = &'m PodMatch<'n>>) -> Self
    where
        'n: 'm,
    {
        let reach_of = |matcher: &PodMatch<'n>| {
            let names: Option<BTreeSet<_>> = matcher.namespaces.iter().map(|glob| glob.literal()).collect();
            Self { names: names.filter(|names| !names.is_empty()), labels: matcher.namespace_labels.0.clone() }
        };
        matches.into_iter().map(reach_of).fold(Self::NOWHERE, Self::and)
    }

    pub fn is_nowhere(&self) -> bool {
        self.names.as_ref().is_some_and(BTreeSet::is_empty)
    }

    /// The union of the two sets of namespaces.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        if self.is_nowhere() {
            return other;
        }
        if other.is_nowhere() {
            return self;
        }
        self.labels.retain(|wanted| other.labels.contains(wanted));
        Self { names: self.names.zip(other.names).map(|(ours, theirs)| &ours | &theirs), labels: self.labels }
    }
}

pub struct Needs<'n> {
    /// The namespaces in which a Pod or workload can be changed.
    pub changed: Reach<'n>,
    /// The namespaces in which a Pod or workload can be refused, or get a warning.
    pub judged: Reach<'n>,
    pub pod_fields: Vec<PodField<'n>>,
    pub node_fields: Vec<NodeField<'n>>,
    /// Whether a Node can be changed after it has registered.
    pub follows_nodes: bool,
    /// The Pods that gates wait for. Retired gates are left out.
    pub awaited_pods: Vec<&'n PodQuery<'n>>,
}

impl<'n> Needs<'n> {
    pub fn of(settings: &'n Settings<'n>) -> Self {
        let Settings { pods, nodes } = settings;
        let PodSettings {
            rules,
            reserved_taints,
            allowed_tolerations,
            namespace_annotations,
            on_namespace_error: _,
            extended_resources,
            custom_resources,
            check_only: _,
        } = pods;
        let NodeSettings { remove_taints: _, add_taints, gates, wake: _, installation, held_by_key: _ } = nodes;
        let everywhere_if = |test: bool| if test { Reach::EVERYWHERE } else { Reach::NOWHERE };
        let gate_rules = settings.gate_rules();
        let changed = Reach::of(rules.iter().chain(&gate_rules).flat_map(Rule::matches));
        // A guard refuses an unreadable custom resource in any namespace.
        let judges_anywhere = !reserved_taints.is_empty() || (pods.has_guards() && !custom_resources.is_empty());
        let judged = Reach::of(allowed_tolerations.iter().map(|entry| &entry.matcher));

        let mut pod_fields: Vec<_> =
            settings.pod_matches().into_iter().flat_map(|(_, it)| read_by_pod_match(it)).collect();
        pod_fields.extend(namespace_annotations.then_some(PodField::NamespaceAnnotations));
        pod_fields.extend((*extended_resources || !allowed_tolerations.is_empty()).then_some(PodField::Resources));
        let of_matches = nodes.entries().flat_map(|(_, matcher, _)| read_by_node_match(matcher));
        let of_readiness = gates.iter().flat_map(Gate::readiness).flat_map(|(_, part)| read_by_readiness(part));
        Self {
            changed: changed.and(everywhere_if(*namespace_annotations || *extended_resources)),
            judged: judged.and(everywhere_if(*namespace_annotations || judges_anywhere)),
            pod_fields,
            node_fields: of_matches.chain(of_readiness).collect(),
            follows_nodes: !gates.is_empty() || !add_taints.is_empty() || installation.is_some(),
            awaited_pods: gates
                .iter()
                .filter(|gate| !gate.retired)
                .flat_map(|gate| gate.ready_when.pod_queries())
                .collect(),
        }
    }

    /// Whether a decision may look a Namespace up.
    pub fn reads_namespaces(&self) -> bool {
        self.pod_fields.iter().any(|field| match field {
            PodField::NamespaceLabels | PodField::NamespaceAnnotations => true,
            PodField::NamespaceName
            | PodField::Owner
            | PodField::Labels
            | PodField::Annotation(_)
            | PodField::NodeSelector
            | PodField::Resources
            | PodField::Path(_) => false,
        })
    }

    /// The watches that these settings need, without duplicates.
    pub fn watches(&self) -> Vec<Watch> {
        /// With more namespaces than this, one watch of all namespaces is cheaper.
        const MAX_NAMESPACE_WATCHES: usize = 10;
        let mut all = Vec::from_iter(self.follows_nodes.then_some(Watch::Nodes));
        for query in &self.awaited_pods {
            let namespace = query.namespace.to_owned();
            all.push(Watch::AwaitedPods { namespace: namespace.clone(), labels: query.labels.to_string() });
            all.push(Watch::DaemonSets { namespace });
        }
        match self.changed.names.as_ref().filter(|names| names.len() <= MAX_NAMESPACE_WATCHES) {
            Some(names) => {
                all.extend(names.iter().map(|&name| Watch::UnscheduledPods { namespace: Some(name.to_owned()) }));
            }
            None => all.push(Watch::UnscheduledPods { namespace: None }),
        }
        all.extend((!self.changed.is_nowhere() && self.reads_namespaces()).then_some(Watch::Namespaces));
        let mut distinct = Vec::new();
        for watch in all {
            if !distinct.contains(&watch) {
                distinct.push(watch);
            }
        }
        distinct
    }
}

impl Settings<'_> {
    /// Whether a decision may need a Namespace's labels or annotations.
    pub fn reads_namespaces(&self) -> bool {
        Needs::of(self).reads_namespaces()
    }
}

/// Takes pairs of "is unused" and a field, and returns the fields that are used.
fn used_fields<T, const N: usize>(fields: [(bool, T); N]) -> impl Iterator<Item = T> {
    fields.into_iter().filter_map(|(is_unused, field)| (!is_unused).then_some(field))
}

fn read_by_pod_match<'n>(matcher: &'n PodMatch<'n>) -> impl Iterator<Item = PodField<'n>> {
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
    used_fields([
        (namespaces.is_empty(), PodField::NamespaceName),
        (namespace_labels.is_empty(), PodField::NamespaceLabels),
        (workloads.is_empty(), PodField::Owner),
        (labels.is_empty(), PodField::Labels),
        (node_selector.is_empty(), PodField::NodeSelector),
        (requests.is_empty(), PodField::Resources),
    ])
    .chain(annotations.0.iter().map(|it| PodField::Annotation(it.key)))
    .chain(json_paths.iter().map(PodField::Path))
}

fn read_by_node_match<'n>(matcher: &'n NodeMatch<'n>) -> impl Iterator<Item = NodeField<'n>> {
    let NodeMatch { names, labels, annotations, conditions, allocatable, json_paths } = matcher;
    used_fields([
        (names.is_empty(), NodeField::Name),
        (labels.is_empty(), NodeField::Labels),
        (conditions.is_empty(), NodeField::Conditions),
        (allocatable.is_empty(), NodeField::Allocatable),
    ])
    .chain(annotations.0.iter().map(|it| NodeField::Annotation(it.key)))
    .chain(json_paths.iter().map(NodeField::Path))
}

fn read_by_readiness<'n>(readiness: &'n Readiness<'n>) -> impl Iterator<Item = NodeField<'n>> {
    let Readiness { node, pods: _, max_age, index: _ } = readiness;
    read_by_node_match(node).chain(max_age.map(|_| NodeField::Heartbeats))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{Arena, Json};

    fn with_needs(settings: &Value, check: impl Fn(&Needs<'_>)) {
        let arena = Arena::new();
        check(&Needs::of(&Settings::read(Json::from_value(settings, &arena).unwrap()).unwrap()));
    }

    #[test]
    fn the_reach_has_every_namespace_and_only_the_labels_that_all_matches_share() {
        let rule = |namespaces, labels| json!({"match": {"namespaces": namespaces, "namespaceLabels": labels}, "tolerations": "a"});
        with_needs(&json!({"pods": {"rules": [rule("a", "x, y"), rule("b", "x")]}}), |needs| {
            assert_eq!(needs.changed.names, Some(["a", "b"].into()));
            assert_eq!(Vec::from_iter(needs.changed.labels.iter().map(|it| it.key)), ["x"]);
            assert!(needs.judged.is_nowhere());
            let pods_in = |name: &str| Watch::UnscheduledPods { namespace: Some(name.to_owned()) };
            assert_eq!(needs.watches(), [pods_in("a"), pods_in("b"), Watch::Namespaces]);
        });
        with_needs(&json!({"pods": {"rules": [rule("a", "x"), rule("b*", "y")]}}), |needs| {
            assert_eq!(needs.changed, Reach::EVERYWHERE);
        });
    }

    #[test]
    fn a_gate_needs_its_fields_and_unless_it_is_retired_its_pods() {
        let ready = json!({"conditions": "a/b", "maxAge": "1m", "pods": {"namespace": "infra", "labels": "app=a"}});
        for (retired, watches) in [(false, 3), (true, 1)] {
            let gate = json!({"name": "a", "match": {"allocatable": "a/b"}, "readyWhen": ready, "cordon": true, "retired": retired});
            with_needs(&json!({"nodes": {"gates": gate}}), |needs| {
                assert_eq!(needs.node_fields, [NodeField::Allocatable, NodeField::Conditions, NodeField::Heartbeats]);
                assert_eq!(needs.watches().len(), watches);
            });
        }
    }
}
