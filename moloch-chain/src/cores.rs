//! Validation on all cores, on threads of its own.
//!
//! Submitters wait for validation. Were it to use rayon's shared pool, submitters on that pool's threads could leave
//! it none to run on.

use std::sync::LazyLock;

use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

static POOL: LazyLock<Option<ThreadPool>> =
    LazyLock::new(|| ThreadPoolBuilder::new().thread_name(|_| "moloch-validate".into()).build().ok());

/// Starts a job on another core, if there are threads for that.
pub(crate) fn spawn(job: impl FnOnce() + Send + 'static) {
    if let Some(pool) = &*POOL {
        pool.spawn(job);
    }
}

/// Maps a share of the items on each core, in groups of at most `largest`.
pub(crate) fn map_groups<T: Sync, U: Send>(items: &[T], largest: usize, map: impl Fn(&[T]) -> Vec<U> + Sync) -> Vec<U> {
    // A rayon thread that waits runs its pool's other jobs meanwhile, and one of those could wait for this block.
    match POOL.as_ref().filter(|_| rayon::current_thread_index().is_none()) {
        Some(pool) => {
            let group = items.len().div_ceil(pool.current_num_threads()).clamp(1, largest);
            pool.install(|| items.par_chunks(group).flat_map_iter(&map).collect())
        }
        None => items.chunks(largest).flat_map(map).collect(),
    }
}
