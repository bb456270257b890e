//! Bundles that have arrived, first in, first out.
//!
//! A bundle counts against the limit from when it is admitted until it is dropped, so that the limit also covers
//! those that a block builder holds.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use moloch_protocol::sealing::CheckedBundle;
use parking_lot::Mutex;

/// A queue of bundles, each with a ticket by which its submitter is told the outcome.
pub struct Queue<T> {
    queue: Mutex<VecDeque<Queued<T>>>,
    used_bytes: Arc<AtomicUsize>,
    limit_bytes: usize,
}

/// A bundle that holds room in its queue.
pub struct Queued<T> {
    /// The bundle.
    pub bundle: CheckedBundle,
    /// Its submitter's ticket.
    pub ticket: T,
    _room: Room,
}

struct Room {
    bytes: usize,
    used_bytes: Arc<AtomicUsize>,
}

impl Drop for Room {
    fn drop(&mut self) {
        self.used_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

/// The queue has no room for the bundle. The sender may try again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;

impl<T> Queue<T> {
    /// An empty queue for this many bytes of bundles.
    pub fn new(limit_bytes: usize) -> Queue<T> {
        Queue { queue: Mutex::default(), used_bytes: Arc::default(), limit_bytes }
    }

    /// Adds a bundle, if it fits.
    pub fn admit(&self, bundle: CheckedBundle, ticket: T) -> Result<(), Full> {
        let bytes = bundle.bundle().bytes().len();
        let with_it = |used: usize| Some(used + bytes).filter(|total| *total <= self.limit_bytes);
        self.used_bytes.fetch_update(Relaxed, Relaxed, with_it).or(Err(Full))?;
        let room = Room { bytes, used_bytes: self.used_bytes.clone() };
        self.queue.lock().push_back(Queued { bundle, ticket, _room: room });
        Ok(())
    }

    /// Takes the oldest bundles, and at most `count`.
    pub fn take(&self, count: usize) -> impl Iterator<Item = Queued<T>> {
        let mut queue = self.queue.lock();
        let count = count.min(queue.len());
        Vec::from_iter(queue.drain(..count)).into_iter()
    }

    /// Whether no bundle waits.
    pub fn is_empty(&self) -> bool {
        self.queue.lock().is_empty()
    }

    /// Whether more than half of the room is taken.
    pub fn is_crowded(&self) -> bool {
        self.used_bytes() > self.limit_bytes / 2
    }

    /// Whether a bundle of this length would fit now.
    pub fn has_room(&self, bytes: usize) -> bool {
        self.used_bytes() + bytes <= self.limit_bytes
    }

    /// The bytes of the bundles that hold room.
    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }
}
