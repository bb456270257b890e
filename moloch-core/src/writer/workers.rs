//! The threads of all a process's writers. Starting and ending one costs more than a short session does.
//!
//! A task may wait for an earlier one, so none is queued behind another: the pool grows instead.

use std::{collections::VecDeque, io, thread, time::Duration};

use parking_lot::{Condvar, Mutex, MutexGuard};

/// A thread with nothing to do for this long ends.
const IDLE_TIME: Duration = Duration::from_secs(5);

static POOL: Mutex<Pool> = Mutex::new(Pool { tasks: VecDeque::new(), idle: 0 });
static QUEUED: Condvar = Condvar::new();

struct Pool {
    tasks: VecDeque<Box<dyn FnOnce() + Send>>,
    /// The threads that will look for a task.
    idle: usize,
}

/// Runs a task on another thread, unless none is idle and none can be started.
pub(super) fn start(task: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let mut pool = POOL.lock();
    if pool.idle == pool.tasks.len() {
        thread::Builder::new().name("moloch-writer".into()).spawn(work)?;
        pool.idle += 1;
    }
    pool.tasks.push_back(Box::new(task));
    drop(pool);
    QUEUED.notify_one();
    Ok(())
}

fn work() {
    let mut pool = POOL.lock();
    loop {
        QUEUED.wait_while_for(&mut pool, |pool| pool.tasks.is_empty(), IDLE_TIME);
        pool.idle -= 1;
        let Some(task) = pool.tasks.pop_front() else { return };
        MutexGuard::unlocked(&mut pool, task);
        pool.idle += 1;
    }
}
