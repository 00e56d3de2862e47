//! Lets the controller hold a node that admission missed when the node registered or began to match.
//!
//! Such a node looks just like one that a startup gate has released. The mark `RELEASED_BY` tells them apart.

use super::readiness::{AwaitedPods, ReadinessCheck};
use super::state::NodeState;
use super::{Watcher, Write};
use crate::decision::Decision;
use crate::model::{Duration, StringMap, Unreadable, marks};
use crate::settings::{Gate, Mode};

/// The age up to which a startup gate without a `timeout` may still hold a missed node.
const DEFAULT_MAX_NODE_AGE: Duration = Duration { seconds: 600 };

/// Whether a startup gate should act now, as it would have on the write that made the node match.
pub(super) fn should_start_hold<'a>(write: &Write<'a>, gate: &Gate<'a>) -> Result<bool, Unreadable> {
    let Some(watcher) = write.watcher.filter(|watcher| can_check_readiness(*watcher, gate)) else { return Ok(false) };
    // An engine that cannot decide the update that makes a node match leaves that update to the controller.
    if watcher.has_seen_start_of(gate) {
        return Ok(!write.has_timed_out(gate)?);
    }
    Ok(watcher.has_not_seen_match(gate)
        && !write.node.names_in(marks::RELEASED_BY)?.contains(gate.name)
        && could_have_been_missed(write, gate, write.node.labels()?)?)
}

/// Sets `RELEASED_BY` on an unheld node that the controller would otherwise hold after a restart.
///
/// When the controller releases the node, the mark is set in the same update. When somebody else has released the node,
/// the mark needs an extra update, so it is set only once the node is not ready.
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
            state.attribute_to(gate.source).set_released(gate.name, false);
        } else if gate.mode == Mode::Startup
            && node.matches(&gate.matcher, budget)?
            && !is_held(state, gate)?
            && could_have_been_missed(write, gate, state.labels())?
        {
            let is_known_unheld = !watcher.has_not_seen_match(gate) && can_check_readiness(*watcher, gate);
            if is_held(&before, gate)?
                || (is_known_unheld
                    && readiness.first_unmet(gate, AwaitedPods::LookUp, &mut Decision::default())?.is_some())
            {
                state.attribute_to(gate.source).set_released(gate.name, true);
            }
        }
    }
    Ok(())
}

fn can_check_readiness(watcher: &dyn Watcher, gate: &Gate<'_>) -> bool {
    !gate.ready_when.has_pods() || watcher.may_hold_for_pods(gate)
}

/// Whether an unheld node with these labels may still be held as a node that admission missed.
fn could_have_been_missed<'a>(write: &Write<'a>, gate: &Gate<'a>, labels: &StringMap<'a>) -> Result<bool, Unreadable> {
    let ready = &gate.labels.ready;
    let was_released = !ready.is_empty() && ready.iter().all(|&(key, value)| labels.get(key) == Some(value));
    // Pods may already run on the node, and a NoExecute taint would evict them.
    Ok(!was_released && !gate.evicts() && !write.is_older_than(gate.timeout.or(Some(DEFAULT_MAX_NODE_AGE)))?)
}
