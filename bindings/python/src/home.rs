//! `moloch.open`, and the home that it gives.

use std::{
    path::{self, PathBuf},
    sync::Arc,
};

use moloch_chain::{
    Chain,
    open_home::{self, HomeOptions},
};
use pyo3::{prelude::*, types::PyTuple};

use crate::{
    arguments,
    error::raise,
    flush,
    process::PerProcess,
    reader::Reader,
    site::{Site, new_pool},
    wait::{on_thread, wait},
    writer::Writer,
};

#[pyclass(frozen, module = "moloch")]
pub struct Home(Arc<Site>);

#[pyfunction]
#[pyo3(signature = (path=None, *, create=false, keys=None, trust=None, passphrase_file=None, allow_stale=false))]
pub fn open(
    py: Python<'_>,
    path: Option<PathBuf>,
    create: bool,
    keys: Option<&Bound<'_, PyAny>>,
    trust: Option<PathBuf>,
    passphrase_file: Option<PathBuf>,
    allow_stale: bool,
) -> PyResult<Home> {
    let keys: Vec<PathBuf> = arguments::list("keys", keys)?.unwrap_or_default();
    // A server may change its directory before it forks.
    let path = path::absolute(open_home::locate(path).map_err(raise)?)?;
    let options = HomeOptions {
        keys: keys.iter().map(path::absolute).collect::<Result<_, _>>()?,
        trust: trust.map(path::absolute).transpose()?,
        passphrase_file: passphrase_file.map(path::absolute).transpose()?,
        allow_stale,
        ..HomeOptions::default()
    };
    if create && !moloch_core::Home::new(&path).trust_path().exists() {
        let path = path.clone();
        wait(py, on_thread(move || new_pool()?.install(|| Chain::open_or_init(path).map(drop))))?;
    }
    let site = Arc::new(Site { path, options, loaded: PerProcess::new(None) });
    flush::watch(py, &site);
    site.load(py)?;
    Ok(Home(site))
}

#[pymethods]
impl Home {
    #[getter]
    fn path(&self) -> &PathBuf {
        &self.0.path
    }

    #[getter]
    fn trust(&self, py: Python<'_>) -> PyResult<String> {
        Ok(self.0.load(py)?.home.trust().map_err(raise)?.to_text())
    }

    #[pyo3(signature = (policy=None))]
    fn writer(&self, py: Python<'_>, policy: Option<String>) -> PyResult<Writer> {
        self.0.recorder(py, &policy)?;
        Ok(Writer { site: self.0.clone(), policy })
    }

    fn reader(&self, py: Python<'_>) -> PyResult<Reader> {
        wait(py, self.0.load(py)?.read(|_| Ok(())))?;
        Ok(Reader(self.0.clone()))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let Some(loaded) = self.0.loaded.take(py) else { return Ok(()) };
        wait(py, on_thread(move || loaded.finish()))
    }

    fn __enter__(home: Bound<'_, Home>) -> Bound<'_, Home> {
        home
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(py)
    }

    fn __repr__(&self) -> String {
        format!("<moloch.Home {:?}>", self.0.path)
    }
}
