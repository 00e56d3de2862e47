//! Which nodes a fix opens, and which of their taints it may tolerate.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use policy_core::model::{Effect, Taint};

use super::{Alternative, Fixer, NoFix, some_of};
use crate::scheduler::{Node, Placement};
use crate::taints::{CLOUD_PROVIDER, is_temporary_taint};
use crate::{Candidate, Cause, Finding, NodeTaint, Situation};

/// The prefixes of taints that are tolerated only on nodes that the user names.
const PROTECTIVE: [&str; 6] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/controlplane",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/etcd",
    "virtual-kubelet.io/provider",
    CLOUD_PROVIDER,
];

#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Tolerable {
    Yes,
    IfNamed,
    /// Other chosen nodes of the pool lack the taint, so the user must select only nodes that have it.
    IfNamedAlone,
    /// The taint will be removed, so it is still useful to tolerate the node's other taints.
    Temporary,
    Never,
}

#[derive(Default)]
pub struct Choice<'f> {
    pub nodes: Vec<String>,
    pub tolerations: BTreeSet<String>,
    pub require_nodes: Option<String>,
    pub notes: Vec<String>,
    /// What the rule must tolerate, each with a node that has it.
    to_tolerate: BTreeMap<&'f NodeTaint, &'f str>,
    to_avoid: Vec<&'f Node>,
}

impl<'f> Choice<'f> {
    /// `current` is the workload's placement under the current settings. The choice is empty if those settings already
    /// fix the finding.
    pub fn make(fixer: &'f Fixer<'f>, finding: &'f Finding<'_>, current: &Placement) -> Result<Self, NoFix> {
        if finding.situations.iter().any(|it| matches!(it, Situation::OldTemplate { .. })) {
            return Err(NoFix::NotByToleration);
        }
        if let Some(gap) = fixer.snapshot.why_incomplete("Node").filter(|_| finding.nodes.is_empty()) {
            return Err(NoFix::NodesUnknown { gap });
        }
        let (chooser, mut choice) = (Chooser::new(fixer, finding), Self::default());
        let tolerating = chooser.choose(current, &mut choice).or_else(|no_fix| match no_fix {
            NoFix::NotByToleration | NoFix::NothingSelected | NoFix::ProtectedNodes(_) => {
                chooser.for_pool_at_zero(&mut choice).unwrap_or(Err(no_fix))
            }
            _ => Err(no_fix),
        });
        if !choice.keep_off_virtual_nodes(finding, current) {
            tolerating?;
        }
        choice.to_tolerate.retain(|taint, _| is_stopped(current, taint));
        choice.tolerations = choice.to_tolerate.keys().map(|taint| chooser.toleration_for(taint)).collect();
        Ok(choice)
    }

    /// Returns whether the finding is about virtual nodes.
    fn keep_off_virtual_nodes(&mut self, finding: &'f Finding<'_>, current: &Placement) -> bool {
        let mut situations = finding.situations.iter();
        let Some(Situation::OnVirtualNodes { nodes, requirements }) =
            situations.find(|it| matches!(it, Situation::OnVirtualNodes { .. }))
        else {
            return false;
        };
        let names: HashSet<_> = nodes.iter().collect();
        let landed = finding.all_nodes.iter().filter(|node| names.contains(&node.name));
        self.to_avoid = landed.filter(|node| current.selects(node)).map(AsRef::as_ref).collect();
        self.require_nodes = (!self.to_avoid.is_empty()).then(|| requirements.join(","));
        true
    }

    pub fn is_empty(&self) -> bool {
        self.tolerations.is_empty() && self.require_nodes.is_none()
    }

    /// Checks that the rule works. `fixed` is the workload's placement under the new settings.
    pub fn prove(&self, fixed: &Placement) -> Result<(), NoFix> {
        if let Some((_, node)) = self.to_tolerate.iter().find(|(taint, _)| is_stopped(fixed, taint)) {
            return Err(NoFix::EarlierRule { node: (*node).to_owned() });
        }
        let is_reached = self.to_avoid.iter().any(|node| fixed.selects(node));
        if is_reached { Err(NoFix::NotByToleration) } else { Ok(()) }
    }
}

/// A taint whose effect is not known counts as NoSchedule.
fn is_stopped(placement: &Placement, taint: &NodeTaint) -> bool {
    let taint = taint.as_taint();
    placement.is_stopped_by(&Taint { effect: taint.effect.or(Some(Effect::NoSchedule)), ..taint })
}

fn taints(candidate: &Candidate) -> impl Iterator<Item = &NodeTaint> {
    candidate.causes.iter().filter_map(Cause::taint)
}

struct Chooser<'f, 's> {
    fixer: &'f Fixer<'f>,
    finding: &'f Finding<'s>,
    /// By pool, the taints that all its named nodes have.
    shared_in_pool: HashMap<String, Vec<&'f NodeTaint>>,
}

impl<'f, 's> Chooser<'f, 's> {
    fn new(fixer: &'f Fixer<'f>, finding: &'f Finding<'s>) -> Self {
        let mut chooser = Self { fixer, finding, shared_in_pool: HashMap::new() };
        for node in finding.all_nodes.iter() {
            if let Some(pool) = node.pool().filter(|_| chooser.is_named(node)) {
                let shared = chooser.shared_in_pool.entry(pool).or_insert_with(|| node.taints.iter().collect());
                shared.retain(|taint| node.taints.contains(taint));
            }
        }
        chooser
    }

    fn is_named(&self, node: &Node) -> bool {
        self.fixer.to.is_none_or(|to| to.first_unmet(|key| node.label(key)).is_none())
    }

    fn tolerable(&self, taint: &NodeTaint, on: Option<&Candidate>) -> Tolerable {
        let settings = self.fixer.all_settings;
        let names = |it: &Taint<'_>| it.key == taint.key && (taint.effect.is_empty() || it.names(&taint.as_taint()));
        let mut reserved = settings.iter().flat_map(|it| &it.pods.reserved_taints).map(|it| it.taint);
        let shared = || on.filter(|it| !it.is_node_pool).and_then(|it| self.shared_in_pool.get(&it.pool()?));
        if reserved.any(|it| names(&it) && it.value.is_none_or(|value| value == taint.value)) {
            Tolerable::Never
        } else if on.map_or_else(|| is_temporary_taint(&taint.key), |it| it.node.is_temporary(taint))
            || settings.iter().flat_map(|it| &it.nodes.gates).flat_map(|it| &it.taints).any(names)
        {
            Tolerable::Temporary
        } else if shared().is_some_and(|shared| !shared.contains(&taint)) {
            Tolerable::IfNamedAlone
        } else if PROTECTIVE.iter().any(|prefix| taint.key.starts_with(prefix)) {
            Tolerable::IfNamed
        } else {
            Tolerable::Yes
        }
    }

    /// The nodes that `--to` names, and that no unknown gate holds.
    fn named(&self) -> Result<Vec<&'f Candidate>, NoFix> {
        let (all, unknown_gate) =
            (&self.finding.nodes, |it: &'f Candidate| it.node.unknown_gate(self.fixer.all_settings));
        let named: Vec<_> = all.iter().filter(|it| self.is_named(&it.node) && unknown_gate(it).is_none()).collect();
        let held = all
            .iter()
            .find_map(|it| Some(NoFix::UnknownGate { gate: unknown_gate(it)?.clone(), node: it.name().to_owned() }));
        match held.or(self.fixer.to.map(|_| NoFix::NothingSelected)) {
            Some(no_fix) if named.is_empty() => Err(no_fix),
            _ => Ok(named),
        }
    }

    fn choose(&self, current: &Placement, choice: &mut Choice<'f>) -> Result<(), NoFix> {
        let (named, is_daemon) = (self.named()?, self.finding.is_of_daemon_set());
        if let Some(open) = named.iter().find(|it| it.causes.is_empty() && !is_daemon) {
            return Err(NoFix::AlreadyFits { node: open.name().to_owned() });
        }
        let is_opened = |it: &&&Candidate| {
            taints(it).count() == it.causes.len().max(1) && !taints(it).any(|taint| is_stopped(current, taint))
        };
        let opened: Vec<_> = named.iter().filter(is_opened).map(|it| it.name().to_owned()).collect();
        if !opened.is_empty() && (!is_daemon || opened.len() == named.len()) {
            choice.nodes = opened;
            return Ok(());
        }

        // The least tolerable taint of a node, or `None` if tolerations cannot help. A DaemonSet belongs on a node even
        // while the node is full.
        let level = |node: &Candidate| {
            let lasting = taints(node)
                .map(|it| self.tolerable(it, Some(node)))
                .filter(|it| !is_daemon || *it != Tolerable::Temporary);
            let is_in_reach = match is_daemon {
                true => node.is_selected() && !node.causes.contains(&Cause::VirtualNode),
                false => taints(node).count() == node.causes.len(),
            };
            lasting.max().filter(|_| is_in_reach)
        };
        let most = if self.fixer.to.is_some() { Tolerable::IfNamed } else { Tolerable::Yes };
        let levels: Vec<_> = named.iter().map(|node| (*node, level(node))).collect();
        let up_to = |most| {
            Vec::from_iter(levels.iter().filter(|(_, it)| it.is_some_and(|it| it <= most)).map(|(node, _)| *node))
        };
        let chosen = up_to(most);
        if chosen.is_empty() {
            let reserved = up_to(Tolerable::Never)
                .into_iter()
                .flat_map(taints)
                .find(|it| self.tolerable(it, None) == Tolerable::Never);
            return Err(match (up_to(Tolerable::IfNamed), up_to(Tolerable::IfNamedAlone)) {
                (protected, _) if !protected.is_empty() => NoFix::ProtectedNodes(alternatives(&protected, true)),
                (_, odd) if !odd.is_empty() => NoFix::PartOfPool(alternatives(&odd, false)),
                _ => reserved.cloned().map_or(NoFix::NotByToleration, NoFix::Reserved),
            });
        }
        let kinds: HashSet<BTreeSet<_>> = chosen.iter().map(|it| taints(it).collect()).collect();
        if !is_daemon && self.fixer.to.is_none() && kinds.len() > 1 {
            return Err(NoFix::DifferentTaints(alternatives(&chosen, true)));
        }
        for node in chosen {
            choice.nodes.push(node.name().to_owned());
            choice
                .to_tolerate
                .extend(taints(node).filter(|it| self.tolerable(it, Some(node)) <= most).map(|it| (it, node.name())));
        }
        let mut left = BTreeMap::<_, Vec<_>>::new();
        for node in named.iter().filter(|_| is_daemon) {
            let stays = |it: &&Cause| {
                **it != Cause::VirtualNode && it.taint().is_none_or(|taint| !choice.to_tolerate.contains_key(taint))
            };
            node.causes.iter().filter(stays).for_each(|cause| left.entry(cause).or_default().push(node.name()));
        }
        choice.notes.extend(
            left.iter().map(|(cause, nodes)| format!("{cause} still keeps the DaemonSet off {}", some_of(nodes))),
        );
        Ok(())
    }

    /// `None` where the autoscaler names no taint that could be tolerated.
    fn for_pool_at_zero(&self, choice: &mut Choice<'f>) -> Option<Result<(), NoFix>> {
        let taints = self.finding.situations.iter().find_map(|it| match it {
            Situation::Autoscaler { taints, .. } => Some(taints),
            _ => None,
        })?;
        taints.iter().find(|it| self.tolerable(it, None) == Tolerable::Yes)?;
        let [taint] = taints.as_slice() else { return Some(Err(NoFix::UnknownPools(taints.clone()))) };
        choice.to_tolerate.insert(taint, "a new node");
        choice.notes.push(format!(
            "the taint {taint} is from the autoscaler's Event. The pool has no node to check, so there may be \
             other obstacles"
        ));
        Some(Ok(()))
    }

    /// `key:Effect` tolerates every value. So if other taints have this key with a value, a taint without a value gets
    /// `key=:Effect`.
    fn toleration_for(&self, taint: &NodeTaint) -> String {
        let reserved = self.fixer.all_settings.iter().flat_map(|it| &it.pods.reserved_taints).map(|it| it.taint);
        let mut others = reserved.chain(self.finding.all_nodes.iter().flat_map(|node| node.taints()));
        let (has_values, taint) =
            (others.any(|other| other.key == taint.key && other.value.is_some()), taint.as_taint());
        Taint { value: taint.value.or(has_values.then_some("")), ..taint }.to_string()
    }
}

/// Returns one alternative for each pool and set of taints. A node without a pool is selected by its role, or else by
/// its host name.
fn alternatives(nodes: &[&Candidate], by_pool: bool) -> Vec<Alternative> {
    let mut groups = BTreeMap::<_, Vec<&Candidate>>::new();
    for node in nodes {
        groups.entry((node.pool(), Vec::from_iter(taints(node).cloned()))).or_default().push(node);
    }
    let alternative = |((pool, taints), nodes): ((Option<String>, _), Vec<&Candidate>)| {
        let first = &nodes[0].node;
        let role = first.labels.keys().find(|key| key.starts_with("node-role.kubernetes.io/")).cloned();
        let host =
            || format!("kubernetes.io/hostname={}", first.label("kubernetes.io/hostname").unwrap_or(&first.name));
        let selector = pool.or(role).filter(|_| by_pool).unwrap_or_else(host);
        Alternative { selector, nodes: nodes.iter().map(|it| it.name().to_owned()).collect(), taints }
    };
    groups.into_iter().map(alternative).collect()
}
