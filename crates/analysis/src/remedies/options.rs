//! The edits that might remove the obstacles from one group of nodes.

use std::collections::BTreeSet;

use policy_cluster::spec::{NodePolicy, Relation};
use policy_cluster::{CPU, HOST_LABEL, Name, Operator, PODS, POOL_LABELS};
use policy_core::model::{self, Selector};
use policy_simulator::{Cause, ControllerKind, NodeId, VolumeFault};

use super::Search;
use super::edit::{Edit, is_zone};
use super::subject::Subject;
use super::template::TemplateEdit;
use crate::what_if::models;
use crate::{Candidate, Eviction, Injector, Obstacle, Situation};

const MOST_COMBINATIONS: usize = 12;
const MOST_ZONES: usize = 3;
/// In thousandths.
const MOST_CPU: i64 = 100_000;
/// A Pod that would fit on an empty node is not told to request less than this share of what it does.
const LEAST_SHARE: i64 = 4;

/// Each way to take one edit from every list.
fn combinations(choices: impl IntoIterator<Item = Vec<Edit>>) -> Vec<Vec<Edit>> {
    choices.into_iter().fold(vec![Vec::new()], |known, options| {
        let with = |edits: &Vec<Edit>| {
            Vec::from_iter(options.iter().map(|it| [&edits[..], std::slice::from_ref(it)].concat()))
        };
        known.iter().flat_map(with).take(MOST_COMBINATIONS).collect()
    })
}

/// A cloud or a kubelet sets these, so a label that was set by hand would be a lie.
fn is_a_fact(key: &str) -> bool {
    let is_free_role =
        key.starts_with("node-role.") && !["/control-plane", "/master"].iter().any(|it| key.ends_with(it));
    let is_reserved = key.contains("kubernetes.io/") && !is_free_role;
    is_reserved || is_zone(key) || POOL_LABELS.contains(&key) || key.starts_with("kubernetes.azure.com/")
}

impl<'s> Search<'s> {
    pub(super) fn in_place(&self, subject: &Subject<'s>, node: &Candidate) -> Vec<Vec<Edit>> {
        combinations(node.causes.iter().map(|cause| self.options(subject, node, cause)))
    }

    /// A new node has no Pods, no cordon and no passing taint. It may also be larger, or have other labels.
    pub(super) fn on_new_nodes(&self, subject: &Subject<'s>, node: &Candidate) -> Vec<Vec<Edit>> {
        let (nodes, (mut labels, mut larger, mut rest)) =
            (self.simulator.state.nodes(), (Vec::new(), Vec::new(), Vec::new()));
        for cause in &node.causes {
            match cause {
                Cause::TooLittle { resource, requested, allocatable: Some(1..), .. }
                    if *resource != CPU || *requested < MOST_CPU =>
                {
                    larger.push((*resource, self.size_for(*resource, *requested, node)));
                }
                Cause::Taint { taint, .. } if node.node().is_temporary(taint) => {}
                Cause::Cordon | Cause::Gate { .. } | Cause::Volume { fault: VolumeFault::AttachLimit { .. }, .. } => {}
                _ if let Some(label) = self.label_for(subject, cause) => labels.push(label),
                _ if cause.is_lasting() => rest.push(self.options(subject, node, cause)),
                _ => {}
            }
        }
        let choose = || models(nodes, &node.nodes.set).into_iter().filter_map(|it| nodes.id_of(it.name)).collect();
        let like = self.models.borrow_mut().entry(node.nodes.set.clone()).or_insert_with(choose).clone();
        let is_pinned = subject.kind == ControllerKind::DaemonSet || subject.spec.placement.node_name.is_some();
        if is_pinned || like.is_empty() || rest.len() == node.causes.len() {
            return Vec::new();
        }
        let spec = subject.spec;
        let names_zone =
            spec.neighbours != Default::default() || spec.mounts != Default::default() || !labels.is_empty();
        let alone = like.iter().take(if names_zone && labels.is_empty() { MOST_ZONES } else { 1 }).map(|it| vec![*it]);
        let together = (names_zone && labels.is_empty() && like.len() > 1).then(|| like.clone());
        let add =
            |like: Vec<NodeId>| Edit::AddNodes { like, labels: labels.clone(), larger: larger.clone(), names_zone };
        let choices = Vec::from_iter([alone.chain(together).map(add).collect()].into_iter().chain(rest));
        // New nodes in the same zones may not be enough for a spread.
        let spreads = node
            .causes
            .iter()
            .filter(|it| matches!(it, Cause::MaxSkew { .. }))
            .map(|it| self.options(subject, node, it));
        [combinations(choices.clone()), combinations(choices.into_iter().chain(spreads))].concat()
    }

    /// For a Pod that tolerates its dead node. It keeps the lasting taints of the nodes that its siblings run on.
    pub(super) fn narrowing(&self, subject: &Subject<'s>) -> Option<Edit> {
        let stays = |it: &Situation| matches!(it, Situation::OnDeadNode { eviction: Eviction::Tolerated { .. }, .. });
        let (state, own) = (&self.simulator.state, &self.simulator.controllers()[subject.controller]);
        let nodes = own.pods.iter().filter_map(|pod| Some(&state.nodes()[state[*pod].node?]));
        let lasting = nodes
            .flat_map(|node| node.taints.iter().filter(|it| !node.is_temporary(it) && it.effect != "PreferNoSchedule"));
        let taints = Vec::from_iter(BTreeSet::from_iter(lasting.copied()));
        subject.finding.situations.iter().any(stays).then_some(Edit::Template(TemplateEdit::NarrowTolerations(taints)))
    }

    /// What a node must offer to run the Pod beside its DaemonSets' Pods.
    fn size_for(&self, resource: Name, requested: i64, node: &Candidate) -> i64 {
        let neighbours = node.nodes.set.first().into_iter().flat_map(|it| self.simulator.state.pods_on(it));
        let daemons = neighbours.filter(|it| it.spec.placement.is_daemon || it.object.is_mirror_pod());
        let needed = daemons.fold(requested, |sum, it| sum.saturating_add(it.requests.get(resource)));
        let unit = if resource == CPU {
            1000
        } else if resource.contains('/') {
            1
        } else {
            1 << 30
        };
        needed.saturating_add(unit - 1) / unit * unit
    }

    /// The label with which a new node would not have this obstacle. A pool that has no node cannot be copied.
    fn label_for(&self, subject: &Subject<'s>, cause: &Cause) -> Option<(Name, Name)> {
        let (unmet, is_for_volume) = match cause {
            Cause::NodeSelector { label: unmet, .. } | Cause::NodeAffinity(unmet) => (unmet, false),
            Cause::Volume { fault: VolumeFault::Elsewhere(unmet) | VolumeFault::Topology { unmet, .. }, .. } => {
                (unmet, true)
            }
            _ => return None,
        };
        let first = Selector::parse(unmet.split(" or ").next()?, model::Subject::Labels).ok()?.0.into_iter().next()?;
        let is_possible = first.key != HOST_LABEL
            && !POOL_LABELS.contains(&first.key)
            && (is_zone(first.key) || !(is_for_volume || subject.lacks_pool()));
        (is_possible && first.relation == model::Relation::In)
            .then_some((first.key.into(), (*first.values.first()?).into()))
    }

    /// The edits of which each may remove the obstacle from these nodes.
    fn options(&self, subject: &Subject<'s>, node: &Candidate, cause: &Cause) -> Vec<Edit> {
        let (state, finding, spec) = (&self.simulator.state, subject.finding, subject.spec);
        let (is_daemon, nodes) = (subject.kind == ControllerKind::DaemonSet, || Vec::from_iter(node.nodes.set.iter()));
        let template = |edit| vec![Edit::Template(edit)];
        let mut options = match cause {
            Cause::Taint { taint, .. } if !node.node().is_temporary(taint) => vec![Edit::Tolerate(vec![*taint])],
            // The finding's own advice is to bring such a node back.
            Cause::Taint { .. } | Cause::Cordon
                if node.node().is_leaving() || !(subject.stuck.is_empty() || node.node().is_ready()) =>
            {
                Vec::new()
            }
            Cause::Taint { .. } | Cause::Cordon | Cause::Gate { .. } => {
                vec![Edit::Open { nodes: nodes(), cause: cause.clone() }]
            }
            Cause::NodeName(_) => template(TemplateEdit::DropNodeName),
            Cause::NodeSelector { .. } | Cause::NodeAffinity(_) => self.for_selector(subject, node, cause),
            &Cause::TooLittle { resource, requested, allocatable, .. } if resource != PODS => {
                let free = node.nodes.set.iter().map(|it| state.free(resource, it));
                let free = if is_daemon { free.min() } else { free.max() }.unwrap_or_default().min(requested);
                let least = if allocatable.is_some() { 1 } else { (requested / LEAST_SHARE).max(1) };
                let own = &self.simulator.controllers()[subject.controller];
                let sharing = own.wanted.saturating_sub(own.scheduled).div_ceil(node.nodes.len()).max(1) as i64;
                // A request for hundreds of CPUs has lost its `m`.
                let meant = (resource == CPU && requested >= MOST_CPU).then_some(requested / 1000);
                let amounts = meant
                    .into_iter()
                    .chain([free / sharing, free / (2 * sharing)])
                    .filter(|it| *it >= least && *it < requested);
                amounts
                    .map(|amount| Edit::Template(TemplateEdit::Request { resource, amount, of: requested }))
                    .collect()
            }
            Cause::HostPort { port, .. } if is_daemon => template(TemplateEdit::MoveHostPort(port.number)),
            Cause::Volume { fault: VolumeFault::Elsewhere(_), .. } => Vec::from_iter(
                subject.workload.filter(|it| it.claims_of("").next().is_some()).map(|_| Edit::RenewClaims),
            ),
            &Cause::NoTopologyLabel { key, is_for_spread } => {
                let relax = if is_for_spread {
                    TemplateEdit::RelaxSpread(key)
                } else {
                    TemplateEdit::RelaxAffinity { key, is_anti: false }
                };
                [vec![Edit::Label { nodes: nodes(), key, value: None }], template(relax)].concat()
            }
            &Cause::PodAffinity { key } => {
                let has_no_partner = finding.nodes.iter().all(|it| it.is_node_pool || it.causes.contains(cause));
                let relax = Edit::Template(TemplateEdit::RelaxAffinity { key, is_anti: false });
                node.nodes
                    .set
                    .first()
                    .filter(|_| has_no_partner)
                    .map(Edit::StartPartner)
                    .into_iter()
                    .chain([relax])
                    .collect()
            }
            &Cause::PodAntiAffinity { key, .. }
                if spec.neighbours.terms_of(Relation::AntiAffinity).any(|it| it.topology_key == key) =>
            {
                template(TemplateEdit::RelaxAffinity { key, is_anti: true })
            }
            &Cause::MaxSkew { key } => {
                let counts_tainted = spec
                    .neighbours
                    .spreads
                    .iter()
                    .any(|it| it.topology_key == key && it.node_taints_policy != Some(NodePolicy::Honor));
                let honor = counts_tainted.then_some(TemplateEdit::HonorTaints(key));
                honor.into_iter().chain([TemplateEdit::RelaxSpread(key)]).map(Edit::Template).collect()
            }
            _ => Vec::from_iter(finding.step_for(cause, Some(node)).map(|_| Edit::Provide(cause.clone()))),
        };
        let lacks_room = matches!(cause, Cause::TooLittle { allocatable: None, .. } | Cause::NoPodSlot { .. });
        options.extend((is_daemon && lacks_room).then_some(Edit::Template(TemplateEdit::RaisePriority)));
        options.extend(self.against_other_pod(subject, node, cause));
        options
    }

    fn for_selector(&self, subject: &Subject<'s>, node: &Candidate, cause: &Cause) -> Vec<Edit> {
        let (what, is_daemon) = (Obstacle::of(cause), subject.kind == ControllerKind::DaemonSet);
        let injector = subject.finding.situations.iter().find_map(|it| match it {
            Situation::Injected { what: own, by } if own.ends_with(&format!(" {}", what.detail)) => Some(by.clone()),
            _ => None,
        });
        let (label, drop) = match cause {
            Cause::NodeSelector { label, .. } => {
                let (key, value) =
                    label.split_once('=').map(|(key, value)| (key.into(), value.into())).unwrap_or_default();
                let drop = match injector.clone() {
                    Some(_) if is_daemon && !node.nodes.index.with_label(key, [value]).is_empty() => {
                        Edit::Template(TemplateEdit::AddSelector(key, value))
                    }
                    Some(by) => Edit::Withdraw { key: Some(key), by },
                    None => Edit::Template(TemplateEdit::DropSelector(key)),
                };
                (Some((key, value)), drop)
            }
            _ => {
                let wanted = subject
                    .spec
                    .placement
                    .requirement(&what.detail)
                    .filter(|it| matches!(it.operator, Operator::In | Operator::Exists));
                let own = Edit::Template(TemplateEdit::DropRequirement(what.detail.clone()));
                let drop = injector.clone().map_or(own, |by| Edit::Withdraw { key: None, by });
                (wanted.map(|it| (it.key, it.values.first().copied().unwrap_or("true".into()))), drop)
            }
        };
        // A RuntimeClass selects the nodes that have its runtime.
        if matches!(injector, Some(Injector::RuntimeClass(_))) {
            return Vec::from_iter(Some(drop).filter(|it| matches!(it, Edit::Template(_))));
        }
        let label =
            label.filter(|(key, _)| !is_a_fact(key) && !key.starts_with("metadata.")).and_then(|(key, value)| {
                let unlabelled = node.nodes.index.filter(&node.nodes.set, |it| it.labels.get(key).is_none());
                (!unlabelled.is_empty()).then(|| Edit::Label {
                    nodes: unlabelled.iter().collect(),
                    key,
                    value: Some(value),
                })
            });
        // An image runs only on the platform that it was built for.
        let is_platform = ["kubernetes.io/os", "kubernetes.io/arch"].iter().any(|key| what.detail.contains(key));
        label.into_iter().chain(Some(drop).filter(|_| !is_platform || injector.is_some())).collect()
    }

    /// A Pod that is in the way can go if it is one of too many replicas, or if nothing would create it again.
    fn against_other_pod(&self, subject: &Subject<'s>, node: &Candidate, cause: &Cause) -> Option<Edit> {
        let (simulator, identity) =
            (&self.simulator, cause.other_pod().filter(|_| !matches!(cause, Cause::Nominated { .. }))?);
        let own = &simulator.controllers()[subject.controller];
        if own.pods.iter().any(|pod| simulator.state[*pod].object.identity == *identity) {
            let can_scale = matches!(subject.kind, ControllerKind::Deployment | ControllerKind::StatefulSet)
                && subject.workload.is_some();
            return (can_scale && (1..own.wanted).contains(&own.scheduled)).then_some(Edit::ScaleDown(own.scheduled));
        }
        let other =
            simulator.state.snapshot.get(identity).filter(|it| it.controller.is_none() && !it.is_mirror_pod())?;
        let id = simulator.state.find(node.nodes.index.id_of(other.node_name()?)?, identity)?;
        Some(Edit::StopOther(id))
    }
}
