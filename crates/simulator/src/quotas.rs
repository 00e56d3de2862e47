//! ResourceQuotas. A terminating Pod still counts, until long after its grace period.

use foldhash::HashMap;
use policy_cluster::policies::Quota;
use policy_cluster::spec::Resources;
use policy_cluster::storage::Claim;
use policy_cluster::{Amounts, CPU, Intern, MEMORY, Name, Operator, PODS, Requirement, Snapshot, Spec, Time, Typed};

use crate::{Pod, Refusal, Stage, State};

/// The quota controller counts again every five minutes, and then leaves out the Pods whose grace period is over.
const OVERDUE: i64 = 600;

#[derive(Default)]
struct Limited<'s> {
    quotas: Vec<Typed<'s, Quota>>,
    /// One of each group of Pods that a quota cannot tell apart, and how many there are.
    pods: HashMap<(Spec, Intern<Amounts>), (Pod<'s>, i64)>,
}

pub(crate) struct QuotaUse<'s> {
    /// It has only the namespaces with a quota.
    by_namespace: HashMap<Name, Limited<'s>>,
    now: Time,
}

impl<'s> QuotaUse<'s> {
    pub fn new(snapshot: &'s Snapshot) -> Self {
        let mut all = HashMap::<_, Limited<'_>>::default();
        snapshot.all::<Quota>().for_each(|it| all.entry(it.object.identity.namespace).or_default().quotas.push(it));
        Self { by_namespace: all, now: snapshot.now }
    }

    pub fn limits(&self, namespace: Name) -> bool {
        self.by_namespace.contains_key(&namespace)
    }

    /// Counts one more Pod or, with the sign -1, one less.
    pub fn count(&mut self, pod: &Pod<'s>, sign: i64) {
        let is_overdue = !pod.is_new && pod.object.deletion.due.is_some_and(|due| self.now.0 - due.0 > OVERDUE);
        if let Some(limited) =
            self.by_namespace.get_mut(&pod.namespace()).filter(|_| pod.stage != Stage::Gone && !is_overdue)
        {
            let likeness = (Spec { mounts: Intern::default(), ..pod.spec }, pod.requests);
            limited.pods.entry(likeness).or_insert((*pod, 0)).1 += sign;
        }
    }
}

impl State<'_> {
    pub(crate) fn refusal_by_quota(&self, pod: &Pod<'_>) -> Option<Refusal> {
        let limited = self.quota_use.by_namespace.get(&pod.namespace())?;
        let quotas = limited
            .quotas
            .iter()
            .filter(|quota| covers(quota, pod) && !(self.is_before_apply && quota.object.is_applied));
        quotas.flat_map(|quota| quota.spec.hard.iter().map(move |it| (quota, it))).find_map(
            |(covering, (resource, hard))| {
                let quota = covering.name();
                if lacks(pod, resource) {
                    return Some(Refusal::QuotaUnspecified { quota, resource });
                }
                let (requested, used) = self.charge_for_claims(pod, resource).unwrap_or_else(|| {
                    let others = limited.pods.values().filter(|(other, _)| covers(covering, other));
                    (charge(pod, resource), others.map(|(other, count)| charge(other, resource) * count).sum())
                });
                let is_exceeded = requested > 0 && used + requested > hard;
                is_exceeded.then_some(Refusal::QuotaExceeded { quota, resource, requested, used, hard })
            },
        )
    }

    /// What the claims that a StatefulSet creates with the Pod need of the resource, and what other claims use.
    fn charge_for_claims(&self, pod: &Pod<'_>, resource: Name) -> Option<(i64, i64)> {
        let by_class = resource.split_once(".storageclass.storage.k8s.io/");
        let charge = |claim: &Claim| match by_class.map_or(resource.as_str(), |(_, resource)| resource) {
            _ if by_class
                .is_some_and(|(class, _)| claim.class().or(self.storage.default_class) != Some(class.into())) =>
            {
                0
            }
            "persistentvolumeclaims" | "count/persistentvolumeclaims" => 1,
            "requests.storage" => claim.spec.resources.requests.storage.of_resource("storage"),
            _ => 0,
        };
        let of_pod = |pod: &Pod<'_>| pod.spec.mounts.new_claims.iter().map(|(_, claim)| charge(claim)).sum::<i64>();
        let requested = Some(of_pod(pod)).filter(|amount| *amount > 0)?;
        let stored = self.snapshot.all::<Claim>().filter(|it| it.object.identity.namespace == pod.namespace());
        let others = self.index.in_namespace(pod.namespace()).map(|id| &self[id]).filter(|it| it.stage != Stage::Gone);
        Some((requested, stored.map(|claim| charge(&claim)).chain(others.map(of_pod)).sum()))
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
