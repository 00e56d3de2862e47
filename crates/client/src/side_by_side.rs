//! Sends several requests at once, because most of a request's time is spent waiting.

use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

/// More would only queue in the API server, which shares its seats among all users.
pub const MAX_REQUESTS: usize = 8;

/// Calls `ask` for each item, several at a time. The results keep the order of the items.
pub fn side_by_side<I: Sync, T: Send>(items: &[I], ask: impl Fn(&I) -> T + Sync) -> Vec<T> {
    // The global pool has only one thread for each processor.
    match (items.len() > 1).then(|| ThreadPoolBuilder::new().num_threads(items.len().min(MAX_REQUESTS)).build()) {
        Some(Ok(pool)) => pool.install(|| items.par_iter().with_max_len(1).map(&ask).collect()),
        _ => items.iter().map(ask).collect(),
    }
}
