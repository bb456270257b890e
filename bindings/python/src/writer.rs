//! Records events.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{Arc, Mutex, atomic::Ordering::Relaxed},
};

use moloch_core::{Event, Result};
use pyo3::{
    prelude::*,
    types::{PyBytes, PyDict},
};

use crate::{
    arguments,
    error::{invalid, raise},
    exit,
    process::{PerProcess, lock},
    site::Site,
    wait::{Work, coroutine, on_thread, wait},
};

#[pyclass(frozen, module = "moloch")]
pub struct Writer {
    pub site: Arc<Site>,
    pub policy: Option<String>,
}

#[pyclass(frozen, module = "moloch")]
pub struct Pending(PerProcess<Mutex<moloch_core::Pending>>);

#[pyclass(frozen, module = "moloch")]
pub struct Receipt(moloch_core::Receipt);

#[pymethods]
impl Writer {
    #[pyo3(signature = (r#type, *, idempotency_key=None, **fields))]
    fn append(
        &self,
        py: Python<'_>,
        r#type: &Bound<'_, PyAny>,
        idempotency_key: Option<&Bound<'_, PyAny>>,
        fields: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Receipt> {
        let event = arguments::event(Some(r#type), fields)?;
        // Working on this thread saves two wake-ups, and is deaf to Ctrl-C. That matters only where a node may hang.
        let is_main_thread = || py.import("moloch._support")?.call_method0("is_main_thread")?.is_truthy();
        if idempotency_key.is_none() && (self.site.load(py)?.home.is_embedded() || !is_main_thread()?) {
            let recorder = self.site.recorder(py, &self.policy)?;
            return py.detach(|| recorder.writer.append(&event)).map(Receipt).map_err(raise);
        }
        Ok(wait(py, self.write(py, vec![event], idempotency_key)?)?.remove(0))
    }

    #[pyo3(signature = (r#type, *, idempotency_key=None, **fields))]
    fn append_async<'py>(
        &self,
        py: Python<'py>,
        r#type: &Bound<'_, PyAny>,
        idempotency_key: Option<&Bound<'_, PyAny>>,
        fields: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let receipts = self.write(py, vec![arguments::event(Some(r#type), fields)?], idempotency_key)?;
        coroutine(py, async move { Ok(receipts.await?.remove(0)) })
    }

    #[pyo3(signature = (events, *, idempotency_key=None))]
    fn append_many(
        &self,
        py: Python<'_>,
        events: &Bound<'_, PyAny>,
        idempotency_key: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Vec<Receipt>> {
        wait(py, self.write(py, arguments::events(events)?, idempotency_key)?)
    }

    #[pyo3(signature = (events, *, idempotency_key=None))]
    fn append_many_async<'py>(
        &self,
        py: Python<'py>,
        events: &Bound<'_, PyAny>,
        idempotency_key: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        coroutine(py, self.write(py, arguments::events(events)?, idempotency_key)?)
    }

    #[pyo3(signature = (r#type, **fields))]
    fn record(
        &self,
        py: Python<'_>,
        r#type: &Bound<'_, PyAny>,
        fields: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Pending> {
        let event = arguments::event(Some(r#type), fields)?;
        let recorder = self.site.recorder(py, &self.policy)?;
        let pending = Pending(PerProcess::new(Some(wait(py, recorder.writer.record_async(&event))?.into())));
        if exit::is_exiting() {
            wait(py, pending.receipt(py)?)?;
        } else {
            recorder.is_unwatched.store(true, Relaxed);
        }
        Ok(pending)
    }

    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        let recorder = self.site.recorder(py, &self.policy)?;
        let settling = recorder.clone();
        // An interruption must leave a failure for the next flush, so that is taken only once the wait is over.
        wait(
            py,
            on_thread(move || {
                settling.settle();
                Ok(())
            }),
        )?;
        py.detach(|| recorder.flush()).map_err(raise)
    }
}

impl Writer {
    /// Nothing is written before the first poll.
    fn write(
        &self,
        py: Python<'_>,
        events: Vec<Event<'static>>,
        idempotency_key: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Work<Vec<Receipt>>> {
        let key = idempotency_key.map(|key| arguments::bytes("idempotency_key", key)).transpose()?;
        if key.as_ref().is_some_and(Vec::is_empty) {
            return Err(invalid("idempotency_key is empty"));
        }
        let recorder = self.site.recorder(py, &self.policy)?;
        let loaded = self.site.load(py)?;
        Ok(Box::pin(async move {
            if let Some(key) = key.filter(|_| !events.is_empty()) {
                let receipts = loaded.run(move |_| recorder.writer.append_each_once(&key, &[], &events)).await?;
                return Ok(receipts.into_iter().map(Receipt).collect());
            }
            let mut receipts = Vec::with_capacity(events.len());
            for pending in recorder.writer.record_all_async(&events).await? {
                receipts.push(Receipt(pending.await?));
            }
            Ok(receipts)
        }))
    }
}

#[pymethods]
impl Pending {
    fn wait(&self, py: Python<'_>) -> PyResult<Receipt> {
        wait(py, self.receipt(py)?)
    }

    fn done(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(lock(&*self.0.require(py)?).is_done())
    }

    fn __await__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        coroutine(py, self.receipt(py)?)?.call_method0("__await__")
    }
}

impl Pending {
    fn receipt(&self, py: Python<'_>) -> PyResult<impl Future<Output = Result<Receipt>> + use<>> {
        let pending = self.0.require(py)?;
        Ok(poll_fn(move |context| Pin::new(&mut *lock(&pending)).poll(context).map_ok(Receipt)))
    }
}

#[pymethods]
impl Receipt {
    #[getter]
    fn index(&self) -> u64 {
        self.0.index().0
    }

    #[getter]
    fn id(&self) -> String {
        self.0.id().to_string()
    }

    fn __bytes__<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.0.proof().0)
    }

    fn __eq__(&self, other: &Receipt) -> bool {
        self.0.id() == other.0.id()
    }

    fn __hash__(&self) -> u64 {
        self.index()
    }

    fn __repr__(&self) -> String {
        format!("Receipt(index={}, id='{}')", self.index(), self.id())
    }
}
