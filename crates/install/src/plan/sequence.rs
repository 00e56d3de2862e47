//! Orders the steps of a plan. After any step the cluster is safe, and a second run can continue from there.

use anyhow::{Context, Result};

use policy_core::{Arena, Settings};
use policy_engines::{Engine, checksum};
use serde_json::json;

use super::gates::{GateChanges, interim_record};
use super::{ControllerRole, Section, Step};
use crate::installed::Installed;
use crate::installed::journal::{HOLDER, UNFINISHED};
use crate::installed::kinds::Purpose;
use crate::installed::trust::{CLAIM, TOKEN, claim_by_token};
use crate::resource::{Content, Resource, RoleSubject};
use crate::{Facts, Loaded, Target};

/// The objects of a helper, in the order in which they are written. They are deleted in the opposite order.
///
/// The ClusterRole records that the Namespace is ours, and the binding records which namespace has the other objects.
/// So both come before the objects that they identify, and no binding outlives its Namespace.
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

fn helper_rank(object: &Resource) -> usize {
    HELPER_KINDS.iter().position(|kind| object.kind == *kind).unwrap_or_default()
}

/// Guards are deleted first, because they may refuse Pods after the rules are deleted.
fn deletion_order(object: &Resource) -> impl Ord + use<> {
    let (kind, name) = (object.kind.clone(), object.metadata.name.clone());
    (Purpose::of(object), std::cmp::Reverse(helper_rank(object)), !kind.ends_with("Binding"), name, kind)
}

/// Chooses the object that gets the lock. Two runs that read the same installation choose the same object.
pub fn lock_object(installed: &Installed) -> Option<&Resource> {
    let is_marked =
        |object: &Resource| [HOLDER, UNFINISHED].iter().any(|key| !object.metadata.annotation(key).is_empty());
    installed.trusted().max_by_key(|object| (is_marked(object), deletion_order(object)))
}

/// Whether admission alone could leave a node held: it notices no Pod and no passing time, and Kyverno sees no Node.
fn gates_need_controller(target: &Target) -> bool {
    let arena = Arena::new();
    let nodes = target.acting_settings(&arena).nodes;
    let mut gates = nodes.gates.iter().filter(|gate| !gate.retired);
    (target.engine == Engine::Kyverno && !nodes.is_idle())
        || gates.any(|gate| {
            let ready_when = &gate.ready_when;
            let misses_reports = !nodes.wake && ready_when.parts().any(|part| part.node.reads_status());
            gate.timeout.is_some() || ready_when.has_pods() || ready_when.has_max_age() || misses_reports
        })
}

pub(super) struct Sequence<'s> {
    facts: &'s Facts,
    /// The installed revisions.
    earlier: &'s [Target],
    gates: &'s GateChanges,
    /// The target's objects.
    wanted: Vec<Resource>,
    steps: Vec<Step>,
}

impl<'s> Sequence<'s> {
    pub fn of(facts: &'s Facts, earlier: &'s [Target], gates: &'s GateChanges) -> Result<Vec<Step>> {
        let wanted = facts.target.as_ref().map(Target::resources).transpose()?.unwrap_or_default();
        let mut sequence = Self { facts, earlier, gates, wanted, steps: Vec::new() };
        match &facts.target {
            Some(target) => sequence.apply(target)?,
            None => sequence.uninstall()?,
        }
        Ok(sequence.steps)
    }

    /// The settings for Pods come first. If they do harm, they can be rolled back before any node is changed.
    fn apply(&mut self, target: &Target) -> Result<()> {
        let (bridged, bridges) = self.bridge_of(target)?.unzip();
        self.change_pods(target, &bridges.unwrap_or_default())?;
        self.prove(target, Section::Pods, bridged.clone());

        self.hand_over_gates()?;
        let controller = self.wanted.iter().find(|it| it.is_deployment()).cloned();
        let role = self.controller_role(target);
        let mut wait = controller.map(|deployment| Step::AwaitController { deployment, role });
        if wait.is_some() && gates_need_controller(target) {
            self.write_helper()?;
            self.steps.extend(wait.take());
            self.write_all(Purpose::Nodes);
        } else {
            self.write_all(Purpose::Nodes);
            self.write_helper()?;
            // An old replica would keep acting on the old gates. Otherwise the wait comes last, and delays nothing.
            let has_old_replica =
                self.facts.installed().is_some_and(|it| it.objects.iter().any(Resource::has_available_replica));
            self.steps.extend(wait.take_if(|_| has_old_replica || role == ControllerRole::Successor));
        }
        self.prove(target, Section::Nodes, None);

        self.delete_leftovers(target);
        self.replace_interim_objects();
        if bridged.is_some() {
            self.steps.push(Step::AwaitNarrowGuards(self.other_revisions(target).cloned().collect()));
            self.steps.push(Step::Prove { section: Section::Pods, bridged: None });
        }
        self.settle_nodes();
        self.steps.extend(wait);
        Ok(())
    }

    fn prove(&mut self, target: &Target, section: Section, bridged: Option<Loaded>) {
        self.steps.push(Step::Prove { section, bridged });
        let on_other_engines: Vec<_> = self.earlier.iter().filter(|it| it.engine != target.engine).cloned().collect();
        if !on_other_engines.is_empty() {
            self.steps.push(Step::ProveSuccessor { section, of: on_other_engines });
        }
    }

    fn controller_role(&self, target: &Target) -> ControllerRole {
        let leftovers = self.leftovers();
        let is_working_helper = |it: &Resource| match &it.content {
            Content::CronJob(waker) => waker.status.last_successful_time.is_some(),
            _ => it.has_available_replica(),
        };
        // On Kyverno, only the controller holds nodes.
        let takes_over_nodes =
            target.engine == Engine::Kyverno && leftovers.iter().any(|it| Purpose::of(it) == Purpose::Nodes);
        if takes_over_nodes || leftovers.iter().any(is_working_helper) {
            ControllerRole::Successor
        } else if gates_need_controller(target) {
            ControllerRole::OpensGates
        } else {
            ControllerRole::Optional
        }
    }

    /// Deletes the objects that the target lacks.
    fn delete_leftovers(&mut self, target: &Target) {
        let leftovers = self.leftovers();
        let has_deleted_policies = leftovers.iter().any(|it| Purpose::of(it) != Purpose::Helper);
        let survivor = self.wanted.iter().find(|it| Purpose::of(it) != Purpose::Helper || it.is_role());
        self.delete(leftovers, survivor.cloned());
        if has_deleted_policies {
            self.steps.push(Step::AwaitDeletedPolicies(self.other_revisions(target).cloned().collect()));
        }
    }

    /// Gives its final form to each object that an earlier step wrote in a temporary form, such as a widened guard.
    fn replace_interim_objects(&mut self) {
        for object in self.wanted.clone() {
            if self
                .last_written(&object)
                .is_some_and(|written| checksum::of(written.json()) != checksum::of(object.json()))
            {
                self.write(&object);
            }
        }
    }

    fn uninstall(&mut self) -> Result<()> {
        self.hand_over_gates()?;
        let mut objects = self.leftovers();
        let last = objects.pop();
        let (guards, rest): (Vec<_>, Vec<_>) = objects.into_iter().partition(|it| Purpose::of(it) == Purpose::Guard);
        let has_guards = !guards.is_empty();
        self.delete(guards, last.clone());
        if has_guards && rest.iter().chain(&last).any(|it| Purpose::of(it) == Purpose::Pods) {
            self.steps.push(Step::AwaitPolicyReload);
        }
        self.delete(rest, last.clone());
        // The last object has the journal, so it is deleted only after every node is released.
        self.settle_nodes();
        self.steps.extend(last.map(Step::Delete));
        self.steps.push(Step::AwaitDeletedPolicies(self.earlier.to_vec()));
        Ok(())
    }

    fn other_revisions(&self, target: &Target) -> impl Iterator<Item = &'s Target> + use<'s> {
        let revision = target.revision();
        self.earlier.iter().filter(move |it| it.revision() != revision)
    }

    /// Widens the guards of `guarding` to allow what the other revisions add. Returns the settings that the widened
    /// guards follow, and their objects, which are called bridges.
    fn bridge_of(&self, guarding: &Target) -> Result<Option<(Loaded, Vec<Resource>)>> {
        let all = self.earlier.iter().chain(&self.facts.target).filter(|it| it.revision() != guarding.revision());
        // Kubewarden changes a policy's rules and guards in one step.
        let coexisting = all.filter(|it| it.engine != Engine::Kubewarden || guarding.engine != Engine::Kubewarden);
        let arena = Arena::new();
        let mut others: Vec<_> = coexisting.map(|it| it.acting_settings(&arena)).collect();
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
            bridged.read(&arena).context(
                "cannot change the settings and the engine together. Run `apply` once to change the settings, \
                 and again to change the engine",
            )?;
        }
        bridge.map(|(bridged, objects)| Ok((bridged, Resource::all(objects)?))).transpose()
    }

    /// Before any rule changes, every guard is widened to allow what both the old and the new rules add.
    fn change_pods(&mut self, target: &Target, bridges: &[Resource]) -> Result<()> {
        let first = self.steps.len();
        let write = |sequence: &mut Self, purpose| {
            for object in sequence.wanted_for(purpose) {
                sequence.write(bridges.iter().find(|bridge| bridge.is_same_as(&object)).unwrap_or(&object));
            }
        };
        write(self, Purpose::Guard);
        let (arena, leftovers) = (Arena::new(), self.leftovers());
        let guarding = self.other_revisions(target).filter(|it| it.acting_settings(&arena).pods.has_denying_guard());
        let guarding: Vec<_> = guarding.cloned().collect();
        for earlier in &guarding {
            for bridge in self.bridge_of(earlier)?.map(|(_, bridges)| bridges).unwrap_or_default() {
                if leftovers.iter().any(|it| it.is_same_as(&bridge)) {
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

    /// Prepares the held nodes for the change. If no gate will be left, retires the gates on the engine that runs them.
    fn hand_over_gates(&mut self) -> Result<()> {
        let Some(installed) = self.facts.installed() else { return Ok(()) };
        if self.gates.has_unrecorded_holds {
            self.steps.push(Step::RecordHolds(self.gates.former.clone()));
        }
        let role = installed.trusted().find(|it| it.is_role()).and_then(|it| installed.record_of(it));
        for record in &installed.records {
            // The controller's objects may belong to an interim revision that no other object records.
            let is_of_record =
                |it: &Resource| installed.record_of(it).or(role).is_some_and(|own| own.revision == record.revision);
            let holds_nodes = |it: &&Resource| {
                Purpose::of(it) == Purpose::Nodes
                    || matches!(it.content, Content::ConfigMap(_) | Content::Deployment(_))
            };
            let Some(interim) = interim_record(record, self.facts.target.as_ref())? else { continue };
            let interim = self.facts.inventory.as_recorded(&installed.name, &interim)?;
            let objects = interim.resources()?;
            let first = self.steps.len();
            for object in objects.iter().filter(holds_nodes) {
                if self.stored(object).is_some_and(is_of_record) {
                    self.write(object);
                }
            }
            // A policy that has lost its binding never acts, so waiting for it would only time out.
            if self.steps.len() > first && objects.iter().filter(holds_nodes).all(|it| self.stored(it).is_some()) {
                self.steps.push(Step::AwaitInterimGates(interim.into()));
            }
        }
        Ok(())
    }

    fn settle_nodes(&mut self) {
        if self.gates.changes_nodes {
            self.steps.push(Step::SettleNodes(self.gates.former.clone()));
        }
    }

    fn write_helper(&mut self) -> Result<()> {
        let mut objects = self.wanted_for(Purpose::Helper);
        objects.sort_by_key(helper_rank);
        let [role, namespace] = [Resource::is_role, Resource::is_namespace].map(|is| objects.iter().find(|it| is(it)));
        let uid = namespace.and_then(|it| self.stored(it)).map(|stored| stored.metadata.uid.clone());
        let claim = uid.clone().unwrap_or_else(|| claim_by_token(&self.facts.token));
        let is_claimed = role.and_then(|it| self.stored(it)).is_some_and(|it| it.metadata.annotation(CLAIM) == claim);
        for object in &objects {
            match &object.content {
                Content::Role(_) if namespace.is_some() && !is_claimed => self.write(&object.annotated(CLAIM, &claim)?),
                Content::Namespace if uid.is_none() => {
                    let namespace = Box::new(object.annotated(TOKEN, &self.facts.token)?);
                    self.write(&namespace);
                    self.steps.extend(role.cloned().map(|role| Step::ClaimNamespace { role, namespace }));
                }
                Content::Binding(binding) => self.write(&self.with_moving_subjects(object, &binding.subjects)?),
                _ => self.write(object),
            }
        }
        Ok(())
    }

    /// A controller that moves to another namespace keeps its permissions until the old controller is deleted.
    fn with_moving_subjects(&self, binding: &Resource, wanted: &[RoleSubject]) -> Result<Resource> {
        let Some(stored) = self.stored(binding).and_then(Resource::binding) else { return Ok(binding.clone()) };
        let leftovers = self.leftovers();
        let is_moving = |RoleSubject { kind, namespace, name }: &&RoleSubject| {
            leftovers.iter().any(|it| (&it.kind, &it.metadata.namespace, &it.metadata.name) == (kind, namespace, name))
        };
        let subjects: Vec<_> = wanted.iter().chain(stored.subjects.iter().filter(is_moving)).collect();
        let binding = binding.patched(&json!({"subjects": subjects}))?;
        binding.annotated(checksum::CHECKSUM, &checksum::of(binding.json()))
    }

    fn stored(&self, object: &Resource) -> Option<&'s Resource> {
        self.facts.installed()?.stored(object)
    }

    fn last_written(&self, object: &Resource) -> Option<&Resource> {
        self.steps.iter().rev().find_map(|step| match step {
            Step::Create(written) | Step::Replace(written) if written.is_same_as(object) => Some(written),
            _ => None,
        })
    }

    fn wanted_for(&self, purpose: Purpose) -> Vec<Resource> {
        self.wanted.iter().filter(|it| Purpose::of(it) == purpose).cloned().collect()
    }

    fn write_all(&mut self, purpose: Purpose) {
        self.wanted_for(purpose).iter().for_each(|object| self.write(object));
    }

    fn write(&mut self, object: &Resource) {
        match (self.last_written(object), self.stored(object)) {
            (None, None) => self.steps.push(Step::Create(object.clone())),
            (None, Some(_)) if self.facts.dry_run.unchanged.contains(object) => {}
            _ => self.steps.push(Step::Replace(object.clone())),
        }
    }

    /// Returns the stored objects that the target lacks, in the order in which to delete them.
    fn leftovers(&self) -> Vec<Resource> {
        let stored = self.facts.installed().into_iter().flat_map(|it| &it.objects);
        let mut leftovers: Vec<_> =
            stored.filter(|it| !self.wanted.iter().any(|own| own.is_same_as(it))).cloned().collect();
        leftovers.sort_by_key(deletion_order);
        leftovers
    }

    /// If one of `objects` has the lock, the lock first moves to `survivor`.
    fn delete(&mut self, objects: Vec<Resource>, survivor: Option<Resource>) {
        let lock_object = self.facts.installed().and_then(lock_object);
        if objects.iter().any(|object| Some(object) == lock_object) {
            self.steps.extend(survivor.map(Step::MoveLock));
        }
        self.steps.extend(objects.into_iter().map(Step::Delete));
    }
}
