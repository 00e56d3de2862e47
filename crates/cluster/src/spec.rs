//! A pod spec, in parts that Pods share.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::storage::{Claim, InlineDisk};
use crate::{Amounts, Intern, Labels, Name, NodeSelector, Operator, Placement, Preference, Selector, Toleration};

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "WireSpec")]
pub struct Spec {
    pub placement: Intern<Placement>,
    pub neighbours: Intern<Neighbours>,
    pub containers: Intern<Containers>,
    pub mounts: Intern<Mounts>,
    pub scheduling: Intern<Scheduling>,
}

impl Spec {
    #[must_use]
    pub fn with_placement(self, change: impl FnOnce(&mut Placement)) -> Self {
        let mut placement = (*self.placement).clone();
        change(&mut placement);
        Self { placement: placement.into(), ..self }
    }

    pub fn priority(&self) -> i32 {
        self.scheduling.priority.unwrap_or_default()
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Scheduling {
    pub priority: Option<i32>,
    pub priority_class: Option<Name>,
    pub never_preempts: bool,
    pub gates: Vec<Name>,
    /// `None` for the default scheduler.
    pub scheduler: Option<Name>,
    pub has_deadline: bool,
    pub operating_system: Option<Name>,
}

/// What a Pod asks of the other Pods around it.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Neighbours {
    pub terms: Vec<(Relation, PodTerm)>,
    pub spreads: Vec<Spread>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Relation {
    Affinity,
    AntiAffinity,
    /// The weight is negative for anti-affinity.
    Preferred(i32),
}

impl Neighbours {
    pub fn has_label_keys(&self) -> bool {
        let of_terms = self.terms.iter().flat_map(|(_, term)| [&term.match_label_keys, &term.mismatch_label_keys]);
        of_terms.chain(self.spreads.iter().map(|it| &it.match_label_keys)).any(|keys| !keys.is_empty())
    }

    pub fn terms_of(&self, relation: Relation) -> impl Iterator<Item = &PodTerm> {
        self.terms.iter().filter(move |(own, _)| *own == relation).map(|(_, term)| term)
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodTerm {
    pub topology_key: Name,
    /// `None` selects no Pod.
    pub label_selector: Option<Intern<Selector>>,
    pub namespaces: Vec<Name>,
    pub namespace_selector: Option<Intern<Selector>>,
    pub match_label_keys: Vec<Name>,
    pub mismatch_label_keys: Vec<Name>,
}

impl PodTerm {
    pub fn is_for_own_namespace(&self) -> bool {
        self.namespaces.is_empty() && self.namespace_selector.is_none()
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spread {
    pub topology_key: Name,
    pub max_skew: i32,
    pub min_domains: Option<usize>,
    pub when_unsatisfiable: WhenUnsatisfiable,
    pub label_selector: Option<Intern<Selector>>,
    pub match_label_keys: Vec<Name>,
    pub node_affinity_policy: Option<NodePolicy>,
    pub node_taints_policy: Option<NodePolicy>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
pub enum WhenUnsatisfiable {
    DoNotSchedule,
    #[default]
    ScheduleAnyway,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
pub enum NodePolicy {
    Honor,
    Ignore,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Containers {
    pub main: Vec<Container>,
    pub init: Vec<Container>,
    /// The resources of the Pod as a whole.
    pub of_pod: Intern<Resources>,
    pub overhead: Amounts,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: Name,
    pub image: Name,
    pub resources: Intern<Resources>,
    restart_policy: Option<Name>,
    ports: Box<[Port]>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: Amounts,
    pub limits: Amounts,
}

impl Resources {
    /// A limit without a request becomes the request, when a template becomes a Pod.
    pub fn asked(&self) -> Amounts {
        let mut asked = self.requests.clone();
        asked.default_to(&self.limits);
        asked
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    container_port: i32,
    host_port: i32,
    protocol: Option<Name>,
    #[serde(rename = "hostIP")]
    host_ip: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostPort {
    pub number: i32,
    pub protocol: Name,
    /// `None` is every address.
    pub address: Option<Name>,
}

impl Container {
    /// Whether an init container keeps running beside the other containers.
    fn is_sidecar(&self) -> bool {
        self.restart_policy.is_some_and(|policy| policy == "Always")
    }
}

impl Containers {
    pub fn all(&self) -> impl Iterator<Item = &Container> {
        self.init.iter().chain(&self.main)
    }

    pub fn requests(&self) -> Amounts {
        self.total(|it| it.resources.asked(), &self.of_pod.requests)
    }

    pub fn limits(&self) -> Amounts {
        self.total(|it| it.resources.limits.clone(), &self.of_pod.limits)
    }

    /// The most that the Pod needs at one time: while it runs, or while an init container runs.
    pub fn total(&self, of: impl Fn(&Container) -> Amounts, of_pod: &Amounts) -> Amounts {
        let (mut running, mut starting) = (Amounts::default(), Amounts::default());
        for container in &self.init {
            let mut now = of(container);
            now.add(&running);
            starting.combine(&now, i64::max);
            if container.is_sidecar() {
                running = now;
            }
        }
        self.main.iter().for_each(|container| running.add(&of(container)));
        running.combine(&starting, i64::max);
        running.combine(of_pod, |_, of_pod| of_pod);
        running.add(&self.overhead);
        running
    }
}

impl Spec {
    pub fn host_ports(&self) -> impl Iterator<Item = HostPort> + use<> {
        let (containers, uses_host_network) = (self.containers.as_ref(), self.placement.uses_host_network);
        let running = containers.main.iter().chain(containers.init.iter().filter(|it| it.is_sidecar()));
        running.flat_map(|container| &container.ports).filter_map(move |port| {
            let number = if port.host_port == 0 && uses_host_network { port.container_port } else { port.host_port };
            (number > 0).then(|| HostPort {
                number,
                protocol: port.protocol.unwrap_or_else(|| "TCP".into()),
                address: port.host_ip.filter(|it| !it.is_empty() && *it != "0.0.0.0"),
            })
        })
    }
}

/// The volumes and devices of a Pod.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Mounts {
    pub claims: Vec<Name>,
    /// Those of `claims` that a StatefulSet has still to create.
    pub new_claims: Vec<(Name, Intern<Claim>)>,
    /// Each volume's name, and the claim that is created for it with the Pod.
    pub ephemeral: Vec<(Name, Intern<Claim>)>,
    /// The disks that the Pod names without a claim, each with whether it only reads them.
    pub inline_disks: Vec<(Name, bool)>,
    pub empty_dirs: Vec<Name>,
    pub devices: Vec<DeviceClaim>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceClaim {
    pub name: Name,
    /// For an existing Pod, also the claim that was created from the template.
    pub resource_claim_name: Option<Name>,
    pub resource_claim_template_name: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct WireSpec {
    pub node_name: Option<Name>,
    node_selector: Labels,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
    host_network: bool,
    runtime_class_name: Option<Name>,
    topology_spread_constraints: Vec<Spread>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Resources,
    overhead: Amounts,
    volumes: Vec<Volume>,
    pub resource_claims: Vec<DeviceClaim>,
    priority: Option<i32>,
    priority_class_name: Option<Name>,
    preemption_policy: Option<Name>,
    scheduling_gates: Vec<Named>,
    scheduler_name: Option<Name>,
    active_deadline_seconds: Option<i64>,
    os: Option<Named>,
    #[serde(skip)]
    pub is_daemon: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Named {
    pub name: Name,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: Wishes<Option<NodeSelector>, Preference>,
    pod_affinity: Wishes<Vec<PodTerm>, WeightedTerm>,
    pod_anti_affinity: Wishes<Vec<PodTerm>, WeightedTerm>,
}

/// One kind of affinity, as a pod spec writes it.
#[derive(Deserialize, Serialize)]
#[serde(default, bound(deserialize = "R: Default + Deserialize<'de>, P: Deserialize<'de>"))]
pub struct Wishes<R, P> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: R,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution", skip_serializing_if = "Vec::is_empty")]
    pub preferred: Vec<P>,
}

impl<R: Default, P> Default for Wishes<R, P> {
    fn default() -> Self {
        Self { required: R::default(), preferred: Vec::new() }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WeightedTerm {
    weight: i32,
    pod_affinity_term: PodTerm,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    /// Not a `Name`, because each Pod's token volume has a name of its own.
    #[serde(default)]
    name: String,
    persistent_volume_claim: Option<ClaimSource>,
    ephemeral: Option<EphemeralSource>,
    empty_dir: Option<IgnoredAny>,
    #[serde(alias = "awsElasticBlockStore", alias = "gcePersistentDisk", alias = "rbd")]
    iscsi: Option<InlineDisk>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimSource {
    claim_name: Name,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct EphemeralSource {
    volume_claim_template: Intern<Claim>,
}

impl WireSpec {
    /// Takes out the affinity with which the DaemonSet controller ties a Pod to one node, and returns that node.
    pub fn take_target(&mut self) -> Option<Name> {
        let required = &mut self.affinity.node_affinity.required;
        let field = required.as_ref()?.terms.first()?.match_fields.first().filter(|it| it.operator == Operator::In)?;
        let target = *field.values.first()?;
        *required = None;
        Some(target)
    }
}

impl From<WireSpec> for Spec {
    fn from(wire: WireSpec) -> Self {
        let named = |name: Option<Name>| name.filter(|it| !it.is_empty());
        let Affinity { node_affinity, pod_affinity, pod_anti_affinity } = wire.affinity;
        let placement = Placement {
            node_name: named(wire.node_name),
            node_selector: wire.node_selector,
            required: node_affinity.required,
            preferred: node_affinity.preferred,
            tolerations: wire.tolerations,
            runtime_class: named(wire.runtime_class_name),
            uses_host_network: wire.host_network,
            is_daemon: wire.is_daemon,
        };
        let mut terms = Vec::new();
        for (wishes, relation, sign) in
            [(pod_affinity, Relation::Affinity, 1), (pod_anti_affinity, Relation::AntiAffinity, -1)]
        {
            terms.extend(wishes.required.into_iter().map(|term| (relation, term)));
            let preferred = wishes.preferred.into_iter();
            terms.extend(
                preferred.map(|it| (Relation::Preferred(it.weight.saturating_mul(sign)), it.pod_affinity_term)),
            );
        }
        let mut mounts = Mounts { devices: wire.resource_claims, ..Mounts::default() };
        for volume in wire.volumes {
            mounts.claims.extend(volume.persistent_volume_claim.map(|it| it.claim_name));
            mounts.ephemeral.extend(volume.ephemeral.map(|it| ((&volume.name).into(), it.volume_claim_template)));
            mounts.inline_disks.extend(volume.iscsi.map(|it| (it.id, it.read_only)));
            mounts.empty_dirs.extend(volume.empty_dir.map(|_| Name::from(&volume.name)));
        }
        let scheduling = Scheduling {
            priority: wire.priority,
            priority_class: named(wire.priority_class_name),
            never_preempts: wire.preemption_policy.is_some_and(|it| it == "Never"),
            gates: wire.scheduling_gates.iter().map(|gate| gate.name).collect(),
            scheduler: named(wire.scheduler_name).filter(|it| *it != "default-scheduler"),
            has_deadline: wire.active_deadline_seconds.is_some(),
            operating_system: wire.os.map(|os| os.name),
        };
        let (mut main, mut spreads) = (wire.containers, wire.topology_spread_constraints);
        // What is interned stays for good, so it should have no spare capacity.
        main.shrink_to_fit();
        spreads.shrink_to_fit();
        terms.shrink_to_fit();
        let (init, of_pod, overhead) = (wire.init_containers, wire.resources.into(), wire.overhead);
        Self {
            placement: placement.into(),
            neighbours: Neighbours { terms, spreads }.into(),
            containers: Containers { main, init, of_pod, overhead }.into(),
            mounts: mounts.into(),
            scheduling: scheduling.into(),
        }
    }
}
