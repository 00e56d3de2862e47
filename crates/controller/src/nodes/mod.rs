//! Reconciles a Node: decides how to update it, and which Events to record.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use policy_core::nodes::{self, GateState, Unmet, Watcher};
use policy_core::settings::{Gate, Mode};
use policy_core::{Arena, Json, Request};

use crate::brake::Brake;
use crate::events::Event;
use crate::index::Index;
use crate::metrics::Metrics;
use crate::stored::Stored;
use crate::watches::Watch;
use crate::writes::Write;

/// What the controller has seen of a node since it started.
#[derive(Default)]
pub struct History {
    uid: String,
    /// Whether the node registered while the controller was watching.
    was_seen_to_join: bool,
    /// The startup gates that the controller has seen the node match.
    matched: BTreeSet<String>,
    /// The gates that the node did not match at the last reconcile.
    unmatched: BTreeSet<String>,
    /// The number of the Node list at the last reconcile. A change that shows only in a new list may have happened long
    /// ago.
    listing: u64,
    /// The hashes of what the kubelet had reported at the last reconcile.
    kubelet_hashes: Vec<u64>,
    holds: BTreeMap<String, Hold>,
    /// The gates for which an AgentLockedOut Event has been sent.
    announced_locked_out: BTreeSet<String>,
    /// The gates that would hold the node if the brake allowed it.
    braked: BTreeSet<String>,
    /// The gates for which a Braked Event has been sent. While Nodes are being listed, the brake is on without an
    /// Event.
    announced_braked: BTreeSet<String>,
}

/// The result of reconciling one object.
#[derive(Default)]
pub struct Plan {
    pub write: Option<Write>,
    /// When to reconcile again, because the result can change with time alone, as with a `timeout`.
    pub requeue_after: Option<Duration>,
    pub events: Vec<Event>,
}

struct Hold {
    since: Instant,
    waits_for: String,
    is_in_gauge: bool,
}

struct View<'v> {
    index: &'v Index<'v>,
    history: &'v History,
}

impl Watcher for View<'_> {
    fn may_hold_for_pods(&self, gate: &Gate<'_>) -> bool {
        self.index.has_synced_pods_of(gate)
            && self.index.locked_out_by(gate).is_none()
            && !self.history.braked.contains(gate.name)
    }

    fn has_not_seen_match(&self, gate: &Gate<'_>) -> bool {
        !self.history.matched.contains(gate.name)
    }

    fn has_seen_start_of(&self, gate: &Gate<'_>) -> bool {
        self.history.unmatched.contains(gate.name)
    }

    fn cleans_up(&self) -> bool {
        self.index.cleans_up
    }
}

fn with_gates<T>(index: &Index<'_>, node: &Stored, read: impl FnOnce(&[GateState<'_>]) -> T) -> T {
    let arena = Arena::new();
    let request = Json::parse(&node.json, &arena).ok().map(|json| Request::empty_update("", "Node", "", json));
    let inspection = request.and_then(|request| nodes::inspect(&request, &index.settings.nodes, index).ok());
    read(&inspection.unwrap_or_default().gates)
}

/// The Pod that an unheld node lacks, if that Pod is the only reason for a continuous gate to hold the node.
fn missing_pod<'s>(state: &'s GateState<'s>, index: &Index<'_>) -> Option<&'s Unmet<'s>> {
    let is_judged = state.gate.mode == Mode::Continuous && index.has_synced_pods_of(state.gate);
    state.missing_pod_on_unheld_node().filter(|_| is_judged)
}

/// The time to wait before the next reconcile. The lower limit avoids a busy loop.
fn time_until(unix_seconds: u64) -> Duration {
    let wait = (UNIX_EPOCH + Duration::from_secs(unix_seconds)).duration_since(SystemTime::now()).unwrap_or_default();
    wait.clamp(Duration::from_millis(100), Duration::from_secs(3600))
}

impl History {
    pub fn plan(&mut self, index: &Index<'_>, node: &Stored, brake: &mut Brake) -> Plan {
        if self.listing != index.node_listings()
            || node.kubelet_hashes.iter().any(|it| !self.kubelet_hashes.contains(it))
        {
            self.unmatched.clear();
        }
        self.listing = index.node_listings();
        self.kubelet_hashes.clone_from(&node.kubelet_hashes);
        let mut events = Vec::new();
        let newly_matching: Vec<_> = with_gates(index, node, |gates| {
            events.extend(gates.iter().filter_map(|state| self.ask_brake(state, node, index, brake)));
            self.unmatched.extend(gates.iter().filter(|it| !it.matches).map(|it| it.gate.name.to_owned()));
            let is_unsettled = |name: &str| !self.matched.contains(name) || self.unmatched.contains(name);
            let is_new =
                |it: &&GateState<'_>| it.matches && is_unsettled(it.gate.name) && index.has_synced_pods_of(it.gate);
            gates.iter().filter(is_new).map(|it| it.gate.name.to_owned()).collect()
        });
        let (arena, view) = (Arena::new(), View { index, history: self });
        let Ok(json) = Json::parse(&node.json, &arena) else { return Plan::default() };
        let plan = nodes::reconcile(json, &index.settings.nodes, index, &view, &arena);
        let requeue_after = plan.look_again_at.map(|at| time_until(at.try_into().unwrap_or_default()));
        let write = Write::of(node, &plan.decision);
        if write.is_none() {
            self.mark_matched(&newly_matching);
        }
        Plan { write: write.map(|write| Write { newly_matching, ..write }), requeue_after, events }
    }

    /// Returns an Event if the brake begins to keep the node open.
    fn ask_brake(
        &mut self,
        state: &GateState<'_>,
        node: &Stored,
        index: &Index<'_>,
        brake: &mut Brake,
    ) -> Option<Event> {
        let (gate, name, has_synced_nodes) = (state.gate.name, node.key.name(), index.has_synced(&Watch::Nodes));
        // A node that has just begun to match the gate never had a Pod to lose.
        let is_new_to_gate = (self.was_seen_to_join && !self.matched.contains(gate)) || self.unmatched.contains(gate);
        let lost = missing_pod(state, index).filter(|_| !is_new_to_gate && index.locked_out_by(state.gate).is_none());
        if lost.is_none() {
            brake.withdraw(gate, name);
        }
        let Some(unmet) = lost.filter(|_| !brake.allows(gate, name, has_synced_nodes)) else {
            self.braked.remove(gate);
            self.announced_braked.remove(gate);
            return None;
        };
        self.braked.insert(gate.to_owned());
        let note = format!(
            "Gate {gate} does not hold the node, although the node lacks {unmet}, because the gate has reached \
             controller.maxHeld, {}. Check why the Pod is not Ready on so many nodes",
            brake.limit
        );
        (has_synced_nodes && self.announced_braked.insert(gate.to_owned()))
            .then(|| Event::warning(node, "Braked", gate, note))
    }

    /// Records that the node has been handled for these gates. A startup gate may hold an existing node only once.
    pub fn mark_matched(&mut self, gates: &[String]) {
        self.matched.extend(gates.iter().cloned());
        self.unmatched.retain(|gate| !gates.contains(gate));
    }

    /// Updates the metrics and the brake. Returns the Events for what has changed since the last call.
    pub fn observe(&mut self, index: &Index<'_>, node: &Stored, metrics: &Metrics, brake: &mut Brake) -> Vec<Event> {
        if self.uid != node.uid {
            self.end(metrics);
            *self =
                Self { uid: node.uid.clone(), was_seen_to_join: index.has_synced(&Watch::Nodes), ..Self::default() };
        }
        with_gates(index, node, |gates| {
            self.holds.retain(|name, _| gates.iter().any(|state| state.gate.name == name));
            let mut events = Vec::new();
            for state in gates {
                brake.count(node.key.name(), state);
                events.extend(self.track_hold(state, node, metrics).filter(|_| index.has_listed_nodes()));
                events.extend(self.track_lock_out(state, node, index));
            }
            events
        })
    }

    fn track_hold(&mut self, state: &GateState<'_>, node: &Stored, metrics: &Metrics) -> Option<Event> {
        let gate = state.gate.name;
        if state.is_marked {
            let is_new = !self.holds.contains_key(gate);
            let new = || Hold { since: Instant::now(), waits_for: "its readyWhen".to_owned(), is_in_gauge: false };
            let hold = self.holds.entry(gate.to_owned()).or_insert_with(new);
            if let Some(unmet) = &state.unmet {
                hold.waits_for = unmet.to_string();
            }
            if !hold.is_in_gauge {
                hold.is_in_gauge = true;
                metrics.held_by(gate).inc();
            }
            return is_new.then(|| {
                Event::normal(
                    node,
                    "Held",
                    gate,
                    format!("Gate {gate} holds the node, and waits for {}", hold.waits_for),
                )
            });
        }
        let Hold { since, waits_for, is_in_gauge } = self.holds.remove(gate)?;
        metrics.held_by(gate).dec_by(is_in_gauge.into());
        metrics.count_release(gate, since.elapsed());
        Some(match &state.unmet {
            Some(unmet) if state.matches && state.has_timed_out => Event::warning(
                node,
                "TimedOut",
                gate,
                format!("Gate {gate} timed out, and released a node that lacks {unmet}"),
            ),
            _ => Event::normal(
                node,
                "Released",
                gate,
                format!("Gate {gate} released the node, which waited for {waits_for}"),
            ),
        })
    }

    fn track_lock_out(&mut self, state: &GateState<'_>, node: &Stored, index: &Index<'_>) -> Option<Event> {
        let gate = state.gate;
        let Some((unmet, agent)) = missing_pod(state, index).zip(index.locked_out_by(gate)) else {
            self.announced_locked_out.remove(gate.name);
            return None;
        };
        let note = format!(
            "Gate {} does not hold the node, although the node lacks {unmet}, because the Pod's DaemonSet does not \
             tolerate the gate's taints. To add the tolerations, run: kubectl rollout restart {agent}",
            gate.name
        );
        self.announced_locked_out
            .insert(gate.name.to_owned())
            .then(|| Event::warning(node, "AgentLockedOut", gate.name, note))
    }

    /// Call this when the gauges are reset to zero, so that each hold is counted again.
    pub fn forget_gauges(&mut self) {
        self.holds.values_mut().for_each(|hold| hold.is_in_gauge = false);
    }

    /// Removes the holds of a deleted node from the gauges.
    pub fn end(&mut self, metrics: &Metrics) {
        for (gate, hold) in std::mem::take(&mut self.holds) {
            metrics.held_by(&gate).dec_by(hold.is_in_gauge.into());
        }
    }
}

#[cfg(test)]
mod tests;
