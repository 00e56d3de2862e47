//! The optional controller. It watches Nodes and Pods and applies the decisions of `policy_core`. It has no rules of
//! its own.
//!
//! Create a [`Controller`] and call [`Controller::run`] with the settings. To change the settings, drop that future and
//! call `run` again.
//!
//! Each update is conditional on the object's version, and each Event's name follows from its cause. So replicas need
//! no leader, and the process may stop at any moment.

mod brake;
mod events;
mod index;
mod metrics;
mod nodes;
mod pods;
mod pruning;
mod queue;
mod stored;
mod watches;
mod writes;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use brake::Brake;
pub use brake::DEFAULT_MAX_HELD;
use events::Events;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use index::Index;
use kube::Client;
pub use metrics::{Metrics, serve};
use nodes::Plan;
use policy_core::Settings;
use policy_core::model::CountOrPercent;
use queue::Queue;
use stored::Key;
use tokio::time::{Instant, sleep_until};
use watches::Watch;
use writes::{Attempts, Outcome, Write};

const MAX_WRITES_IN_FLIGHT: usize = 16;

pub struct Config {
    /// Only report what would be written.
    pub dry_run: bool,
    pub writes_per_second: u32,
    /// Undo the holds of gates that the settings no longer have.
    pub cleans_up: bool,
}

pub struct Controller {
    client: Client,
    config: Config,
    metrics: Arc<Metrics>,
    events: Events,
    /// By Node name. The history survives new settings, so a startup gate never holds an existing node twice.
    history: HashMap<String, nodes::History>,
    brake: Brake,
}

impl Controller {
    /// Must be called inside a Tokio runtime.
    pub fn new(client: Client, config: Config, metrics: Arc<Metrics>) -> Self {
        let events = Events::start(client.clone(), config.writes_per_second, config.dry_run);
        Self { client, config, metrics, events, history: HashMap::new(), brake: Brake::new(DEFAULT_MAX_HELD) }
    }

    /// Sets the brake for the next run. A gate that holds this many nodes holds no more nodes for a lost Pod.
    pub fn set_max_held(&mut self, limit: CountOrPercent) {
        self.brake.limit = limit;
    }

    pub async fn run(&mut self, settings: &Settings<'_>, excluded_namespaces: &[String]) -> Infallible {
        let mut index = Index::new(settings, excluded_namespaces);
        index.cleans_up = self.config.cleans_up;
        let watches = index.watches.clone();
        let mut updates = watches::start(&self.client, &watches, settings.nodes.label_of_concerned_nodes());
        let (mut queue, mut attempts) = (Queue::new(self.config.writes_per_second), HashMap::<Key, Attempts>::new());
        let mut in_flight = FuturesUnordered::new();
        self.history.values_mut().for_each(nodes::History::forget_gauges);
        self.metrics.forget_gates();
        self.brake = Brake::new(self.brake.limit);
        loop {
            self.metrics.set_ready(index.is_complete());
            self.requeue_braked_nodes(&index, &mut queue);
            let due = queue.next_due().filter(|_| in_flight.len() < MAX_WRITES_IN_FLIGHT);
            tokio::select! {
                Some((watch, update)) = updates.next() => {
                    for key in index.apply(watch, update) {
                        self.observe(&index, &key);
                        queue.add(key, Instant::now());
                    }
                }
                Some((write, result)) = in_flight.next() => {
                    let outcome = self.handle_response(&mut index, &write, result);
                    let Write { key, .. } = &write;
                    let pause = attempts.entry(key.clone()).or_default().record(&write, &outcome);
                    self.report(&index, &write, &outcome, pause);
                    queue.finish(key.clone());
                }
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    if let Some(write) = self.next_write(&index, &mut queue, &mut attempts) {
                        in_flight.push(writes::send(self.client.clone(), write, self.config.dry_run));
                    }
                }
            }
        }
    }

    /// Reconciles the first object in the queue. Returns the update to send now, if there is one.
    fn next_write(
        &mut self,
        index: &Index<'_>,
        queue: &mut Queue,
        attempts: &mut HashMap<Key, Attempts>,
    ) -> Option<Write> {
        let key = queue.pop()?;
        let Plan { write, requeue_after, .. } = self.plan(index, &key);
        if let Some(wait) = requeue_after {
            queue.add(key.clone(), Instant::now() + wait);
        }
        let Some(write) = write else {
            if attempts.get(&key).is_some_and(|past| past.has_no_recent_writes() || index.get(&key).is_none()) {
                attempts.remove(&key);
            }
            return None;
        };
        if let Some(later) = attempts.get(&key).and_then(|past| past.not_before(&write)) {
            queue.add(key, later);
            return None;
        }
        queue.start(key);
        Some(write)
    }

    /// Requeues the nodes that the brake kept open, once their gate is below its limit again.
    fn requeue_braked_nodes(&self, index: &Index<'_>, queue: &mut Queue) {
        if index.has_synced(&Watch::Nodes) {
            self.brake.next_in_line().for_each(|node| queue.add(Key::Node(node.clone()), Instant::now()));
            self.brake.kept_open().for_each(|(gate, nodes)| self.metrics.set_braked(gate, nodes));
        }
    }

    /// Records Events and metrics for a change to a Node, whoever made the change.
    fn observe(&mut self, index: &Index<'_>, key: &Key) {
        let Key::Node(name) = key else { return };
        match index.get(key) {
            Some(node) => {
                let history = self.history.entry(name.clone()).or_default();
                let events = history.observe(index, node, &self.metrics, &mut self.brake);
                events.into_iter().for_each(|event| self.events.send(event));
            }
            None => {
                if let Some(mut history) = self.history.remove(name) {
                    history.end(&self.metrics);
                }
                self.brake.forget(name);
            }
        }
    }

    /// Reconciles one object and sends the resulting Events. Returns the rest of the plan.
    fn plan(&mut self, index: &Index<'_>, key: &Key) -> Plan {
        let mut plan = match (key, index.get(key)) {
            (_, None) => Plan::default(),
            (Key::Node(name), Some(node)) => {
                self.history.entry(name.clone()).or_default().plan(index, node, &mut self.brake)
            }
            (Key::Pod { .. }, Some(pod)) => Plan { write: pods::plan(index, pod), ..Plan::default() },
        };
        plan.events.drain(..).for_each(|event| self.events.send(event));
        plan
    }

    /// Stores the API server's response at once, because the watch may deliver it only after the next reconcile.
    fn handle_response(&mut self, index: &mut Index<'_>, write: &Write, result: writes::Answer) -> Outcome {
        let stored = match result {
            Ok(stored) => stored,
            Err(outcome) => return outcome,
        };
        if let Key::Node(name) = &write.key {
            self.history.entry(name.clone()).or_default().mark_matched(&write.newly_matching);
        }
        if !index.store_written(write, stored) {
            return Outcome::Written;
        }
        self.observe(index, &write.key);
        match self.plan(index, &write.key).write {
            Some(again) if again.repeats(write) => Outcome::Undone,
            _ => Outcome::Written,
        }
    }

    fn report(&self, index: &Index<'_>, write: &Write, outcome: &Outcome, pause: Option<String>) {
        let (object, result) = (write.key.to_string(), outcome.label());
        self.metrics.count_write(write.key.kind(), result);
        match pause {
            None => tracing::info!(object, result, by = write.applied, patch = %write.patch, "finished an update"),
            Some(cause) => {
                tracing::warn!(object, result, by = write.applied, cause, "backing off before the next update");
                // If the API server cannot be reached, it would not accept an Event either.
                let stored = index.get(&write.key).filter(|_| !matches!(outcome, Outcome::Failed(_)));
                let note = format!(
                    "The controller waits before it tries the change of {} again, because {cause}",
                    write.applied
                );
                if let Some(stored) = stored {
                    self.events.send(events::Event::warning(stored, "BackingOff", "", note));
                }
            }
        }
    }
}
