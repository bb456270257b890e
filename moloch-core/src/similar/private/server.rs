//! The server's side of a private search: a filter's activities, as vectors to score and rows to fetch.

use moloch_protocol::{
    codec::Wire,
    error::{Error, Result},
    filter::Filter,
    governance::Governance,
};
use rayon::prelude::*;
use twox_hash::XxHash64;

use super::{
    RowTable, Shape, Step, VectorIndex,
    messages::{DIMENSIONS, Described, Description, VERSION},
};
use crate::{
    Reader,
    similar::{Activities, Vector},
};

/// Answers private searches of the events that match one filter. It is in memory only, and grows with the chain.
#[derive(Debug)]
pub struct ActivityIndex {
    activities: Activities,
    vectors: VectorIndex,
    rows: RowTable,
    /// For each row, a hash of its names and all before. It tells whether a client's row numbers still hold.
    digests: Vec<u64>,
    /// The start of `activities` that the rest was made from, and the index up to which they had been read.
    copied: (u64, u64),
    /// Whether it had reached the newest checkpoint when it last read events.
    is_ready: bool,
}

impl ActivityIndex {
    /// An empty index.
    pub fn new(filter: Filter) -> ActivityIndex {
        let activities = Activities::new(filter);
        ActivityIndex {
            activities,
            vectors: no_vectors(),
            rows: RowTable::default(),
            digests: Vec::new(),
            copied: (0, 0),
            is_ready: false,
        }
    }

    /// As [`Activities::catch_up`]. Only the activities that have new events are encoded again.
    ///
    /// # Errors
    /// Those too, and [`Error::Input`] if there are too many activities.
    pub fn catch_up(&mut self, reader: &Reader) -> Result<bool> {
        let outcome = self.activities.catch_up(reader);
        self.is_ready = false;
        self.copy()?;
        self.is_ready = matches!(outcome, Ok(true));
        outcome
    }

    /// As [`Activities::forget_erased`]. Call it before each answer.
    pub fn forget_erased(&mut self, governance: &Governance) {
        self.activities.forget_erased(governance);
        self.follow_restart();
    }

    /// Its activities.
    pub fn activities(&self) -> &Activities {
        &self.activities
    }

    /// About how much memory it takes once it has been searched.
    pub fn bytes(&self) -> usize {
        self.activities.bytes() + self.vectors.bytes() + self.rows.bytes()
    }

    /// Answers a request. `is_testable` says whether the reader's keys can test the filter on every event.
    ///
    /// # Errors
    /// [`Error::Input`] if the request is malformed.
    pub fn answer(&self, step: Step, request: &[u8], is_testable: bool) -> Result<Vec<u8>> {
        let Some((&VERSION, mut request)) = request.split_first() else {
            return Err(Error::input(format!(
                "this server takes version {VERSION} of private search: use its release of moloch"
            )));
        };
        if step == Step::Index {
            let digest = self.digests.last().copied().unwrap_or_default();
            let has_all_names = is_testable && self.activities.unnamed == 0;
            let has_all_records = has_all_names && self.activities.unopened == 0;
            let description =
                || Description { digest, widths: self.rows.layout().widths(), has_all_names, has_all_records };
            return Ok(self.is_ready.then(description).encode());
        }
        let Described { rows, digest } =
            Described::take(&mut request).map_err(|_| Error::input("the request ends too soon"))?;
        let is_current = rows.checked_sub(1).and_then(|last| self.digests.get(last as usize)) == Some(&digest);
        match step {
            Step::Scores if is_current && self.vectors.answers(Shape { vectors: rows, ..self.vectors.shape() }) => {
                self.vectors.score(request)
            }
            Step::Rows if is_current => self.rows.fetch(request),
            _ => Ok(Vec::new()),
        }
    }

    fn follow_restart(&mut self) {
        if self.copied.0 != self.activities.restarts {
            self.vectors = no_vectors();
            self.rows = RowTable::default();
            self.digests.clear();
            self.is_ready = false;
            self.copied = (self.activities.restarts, 0);
        }
    }

    /// Brings the vectors and the rows up to the activities.
    fn copy(&mut self) -> Result<()> {
        self.follow_restart();
        let list = self.activities.list();
        let changed = Vec::from_iter((0..list.len()).filter(|at| list[*at].last_index.0 >= self.copied.1));
        let vectors: Vec<Vector> = changed.par_iter().map(|at| self.activities.vector(*at)).collect();
        for (at, vector) in changed.into_iter().zip(vectors) {
            let row = list[at].encode();
            if at < self.digests.len() {
                self.rows.set(at, &row);
                self.vectors.set(at, &vector)?;
            } else {
                self.rows.push(&row)?;
                self.vectors.push(&vector)?;
                let before = self.digests.last().copied().unwrap_or_default();
                self.digests.push(XxHash64::oneshot(before, &list[at].names.encode()));
            }
        }
        self.copied.1 = self.activities.end().0;
        Ok(())
    }
}

fn no_vectors() -> VectorIndex {
    VectorIndex::new(DIMENSIONS).expect("an activity's vector is within the limit")
}
