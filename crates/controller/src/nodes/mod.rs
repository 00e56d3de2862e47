//! One Node: what to write to it, and what to tell of it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use policy_core::nodes::{self, GateState, Unmet, Watcher};
use policy_core::settings::{Gate, Mode};
use policy_core::{Arena, Json, Request};

use crate::Metrics;
use crate::brake::Brake;
use crate::events::Event;
use crate::index::Index;
use crate::stored::Stored;
use crate::watches::Watch;
use crate::writes::Write;

/// What the controller has seen of a node since it started.
#[derive(Default)]
pub struct History {
    uid: String,
    /// Whether it registered while the controller was watching.
    was_seen_to_join: bool,
    /// The startup gates that it has been seen to match.
    matched: BTreeSet<String>,
    /// The gates that it did not match at the last look.
    unmatched: BTreeSet<String>,
    /// The list of Nodes that the last look followed. A change across two lists may be long past.
    listing: u64,
    /// What its kubelet had reported at the last look.
    reported: Vec<u64>,
    holds: BTreeMap<String, Hold>,
    /// The gates that would hold it but for a locked-out agent, which has been said.
    said_locked_out: BTreeSet<String>,
    /// The gates that would hold it but for the brake.
    braked: BTreeSet<String>,
    /// Those of them that an Event has named. While Nodes are being listed, the brake is on for all, in silence.
    said_braked: BTreeSet<String>,
}

/// What a look at an object calls for.
#[derive(Default)]
pub struct Look {
    pub write: Option<Write>,
    /// When time alone may next change that, as a `timeout` does.
    pub again_in: Option<Duration>,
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
        self.index.knows_pods_of(gate)
            && self.index.locked_out_by(gate).is_none()
            && !self.history.braked.contains(gate.name)
    }

    fn is_new_to(&self, gate: &Gate<'_>) -> bool {
        !self.history.matched.contains(gate.name)
    }

    fn has_seen_start_of(&self, gate: &Gate<'_>) -> bool {
        self.history.unmatched.contains(gate.name)
    }
}

fn with_gates<T>(index: &Index<'_>, node: &Stored, read: impl FnOnce(&[GateState<'_>]) -> T) -> T {
    let arena = Arena::new();
    let request = Json::parse(&node.json, &arena).ok().map(|json| Request::empty_update("", "Node", "", json));
    let inspection = request.and_then(|request| nodes::inspect(&request, &index.settings.nodes, index).ok());
    read(&inspection.unwrap_or_default().gates)
}

/// What a continuous gate would hold an open node for, where that is only a Pod.
fn missing_pod<'s>(state: &'s GateState<'s>, index: &Index<'_>) -> Option<&'s Unmet<'s>> {
    let is_judged = state.gate.mode == Mode::Continuous && index.knows_pods_of(state.gate);
    state.pod_missing_on_open_node().filter(|_| is_judged)
}

impl History {
    pub fn plan(&mut self, index: &Index<'_>, node: &Stored, brake: &mut Brake) -> Look {
        if self.listing != index.node_listings() || node.reported.iter().any(|it| !self.reported.contains(it)) {
            self.unmatched.clear();
        }
        self.listing = index.node_listings();
        self.reported.clone_from(&node.reported);
        let mut events = Vec::new();
        let newly_matching: Vec<_> = with_gates(index, node, |gates| {
            events.extend(gates.iter().filter_map(|state| self.ask_brake(state, node, index, brake)));
            self.unmatched.extend(gates.iter().filter(|it| !it.matches).map(|it| it.gate.name.to_owned()));
            let is_unsettled = |name: &str| !self.matched.contains(name) || self.unmatched.contains(name);
            let is_new = |it: &&GateState<'_>| it.matches && is_unsettled(it.gate.name) && index.knows_pods_of(it.gate);
            gates.iter().filter(is_new).map(|it| it.gate.name.to_owned()).collect()
        });
        let (arena, view) = (Arena::new(), View { index, history: self });
        let Ok(json) = Json::parse(&node.json, &arena) else { return Look::default() };
        let plan = nodes::reconcile(json, &index.settings.nodes, index, &view, &arena);
        let again_in = plan.look_again_at.map(|at| {
            let at = UNIX_EPOCH + Duration::from_secs(at.try_into().unwrap_or_default());
            at.duration_since(SystemTime::now())
                .unwrap_or_default()
                .clamp(Duration::from_millis(100), Duration::from_secs(3600))
        });
        let write = Write::of(node, &plan.decision);
        if write.is_none() {
            self.settle(&newly_matching);
        }
        Look { write: write.map(|write| Write { newly_matching, ..write }), again_in, events }
    }

    /// Returns an Event if the brake begins to keep the node open.
    fn ask_brake(
        &mut self,
        state: &GateState<'_>,
        node: &Stored,
        index: &Index<'_>,
        brake: &mut Brake,
    ) -> Option<Event> {
        let (gate, name, knows_all_nodes) = (state.gate.name, node.key.name(), index.knows(&Watch::Nodes));
        // A node that has only now come to the gate never had a Pod to lose.
        let is_newcomer = (self.was_seen_to_join && !self.matched.contains(gate)) || self.unmatched.contains(gate);
        let lost = missing_pod(state, index).filter(|_| !is_newcomer && index.locked_out_by(state.gate).is_none());
        if lost.is_none() {
            brake.withdraw(gate, name);
        }
        let Some(unmet) = lost.filter(|_| !brake.allows(gate, name, knows_all_nodes)) else {
            self.braked.remove(gate);
            self.said_braked.remove(gate);
            return None;
        };
        self.braked.insert(gate.to_owned());
        let note = format!(
            "Gate {gate} leaves the node open, though it lacks {unmet}: the gate has reached controller.maxHeld, {}",
            brake.limit?
        );
        (knows_all_nodes && self.said_braked.insert(gate.to_owned()))
            .then(|| Event::warning(node, "Braked", gate, note))
    }

    /// These gates have had their one chance to hold the node late.
    pub fn settle(&mut self, gates: &[String]) {
        self.matched.extend(gates.iter().cloned());
        self.unmatched.retain(|gate| !gates.contains(gate));
    }

    /// The Events for what has changed since the last look.
    pub fn observe(&mut self, index: &Index<'_>, node: &Stored, metrics: &Metrics, brake: &mut Brake) -> Vec<Event> {
        if self.uid != node.uid {
            self.end(metrics);
            *self = Self { uid: node.uid.clone(), was_seen_to_join: index.knows(&Watch::Nodes), ..Self::default() };
        }
        with_gates(index, node, |gates| {
            self.holds.retain(|name, _| gates.iter().any(|state| state.gate.name == name));
            let mut events = Vec::new();
            for state in gates {
                brake.count(node.key.name(), state);
                events.extend(self.follow_hold(state, node, metrics).filter(|_| index.has_listed_nodes()));
                events.extend(self.follow_lock_out(state, node, index));
            }
            events
        })
    }

    fn follow_hold(&mut self, state: &GateState<'_>, node: &Stored, metrics: &Metrics) -> Option<Event> {
        let gate = state.gate.name;
        if state.is_marked {
            let is_new = !self.holds.contains_key(gate);
            let new = || Hold { since: Instant::now(), waits_for: "its readyWhen".to_owned(), is_in_gauge: false };
            let hold = self.holds.entry(gate.to_owned()).or_insert_with(new);
            if let Some(unmet) = &state.unmet {
                hold.waits_for = unmet.to_string();
            }
            if !std::mem::replace(&mut hold.is_in_gauge, true) {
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

    fn follow_lock_out(&mut self, state: &GateState<'_>, node: &Stored, index: &Index<'_>) -> Option<Event> {
        let gate = state.gate;
        let Some((unmet, agent)) = missing_pod(state, index).zip(index.locked_out_by(gate)) else {
            self.said_locked_out.remove(gate.name);
            return None;
        };
        let note = format!(
            "Gate {} does not hold the node for {unmet}, since that would lock the Pod out: kubectl rollout restart {agent}",
            gate.name
        );
        self.said_locked_out
            .insert(gate.name.to_owned())
            .then(|| Event::warning(node, "AgentLockedOut", gate.name, note))
    }

    /// For when the gauges start again from zero.
    pub fn forget_gauges(&mut self) {
        self.holds.values_mut().for_each(|hold| hold.is_in_gauge = false);
    }

    /// The node is gone.
    pub fn end(&mut self, metrics: &Metrics) {
        for (gate, hold) in std::mem::take(&mut self.holds) {
            metrics.held_by(&gate).dec_by(hold.is_in_gauge.into());
        }
    }
}

#[cfg(test)]
mod tests;
