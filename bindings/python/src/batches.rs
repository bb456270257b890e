//! A query that runs one batch ahead of Python.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use moloch_core::{Error, Query, Reader, Record, Result, reader::take_batch};

use crate::{site::Loaded, wait::Work};

/// After this long a batch ends early, so that rare matches come soon, and work that nobody wants stops.
const BATCH_TIME: Duration = Duration::from_millis(200);

pub struct Batches {
    loaded: Arc<Loaded>,
    next: Option<Work<Fetched>>,
    /// What ended the last batch, and so the query.
    failure: Option<Error>,
}

struct Fetched {
    records: Vec<Record>,
    rest: Result<Option<Query>>,
}

impl Batches {
    pub fn start(loaded: Arc<Loaded>, query: impl FnOnce(&Reader) -> Result<Query> + Send + 'static) -> Batches {
        Batches { next: Some(loaded.read(|reader| query(reader).map(fetch))), loaded, failure: None }
    }

    /// The next records, which may be none. The last error is given again, so that a retry cannot pass for the end.
    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Vec<Record>>>> {
        let Some(next) = &mut self.next else { return Poll::Ready(self.failure.clone().map_or(Ok(None), Err)) };
        let fetched = ready!(next.as_mut().poll(context));
        let Fetched { records, rest } =
            fetched.unwrap_or_else(|error| Fetched { records: Vec::new(), rest: Err(error) });
        self.next = None;
        match rest {
            Ok(Some(query)) => self.next = Some(self.loaded.run(|_| Ok(fetch(query)))),
            Ok(None) => {}
            Err(error) => self.failure = Some(error),
        }
        Poll::Ready(Ok(Some(records)))
    }
}

fn fetch(mut query: Query) -> Fetched {
    query.pause_at(Instant::now() + BATCH_TIME);
    let mut stop = None;
    let mut next = || match query.next() {
        Some(Ok(record)) => Some(record),
        other => {
            stop = Some(other.transpose());
            None
        }
    };
    let records = take_batch(&mut std::iter::from_fn(&mut next));
    let rest = match stop {
        Some(Err(error)) => Err(error),
        Some(Ok(_)) if query.is_done() => Ok(None),
        _ => Ok(Some(query)),
    };
    Fetched { records, rest }
}
