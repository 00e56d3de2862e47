//! LimitRanges, and the reasons for which a Pod is not created.

use foldhash::HashMap;
use policy_cluster::policies::{Limit, LimitRange};
use policy_cluster::spec::{Containers, Resources};
use policy_cluster::{Name, Snapshot};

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
}

impl<'s> Limits<'s> {
    pub fn new(snapshot: &'s Snapshot) -> Self {
        let mut all = Self { ranges: HashMap::default() };
        for range in snapshot.all::<LimitRange>() {
            let limits = range.body.spec.limits.iter().map(|limit| (range.name(), limit));
            all.ranges.entry(range.object.identity.namespace).or_default().extend(limits);
        }
        all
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
}
