use std::cell::Cell;

use super::Unreadable;

/// A step is at most a few dozen instructions, so this keeps a request far from the host's timeout.
const STEPS_PER_REQUEST: usize = 20_000_000;

/// Limits the work that grows faster than the request's size: comparing one list with another, and JSONPaths.
///
/// Kubewarden turns a timeout into a denial, so the policy must give up, and say so, before that happens.
pub struct Budget(Cell<usize>);

impl Default for Budget {
    fn default() -> Self {
        Self(Cell::new(STEPS_PER_REQUEST))
    }
}

impl Budget {
    #[inline]
    pub fn spend(&self, steps: usize) -> Result<(), Unreadable> {
        self.0.set(self.0.get().saturating_sub(steps));
        if self.0.get() == 0 { Err(Unreadable::TooCostly) } else { Ok(()) }
    }

    pub fn spend_each(&self, count: usize, steps: usize) -> Result<(), Unreadable> {
        self.spend(count.saturating_mul(steps))
    }
}
