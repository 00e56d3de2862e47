//! For the controller: holding a node that registered, or began to match, while admission did not see it.
//!
//! Such a node looks just like one that a startup gate has released. The mark `RELEASED_BY` tells them apart.

use super::readiness::{AwaitedPods, ReadinessCheck};
use super::state::NodeState;
use super::{Watcher, Write};
use crate::decision::Decision;
use crate::model::{Duration, Effect, StringMap, Unreadable, marks};
use crate::settings::{Gate, Mode};

/// How long a startup gate without a `timeout` may still hold a node that registered unseen.
const YOUNG: Duration = Duration { seconds: 600 };

/// Whether a startup gate should act now, as it would have on the write that made the node match.
pub(super) fn is_due<'a>(write: &Write<'a>, gate: &Gate<'a>) -> Result<bool, Unreadable> {
    let Some(watcher) = write.watcher.filter(|watcher| can_judge(*watcher, gate)) else { return Ok(false) };
    // An engine that cannot judge such a write leaves it to the controller.
    if watcher.has_seen_start_of(gate) {
        return Ok(!write.has_timed_out(gate)?);
    }
    Ok(watcher.is_new_to(gate)
        && !write.node.names_in(marks::RELEASED_BY)?.contains(gate.name)
        && could_be_unseen(write, gate, write.node.labels()?)?)
}

/// Marks an open node that the controller would otherwise hold after a restart.
///
/// The mark goes with the controller's own release. Where somebody else has let the node go, it costs a write of its
/// own, so it waits until the node is not ready.
pub(super) fn mark_releases<'a>(
    write: &Write<'a>,
    state: &mut NodeState<'a>,
    readiness: &mut ReadinessCheck<'_, 'a>,
) -> Result<(), Unreadable> {
    let Write { node, budget, watcher: Some(watcher), .. } = write else { return Ok(()) };
    let before = NodeState::read(node)?;
    let is_held = |state: &NodeState<'a>, gate: &Gate<'a>| -> Result<bool, Unreadable> {
        Ok(state.is_waiting_for(gate.name) || state.has_any_taint(&gate.taints, budget)?)
    };
    for gate in &write.settings.gates {
        if gate.retired {
            state.act_for(gate.source).set_released(gate.name, false);
        } else if gate.mode == Mode::Startup
            && node.matches(&gate.matcher, budget)?
            && !is_held(state, gate)?
            && could_be_unseen(write, gate, state.labels())?
        {
            let is_known_open = !watcher.is_new_to(gate) && can_judge(*watcher, gate);
            if is_held(&before, gate)?
                || (is_known_open
                    && readiness.first_unmet(gate, AwaitedPods::LookUp, &mut Decision::default())?.is_some())
            {
                state.act_for(gate.source).set_released(gate.name, true);
            }
        }
    }
    Ok(())
}

fn can_judge(watcher: &dyn Watcher, gate: &Gate<'_>) -> bool {
    !gate.ready_when.has_pods() || watcher.may_hold_for_pods(gate)
}

/// Whether an open node with these labels may still be held as one that registered unseen.
fn could_be_unseen<'a>(write: &Write<'a>, gate: &Gate<'a>, labels: &StringMap<'a>) -> Result<bool, Unreadable> {
    let ready = &gate.labels.ready;
    let was_released = !ready.is_empty() && ready.iter().all(|&(key, value)| labels.get(key) == Some(value));
    // Pods may run there by now.
    let would_evict = gate.taints.iter().any(|taint| taint.effect == Some(Effect::NoExecute));
    Ok(!was_released && !would_evict && !write.is_older_than(gate.timeout.or(Some(YOUNG)))?)
}
