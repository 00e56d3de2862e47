//! What each gate does with one write.

use super::Write;
use super::readiness::Readiness;
use super::state::NodeState;
use crate::model::{Decision, Unreadable, marks};
use crate::settings::{Gate, Mode};

#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// Add the taints, the cordon and the waiting labels.
    Hold,
    /// Lift them, and set the ready labels.
    Release,
    /// Lift them, without calling the node ready.
    LetGo,
    /// A startup gate after its start, which adds nothing again.
    Continue,
    LeaveAlone,
}

pub(super) fn run<'a>(
    write: &Write<'a>,
    state: &mut NodeState<'a>,
    decision: &mut Decision<'a>,
) -> Result<(), Unreadable> {
    let gates = &write.settings.gates;
    let was_cordoned = write.old.as_ref().map(|old| old.is_unschedulable()).transpose();
    let was_cordoned = was_cordoned.map_err(|cause| cause.under("oldObject"))?;
    let is_cordoned = state.unschedulable;
    // Whoever cordons a schedulable node means it, whatever stale claim their copy of the node carries.
    let claims_are_stale = is_cordoned && was_cordoned == Some(false);
    let uncordoned = write.old.as_ref().filter(|_| !is_cordoned && was_cordoned == Some(true));
    let overruled = uncordoned.and_then(|old| old.names_in(marks::WAITING_FOR).ok()).unwrap_or_default();
    if !is_cordoned {
        state.drop_all_claims(gates);
    }

    let is_on_aks = write.node.labels()?.had_key_under(marks::AKS_PREFIX);
    let mut run = Run { write, readiness: Readiness::new(write), is_on_aks, claims_are_stale, decision };
    let steps = gates.iter().map(|gate| run.plan(gate, state)).collect::<Result<Vec<_>, _>>()?;
    for (gate, step) in gates.iter().zip(&steps) {
        let would_cordon = gate.cordon && *step == Step::Hold;
        if claims_are_stale && !would_cordon {
            state.act_for(gate.source).void_claim(gate.name);
        }
        if would_cordon && gate.mode == Mode::Continuous && overruled.contains(gate.name) {
            run.warn_of_change(format_args!(
                "gate {} cordoned the node again, since it is not ready; to free it, annotate it {}=true",
                gate.name,
                marks::SKIP
            ));
        }
    }
    gates.iter().zip(steps).try_for_each(|(gate, step)| run.take(step, gate, state.act_for(gate.source)))
}

struct Run<'w, 'a> {
    write: &'w Write<'a>,
    readiness: Readiness<'w, 'a>,
    is_on_aks: bool,
    claims_are_stale: bool,
    decision: &'w mut Decision<'a>,
}

impl<'a> Run<'_, 'a> {
    fn plan(&mut self, gate: &'a Gate<'a>, state: &NodeState<'a>) -> Result<Step, Unreadable> {
        let Write { node, old, effort, .. } = self.write;
        let is_marked = state.is_waiting_for(gate.name) || (state.has_claim(gate.name) && !self.claims_are_stale);
        if gate.retired || !node.matches(&gate.matcher, effort)? {
            return Ok(if is_marked { Step::LetGo } else { Step::LeaveAlone });
        }
        // On AKS the taint may be the pool's, and lifting it would get somebody else's write refused.
        if !is_marked && !gate.adopt.unwrap_or(!self.is_on_aks) && state.has_any_taint(&gate.taints, effort)? {
            if old.is_none() {
                self.decision.warn(format_args!(
                    "gate {} leaves this node alone, since it came with the gate's taint; \
                     if that is not a node pool's taint, set adopt: true",
                    gate.name
                ));
            }
            return Ok(Step::LeaveAlone);
        }
        if gate.mode == Mode::Startup && !self.starts(gate)? {
            return Ok(Step::Continue);
        }
        Ok(if self.is_ready(gate)? { Step::Release } else { Step::Hold })
    }

    /// For a node that matches: whether this is the write that makes it match.
    fn starts(&self, gate: &'a Gate<'a>) -> Result<bool, Unreadable> {
        let Some(old) = &self.write.old else { return Ok(true) };
        let matched = || old.matches(&gate.matcher, &self.write.effort).map_err(|cause| cause.under("oldObject"));
        Ok(!self.write.is_frozen && !matched()? && !self.has_timed_out(gate)?)
    }

    fn is_ready(&mut self, gate: &'a Gate<'a>) -> Result<bool, Unreadable> {
        Ok(self.readiness.first_unmet(gate, self.decision)?.is_none())
    }

    fn has_timed_out(&self, gate: &Gate<'a>) -> Result<bool, Unreadable> {
        let Some(timeout) = gate.timeout_seconds else { return Ok(false) };
        let Write { node, cluster, .. } = self.write;
        Ok(node.created_at()?.is_some_and(|created| cluster.now().saturating_sub(created) > timeout))
    }

    fn take(&mut self, step: Step, gate: &'a Gate<'a>, state: &mut NodeState<'a>) -> Result<(), Unreadable> {
        let effort = &self.write.effort;
        match step {
            Step::Hold => {
                state.add_taints(&gate.taints, effort)?;
                state.set_labels(&gate.waiting_labels, &gate.ready_labels, effort)?;
                state.set_waiting(gate.name, true);
                if gate.cordon {
                    state.cordon(gate.name);
                }
            }
            Step::Release | Step::LetGo => {
                state.remove_taints(&gate.taints, effort)?;
                state.set_labels(
                    if step == Step::Release { &gate.ready_labels } else { &[] },
                    &gate.waiting_labels,
                    effort,
                )?;
                state.set_waiting(gate.name, false);
                state.give_up_claim(gate.name);
            }
            Step::Continue => self.go_on(gate, state)?,
            Step::LeaveAlone => {}
        }
        Ok(())
    }

    fn go_on(&mut self, gate: &'a Gate<'a>, state: &mut NodeState<'a>) -> Result<(), Unreadable> {
        let has_taint = state.has_any_taint(&gate.taints, &self.write.effort)?;
        let is_waiting = state.is_waiting_for(gate.name);
        let step = if !has_taint && !state.has_claim(gate.name) {
            // Somebody has lifted the hold by hand, if there was one.
            if is_waiting { Step::LetGo } else { Step::LeaveAlone }
        } else if self.is_ready(gate)? {
            Step::Release
        } else if self.has_timed_out(gate)? {
            if has_taint || is_waiting {
                self.warn_of_change(format_args!(
                    "gate {} timed out, and released a node that is not ready",
                    gate.name
                ));
            }
            Step::LetGo
        } else {
            state.set_waiting(gate.name, true);
            Step::LeaveAlone
        };
        self.take(step, gate, state)
    }

    /// A frozen write changes nothing; the write that it wakes will carry the warning.
    fn warn_of_change(&mut self, warning: std::fmt::Arguments<'_>) {
        if !self.write.is_frozen {
            self.decision.warn(warning);
        }
    }
}
