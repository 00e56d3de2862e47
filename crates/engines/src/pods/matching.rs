//! A Pod or template as matches see it, in CEL.

use policy_core::model::WorkloadKind;
use policy_core::settings::{PodMatch, PodSettings};

use super::place::Place;
use crate::cel::{Expr, all, any, empty_list, empty_map, global, list, null};
use crate::matching::{InDoubt, exact_keys, fits, is_named, is_positive, metadata, satisfies, selects};

/// `None` for `pod` or `namespace` means that it is out of reach here, so that what depends on it is in doubt.
#[derive(Clone)]
pub struct PodFacts<'p> {
    pub pod: Option<Expr>,
    pub namespace: Option<Expr>,
    /// A list of `[kind, name]`, as `match.workloads` sees them.
    pub workloads: Expr,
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
        self.workloads.at(0).at(0).is("DaemonSet")
    }

    /// Whether one of `matches` holds, and none of `exclude`.
    pub fn applies(&self, matches: &[PodMatch<'_>], exclude: &[PodMatch<'_>], in_doubt: InDoubt) -> Expr {
        let one_of = |list: &[PodMatch<'_>], in_doubt| any(list.iter().map(|matcher| self.holds(matcher, in_doubt)));
        one_of(matches, in_doubt).and(one_of(exclude, in_doubt.opposite()).not())
    }

    fn holds(&self, matcher: &PodMatch<'_>, in_doubt: InDoubt) -> Expr {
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
            None => in_doubt.answer(),
        };
        let in_metadata = |pod: &Expr, map| self.member(&self.member(pod, "metadata", empty_map()), map, empty_map());
        let is_listed = |workload: &Expr| {
            any(workloads.iter().map(|pattern| {
                let kind = fits(&workload.at(0).method("lowerAscii", []), &pattern.kind.as_str().to_ascii_lowercase());
                kind.and(fits(&workload.at(1), pattern.name.as_str()))
            }))
        };
        let hidden = hidden_fields(self.settings);
        let paths = json_paths.iter().map(|path| match exact_keys(path, &hidden) {
            Some(keys) => reading(&self.pod, true, &|pod| selects(pod, &keys)),
            None => in_doubt.answer(),
        });
        let parts = [
            is_named(&global("object").field("metadata").field("namespace"), namespaces),
            reading(&self.pod, !labels.is_empty(), &|pod| satisfies(&in_metadata(pod, "labels"), labels)),
            Expr::from(workloads.is_empty()).or(self.workloads.exists("w", is_listed)),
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
        self.containers(pod).exists("c", |container| {
            self.amounts(container)
                .exists("amounts", |amounts| amounts.exists_at("v", |name, amount| test(name).and(is_positive(amount))))
        })
    }

    pub fn containers(&self, pod: &Expr) -> Expr {
        self.in_spec(pod, "containers", empty_list()).plus(self.in_spec(pod, "initContainers", empty_list()))
    }

    /// A container's requests, and its limits.
    pub fn amounts(&self, container: &Expr) -> Expr {
        let resources = self.member(container, "resources", empty_map());
        list(["requests", "limits"].map(|name| self.member(&resources, name, empty_map())))
    }
}

/// What a JSONPath does not see of a Pod, at least when a bound one is read as it was before it was bound.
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

/// A list of the controller owner, or an empty one.
pub fn controllers() -> Expr {
    let owners = global("object").field("metadata").field_or("ownerReferences", empty_list());
    owners.filter("owner", |owner| owner.field_or("controller", false))
}

/// The value of [`PodFacts::workloads`].
pub fn workloads(place: &Place<'_>) -> Expr {
    let (object, kind) = (global("object"), global("object").field("kind"));
    let name = object.field("metadata").field_or("name", "");
    let name = name.is_not("").then(&name, object.field("metadata").field_or("generateName", ""));
    let itself = list([kind, name]);
    let without_end = |name: &Expr, length: Expr| name.method("substring", [0.into(), name.size().minus(length)]);
    let behind = |owner: &Expr| {
        let (kind, name, labels) = (owner.field("kind"), owner.field("name"), metadata(&object, "labels"));
        let end = Expr::from("-").plus(labels.at("pod-template-hash"));
        let is_of_deployment = all([
            kind.is("ReplicaSet"),
            Expr::from("pod-template-hash").is_in(&labels),
            name.method("endsWith", [end.clone()]),
        ]);
        is_of_deployment.then(list(["Deployment".into(), without_end(&name, end.size())]), list([kind, name]))
    };
    let own = match place.class {
        WorkloadKind::Pod => {
            controllers().bind("owners", |owners| owners.is_empty().then(itself, behind(&owners.at(0))))
        }
        WorkloadKind::Fixed => itself,
        WorkloadKind::Rolling | WorkloadKind::Replicating => return list([itself]),
    };
    own.bind("own", |own| {
        let is_scheduled = own.at(0).is("Job").and(own.at(1).method("matches", ["-[0-9]{8}$".into()]));
        let cron_job = list(["CronJob".into(), without_end(&own.at(1), 9.into())]);
        is_scheduled.then(list([own.clone(), cron_job]), list([own]))
    })
}
