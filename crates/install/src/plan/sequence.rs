//! The order of a plan's steps. After any one of them, the cluster is safe, and a second run can go on from there.

use anyhow::{Context, Result};
use policy_core::{Arena, Settings};
use policy_engines::{Engine, checksum};
use serde_json::Value;

use super::gates::{GateChanges, interim_record};
use super::{Half, Step};
use crate::cluster::{annotation, is_same_object, items, text};
use crate::installed::Installed;
use crate::installed::journal::{HOLDER, UNFINISHED};
use crate::installed::kinds::{CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, Purpose};
use crate::installed::trust::{CLAIM, TOKEN, claim_by_token};
use crate::{Facts, Loaded, Target};

/// The objects of a helper, in the order in which they are written. They are deleted in the opposite order.
///
/// The ClusterRole says that the Namespace is ours, and the binding says where the rest is. So each comes before what
/// it vouches for, and no binding outlives its Namespace.
const HELPER_KINDS: [&str; 8] = [
    "ClusterRole",
    "Namespace",
    "ClusterRoleBinding",
    "ServiceAccount",
    "ConfigMap",
    "PodDisruptionBudget",
    "CronJob",
    "Deployment",
];

fn helper_rank(object: &Value) -> usize {
    HELPER_KINDS.iter().position(|kind| object["kind"] == *kind).unwrap_or_default()
}

/// Guards go first, since they may refuse Pods once their rules are gone.
fn deletion_order(object: &Value) -> impl Ord + use<> {
    let kind = text(&object["kind"]);
    let name = text(&object["metadata"]["name"]).to_owned();
    (Purpose::of(object), std::cmp::Reverse(helper_rank(object)), !kind.ends_with("Binding"), name, kind.to_owned())
}

/// The object that gets the lock. Two runs that read the same installation choose the same one.
pub fn anchor(installed: &Installed) -> Option<&Value> {
    let is_marked = |object: &Value| [HOLDER, UNFINISHED].iter().any(|key| !annotation(object, key).is_empty());
    installed.trusted().max_by_key(|object| (is_marked(object), deletion_order(object)))
}

pub(super) struct Sequence<'s> {
    facts: &'s Facts,
    /// The installed revisions.
    earlier: &'s [Target],
    gates: &'s GateChanges,
    /// The target's objects.
    wanted: Vec<Value>,
    steps: Vec<Step>,
}

impl<'s> Sequence<'s> {
    pub fn of(facts: &'s Facts, earlier: &'s [Target], gates: &'s GateChanges) -> Result<Vec<Step>> {
        let wanted = facts.target.as_ref().map(Target::objects).transpose()?.unwrap_or_default();
        let mut sequence = Self { facts, earlier, gates, wanted, steps: Vec::new() };
        match &facts.target {
            Some(target) => sequence.apply(target)?,
            None => sequence.uninstall()?,
        }
        Ok(sequence.steps)
    }

    /// The half for Pods goes first: if it does harm, it can be taken back before any node is touched.
    fn apply(&mut self, target: &Target) -> Result<()> {
        let on_other_engines: Vec<_> = self.earlier.iter().filter(|it| it.engine != target.engine).cloned().collect();
        let prove = |steps: &mut Vec<Step>, half, bridged| {
            steps.push(Step::Prove { half, bridged });
            if !on_other_engines.is_empty() {
                steps.push(Step::ProveSuccessor { half, of: on_other_engines.clone() });
            }
        };
        let (bridged, bridges) = self.bridge_of(target)?.unzip();
        self.change_pods(target, &bridges.unwrap_or_default())?;
        prove(&mut self.steps, Half::Pods, bridged.clone());

        self.hand_over_gates()?;
        self.write_all(Purpose::Nodes);
        self.write_helper();
        prove(&mut self.steps, Half::Nodes, None);

        let leftovers = self.leftovers();
        let works = |it: &Value| {
            it["status"]["availableReplicas"].as_u64() > Some(0) || it["status"]["lastSuccessfulTime"].is_string()
        };
        // On Kyverno, the controller is all that holds nodes.
        let takes_over_nodes =
            target.engine == Engine::Kyverno && leftovers.iter().any(|it| Purpose::of(it) == Purpose::Nodes);
        if takes_over_nodes || leftovers.iter().any(works) {
            self.steps
                .extend(self.wanted.iter().find(|it| it["kind"] == "Deployment").cloned().map(Step::AwaitController));
        }
        let has_deleted_policies = leftovers.iter().any(|it| Purpose::of(it) != Purpose::Helper);
        let survivor =
            self.wanted.iter().find(|it| Purpose::of(it) != Purpose::Helper || it["kind"] == CLUSTER_ROLES.1);
        self.delete(leftovers, survivor.cloned());
        if has_deleted_policies {
            self.steps.push(Step::AwaitSilence(self.other_revisions(target).cloned().collect()));
        }
        // What was written as a bridge gets its final form.
        for object in self.wanted.clone() {
            if self.last_written(&object).is_some_and(|written| checksum::of(written) != checksum::of(&object)) {
                self.write(&object);
            }
        }
        if bridged.is_some() {
            self.steps.push(Step::AwaitNarrowGuards(self.other_revisions(target).cloned().collect()));
            self.steps.push(Step::Prove { half: Half::Pods, bridged: None });
        }
        self.lift_former_gates();
        if !self.gates.nodes_no_longer_held.is_empty() {
            self.steps.push(Step::Release(self.gates.nodes_no_longer_held.clone()));
        }
        Ok(())
    }

    fn uninstall(&mut self) -> Result<()> {
        self.hand_over_gates()?;
        let mut objects = self.leftovers();
        let last = objects.pop();
        let (guards, rest): (Vec<_>, Vec<_>) = objects.into_iter().partition(|it| Purpose::of(it) == Purpose::Guard);
        let has_guards = !guards.is_empty();
        self.delete(guards, last.clone());
        if has_guards && rest.iter().chain(&last).any(|it| Purpose::of(it) == Purpose::Pods) {
            self.steps.push(Step::AwaitUptake);
        }
        self.delete(rest, last.clone());
        // The last object has the journal, so it stays until no node needs it.
        self.lift_former_gates();
        self.steps.extend(last.map(Step::Delete));
        self.steps.push(Step::AwaitSilence(self.earlier.to_vec()));
        Ok(())
    }

    fn other_revisions(&self, target: &Target) -> impl Iterator<Item = &'s Target> + use<'s> {
        let revision = target.revision();
        self.earlier.iter().filter(move |it| it.revision() != revision)
    }

    /// The guards of `guarding` as they must be beside the other revisions, with the settings that they then follow.
    fn bridge_of(&self, guarding: &Target) -> Result<Option<(Loaded, Vec<Value>)>> {
        let all = self.earlier.iter().chain(&self.facts.target).filter(|it| it.revision() != guarding.revision());
        // Kubewarden changes a policy's rules and guards in one step.
        let beside = all.filter(|it| it.engine != Engine::Kubewarden || guarding.engine != Engine::Kubewarden);
        let arena = Arena::new();
        let mut others: Vec<_> = beside.map(|it| it.acting_settings(&arena)).collect();
        if others.is_empty()
            && self.wanted.iter().any(|it| Purpose::of(it) == Purpose::Pods && self.stored(it).is_none())
        {
            others.push(Settings::default());
        }
        let bridge = guarding.with(|installation| {
            let bridged = installation.bridged_settings(&others.iter().collect::<Vec<_>>())?;
            Some((Loaded { settings: bridged.to_value(), ..Loaded::default() }, installation.bridging_guards(&bridged)))
        });
        // Invalid settings would keep the whole policy server from starting.
        if let Some((bridged, _)) = bridge.as_ref().filter(|_| guarding.engine == Engine::Kubewarden) {
            bridged.read(&arena).context("change the settings with one apply, and the engine with another")?;
        }
        Ok(bridge)
    }

    /// Every guard is made safe beside the old rules and the new ones before any rule changes.
    fn change_pods(&mut self, target: &Target, bridges: &[Value]) -> Result<()> {
        let first = self.steps.len();
        let write = |sequence: &mut Self, purpose| {
            for object in sequence.wanted_for(purpose) {
                sequence.write(bridges.iter().find(|bridge| is_same_object(bridge, &object)).unwrap_or(&object));
            }
        };
        write(self, Purpose::Guard);
        let (arena, leftovers) = (Arena::new(), self.leftovers());
        let guarding = self.other_revisions(target).filter(|it| it.acting_settings(&arena).pods.has_denying_guard());
        let guarding: Vec<_> = guarding.cloned().collect();
        for earlier in &guarding {
            for bridge in self.bridge_of(earlier)?.map(|(_, bridges)| bridges).unwrap_or_default() {
                if leftovers.iter().any(|it| is_same_object(it, &bridge)) {
                    self.write(&bridge);
                }
            }
        }
        if !guarding.is_empty() && self.steps[first..].iter().any(|step| matches!(step, Step::Replace(_))) {
            self.steps.push(Step::AwaitGuards(guarding));
        }
        write(self, Purpose::Pods);
        Ok(())
    }

    /// Retires or widens gates where they run now, and brings their nodes in line.
    fn hand_over_gates(&mut self) -> Result<()> {
        let Some(installed) = self.facts.installed() else { return Ok(()) };
        let role = installed.trusted().find(|it| it["kind"] == CLUSTER_ROLES.1).and_then(|it| installed.record_of(it));
        for record in &installed.records {
            // The controller's own objects may be of an interim revision, which only they record.
            let is_of_record =
                |it: &Value| installed.record_of(it).or(role).is_some_and(|own| own.revision == record.revision);
            let holds_nodes = |it: &&Value| {
                Purpose::of(it) == Purpose::Nodes || it["kind"] == "ConfigMap" || it["kind"] == "Deployment"
            };
            let Some(interim) = interim_record(record, self.facts.target.as_ref())? else { continue };
            let interim = self.facts.inventory.as_recorded(&installed.name, &interim)?;
            let objects =
                interim.objects().context("the gates cannot be changed in one step: drop them first, with --prune")?;
            let first = self.steps.len();
            for object in objects.iter().filter(holds_nodes) {
                if self.stored(object).is_some_and(is_of_record) {
                    self.write(object);
                }
            }
            // A policy that has lost its binding would be waited for in vain.
            if self.steps.len() > first && objects.iter().filter(holds_nodes).all(|it| self.stored(it).is_some()) {
                self.steps.push(Step::AwaitInterimGates(interim.into()));
            }
        }
        if !self.gates.dropped.is_empty() {
            self.steps.push(Step::Lift(self.gates.dropped.clone()));
        }
        if !self.gates.changed.is_empty() {
            self.steps.push(Step::KeepHeld(self.gates.changed.iter().cloned().collect()));
        }
        Ok(())
    }

    fn lift_former_gates(&mut self) {
        if !self.gates.former.is_empty() {
            self.steps.push(Step::Lift(self.gates.former.clone()));
        }
    }

    fn write_helper(&mut self) {
        let mut objects = self.wanted_for(Purpose::Helper);
        objects.sort_by_key(helper_rank);
        let [role, namespace] =
            [CLUSTER_ROLES.1, "Namespace"].map(|kind| objects.iter().find(|it| it["kind"] == kind).cloned());
        let uid = namespace.as_ref().and_then(|it| self.stored(it)).map(|stored| text(&stored["metadata"]["uid"]));
        let claim = uid.map_or_else(|| claim_by_token(&self.facts.token), str::to_owned);
        let is_claimed = role.as_ref().and_then(|it| self.stored(it)).is_some_and(|it| annotation(it, CLAIM) == claim);
        for mut object in objects {
            match text(&object["kind"]) {
                "ClusterRole" if namespace.is_some() && !is_claimed => {
                    object["metadata"]["annotations"][CLAIM] = claim.as_str().into();
                }
                "Namespace" if uid.is_none() => {
                    object["metadata"]["annotations"][TOKEN] = self.facts.token.as_str().into()
                }
                _ => self.keep_subjects(&mut object),
            }
            self.write(&object);
            if let Some(role) = role.clone().filter(|_| object["kind"] == "Namespace" && uid.is_none()) {
                self.steps.push(Step::ClaimNamespace { role, namespace: object });
            }
        }
    }

    /// A controller that moves to another namespace keeps its rights in the old one until it is deleted there.
    fn keep_subjects(&self, binding: &mut Value) {
        let Some(stored) = self.stored(binding).filter(|it| it["kind"] == CLUSTER_ROLE_BINDINGS.1) else { return };
        let leftovers = self.leftovers();
        let is_moving = |subject: &&Value| {
            let is_it = |it: &Value| ["namespace", "name"].iter().all(|key| it["metadata"][key] == subject[key]);
            leftovers.iter().any(|it| it["kind"] == subject["kind"] && is_it(it))
        };
        let moving = items(&stored["subjects"]).iter().filter(is_moving);
        binding["subjects"] = items(&binding["subjects"]).iter().chain(moving).cloned().collect();
        checksum::stamp(binding);
    }

    fn stored(&self, object: &Value) -> Option<&'s Value> {
        self.facts.installed()?.stored(object)
    }

    fn last_written(&self, object: &Value) -> Option<&Value> {
        self.steps.iter().rev().find_map(|step| match step {
            Step::Create(written) | Step::Replace(written) if is_same_object(written, object) => Some(written),
            _ => None,
        })
    }

    fn wanted_for(&self, purpose: Purpose) -> Vec<Value> {
        self.wanted.iter().filter(|it| Purpose::of(it) == purpose).cloned().collect()
    }

    fn write_all(&mut self, purpose: Purpose) {
        self.wanted_for(purpose).iter().for_each(|object| self.write(object));
    }

    fn write(&mut self, object: &Value) {
        match (self.last_written(object), self.stored(object)) {
            (None, None) => self.steps.push(Step::Create(object.clone())),
            (None, Some(_)) if self.facts.unchanged.contains(object) => {}
            _ => self.steps.push(Step::Replace(object.clone())),
        }
    }

    /// The stored objects that the target lacks, in the order in which to delete them.
    fn leftovers(&self) -> Vec<Value> {
        let stored = self.facts.installed().into_iter().flat_map(|it| &it.objects);
        let mut leftovers: Vec<_> =
            stored.filter(|it| !self.wanted.iter().any(|own| is_same_object(own, it))).cloned().collect();
        leftovers.sort_by_key(deletion_order);
        leftovers
    }

    /// `survivor` gets the lock, if one of `objects` has it.
    fn delete(&mut self, objects: Vec<Value>, survivor: Option<Value>) {
        let anchor = self.facts.installed().and_then(anchor);
        if objects.iter().any(|object| Some(object) == anchor) {
            self.steps.extend(survivor.map(Step::MoveLock));
        }
        self.steps.extend(objects.into_iter().map(Step::Delete));
    }
}
