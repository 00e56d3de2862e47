//! The work queue. It orders objects by the time of their next reconcile, and limits the rate of updates.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::stored::Key;

/// A burst may use the updates that were not sent during this much time.
const BURST: Duration = Duration::from_secs(1);

pub struct Queue {
    by_time: BTreeSet<(Instant, Key)>,
    times: HashMap<Key, Instant>,
    /// The objects with an update in flight. Each is queued again when its update ends.
    writing: HashSet<Key>,
    between_writes: Duration,
    next_write: Instant,
}

impl Queue {
    pub fn new(writes_per_second: u32) -> Self {
        let (by_time, times, writing) = Default::default();
        Self {
            by_time,
            times,
            writing,
            between_writes: Duration::from_secs(1) / writes_per_second,
            next_write: Instant::now(),
        }
    }

    /// If the object is already queued, the earlier time wins. That reconcile then requests the later time again.
    pub fn add(&mut self, key: Key, at: Instant) {
        if self.writing.contains(&key) || self.times.get(&key).is_some_and(|known| *known <= at) {
            return;
        }
        if let Some(later) = self.times.insert(key.clone(), at) {
            self.by_time.remove(&(later, key.clone()));
        }
        self.by_time.insert((at, key));
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.by_time.first().map(|(at, _)| self.next_write.max(*at))
    }

    pub fn pop(&mut self) -> Option<Key> {
        let (_, key) = self.by_time.pop_first()?;
        self.times.remove(&key);
        Some(key)
    }

    pub fn start(&mut self, key: Key) {
        let earliest = Instant::now().checked_sub(BURST).unwrap_or(self.next_write);
        self.next_write = self.next_write.max(earliest) + self.between_writes;
        if let Some(at) = self.times.remove(&key) {
            self.by_time.remove(&(at, key.clone()));
        }
        self.writing.insert(key);
    }

    pub fn finish(&mut self, key: Key) {
        self.writing.remove(&key);
        self.add(key, Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(number: u32) -> Key {
        Key::Node(number.to_string())
    }

    #[test]
    fn the_earlier_time_counts_and_a_write_under_way_defers_it() {
        let (mut queue, now) = (Queue::new(10), Instant::now());
        queue.add(node(1), now + Duration::from_secs(60));
        queue.add(node(2), now + Duration::from_secs(30));
        queue.add(node(1), now);
        assert_eq!([queue.pop(), queue.pop(), queue.pop()], [Some(node(1)), Some(node(2)), None]);
        queue.start(node(1));
        queue.add(node(1), now);
        assert_eq!(queue.pop(), None);
        queue.finish(node(1));
        assert_eq!(queue.pop(), Some(node(1)));
    }

    #[test]
    fn writes_delay_the_next_reconcile() {
        let (now, mut queue) = (Instant::now(), Queue::new(10));
        (0..100).for_each(|number| queue.start(node(number)));
        queue.add(node(100), now);
        assert!(queue.next_due().unwrap() >= now + Duration::from_secs(10));
    }
}
