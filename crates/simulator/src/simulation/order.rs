//! What Kubernetes leaves to chance: how long each step takes, and which of several equal choices is made.

use fastrand::Rng;
use policy_cluster::{CPU, MEMORY};

use crate::Pod;

/// Simulated time, in milliseconds.
pub type Delay = i64;

pub const SECOND: Delay = 1000;
/// The most by which two things that start together drift apart. It is shorter than any start of a Pod.
const JITTER: Delay = 50;
const LONGEST_BACK_OFF: Delay = 1000 * SECOND;

pub struct Order {
    pub random: Rng,
    is_plain: bool,
    longest_termination: Delay,
    longest_start: Delay,
    /// Small Pods that come first leave no node with room for a large one.
    puts_large_pods_last: bool,
}

impl Order {
    /// After the plain order come the two extremes, and then mixtures. The same number always gives the same order.
    pub fn new(number: u64) -> Self {
        let mut random = Rng::with_seed(number);
        let (terminations, starts) = ([JITTER, SECOND, 30 * SECOND], [SECOND, 60 * SECOND]);
        let (longest_termination, longest_start, puts_large_pods_last) = match number {
            0 => (SECOND, 5 * SECOND, false),
            1 => (terminations[0], starts[1], true),
            2 => (terminations[2], starts[0], false),
            _ => (terminations[random.usize(..3)], starts[random.usize(..2)], random.u8(..4) == 0),
        };
        Self { random, is_plain: number == 0, longest_termination, longest_start, puts_large_pods_last }
    }

    fn between(&mut self, least: Delay, most: Delay) -> Delay {
        if self.is_plain { most } else { self.random.i64(least..=most) }
    }

    pub fn jitter(&mut self) -> Delay {
        self.between(0, JITTER)
    }

    pub fn termination(&mut self) -> Delay {
        self.between(0, self.longest_termination)
    }

    pub fn start(&mut self) -> Delay {
        self.between(self.longest_start / 2, self.longest_start)
    }

    /// When a controller that has been refused for a long time tries again: at once, or when all else is over.
    pub fn back_off(&mut self) -> Delay {
        if self.is_plain || self.random.bool() { LONGEST_BACK_OFF } else { 0 }
    }

    /// How long a Pod waits in the scheduler's queue.
    pub fn queueing(&mut self, pod: &Pod<'_>) -> Delay {
        let size = || (pod.requests.get(CPU) / 10 + pod.requests.get(MEMORY) / (40 << 20)).min(400);
        self.jitter() + if self.puts_large_pods_last { size() } else { 0 }
    }

    /// One of `count` equal choices.
    pub fn pick(&mut self, count: usize) -> usize {
        if self.is_plain { 0 } else { self.random.usize(..count) }
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        if !self.is_plain {
            self.random.shuffle(items);
        }
    }
}
