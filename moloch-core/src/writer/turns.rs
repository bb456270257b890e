//! Lets one large batch be sealed on each core at a time, in the order that they came.
//!
//! Were all of a window's batches to share the cores, they would all be ready late and together, and the disk would
//! wait for them, and then they for the disk.

use std::{num::NonZero, sync::LazyLock, thread};

use parking_lot::{Condvar, Mutex};

static CORES: LazyLock<u64> = LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get) as u64);
static COUNTS: Mutex<Counts> = Mutex::new(Counts { asked: 0, ended: 0 });
static ENDED: Condvar = Condvar::new();

struct Counts {
    asked: u64,
    ended: u64,
}

/// Held while a batch is sealed, which waits for nothing else.
pub(super) struct Turn(());

impl Turn {
    pub fn wait() -> Turn {
        let mut counts = COUNTS.lock();
        counts.asked += 1;
        let own = counts.asked;
        ENDED.wait_while(&mut counts, |counts| own > counts.ended + *CORES);
        Turn(())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        COUNTS.lock().ended += 1;
        ENDED.notify_all();
    }
}
