//! Searches events, and proves them.

use std::{
    future::poll_fn,
    ops::Range,
    sync::{Arc, Mutex},
    task::{Context, Poll, ready},
    vec,
};

use moloch_core::{
    Error, Filter, Record, Result,
    arrow::Projection,
    count::Grouping,
    error::DeniedReason,
    proof::{Plan, Reveal, Selection},
};
use moloch_render::words::count;
use pyo3::{
    exceptions::PyStopAsyncIteration,
    prelude::*,
    types::{PyBytes, PyDict},
};

use crate::{
    arguments,
    batches::Batches,
    error::{invalid, raise},
    event::Event,
    process::{PerProcess, lock},
    scan::Scan,
    site::Site,
    wait::{coroutine, wait},
};

#[pyclass(frozen, module = "moloch")]
pub struct Reader(pub Arc<Site>);

#[pyclass(frozen, module = "moloch")]
pub struct Events(PerProcess<Mutex<Cursor>>);

struct Cursor {
    batches: Batches,
    ready: vec::IntoIter<Record>,
}

#[pymethods]
impl Reader {
    #[pyo3(signature = (r#where=None, *, limit=None, newest_first=false, partial=false, **filters))]
    fn query(
        &self,
        py: Python<'_>,
        r#where: Option<&str>,
        limit: Option<u64>,
        newest_first: bool,
        partial: bool,
        filters: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Events> {
        let filter = arguments::filter(r#where, filters)?;
        let batches = Batches::start(self.0.load(py)?, move |reader| {
            let query = reader.query(&filter)?.limit(limit.unwrap_or(u64::MAX));
            let query = if newest_first { query.newest_first() } else { query };
            Ok(if partial { query.partial() } else { query })
        });
        Ok(Events(PerProcess::new(Some(Cursor { batches, ready: Vec::new().into_iter() }.into()))))
    }

    #[pyo3(signature = (r#where=None, **filters))]
    fn count(&self, py: Python<'_>, r#where: Option<&str>, filters: Option<&Bound<'_, PyDict>>) -> PyResult<u64> {
        let filter = arguments::filter(r#where, filters)?;
        wait(py, self.0.load(py)?.read(move |reader| Ok(reader.count(&filter, Grouping::default())?.events())))
    }

    #[pyo3(signature = (r#where=None, columns=None, *, partial=false, partition=None, **filters))]
    fn scan(
        &self,
        py: Python<'_>,
        r#where: Option<&str>,
        columns: Option<&Bound<'_, PyAny>>,
        partial: bool,
        partition: Option<Vec<(u64, u64)>>,
        filters: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Scan> {
        let filter = arguments::filter(r#where, filters)?;
        let columns = arguments::list::<String>("columns", columns)?;
        let projection = columns.as_deref().map(Projection::of).transpose().map_err(raise)?.unwrap_or_default();
        let indexes = match partition {
            Some(ranges) => ranges.into_iter().map(|(start, end)| start..end).collect(),
            // A join reads the scan twice, and must see the same events.
            None => {
                let view = wait(py, self.0.load(py)?.read(|reader| reader.client().sync()))?;
                vec![filter.index_range(view.checkpoint.size())]
            }
        };
        Ok(Scan { site: self.0.clone(), filter, projection, indexes, partial })
    }

    #[pyo3(signature = (**filters))]
    fn partitions(&self, py: Python<'_>, filters: Option<&Bound<'_, PyDict>>) -> PyResult<Vec<Vec<(u64, u64)>>> {
        let filter = arguments::filter(None, filters)?;
        let partitions = wait(py, self.0.load(py)?.read(move |reader| reader.partitions(&filter)))?;
        let pairs = |ranges: Vec<Range<u64>>| ranges.into_iter().map(|range| (range.start, range.end)).collect();
        Ok(partitions.into_iter().map(pairs).collect())
    }

    #[pyo3(signature = (
        index=None, *, r#where=None, reveal=None, complete=false, committed_within=None, disclose_sealed=false,
        partial=false, **filters
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn prove<'py>(
        &self,
        py: Python<'py>,
        index: Option<&Bound<'_, PyAny>>,
        r#where: Option<&str>,
        reveal: Option<&Bound<'_, PyAny>>,
        complete: bool,
        committed_within: Option<&Bound<'_, PyAny>>,
        disclose_sealed: bool,
        partial: bool,
        filters: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let filter = arguments::filter(r#where, filters)?;
        let is_about_many = complete || filter != Filter::default();
        let selection = match index {
            Some(index) if !is_about_many => Selection::Event(arguments::index("index", index)?),
            None if complete => Selection::Complete(filter),
            None if is_about_many => Selection::Matching(filter),
            _ => return Err(invalid("a proof takes either an index, or filters and `complete`")),
        };
        let committed_within_seconds =
            committed_within.map(|age| arguments::seconds("committed_within", age)).transpose()?;
        let plan = Plan {
            reveal: Reveal::of(arguments::list::<String>("reveal", reveal)?.unwrap_or_default()),
            committed_within_seconds,
            ..Plan::new(selection)
        };
        let prove = move |reader: &_| {
            let prepared = plan.prepare(reader)?;
            if prepared.discloses_sealed() && !disclose_sealed {
                return Err(Error::input(
                    "the proof would show sealed fields of other events: pass disclose_sealed=True",
                ));
            }
            if prepared.unopened > 0 && !partial {
                let gap = format!("the keys at hand do not open {}", count(prepared.unopened, "event"));
                return Err(Error::new(DeniedReason::Sealed, format!("{gap}: pass partial=True to go without them")));
            }
            prepared.write(Vec::new(), drop)
        };
        Ok(PyBytes::new(py, &wait(py, self.0.load(py)?.read(prove))?))
    }
}

#[pymethods]
impl Events {
    fn __iter__(events: Bound<'_, Events>) -> Bound<'_, Events> {
        events
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Event>> {
        wait(py, self.next(py)?)
    }

    fn __aiter__(events: Bound<'_, Events>) -> Bound<'_, Events> {
        events
    }

    fn __anext__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let next = self.next(py)?;
        coroutine(py, async move { Ok(OrStop(next.await?)) })
    }
}

impl Events {
    fn next(&self, py: Python<'_>) -> PyResult<impl Future<Output = Result<Option<Event>>> + use<>> {
        let cursor = self.0.require(py)?;
        Ok(poll_fn(move |context| lock(&cursor).poll(context)))
    }
}

/// The next event of an `async for`.
struct OrStop(Option<Event>);

impl<'py> IntoPyObject<'py> for OrStop {
    type Target = Event;
    type Output = Bound<'py, Event>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Bound<'py, Event>> {
        Bound::new(py, self.0.ok_or_else(|| PyStopAsyncIteration::new_err(()))?)
    }
}

impl Cursor {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Event>>> {
        loop {
            if let Some(record) = self.ready.next() {
                return Poll::Ready(Ok(Some(record.into())));
            }
            let Some(records) = ready!(self.batches.poll(context))? else { return Poll::Ready(Ok(None)) };
            self.ready = records.into_iter();
        }
    }
}
