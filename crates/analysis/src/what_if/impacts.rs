//! Gathers the outcomes of all orders into one entry for each effect on each workload.
//!
//! An entry is filled in from the first order that has it. A harm that some order lacks depends on the order.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use foldhash::{HashMap, HashSet};
use policy_cluster::{Name, QualifiedIdentity};
use policy_simulator::{
    Change, ControllerKind, Count, Departure, Fate, Loss, Nodes, Outcome, Plan, Pod, Simulator, Stage, Trigger, When,
};

use super::orders::Order;
use super::{Effect, Impact, PodOnNode, Prediction, WHOLE_DUMP, pending, troubles, workloads};
use crate::obstacle::note_on;
use crate::{NodeGroup, some_of};

struct Entry {
    impact: Impact,
    /// The first and the last order that have the entry, and how many do.
    first_order: usize,
    last_order: usize,
    orders: usize,
    /// For an upgrade: how many of them with each choice of surge nodes.
    by_surge: Vec<usize>,
    /// The Pod whose step shows the harm.
    pod: Option<Name>,
}

pub(super) struct Impacts {
    nodes: Arc<Nodes>,
    entries: Vec<Entry>,
    places: HashMap<(Effect, QualifiedIdentity), usize>,
    tried: usize,
    /// For an upgrade: how many of them with each choice of surge nodes.
    tried_by_surge: Vec<usize>,
    /// The orders that were the first to have some harm, by their number.
    orders: HashMap<usize, Order>,
    /// The workloads with a note on what could not be checked.
    doubted: HashSet<QualifiedIdentity>,
    /// An owner that decides the verdict, with why the snapshot lacks it.
    unknown_owner: Option<(QualifiedIdentity, String)>,
}

impl Impacts {
    pub fn new(plan: &Plan<'_>) -> Self {
        let (entries, places, tried, orders, doubted, unknown_owner) = Default::default();
        Self {
            nodes: plan.before.clone(),
            entries,
            places,
            tried,
            tried_by_surge: vec![0; plan.surge_choices()],
            orders,
            doubted,
            unknown_owner,
        }
    }

    fn entry(&mut self, effect: Effect, workload: QualifiedIdentity, when: When) -> &mut Entry {
        let place = *self.places.entry((effect, workload)).or_insert(self.entries.len());
        if place == self.entries.len() {
            let (pods, replicas, cause, remedy, order, order_in_words, obstacles, disruption_budgets, notes) =
                Default::default();
            let (nodes, depends_on_order, autoscaler_may_help) =
                (NodeGroup::new(&self.nodes, Default::default()), false, false);
            let impact = Impact {
                workload,
                effect,
                pods,
                nodes,
                when,
                replicas,
                new_pods: None,
                lacks_node: false,
                cause,
                remedy,
                depends_on_order,
                order,
                order_in_words,
                obstacles,
                disruption_budgets,
                autoscaler_may_help,
                notes,
            };
            self.entries.push(Entry {
                impact,
                first_order: self.tried,
                last_order: self.tried,
                orders: 1,
                by_surge: Vec::new(),
                pod: None,
            });
        }
        &mut self.entries[place]
    }

    /// For an effect that no order changes. Call this after the last outcome.
    pub fn add(
        &mut self,
        simulator: &Simulator<'_>,
        effect: Effect,
        workload: QualifiedIdentity,
        when: When,
    ) -> &mut Impact {
        let tried = self.tried;
        let entry = self.entry(effect, workload, when);
        if entry.first_order == tried {
            entry.impact.replicas = simulator.replicas(&workload, &Outcome::default());
        }
        (entry.orders, entry.impact.when) = (tried, entry.impact.when.min(when));
        &mut entry.impact
    }

    /// Counts the effect for the current order. Returns its entry if that is still to be filled in.
    pub fn see(&mut self, effect: Effect, workload: QualifiedIdentity, when: When, pod: Name) -> Option<&mut Impact> {
        let order = self.tried;
        let entry = (order == 0 || effect.is_harm()).then(|| self.entry(effect, workload, when))?;
        entry.orders += usize::from(std::mem::replace(&mut entry.last_order, order) != order);
        (entry.first_order == order).then(|| {
            (entry.pod, entry.impact.when) = (entry.pod.or(Some(pod)), entry.impact.when.min(when));
            &mut entry.impact
        })
    }

    pub fn add_outcome(
        &mut self,
        simulator: &Simulator<'_>,
        plan: &Plan<'_>,
        mut outcome: Outcome,
        prediction: &mut Prediction,
    ) {
        let known = self.entries.partition_point(|entry| entry.first_order < self.tried);
        for departure in &outcome.departures {
            self.add_departure(simulator, plan, departure, outcome.waited.contains(&departure.pod));
            let workload = simulator.controllers()[departure.controller].workload;
            prediction
                .may_be_preempted
                .extend(matches!(departure.trigger, Trigger::PreemptedBy(_)).then_some(workload));
            if self.tried == 0 {
                note_side_effects(simulator, plan, departure, prediction);
            }
        }
        for &(controller, pod, when) in &outcome.down {
            let (controller, pod) = (&simulator.controllers()[controller], &simulator.state[pod]);
            // A workload that has no Pod left is worse than down, and is reported as that.
            if simulator.replicas(&controller.workload, &outcome).after > 0
                && let Some(impact) = self.see(Effect::Down, controller.workload, when, pod.name)
            {
                impact.pods.extend(
                    controller
                        .pods
                        .iter()
                        .map(|pod| &simulator.state[*pod])
                        .filter(|it| !it.is_active())
                        .map(|it| it.name),
                );
                troubles::explain_down(impact, plan, controller);
            }
        }
        let new = &mut self.entries[known..];
        new.iter_mut().for_each(|entry| entry.impact.replicas = simulator.replicas(&entry.impact.workload, &outcome));
        let has_new_harm = new.iter().any(|entry| entry.impact.effect.is_harm());
        if !new.is_empty() {
            let new_pods = workloads::new_pods_in(simulator, plan, &outcome);
            new.iter_mut().for_each(|entry| entry.impact.new_pods = new_pods.get(&entry.impact.workload).cloned());
        }
        if let Some((id, _)) = plan.targets.iter().find(|(_, target)| target.count == Count::Most) {
            prediction.max_replicas = Some(simulator.replicas(&simulator.controllers()[*id].workload, &outcome).wanted);
        }
        for (id, target) in plan.targets.iter().filter(|_| self.tried == 0) {
            let workload = simulator.controllers()[*id].workload;
            let replicas = simulator.replicas(&workload, &outcome);
            let has_ended = if target.rolls {
                !outcome.stalled.contains(id)
            } else {
                replicas.before < simulator.controllers()[*id].wanted
            };
            prediction.rolled_out.extend((has_ended && replicas.after >= replicas.wanted).then_some(workload));
        }
        self.count_by_surge(plan, &outcome, prediction);
        if has_new_harm {
            self.orders.insert(self.tried, Order::new(simulator, plan, std::mem::take(&mut outcome.steps)));
        }
        self.tried += 1;
    }

    fn count_by_surge(&mut self, plan: &Plan<'_>, outcome: &Outcome, prediction: &mut Prediction) {
        let Some(upgrade) = &mut prediction.upgrade else { return };
        let (surge, stopped_at) =
            (&mut upgrade.surges[outcome.surge], outcome.stopped_at.map(|node| plan.before[node].name));
        (surge.stops_at, upgrade.stops_at) = (surge.stops_at.or(stopped_at), upgrade.stops_at.or(stopped_at));
        self.tried_by_surge[outcome.surge] += 1;
        for entry in self.entries.iter_mut().filter(|it| it.last_order == self.tried && it.impact.effect.is_harm()) {
            entry.by_surge.resize(self.tried_by_surge.len(), 0);
            entry.by_surge[outcome.surge] += 1;
            surge.breaks = true;
        }
    }

    fn add_departure(&mut self, simulator: &Simulator<'_>, plan: &Plan<'_>, departure: &Departure, has_waited: bool) {
        let (state, controller) = (&simulator.state, &simulator.controllers()[departure.controller]);
        let (first, last, workload) = (&state[departure.pod], &state[departure.last], controller.workload);
        if let Some(block) = &departure.block
            && let Some(impact) = self.see(Effect::BlocksDrain, workload, When::NOW, first.name)
        {
            impact.pods.push(first.name);
            troubles::explain_block(impact, state, first, block);
        }
        let is_for_settings = matches!(plan.change, Change::Update { earlier_policy: Some(_), .. });
        let effect = match (&departure.fate, departure.trigger) {
            // The settings may give such a Pod a toleration, which the simulation does not.
            (_, Trigger::Unscheduled) if is_for_settings => return,
            (Fate::Stays, _) => return,
            (_, Trigger::OneTooMany) | (Fate::Scheduled(_), Trigger::Created) => Effect::Fits,
            (Fate::Scheduled(_), Trigger::Rollout { .. }) if !plan.targets.is_empty() => Effect::Fits,
            (Fate::Scheduled(_), _) if departure.block.is_some() => return,
            (Fate::Scheduled(_), Trigger::Unscheduled) => Effect::GainsNodes,
            (Fate::Scheduled(_), _) => Effect::Moves,
            (Fate::Pending | Fate::DiskHeld { .. }, _) => Effect::Pending,
            // A live cluster that lacks the Job has just deleted it.
            (Fate::Lost(Loss::UnknownJob), _)
                if state.snapshot.is_live() && state.snapshot.why_incomplete("Job").is_none() =>
            {
                return;
            }
            (Fate::Lost(_) | Fate::Refused(policy_simulator::Refusal::Guard(_)), _) => Effect::Lost,
            (Fate::Refused(_), _) => Effect::Refused,
            (Fate::Stuck(_), _) => Effect::Stuck,
        };
        let decides = match controller.kind {
            _ if controller.object.is_some() || !last.is_new && last.is_active() => false,
            ControllerKind::Job => true,
            // An ordered StatefulSet would wait for its Pod that is not Ready.
            ControllerKind::StatefulSet => controller.pods.iter().any(|pod| state[*pod].stage == Stage::Unready),
            _ => false,
        };
        let gap = decides.then(|| state.snapshot.why_incomplete(&controller.identity.identity.kind)).flatten();
        self.unknown_owner = self.unknown_owner.take().or(gap.map(|gap| (controller.identity, gap)));

        let Some(impact) = self.see(effect, workload, departure.when, last.name) else { return };
        impact.pods.extend((!first.is_new).then_some(first.name));
        if matches!((&plan.change, effect), (Change::Lose(_), Effect::Stuck)) && impact.cause.is_none() {
            pending::note_dead_end(impact, simulator, plan, first);
        }
        troubles::explain_departure(impact, simulator, departure);
        if let Fate::Scheduled(node) = departure.fate {
            impact.nodes.set.insert(node);
            if has_waited && effect == Effect::Moves {
                impact.note("A Pod of the workload is Pending for as long as a node is reimaged.");
            }
        }
        impact.lacks_node |= effect == Effect::Pending
            && departure.fate == Fate::Pending
            && last.spec.mounts.devices.is_empty()
            && last.target.is_none();
        let is_unexplained = departure.fate == Fate::Pending && impact.cause.is_none();
        let mounts = &last.spec.mounts;
        let may_be_in_doubt = !mounts.claims.is_empty()
            || !mounts.ephemeral.is_empty()
            || !mounts.devices.is_empty()
            || last.spec.scheduling.scheduler.is_some();
        let doubts = if is_unexplained {
            pending::explain(impact, simulator, plan, last)
        } else if may_be_in_doubt && !effect.is_harm() {
            state.doubts(last)
        } else {
            Vec::new()
        };
        doubts.iter().for_each(|doubt| impact.note(note_on(doubt)));
        let relies_on_webhook = effect == Effect::Moves && pending::note_assumptions(impact, simulator, plan, last);
        self.doubted.extend((relies_on_webhook || !doubts.is_empty()).then_some(workload));
    }

    pub fn ensure_owners_known(&self) -> Result<()> {
        match &self.unknown_owner {
            Some((owner, gap)) => bail!(
                "{owner} decides whether its Pod is replaced, and is not known, because {gap}. To dump all that \
                 is needed: {WHOLE_DUMP}"
            ),
            None => Ok(()),
        }
    }

    pub fn finish(mut self, prediction: &mut Prediction) {
        let (mut numbers, mut in_doubt) = (Vec::new(), HashSet::default());
        for Entry { impact, first_order, pod, by_surge, .. } in
            self.entries.iter_mut().filter(|it| it.impact.effect.is_harm() && it.orders < self.tried)
        {
            let place = numbers.iter().position(|number| number == first_order).unwrap_or(numbers.len());
            numbers.extend((place == numbers.len()).then_some(*first_order));
            (impact.depends_on_order, impact.order) = (true, Some(place));
            impact.order_in_words = pod.map(|pod| self.orders[first_order].in_words(impact, pod));
            // The zone decides a harm that every order has with one choice, and none with another.
            let always =
                (0..by_surge.len()).filter(|at| by_surge[*at] == self.tried_by_surge[*at] && by_surge.contains(&0));
            if let Some((upgrade, at)) = prediction.upgrade.as_mut().zip(always.min()) {
                let zones = Vec::from_iter(BTreeSet::from_iter(&upgrade.surges[at].zones));
                impact.order_in_words =
                    Some(format!("This happens if the surge nodes come up in {}.", some_of(&zones)));
                upgrade.surge_zone_decides = true;
            }
            in_doubt.insert(impact.workload);
        }
        prediction.orders = numbers.iter().filter_map(|number| self.orders.remove(number)).collect();
        prediction.orders_tried = self.tried;
        let doubted = Vec::from_iter(BTreeSet::from_iter(self.doubted.iter().map(ToString::to_string)));
        prediction.not_checked.extend((!doubted.is_empty()).then(|| {
            format!("some checks were not possible for {}: see the notes on each workload", some_of(&doubted))
        }));
        prediction.workloads = self.entries.into_iter().map(|entry| entry.impact).collect();
        for impact in &mut prediction.workloads {
            impact.depends_on_order |=
                matches!(impact.effect, Effect::Moves | Effect::Fits) && in_doubt.contains(&impact.workload);
            impact.pods.sort();
            impact.pods.dedup();
        }
        prediction.workloads.sort_by_key(|it| {
            (it.effect, it.when, it.depends_on_order == it.effect.is_harm(), Reverse(it.pods.len()), it.workload)
        });
    }
}

fn note_side_effects(simulator: &Simulator<'_>, plan: &Plan<'_>, departure: &Departure, prediction: &mut Prediction) {
    let (first, last): (&Pod<'_>, _) = (&simulator.state[departure.pod], &simulator.state[departure.last]);
    // A Pod that blocks the drain loses its data too, once the user has lifted the block.
    let goes = !first.is_active() || departure.block.is_some();
    let Some(node) = first.node.filter(|_| matches!(departure.trigger, Trigger::Drain | Trigger::NodeDeleted) && goes)
    else {
        return;
    };
    let on_node =
        |volumes| PodOnNode { namespace: first.namespace(), pod: first.name, node: plan.before[node].name, volumes };
    let empty_dirs = &first.spec.mounts.as_ref().empty_dirs;
    prediction
        .empty_dirs
        .extend((!empty_dirs.is_empty() && !first.spec.placement.is_daemon).then(|| on_node(empty_dirs)));
    let can_return = last.is_new
        && matches!(plan.change, Change::Drain { .. })
        && plan.after.usable(last.spec.placement).overlaps(&plan.changed);
    prediction.come_back.extend(can_return.then(|| on_node(&[])));
}
