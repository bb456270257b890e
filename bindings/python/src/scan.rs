//! Hands events to other libraries through Arrow's C stream interface, which copies no column.

use std::{
    ops::Range,
    sync::Arc,
    task::{Context, Poll},
    thread::{self, ThreadId},
};

use arrow_array::{RecordBatch, RecordBatchReader, ffi_stream::FFI_ArrowArrayStream};
use arrow_schema::{ArrowError, SchemaRef, ffi::FFI_ArrowSchema};
use moloch_core::{Filter, arrow::Projection};
use pyo3::{exceptions::PyKeyboardInterrupt, prelude::*, types::PyCapsule};

use crate::{
    batches::Batches,
    error::invalid,
    site::{Loaded, Site},
    wait::{SIGNAL_TIME, unparker},
};

#[pyclass(frozen, module = "moloch")]
pub struct Scan {
    pub site: Arc<Site>,
    pub filter: Filter,
    pub projection: Projection,
    pub indexes: Vec<Range<u64>>,
    pub partial: bool,
}

#[pymethods]
impl Scan {
    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let schema = FFI_ArrowSchema::try_from(&*self.projection.batch(&[]).schema()).map_err(invalid)?;
        PyCapsule::new_with_value(py, schema, c"arrow_schema")
    }

    /// The interface lets a producer ignore the schema that is asked for.
    #[pyo3(signature = (requested_schema=None))]
    #[expect(unused_variables)]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let stream = Stream {
            loaded: self.site.load(py)?,
            filter: self.filter.clone(),
            projection: self.projection.clone(),
            indexes: self.indexes.clone(),
            partial: self.partial,
            batches: None,
            caller: thread::current().id(),
        };
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(stream)), c"arrow_array_stream")
    }
}

/// Its consumer may call it on any thread, with the GIL or without.
struct Stream {
    loaded: Arc<Loaded>,
    filter: Filter,
    projection: Projection,
    indexes: Vec<Range<u64>>,
    partial: bool,
    /// Started by the first read, since some consumers open a stream only for its schema.
    batches: Option<Batches>,
    caller: ThreadId,
}

impl Stream {
    fn start(&self) -> Batches {
        let filter = self.filter.clone();
        let indexes = self.indexes.clone();
        let partial = self.partial;
        let ignores_metadata = self.projection.ignores_metadata();
        Batches::start(self.loaded.clone(), move |reader| {
            let query = reader.query(&filter)?.within(&indexes);
            let query = if ignores_metadata { query.without_metadata() } else { query };
            Ok(if partial { query.partial() } else { query })
        })
    }

    /// Only Python's own thread may take the GIL: it might hold that while it waits for another.
    fn pause(&self) -> Result<(), ArrowError> {
        let park = || thread::park_timeout(SIGNAL_TIME);
        if thread::current().id() != self.caller {
            park();
            return Ok(());
        }
        Python::attach(|py| {
            py.detach(park);
            py.check_signals().map_err(|raised| {
                // This runs signal handlers too, and so comes first.
                let failure = failure(&raised);
                // A stream can carry only a message, so Python gets Ctrl-C again once the consumer has given up.
                if raised.is_instance_of::<PyKeyboardInterrupt>(py) {
                    drop(py.import("_thread").and_then(|thread| thread.call_method0("interrupt_main")));
                }
                failure
            })
        })
    }
}

impl Iterator for Stream {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.batches.is_none() {
            self.batches = Some(self.start());
        }
        let waker = unparker();
        loop {
            match self.batches.as_mut()?.poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(Ok(None)) => return None,
                Poll::Ready(Ok(Some(records))) if records.is_empty() => {}
                Poll::Ready(Ok(Some(records))) => return Some(Ok(self.projection.batch(&records))),
                Poll::Ready(Err(error)) => return Some(Err(failure(format_args!("{error} ({})", error.code())))),
                Poll::Pending => {
                    if let Err(interrupted) = self.pause() {
                        return Some(Err(interrupted));
                    }
                }
            }
        }
    }
}

impl RecordBatchReader for Stream {
    fn schema(&self) -> SchemaRef {
        self.projection.batch(&[]).schema()
    }
}

/// The message becomes a C string.
fn failure(why: impl std::fmt::Display) -> ArrowError {
    ArrowError::ExternalError(format!("moloch: {why}").replace('\0', "\\0").into())
}
