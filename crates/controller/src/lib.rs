//! The optional controller: watches around `policy_core`'s decision. It has no rules of its own.
//!
//! Make a [`Controller`], and [`Controller::run`] it with some settings. To change them, drop that future and run it
//! again. Each write is conditional on the object's version and each Event has a name that follows from its cause, so
//! replicas need no leader, and the process may end at any moment.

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
use events::Events;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use index::Index;
use kube::Client;
pub use metrics::{Metrics, serve};
use nodes::Look;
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
}

pub struct Controller {
    client: Client,
    config: Config,
    metrics: Arc<Metrics>,
    events: Events,
    /// By Node name. It outlives a change of settings, so that no node is held late twice.
    history: HashMap<String, nodes::History>,
    max_held: Option<CountOrPercent>,
    brake: Brake,
}

impl Controller {
    /// Call it inside a Tokio runtime.
    pub fn new(client: Client, config: Config, metrics: Arc<Metrics>) -> Self {
        let events = Events::start(client.clone(), &config);
        Self { client, config, metrics, events, history: HashMap::new(), max_held: None, brake: Brake::default() }
    }

    /// From the next run on, a gate that holds this many of its nodes holds no more for a lost Pod.
    pub fn set_max_held(&mut self, limit: Option<CountOrPercent>) {
        self.max_held = limit;
    }

    pub async fn run(&mut self, settings: &Settings<'_>, excluded_namespaces: &[String]) -> Infallible {
        let mut index = Index::new(settings, excluded_namespaces);
        let watches = index.watches.clone();
        let mut updates = watches::start(&self.client, &watches);
        let (mut queue, mut attempts) = (Queue::new(self.config.writes_per_second), HashMap::<Key, Attempts>::new());
        let mut in_flight = FuturesUnordered::new();
        self.history.values_mut().for_each(nodes::History::forget_gauges);
        self.metrics.forget_gates();
        self.brake = Brake::new(self.max_held);
        loop {
            self.metrics.set_ready(index.is_complete());
            self.follow_brake(&index, &mut queue);
            let due = queue.next_due().filter(|_| in_flight.len() < MAX_WRITES_IN_FLIGHT);
            tokio::select! {
                Some((watch, update)) = updates.next() => {
                    for key in index.apply(watch, update) {
                        self.observe(&index, &key);
                        queue.add(key, Instant::now());
                    }
                }
                Some((write, result)) = in_flight.next() => {
                    let outcome = self.conclude(&mut index, &write, result);
                    let Write { key, .. } = &write;
                    let pause = attempts.entry(key.clone()).or_default().note(&write, &outcome);
                    self.report(&index, &write, &outcome, pause);
                    queue.finish(key.clone());
                }
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    let Some(key) = queue.pop() else { continue };
                    let Look { write, again_in, .. } = self.plan(&index, &key);
                    again_in.into_iter().for_each(|wait| queue.add(key.clone(), Instant::now() + wait));
                    let Some(write) = write else {
                        if attempts.get(&key).is_some_and(|past| past.is_history() || index.get(&key).is_none()) {
                            attempts.remove(&key);
                        }
                        continue;
                    };
                    match attempts.get(&key).and_then(|past| past.not_before(&write)) {
                        Some(later) => queue.add(key, later),
                        None => {
                            queue.start(key);
                            in_flight.push(writes::send(self.client.clone(), write, self.config.dry_run));
                        }
                    }
                }
            }
        }
    }

    /// Gives the nodes that the brake kept open another look, once there is room for them.
    fn follow_brake(&self, index: &Index<'_>, queue: &mut Queue) {
        if index.knows(&Watch::Nodes) {
            self.brake.next_in_line().for_each(|node| queue.add(Key::Node(node.clone()), Instant::now()));
            self.brake.kept_open().for_each(|(gate, nodes)| self.metrics.set_braked(gate, nodes));
        }
    }

    /// Leaves Events and metrics for what has happened to a Node, whoever did it.
    fn observe(&mut self, index: &Index<'_>, key: &Key) {
        let Key::Node(name) = key else { return };
        match index.get(key) {
            Some(node) => {
                let history = self.history.entry(name.clone()).or_default();
                let events = history.observe(index, node, &self.metrics, &mut self.brake);
                events.into_iter().for_each(|event| self.events.send(event));
            }
            None => {
                self.history.remove(name).into_iter().for_each(|mut history| history.end(&self.metrics));
                self.brake.forget(name);
            }
        }
    }

    /// Sends the look's Events, and returns the rest of it.
    fn plan(&mut self, index: &Index<'_>, key: &Key) -> Look {
        let mut look = match (key, index.get(key)) {
            (_, None) => Look::default(),
            (Key::Node(name), Some(node)) => {
                self.history.entry(name.clone()).or_default().plan(index, node, &mut self.brake)
            }
            (Key::Pod { .. }, Some(pod)) => Look { write: pods::plan(index, pod), ..Look::default() },
        };
        look.events.drain(..).for_each(|event| self.events.send(event));
        look
    }

    /// Takes in the API server's answer at once, since the watch may bring it only after the next look.
    fn conclude(&mut self, index: &mut Index<'_>, write: &Write, result: writes::Answer) -> Outcome {
        let stored = match result {
            Ok(stored) => stored,
            Err(outcome) => return outcome,
        };
        if let Key::Node(name) = &write.key {
            self.history.entry(name.clone()).or_default().settle(&write.newly_matching);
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
            None => tracing::info!(object, result, by = write.applied, patch = %write.patch, "wrote"),
            Some(cause) => {
                tracing::warn!(object, result, by = write.applied, cause, "backing off");
                // An API server that cannot be reached would not take an Event either.
                let stored = index.get(&write.key).filter(|_| !matches!(outcome, Outcome::Failed(_)));
                let note = format!("Backing off from the change of {}, since {cause}", write.applied);
                stored
                    .into_iter()
                    .for_each(|it| self.events.send(events::Event::warning(it, "BackingOff", "", note.clone())));
            }
        }
    }
}
