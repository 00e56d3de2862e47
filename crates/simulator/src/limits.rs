//! LimitRanges and ResourceQuotas.

use foldhash::HashMap;
use policy_cluster::policies::{Limit, LimitRange, Quota};
use policy_cluster::spec::{Containers, Resources};
use policy_cluster::{CPU, MEMORY, Name, Operator, PODS, Requirement, Snapshot, Typed};

use crate::{Pod, Stage, State};

/// Why the API server does not create a Pod.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    /// A PriorityClass or a RuntimeClass.
    Missing {
        kind: &'static str,
        name: Name,
    },
    LimitRange {
        name: Name,
        resource: Name,
    },
    /// The controller's status says that it cannot create Pods now, with this message.
    Recorded(Name),
    /// The message of one of our guards.
    Guard(String),
    QuotaExceeded {
        quota: Name,
        resource: Name,
        requested: i64,
        used: i64,
        hard: i64,
    },
    /// The quota needs every container to give this resource.
    QuotaUnspecified {
        quota: Name,
        resource: Name,
    },
}

pub(crate) struct Limits<'s> {
    ranges: HashMap<Name, Vec<(Name, &'s Limit)>>,
    quotas: HashMap<Name, Vec<Typed<'s, Quota>>>,
}

impl<'s> Limits<'s> {
    pub fn new(snapshot: &'s Snapshot) -> Self {
        let mut all = Self { ranges: HashMap::default(), quotas: HashMap::default() };
        for range in snapshot.all::<LimitRange>() {
            let limits = range.body.spec.limits.iter().map(|limit| (range.name(), limit));
            all.ranges.entry(range.object.identity.namespace).or_default().extend(limits);
        }
        snapshot.all::<Quota>().for_each(|it| all.quotas.entry(it.object.identity.namespace).or_default().push(it));
        all
    }

    pub fn has_quota(&self, namespace: Name) -> bool {
        self.quotas.contains_key(&namespace)
    }

    fn ranges(&self, namespace: Name, kind: &'static str) -> impl Iterator<Item = (Name, &'s Limit)> {
        self.ranges.get(&namespace).into_iter().flatten().copied().filter(move |(_, limit)| limit.kind == kind)
    }

    /// A container's resources with the namespace's defaults.
    pub fn with_defaults(&self, namespace: Name, own: &Resources) -> Resources {
        let (mut requests, mut limits) = (own.asked(), own.limits.clone());
        for (_, range) in self.ranges(namespace, "Container") {
            [&range.default, &range.max].into_iter().for_each(|it| limits.default_to(it));
            [&range.default_request, &range.default, &range.max, &range.min]
                .into_iter()
                .for_each(|it| requests.default_to(it));
        }
        Resources { requests, limits }
    }

    pub fn refusal_by_range(&self, namespace: Name, containers: &Containers) -> Option<Refusal> {
        let check = |(name, range): (Name, &Limit), Resources { requests, limits }: &Resources| {
            let below = range.min.iter().filter(|&(resource, least)| requests.get(resource) < least);
            let above = range.max.iter().filter(|&(resource, most)| limits.given(resource).is_none_or(|it| it > most));
            let ratios = range.max_limit_request_ratio.iter().map(|(resource, ratio)| (*resource, ratio.thousandths()));
            let uneven = ratios.filter(|&(it, most)| {
                limits.given(it).is_none_or(|limit| limit * 1000 > requests.get(it).saturating_mul(most))
            });
            // A default limit below the container's own request makes the Pod invalid.
            let inverted = limits.iter().filter(|&(resource, limit)| requests.get(resource) > limit);
            below
                .chain(above)
                .chain(uneven)
                .chain(inverted)
                .next()
                .map(|(resource, _)| Refusal::LimitRange { name, resource })
        };
        let whole = || Resources { requests: containers.requests(), limits: containers.limits() };
        (self
            .ranges(namespace, "Container")
            .find_map(|range| containers.all().find_map(|it| check(range, &it.resources))))
        .or_else(|| self.ranges(namespace, "Pod").find_map(|range| check(range, &whole())))
    }

    /// A terminating Pod still counts.
    pub fn refusal_by_quota(&self, state: &State<'_>, pod: &Pod<'_>) -> Option<Refusal> {
        let quotas = self.quotas.get(&pod.namespace())?.iter().filter(|quota| covers(quota, pod));
        quotas.flat_map(|quota| quota.spec.hard.iter().map(move |it| (quota, it))).find_map(
            |(covering, (resource, hard))| {
                let (quota, requested) = (covering.name(), charge(pod, resource));
                if lacks(pod, resource) {
                    return Some(Refusal::QuotaUnspecified { quota, resource });
                }
                let others =
                    state.index.in_namespace(pod.namespace()).take_while(|_| requested > 0).map(|id| &state[id]);
                let used = others
                    .filter(|it| it.stage != Stage::Gone && covers(covering, it))
                    .map(|it| charge(it, resource))
                    .sum();
                (requested > 0 && used + requested > hard).then_some(Refusal::QuotaExceeded {
                    quota,
                    resource,
                    requested,
                    used,
                    hard,
                })
            },
        )
    }
}

/// Splits a quota's resource into whether it is about limits, and the Pod's resource.
fn split(resource: Name) -> (bool, &'static str) {
    let resource = resource.as_str();
    resource.strip_prefix("limits.").map_or((false, resource.trim_start_matches("requests.")), |it| (true, it))
}

fn charge(pod: &Pod<'_>, resource: Name) -> i64 {
    match split(resource) {
        (_, PODS | "count/pods") => 1,
        (true, resource) => pod.spec.containers.limits().get(resource),
        (false, resource) => pod.requests.get(resource),
    }
}

fn lacks(pod: &Pod<'_>, resource: Name) -> bool {
    let (is_limit, resource) = split(resource);
    let gives =
        |it: &Resources| it.limits.given(resource).is_some() || (!is_limit && it.requests.given(resource).is_some());
    let containers = &pod.spec.containers;
    [CPU, MEMORY].contains(&resource) && !gives(&containers.of_pod) && !containers.all().all(|it| gives(&it.resources))
}

fn covers(quota: &Quota, pod: &Pod<'_>) -> bool {
    let is_best_effort = || [CPU, MEMORY].iter().all(|it| pod.requests.get(*it) == 0);
    let is_in = |scope: Name, operator, values: &[Name]| match scope.as_str() {
        "Terminating" => pod.spec.scheduling.has_deadline,
        "NotTerminating" => !pod.spec.scheduling.has_deadline,
        "BestEffort" => is_best_effort(),
        "NotBestEffort" => !is_best_effort(),
        "PriorityClass" => {
            Requirement { key: scope, operator, values: values.into() }.holds(pod.spec.scheduling.priority_class)
        }
        "CrossNamespacePodAffinity" => pod.spec.neighbours.terms.iter().any(|(_, term)| !term.is_for_own_namespace()),
        _ => false,
    };
    quota.spec.scopes.iter().all(|scope| is_in(*scope, Operator::Exists, &[]))
        && quota.spec.scope_selector.match_expressions.iter().all(|it| is_in(it.scope_name, it.operator, &it.values))
}
