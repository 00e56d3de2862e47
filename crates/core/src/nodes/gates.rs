//! What each gate does with one create or update of a Node.

use std::collections::BTreeSet;

use super::Write;
use super::missed;
use super::readiness::{AwaitedPods, ReadinessCheck};
use super::record::Record;
use super::state::NodeState;
use crate::decision::Decision;
use crate::model::{Taint, Unreadable, marks};
use crate::settings::{Gate, Mode};

#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// Add the taints, the cordon and the waiting labels.
    Hold,
    /// Remove the taints, the cordon and the waiting labels, and set the ready labels.
    Release,
    /// Like `Release`, but do not set the ready labels.
    ReleaseUnready,
    /// For a startup gate on any write after the write that started it. The action depends on what the earlier gates
    /// have done, so it is chosen in `Run::follow_up`.
    FollowUp,
    LeaveAlone,
}

/// Runs every gate. Returns the time at which the result may change without any write.
pub(super) fn run<'a>(
    write: &Write<'a>,
    record: &Record<'a>,
    state: &mut NodeState<'a>,
    decision: &mut Decision<'a>,
) -> Result<Option<i64>, Unreadable> {
    let gates = &write.settings.gates;
    let old = write.old.as_ref();
    let was_cordoned = old.map(|old| old.is_unschedulable()).transpose().map_err(|cause| cause.under("oldObject"))?;
    let old_mark = |mark| old.and_then(|old| old.names_in(mark).ok()).unwrap_or_default();
    let (stale_claims, manually_uncordoned) = match (was_cordoned, state.unschedulable) {
        // Somebody has cordoned a schedulable node. That cordon is theirs, so any claim left by an outage is stale.
        (Some(false), true) => (old_mark(marks::CORDONED_BY), BTreeSet::new()),
        (Some(true), false) => (BTreeSet::new(), old_mark(marks::WAITING_FOR)),
        _ => (BTreeSet::new(), BTreeSet::new()),
    };
    let is_in_aks_pool = write.node.is_in_aks_pool()?;
    let mut run = Run { write, record, readiness: ReadinessCheck::new(write), is_in_aks_pool, stale_claims, decision };
    let steps = gates.iter().map(|gate| run.plan(gate, state)).collect::<Result<Vec<_>, _>>()?;
    for (gate, step) in gates.iter().zip(&steps) {
        let would_cordon = gate.cordon && *step == Step::Hold;
        if run.stale_claims.contains(gate.name) && !would_cordon {
            state.attribute_to(gate.source).drop_claim_only(gate.name);
        }
        if would_cordon && gate.mode == Mode::Continuous && manually_uncordoned.contains(gate.name) {
            run.warn_of_change(format_args!(
                "gate {} cordoned the node again, because the node is not ready; \
                 to release the node anyway, add the annotation {}=true",
                gate.name,
                marks::SKIP
            ));
        }
    }
    gates.iter().zip(steps).try_for_each(|(gate, step)| run.take(step, gate, state.attribute_to(gate.source)))?;
    missed::mark_releases(write, state, &mut run.readiness)?;
    Ok(run.readiness.changes_at)
}

/// Whether the gate treats a taint that it did not add as its own. By default it does not in an AKS node pool: the
/// taint may be the pool's, and removing it would get another client's update refused.
pub(super) fn adopts(gate: &Gate<'_>, is_in_aks_pool: bool) -> bool {
    gate.adopt.unwrap_or(!is_in_aks_pool)
}

struct Run<'w, 'a> {
    write: &'w Write<'a>,
    record: &'w Record<'a>,
    readiness: ReadinessCheck<'w, 'a>,
    is_in_aks_pool: bool,
    stale_claims: BTreeSet<&'a str>,
    decision: &'w mut Decision<'a>,
}

impl<'a> Run<'_, 'a> {
    fn plan(&mut self, gate: &'a Gate<'a>, state: &NodeState<'a>) -> Result<Step, Unreadable> {
        let Write { node, old, watcher, budget, .. } = self.write;
        let is_marked = state.is_waiting_for(gate.name)
            || (state.has_claim(gate.name) && !self.stale_claims.contains(gate.name))
            || self.record.has_taint_of(gate, state, budget)?;
        let meets_match = node.first_unmet(&gate.matcher, budget)?.is_none();
        if !meets_match {
            return Ok(if is_marked { Step::ReleaseUnready } else { Step::LeaveAlone });
        }
        let has_taint = state.has_any_taint(&gate.taints, budget)?;
        if gate.retired || node.is_skipped()? {
            // A node that joined with the taint during an outage has no marks.
            let is_held = is_marked || (has_taint && old.is_some() && adopts(gate, self.is_in_aks_pool));
            return Ok(if is_held { Step::ReleaseUnready } else { Step::LeaveAlone });
        }
        if has_taint && !is_marked && !adopts(gate, self.is_in_aks_pool) {
            return self.plan_for_foreign_taint(gate);
        }
        if gate.mode == Mode::Continuous && state.is_released_from(gate.name) && !self.was_held_though_released(gate)? {
            let unready = if is_marked || has_taint { Step::ReleaseUnready } else { Step::LeaveAlone };
            return Ok(if self.is_ready(gate, AwaitedPods::LookUp)? { Step::Release } else { unready });
        }
        if self.record.passes_to(gate, self.write, state)? && !self.stale_claims.contains(gate.name) {
            return Ok(self.end_of_hold(gate)?.unwrap_or(Step::Hold));
        }
        let pods = match gate.mode {
            Mode::Startup if self.starts_matching(gate)? && !self.write.has_timed_out(gate)? => AwaitedPods::LookUp,
            Mode::Startup if !is_marked && missed::should_start_hold(self.write, gate)? => AwaitedPods::LookUp,
            Mode::Continuous if watcher.is_some_and(|watcher| watcher.may_hold_for_pods(gate)) => AwaitedPods::LookUp,
            Mode::Startup if old.is_some() => return Ok(Step::FollowUp),
            // An unheld node skips the look-up, so that a failed look-up cannot taint a healthy cluster.
            Mode::Continuous
                if gate.ready_when.has_pods() && !is_marked && !has_taint && !self.starts_matching(gate)? =>
            {
                // The watcher may not hold the node for a missing Pod here. It must not mark the node ready either.
                if watcher.is_some()
                    && self.is_ready(gate, AwaitedPods::Assume)?
                    && !self.is_ready(gate, AwaitedPods::LookUp)?
                {
                    return Ok(Step::LeaveAlone);
                }
                AwaitedPods::Assume
            }
            _ => AwaitedPods::LookUp,
        };
        Ok(if self.is_ready(gate, pods)? { Step::Release } else { Step::Hold })
    }

    /// Whoever releases a node ends the hold in the same update. So if the stored Node is both released and held, the
    /// name in `released-by` came from somebody else, such as the kubelet, and lifts nothing.
    fn was_held_though_released(&self, gate: &'a Gate<'a>) -> Result<bool, Unreadable> {
        let old = self.write.old.as_ref();
        let was_in = |mark| old.and_then(|old| old.names_in(mark).ok()).is_some_and(|names| names.contains(gate.name));
        Ok(was_in(marks::RELEASED_BY) && (was_in(marks::WAITING_FOR) || self.had_taint(&gate.taints)?))
    }

    /// Plans for a node that has the gate's taint but not its marks, when the gate does not adopt taints.
    fn plan_for_foreign_taint(&mut self, gate: &'a Gate<'a>) -> Result<Step, Unreadable> {
        if self.write.old.is_none() {
            self.decision.warn(format_args!(
                "gate {} does not manage this node, because the node registered with the gate's taint; \
                 if the taint does not come from a node pool, set adopt: true on the gate",
                gate.name
            ));
            return Ok(Step::LeaveAlone);
        }
        // If the stored Node lacks the taint, the taint is not the pool's. A client has sent it back in a stale copy of
        // the list.
        if gate.adopt.is_some() || self.had_taint(&gate.taints)? {
            return Ok(Step::LeaveAlone);
        }
        Ok(self.end_of_hold(gate)?.unwrap_or(Step::LeaveAlone))
    }

    /// Whether a matching node is registering, or starts to match with this write. A restricted write never counts.
    fn starts_matching(&self, gate: &'a Gate<'a>) -> Result<bool, Unreadable> {
        let Some(old) = &self.write.old else { return Ok(true) };
        let matched = || old.matches(&gate.matcher, &self.write.budget).map_err(|cause| cause.under("oldObject"));
        Ok(!self.write.is_restricted && !matched()?)
    }

    fn is_ready(&mut self, gate: &'a Gate<'a>, pods: AwaitedPods) -> Result<bool, Unreadable> {
        Ok(self.readiness.first_unmet(gate, pods, self.decision)?.is_none())
    }

    /// The step that ends the gate's hold, or `None` if the hold continues.
    fn end_of_hold(&mut self, gate: &'a Gate<'a>) -> Result<Option<Step>, Unreadable> {
        if self.is_ready(gate, AwaitedPods::LookUp)? {
            return Ok(Some(Step::Release));
        }
        Ok(self.write.has_timed_out(gate)?.then_some(Step::ReleaseUnready))
    }

    fn take(&mut self, step: Step, gate: &'a Gate<'a>, state: &mut NodeState<'a>) -> Result<(), Unreadable> {
        let (budget, labels) = (&self.write.budget, &gate.labels);
        if gate.mode == Mode::Continuous && matches!(step, Step::Hold | Step::Release) {
            state.set_released(gate.name, false);
        }
        match step {
            Step::Hold => {
                state.add_taints(&gate.taints, budget)?;
                state.set_labels(&labels.waiting, &labels.ready, budget)?;
                if gate.cordon {
                    state.cordon(gate.name);
                }
                self.keep_waiting(gate, state);
            }
            Step::Release | Step::ReleaseUnready => {
                state.remove_taints(&gate.taints, budget)?;
                state.set_labels(if step == Step::Release { &labels.ready } else { &[] }, &labels.waiting, budget)?;
                state.set_waiting(gate.name, false);
                state.release_claim(gate.name);
            }
            Step::FollowUp => self.follow_up(gate, state)?,
            Step::LeaveAlone => {}
        }
        Ok(())
    }

    fn keep_waiting(&mut self, gate: &'a Gate<'a>, state: &mut NodeState<'a>) {
        state.set_waiting(gate.name, true);
        if let Ok(Some(deadline)) = self.write.older_than_at(gate.timeout) {
            self.readiness.may_change_at(deadline);
        }
    }

    fn follow_up(&mut self, gate: &'a Gate<'a>, state: &mut NodeState<'a>) -> Result<(), Unreadable> {
        let budget = &self.write.budget;
        let is_waiting = state.is_waiting_for(gate.name);
        let is_dropped_by_mistake =
            (is_waiting || adopts(gate, self.is_in_aks_pool)) && self.is_from_stale_copy(gate, state)?;
        let has_taint = is_dropped_by_mistake || state.has_any_taint(&gate.taints, budget)?;
        if !has_taint && !state.has_claim(gate.name) {
            // If the node was held, somebody has removed the taint or the cordon by hand.
            return self.take(if is_waiting { Step::ReleaseUnready } else { Step::LeaveAlone }, gate, state);
        }
        let Some(step) = self.end_of_hold(gate)? else {
            if is_dropped_by_mistake {
                state.add_taints(&gate.taints, budget)?;
            }
            self.keep_waiting(gate, state);
            return Ok(());
        };
        if step == Step::ReleaseUnready && (has_taint || is_waiting) {
            self.warn_of_change(format_args!("gate {} timed out, and released a node that is not ready", gate.name));
        }
        self.take(step, gate, state)
    }

    /// Whether this write drops a taint of the gate while it adds another.
    ///
    /// `kubectl taint` writes the whole list from the copy that it read, which may be older than the gate's taint.
    fn is_from_stale_copy(&self, gate: &'a Gate<'a>, state: &NodeState<'a>) -> Result<bool, Unreadable> {
        if self.write.is_restricted {
            return Ok(false);
        }
        for taint in &gate.taints {
            if !state.has_any_taint(&[*taint], &self.write.budget)? && self.had_taint(&[*taint])? {
                return self.write.adds_a_foreign_taint();
            }
        }
        Ok(false)
    }

    fn had_taint(&self, wanted: &[Taint<'a>]) -> Result<bool, Unreadable> {
        let stored = self.write.stored_taints()?;
        Taint::any_named(wanted, stored.iter().map(|(taint, _)| taint), &self.write.budget)
    }

    /// A restricted write changes nothing, so it gets no warning. The update that it triggers gets the warning.
    fn warn_of_change(&mut self, warning: std::fmt::Arguments<'_>) {
        if !self.write.is_restricted {
            self.decision.warn(warning);
        }
    }
}
