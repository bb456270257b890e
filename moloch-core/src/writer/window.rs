//! One writer's open batch and its bundles in flight, and when the one becomes the other.
//!
//! A batch that is not full stays open until a worker is there to seal it, so a burst of events shares one bundle.

use std::{collections::VecDeque, sync::Arc};

use super::{
    Pending,
    job::{Job, Outcome, Tail},
};
use crate::{Batch, Event, Result, StreamId};

/// The most bundles in flight: enough to go on sealing while a block is synced.
const WINDOW: usize = 12;
/// A batch that is not full waits while this many are in flight.
const EAGER_BUNDLES: usize = 2;

pub(super) struct Window {
    open: Batch,
    open_outcome: Arc<Outcome>,
    /// The end of the stream that `record` appends to.
    tail: Tail,
    /// Jobs that no thread has taken, in order.
    queue: VecDeque<Job>,
    /// Jobs that a thread has taken.
    running: usize,
    /// Workers that were called, and have yet to look for a job.
    pub called: usize,
}

impl Window {
    pub fn new() -> Window {
        let (open, open_outcome, queue) = Default::default();
        Window { open, open_outcome, tail: unnamed_stream(), queue, running: 0, called: 0 }
    }

    pub fn takes_event(&self) -> bool {
        !self.open.is_full()
    }

    /// Whether there is room for a whole bundle, after the events that are waiting.
    pub fn takes_bundle(&self) -> bool {
        self.in_flight() + usize::from(!self.open.is_empty()) < WINDOW
    }

    pub fn is_empty(&self) -> bool {
        self.in_flight() == 0 && self.open.is_empty()
    }

    /// Whether some thread is sure to look for a job again.
    pub fn is_attended(&self) -> bool {
        self.running + self.called > 0
    }

    pub fn push(&mut self, event: &Event<'_>) -> Result<Pending> {
        self.open.push(event)?;
        Ok(Pending::new(self.open_outcome.clone(), self.open.len() - 1))
    }

    /// Queues a batch as one bundle, after the events that were recorded before it.
    pub fn push_batch(&mut self, batch: Batch, outcome: Arc<Outcome>) {
        self.close_open();
        self.queue_in_own_stream(batch, outcome);
    }

    pub fn push_job(&mut self, job: Job) {
        self.queue.push_back(job);
    }

    /// Queues the open batch if it is full and there is room, and says whether a job lacks a worker.
    pub fn wants_worker(&mut self) -> bool {
        if self.open.is_full() && self.in_flight() < WINDOW {
            self.close_open();
        }
        self.called < self.queue.len() + usize::from(self.is_open_due())
    }

    /// The next job that may run, which must be [finished](Self::finish).
    pub fn take(&mut self) -> Option<Job> {
        if self.queue.is_empty() && self.is_open_due() {
            self.close_open();
        }
        self.queue.pop_front().inspect(|_| self.running += 1)
    }

    /// The same, if that job is the open batch's.
    pub fn take_open(&mut self) -> Option<Job> {
        self.queue.is_empty().then(|| self.take()).flatten()
    }

    pub fn finish(&mut self) {
        self.running -= 1;
    }

    fn in_flight(&self) -> usize {
        self.running + self.queue.len()
    }

    fn is_open_due(&self) -> bool {
        !self.open.is_empty() && self.in_flight() < if self.open.is_full() { WINDOW } else { EAGER_BUNDLES }
    }

    fn close_open(&mut self) {
        if !self.open.is_empty() {
            let next = Batch::with_capacity(self.open.bytes() + self.open.bytes() / 8);
            let (batch, outcome) = (std::mem::replace(&mut self.open, next), std::mem::take(&mut self.open_outcome));
            self.queue_in_own_stream(batch, outcome);
        }
    }

    fn queue_in_own_stream(&mut self, batch: Batch, outcome: Arc<Outcome>) {
        // A stream cannot go on past a failed bundle, but this one has no name, so another serves as well.
        if self.tail.has_failed() {
            self.tail = unnamed_stream();
        }
        self.queue.push_back(self.tail.extend(batch, Vec::new(), outcome));
    }
}

fn unnamed_stream() -> Tail {
    Tail::start(StreamId(moloch_crypto::random()))
}
