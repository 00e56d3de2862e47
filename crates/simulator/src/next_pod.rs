//! The Pod that a controller creates next: its template, with what other webhooks added to today's Pod, and then its
//! PriorityClass, its RuntimeClass, LimitRanges, our policy and quotas.

use std::cell::{OnceCell, RefCell};

use foldhash::HashMap;
use policy_cluster::policies::{Namespace, PriorityClass, Quota, RuntimeClass, Webhooks};
use policy_cluster::spec::{Container, Containers, Mounts, Scheduling};
use policy_cluster::storage::Claim;
use policy_cluster::workload::StrategyKind;
use policy_cluster::{
    Amounts, Identity, Intern, Labels, Name, Object, Placement, QualifiedIdentity, REVISION_LABELS, Snapshot, Spec,
    Toleration, Typed, Workload,
};

use crate::injected::on_template;
use crate::limits::Limits;
use crate::pod::ordinal_in;
use crate::{Likeness, Pod, Policy, Refusal, Stage, State};

/// The priority of the PriorityClass system-node-critical, which is the highest.
pub const NODE_CRITICAL: i32 = 2_000_001_000;
const SYSTEM_CLASSES: [(&str, i32); 2] =
    [("system-node-critical", NODE_CRITICAL), ("system-cluster-critical", 2_000_000_000)];
/// The names of the webhooks of the engines that may run our own policy contain one of these.
const ENGINES: [&str; 2] = ["kubewarden.admission", "kyverno.svc"];

#[derive(Clone)]
pub struct NextPod<'s> {
    pub pod: Pod<'s>,
    pub refusal: Option<Refusal>,
    /// The tolerations of today's Pod that come from no known source.
    pub unexplained: Vec<Toleration>,
    /// The webhook that is assumed to add them again. Without one, the new Pod lacks them.
    pub webhook: Option<Name>,
}

/// The owner, today's spec, what our policy sees in the Pod, the source of the template, whether the Pod is older than
/// that, and whether it is a restart. Pods that agree in these get the same spec, but for their mounts.
type Recipe = (Identity, Spec, Option<Likeness>, Option<*const Object>, [bool; 2]);

pub struct PodMaker<'s> {
    snapshot: &'s Snapshot,
    pub policy: &'s dyn Policy,
    limits: Limits<'s>,
    /// A Pod of each workload. It shows what other webhooks add to the workload's Pods.
    pub(crate) examples: HashMap<QualifiedIdentity, &'s Object>,
    made: RefCell<HashMap<Recipe, NextPod<'s>>>,
    /// A Pod is replaced again in each order of events.
    likenesses: RefCell<HashMap<*const Object, Likeness>>,
    namespace_selectors: OnceCell<HashMap<Name, Labels>>,
}

impl<'s> PodMaker<'s> {
    pub fn new(snapshot: &'s Snapshot, policy: &'s dyn Policy) -> Self {
        Self {
            snapshot,
            policy,
            limits: Limits::new(snapshot),
            examples: HashMap::default(),
            made: RefCell::default(),
            likenesses: RefCell::default(),
            namespace_selectors: OnceCell::new(),
        }
    }

    /// `model` is the Pod that is replaced, or a workload. In a restart, the Pod is of a new revision.
    ///
    /// Returns `None` for a workload without a template.
    pub fn next_pod(&self, state: &State<'_>, model: &'s Object, is_restart: bool) -> Option<NextPod<'s>> {
        let mut next = self.before_quotas(model, is_restart)?;
        next.refusal = next.refusal.or_else(|| state.refusal_by_quota(&next.pod));
        Some(next)
    }

    /// The part of `next_pod` that does not depend on the other Pods.
    pub fn before_quotas(&self, model: &'s Object, is_restart: bool) -> Option<NextPod<'s>> {
        let today = model.get::<policy_cluster::Pod>();
        let spec = today.map(|it| Spec { mounts: Intern::default(), ..it.spec }).unwrap_or_default();
        let owner = model.controller.filter(|_| today.is_some()).map_or(model.identity, |it| it.identity);
        let (source, is_outdated) = self.source_of(model, is_restart);
        let likeness =
            today.map(|_| *self.likenesses.borrow_mut().entry(model).or_insert_with(|| self.policy.likeness(model)));
        let recipe = (owner, spec, likeness, source.map(|it| std::ptr::from_ref(it.object)), [is_outdated, is_restart]);
        let known = self.made.borrow().get(&recipe).cloned();
        let mut next = known.or_else(|| self.make(model, source, [is_outdated, is_restart]))?;
        self.made.borrow_mut().entry(recipe).or_insert_with(|| next.clone());

        let pod = &mut next.pod;
        (pod.object, pod.name, pod.target) = (
            model,
            format!("{}+", model.identity.name).into(),
            today.and_then(|it| it.target.or(it.node.filter(|_| model.is_daemon_pod() || model.is_applied))),
        );
        pod.labels = today.map_or(pod.labels, |_| model.labels);
        let key = REVISION_LABELS[usize::from(owner.kind == "StatefulSet")];
        if is_restart || (today.is_none() && model.identity.kind == "Deployment") {
            let example = self.examples.get(&model.qualified_identity()).filter(|_| !is_restart);
            pod.labels =
                pod.labels.with(key, &example.and_then(|it| it.labels.get(key)).unwrap_or("next".into())).into();
        }
        let name = if today.is_some() { model.identity.name } else { format!("{}-0", model.identity.name).into() };
        pod.spec.mounts = self.mounts(model, name, source, is_outdated);
        Some(next)
    }

    /// The workload whose template is used, if the snapshot has it, and whether `model` is of an older template.
    fn source_of(&self, model: &'s Object, is_restart: bool) -> (Option<Typed<'s, Workload>>, bool) {
        if model.pod().is_none() {
            return (model.get(), false);
        }
        let owners = self.snapshot.lineage(model).into_iter().skip(1).take_while(|owner| owner.is_built_in());
        let mut owners = owners.filter_map(|owner| self.snapshot.workload(&owner)).filter(|it| it.template().is_some());
        let Some(owner) = owners.next() else { return (None, false) };
        let revision = model.labels.get(REVISION_LABELS[1]).zip(owner.status().update_revision);
        let is_outdated = revision.is_some_and(|(own, newest)| own != newest);
        let strategy = &owner.spec.strategy;
        match owners.next().filter(|it| is_restart && it.object.identity.kind == "Deployment") {
            Some(deployment) => {
                (Some(deployment), deployment.template().map(|it| it.1) != owner.template().map(|it| it.1))
            }
            // Below the partition a Pod comes back from its old revision, which only the Pod itself shows.
            None if is_outdated
                && strategy.kind != StrategyKind::OnDelete
                && ordinal_in(&model.identity.name) < strategy.rolling_update.partition as usize =>
            {
                (None, false)
            }
            None => (Some(owner), is_outdated),
        }
    }

    fn make(
        &self,
        model: &'s Object,
        source: Option<Typed<'s, Workload>>,
        [is_outdated, is_restart]: [bool; 2],
    ) -> Option<NextPod<'s>> {
        let today = model
            .get::<policy_cluster::Pod>()
            .map(|it| Spec { placement: self.policy.before_admission(it), ..it.spec });
        let (labels, mut template) = source.and_then(|it| it.template()).or(today.map(|it| (model.labels, it)))?;
        if is_restart && model.identity.kind == "DaemonSet" {
            template.placement = self.policy.restart(model, template.placement);
        }
        let today =
            today.or_else(|| self.like_example(model, template)).unwrap_or_else(|| self.in_namespace(model, template));
        let (namespace, webhook) = (model.identity.namespace, self.other_webhook(model.identity.namespace, &labels));
        let like = if is_outdated { template } else { today };

        let mut placement = Placement { is_daemon: false, ..(*template.placement).clone() };
        placement.node_selector = like.placement.node_selector.iter().chain(placement.node_selector.iter()).collect();
        placement.required = like.placement.required.clone().filter(|_| !model.is_daemon_pod()).or(placement.required);
        if !like.placement.preferred.is_empty() {
            placement.preferred.clone_from(&like.placement.preferred);
        }
        let mut containers = self.containers(namespace, &template.containers, &today.containers, webhook.is_some());
        let (scheduling, mut refusal) = self.scheduling(&template.scheduling, &today.scheduling);
        let class = placement.runtime_class.map(|name| (name, self.snapshot.named::<RuntimeClass>(name, name)));
        match class {
            Some((_, Some(class))) => {
                placement = placement.extended(&class.scheduling.placement);
                containers.overhead.clone_from(&class.overhead.pod_fixed);
            }
            Some((name, None)) if self.snapshot.why_incomplete("RuntimeClass").is_none() => {
                refusal = Some(Refusal::Missing { kind: "RuntimeClass", name })
            }
            _ => {}
        }
        let requests = containers.requests();
        let added = today.placement.tolerations.iter().copied().filter(|it| !placement.tolerations.contains(it));
        let (given, mut unexplained): (Vec<_>, Vec<_>) = added
            .partition(|it| matches!(class, Some((_, None))) || self.is_given_by_kubernetes(it, namespace, &requests));
        let webhook = webhook.filter(|_| !is_outdated);
        placement.tolerations.extend(given.iter().chain(unexplained.iter().filter(|_| webhook.is_some())));
        placement.is_daemon = template.placement.is_daemon || model.is_daemon_pod();

        let is_like_today = model.pod().is_some() && !is_outdated;
        let admitted = self
            .policy
            .admit(source.filter(|_| !is_like_today).map_or(model, |it| it.object), placement.clone().into());
        let refusal = refusal
            .or(self.limits.refusal_by_range(namespace, &containers))
            .or(admitted.clone().err().map(Refusal::Guard))
            .or(source.and_then(|it| self.recorded_refusal(it)));
        let placement = admitted.unwrap_or_else(|_| placement.into());
        unexplained.retain(|it| webhook.is_some() || placement.tolerations().all(|own| own.key != it.meaning().key));
        // The API server has written the old revision into today's selectors that have matchLabelKeys.
        let is_of_template = like.neighbours == Intern::default() || template.neighbours.has_label_keys();
        let neighbours = if is_of_template { template.neighbours } else { like.neighbours };
        let spec =
            Spec { placement, neighbours, containers: containers.into(), scheduling: scheduling.into(), ..template };
        let (name, requests) = (model.identity.name, requests.into());
        let pod = Pod {
            object: model,
            is_new: true,
            name,
            labels,
            spec,
            requests,
            target: None,
            node: None,
            stage: Stage::Unscheduled,
        };
        Some(NextPod { pod, refusal, unexplained, webhook })
    }

    /// The template with its Namespace's selector. Admission is taken to add that, unless a Pod there lacks it.
    fn in_namespace(&self, workload: &Object, template: Spec) -> Spec {
        let selectors = self.namespace_selectors.get_or_init(|| {
            let annotated = self.snapshot.all::<Namespace>().filter_map(|it| Some((it.name(), it.node_selector()?.1)));
            let mut all = HashMap::from_iter(annotated);
            for pod in self.snapshot.all::<policy_cluster::Pod>().take(if all.is_empty() { 0 } else { usize::MAX }) {
                let lacks =
                    |labels: &Labels| labels.iter().any(|(key, _)| pod.spec.placement.node_selector.get(key).is_none());
                if all.get(&pod.object.identity.namespace).is_some_and(lacks) {
                    all.remove(&pod.object.identity.namespace);
                }
            }
            all
        });
        selectors.get(&workload.identity.namespace).map_or(template, |labels| {
            template.with_placement(|it| it.node_selector = labels.iter().chain(it.node_selector.iter()).collect())
        })
    }

    /// What a Pod of this template would be, going by one of the workload's Pods and that Pod's own template.
    fn like_example(&self, workload: &Object, template: Spec) -> Option<Spec> {
        let example = self.examples.get(&workload.qualified_identity())?.get::<policy_cluster::Pod>()?;
        let (Some(source), false) = self.source_of(example.object, false) else { return None };
        let today = Spec { placement: self.policy.before_admission(example), ..example.spec };
        on_template(today, source.template()?.1, template)
    }

    /// A quota may allow the Pod once another Pod has gone, so the quota itself is asked instead.
    fn recorded_refusal(&self, workload: Typed<'_, Workload>) -> Option<Refusal> {
        let failure = workload.condition("ReplicaFailure").filter(|it| it.reason == "FailedCreate")?;
        let is_own = |quota: Typed<'_, Quota>| quota.object.identity.namespace == workload.object.identity.namespace;
        let is_simulated = failure.message.contains("exceeded quota") && self.snapshot.all().any(is_own);
        (!is_simulated).then_some(Refusal::Recorded(failure.message))
    }

    /// A mutating webhook, other than a policy engine's, that is called for Pods like this.
    fn other_webhook(&self, namespace: Name, labels: &Labels) -> Option<Name> {
        let mutating = self.snapshot.all::<Webhooks>().filter(|it| it.object.identity.kind.starts_with("Mutating"));
        let others = mutating
            .flat_map(|it| &it.body.webhooks)
            .filter(|it| !ENGINES.iter().any(|engine| it.name.contains(engine)));
        let namespace = || self.snapshot.namespace_labels(namespace);
        others.into_iter().find(|it| it.is_called_for("pods", namespace, labels)).map(|it| it.name)
    }

    fn is_given_by_kubernetes(&self, toleration: &Toleration, namespace: Name, requests: &Amounts) -> bool {
        let key = toleration.meaning().key;
        let defaults = || self.snapshot.named::<Namespace>(namespace, namespace).map(|it| it.default_tolerations());
        // ExtendedResourceToleration tolerates the name of each resource that the Pod asks for.
        key.starts_with("node.kubernetes.io/")
            || (key.contains('/') && requests.given(key).is_some())
            || defaults().is_some_and(|all| all.iter().any(|it| it.meaning().key == key))
    }

    /// A container that only today's Pod has is a sidecar that a webhook adds again. Requests that differ are from a
    /// resize, which is lost, unless a webhook may have raised them.
    fn containers(&self, namespace: Name, template: &Containers, today: &Containers, has_webhook: bool) -> Containers {
        let merged = |own: &[Container], of_today: &[Container]| {
            let added = of_today.iter().filter(|it| own.iter().all(|own| own.name != it.name));
            let mut all: Vec<_> = own.iter().chain(added).cloned().collect();
            for container in &mut all {
                let mut resources = self.limits.with_defaults(namespace, &container.resources);
                for old in of_today.iter().filter(|it| it.name == container.name).map(|it| it.resources) {
                    let how: fn(i64, i64) -> i64 = if has_webhook { i64::max } else { |own, _| own };
                    resources.requests.combine(&old.requests, how);
                    resources.limits.combine(&old.limits, how);
                }
                container.resources = resources.into();
            }
            all
        };
        let (main, init) = (merged(&template.main, &today.main), merged(&template.init, &today.init));
        Containers { main, init, of_pod: template.of_pod, overhead: today.overhead.clone() }
    }

    fn scheduling(&self, template: &Scheduling, today: &Scheduling) -> (Scheduling, Option<Refusal>) {
        let default = || self.snapshot.all::<PriorityClass>().find(|class| class.global_default).map(|it| it.name());
        let priority_class = template.priority_class.or_else(default).or(today.priority_class);
        let mut own =
            Scheduling { priority_class, scheduler: template.scheduler.or(today.scheduler), ..template.clone() };
        let Some(name) = priority_class else {
            return (Scheduling { priority: today.priority, never_preempts: today.never_preempts, ..own }, None);
        };
        if let Some(class) = self.snapshot.named::<PriorityClass>(name, name) {
            (own.priority, own.never_preempts) =
                (Some(class.value), class.preemption_policy.is_some_and(|it| it == "Never"));
            return (own, None);
        }
        // Any Pod of the class shows what the class gives.
        let shows = |it: &&Scheduling| it.priority_class == priority_class && it.priority.is_some();
        let mut others = self.snapshot.all::<policy_cluster::Pod>().map(|pod| pod.spec.scheduling.as_ref());
        let shown = Some(today).filter(shows).or_else(|| others.find(shows));
        let of_system = SYSTEM_CLASSES.iter().find(|(class, _)| name == *class).map(|(_, value)| *value);
        (own.priority, own.never_preempts) =
            (of_system.or(shown.and_then(|it| it.priority)), shown.is_some_and(|it| it.never_preempts));
        // Every cluster has the system's classes, so a dump with those has them all.
        let has_all = self.snapshot.named::<PriorityClass>(name, SYSTEM_CLASSES[0].0.into()).is_some();
        (own, (has_all && of_system.is_none()).then_some(Refusal::Missing { kind: "PriorityClass", name }))
    }

    /// The claims that were created for today's Pod go with it. A StatefulSet's stay, even while it has no Pod.
    /// `pod` is the new Pod's name.
    pub(crate) fn mounts(
        &self,
        model: &Object,
        pod: Name,
        source: Option<Typed<'s, Workload>>,
        is_outdated: bool,
    ) -> Intern<Mounts> {
        let of_template = source.and_then(|it| it.template()).map(|(_, spec)| spec.mounts).unwrap_or_default();
        let of_today = model.pod().map(|it| it.spec.mounts).filter(|it| !is_outdated && *it != Intern::default());
        let mut mounts = (*of_today.unwrap_or(of_template)).clone();
        for claim in mounts.devices.iter_mut().filter(|it| it.resource_claim_template_name.is_some()) {
            claim.resource_claim_name = None;
        }
        for (name, template) in source.iter().filter(|_| of_today.is_none()).flat_map(|it| it.claims_of(&pod)) {
            let exists = self.snapshot.named::<Claim>(model.identity.namespace, name).is_some();
            // An existing Pod has its claims, even if the snapshot lacks them.
            let is_new = !exists && model.pod().is_none();
            mounts.claims.extend((exists || is_new).then_some(name));
            mounts.new_claims.extend(is_new.then_some((name, template)));
        }
        mounts.into()
    }
}
