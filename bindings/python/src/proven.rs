//! `moloch.verify`.

use std::io::Cursor;

use moloch_core::{Trust, Value, proof::Requirement};
use moloch_render::proof::{self, Verified};
use pyo3::{
    exceptions::PyTypeError,
    prelude::*,
    types::{PyByteArray, PyBytes, PyDict},
};

use crate::{
    arguments,
    error::{invalid, raise},
    event::{Event, datetime},
    site::new_pool,
    wait::{on_thread, wait},
};

#[pyclass(frozen, module = "moloch")]
pub struct Proven {
    verified: Verified,
    trust: Trust,
    required: Requirement,
}

#[pyfunction]
#[pyo3(signature = (
    proof, trust, *, expect=None, complete=false, committed_within=None, allow_erased=false, partial=false,
    signed_since=None, **filters
))]
#[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub fn verify(
    py: Python<'_>,
    proof: &Bound<'_, PyAny>,
    trust: &Bound<'_, PyAny>,
    expect: Option<&Bound<'_, PyAny>>,
    complete: bool,
    committed_within: Option<&Bound<'_, PyAny>>,
    allow_erased: bool,
    partial: bool,
    signed_since: Option<&Bound<'_, PyAny>>,
    filters: Option<&Bound<'_, PyDict>>,
) -> PyResult<Proven> {
    if !complete && (allow_erased || committed_within.is_some()) {
        return Err(invalid("allow_erased and committed_within take complete=True"));
    }
    let file = if proof.hasattr("__bytes__")? { proof.call_method0("__bytes__")? } else { proof.clone() };
    if !file.is_instance_of::<PyBytes>() && !file.is_instance_of::<PyByteArray>() {
        return Err(PyTypeError::new_err("proof must be a receipt, or the bytes of a file"));
    }
    let file = arguments::bytes("proof", &file)?;
    let trust = String::from_utf8(arguments::bytes("trust", trust)?).map_err(|_| invalid("trust is not UTF-8"))?;
    let trust = Trust::from_text(trust.trim_start_matches('\u{feff}')).map_err(raise)?;
    let mut required = Requirement {
        filter: arguments::filter(None, filters)?,
        complete,
        partial,
        allow_erased,
        committed_within_seconds: committed_within
            .map(|age| arguments::seconds("committed_within", age))
            .transpose()?,
        signed_since: signed_since.map(|time| arguments::time("signed_since", time)).transpose()?,
        ..Requirement::default()
    };
    for (name, value) in expect.map(arguments::attributes).transpose()?.into_iter().flatten() {
        match value {
            Value::Text(text) => required.values.push((name.into(), text.into())),
            Value::Integer(number) => required.integers.push((name.into(), number)),
        }
    }
    let check = move || {
        let verified = new_pool()?.install(|| proof::verify(Cursor::new(file), &trust))?;
        verified.proven.meets(&required)?;
        Ok(Proven { verified, trust, required })
    };
    wait(py, on_thread(check))
}

#[pymethods]
impl Proven {
    #[getter]
    fn events(&self) -> Vec<Event> {
        self.verified.proven.events.iter().map(Event::from).collect()
    }

    #[getter]
    fn complete(&self) -> bool {
        self.verified.proven.is_complete_for(&self.required)
    }

    #[getter]
    fn chain(&self) -> String {
        self.trust.chain().to_string()
    }

    #[getter]
    fn size(&self) -> u64 {
        self.verified.proven.checkpoint.size().0
    }

    #[getter]
    fn signed<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        datetime(py, Some(self.verified.proven.checkpoint.signed()))
    }

    fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let json = py.detach(|| proof::json::object(&self.verified, &self.trust, &self.required).to_string());
        py.import("json")?.call_method1("loads", (json,))
    }

    fn to_csv<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let mut rows = Vec::new();
        py.detach(|| proof::csv::write(&self.verified.proven.events, &mut rows))?;
        Ok(PyBytes::new(py, &rows))
    }

    fn __str__(&self) -> String {
        self.verified.sentences.join("\n")
    }
}
