//! The indexes of private similarity searches: one for each distinct boundary, built at its first search.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use moloch_core::{
    Filter, Reader,
    similar::private::{ActivityIndex, Step},
};
use parking_lot::Mutex;

use super::{
    answers::{Answer, Question, unless_input},
    withheld,
};
use crate::net::Fault;

/// How long one request reads new events before its sender must ask again.
const CATCH_UP_TIME: Duration = Duration::from_secs(2);
/// How long an erased event may stay in the memory of an index that nobody searches.
const SWEEP_PAUSE: Duration = Duration::from_secs(5);

pub struct Indexes {
    /// From the one that was searched last.
    kept: Mutex<VecDeque<Arc<Kept>>>,
    limit_bytes: usize,
}

struct Kept {
    boundary: Filter,
    /// A search uses every core, so nothing is lost by taking turns.
    index: Mutex<ActivityIndex>,
    bytes: AtomicUsize,
}

impl Indexes {
    pub fn start(reader: Reader, limit_bytes: usize) -> Arc<Indexes> {
        let indexes = Arc::new(Indexes { kept: Mutex::default(), limit_bytes });
        let weak = Arc::downgrade(&indexes);
        thread::spawn(move || sweep(&weak, &reader));
        indexes
    }

    pub fn answer(&self, question: &Question<'_>, step: Step, request: &[u8]) -> Result<Answer, Fault> {
        let kept = self.of(question.filter()?);
        let mut index = kept.index.lock();
        if step == Step::Index {
            self.catch_up(&kept, &mut index, question.reader)?;
            let body = index.answer(step, request, question.opens_boundary()?)?;
            return Ok(Answer { body, events: None });
        }
        index.forget_erased(&question.reader.client().sync().map_err(withheld)?.governance);
        let body = index.answer(step, request, true)?;
        let events = index.activities().list().iter().map(|activity| activity.count).sum();
        Ok(Answer { events: (!body.is_empty()).then_some(events), body })
    }

    fn of(&self, boundary: Filter) -> Arc<Kept> {
        let mut all = self.kept.lock();
        let known = all.iter().position(|kept| kept.boundary == boundary).and_then(|at| all.remove(at));
        let new = || Arc::new(Kept { index: ActivityIndex::new(boundary.clone()).into(), boundary, bytes: 0.into() });
        all.push_front(known.unwrap_or_else(new));
        all[0].clone()
    }

    /// Reads new events for a while.
    fn catch_up(&self, kept: &Arc<Kept>, index: &mut ActivityIndex, reader: &Reader) -> Result<(), Fault> {
        let started = Instant::now();
        loop {
            let is_ready = index.catch_up(reader).map_err(unless_input)?;
            kept.bytes.store(index.bytes(), Relaxed);
            self.make_room(kept)?;
            if is_ready || started.elapsed() > CATCH_UP_TIME {
                return Ok(());
            }
        }
    }

    /// Drops the other indexes that have waited longest for a search, or this one if it does not fit even alone.
    fn make_room(&self, own: &Arc<Kept>) -> Result<(), Fault> {
        let mut room = self.limit_bytes.checked_sub(own.bytes.load(Relaxed));
        let fits = room.is_some();
        self.kept.lock().retain(|kept| {
            if Arc::ptr_eq(kept, own) {
                return fits;
            }
            room = room.and_then(|room| room.checked_sub(kept.bytes.load(Relaxed)));
            room.is_some() || !fits
        });
        if fits {
            return Ok(());
        }
        let limit_mib = self.limit_bytes >> 20;
        let why = format!(
            "this token's activities take more than the server's {limit_mib} MiB: use a token with a narrower \
            expression, or raise similar_mib under [serve]"
        );
        Err(Fault::input(why).with_status(StatusCode::UNPROCESSABLE_ENTITY))
    }
}

fn sweep(indexes: &Weak<Indexes>, reader: &Reader) {
    while let Some(all) = indexes.upgrade().map(|indexes| indexes.kept.lock().clone()) {
        // While the chain cannot be read, no search is answered either.
        if !all.is_empty()
            && let Ok(view) = reader.client().sync()
        {
            for kept in &all {
                kept.index.lock().forget_erased(&view.governance);
            }
        }
        drop(all);
        thread::sleep(SWEEP_PAUSE);
    }
}
