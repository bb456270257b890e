//! Lets no event get lost in silence, when the interpreter exits or forks.

use std::sync::{Arc, Mutex, Weak};

use pyo3::prelude::*;

use crate::{
    exit::{self, fail_at_exit, report},
    process::lock,
    site::{Loaded, Site},
    wait::{on_thread, wait},
};

static SITES: Mutex<Vec<Weak<Site>>> = Mutex::new(Vec::new());

pub fn watch(_: Python<'_>, site: &Arc<Site>) {
    let mut sites = lock(&SITES);
    sites.retain(|site| site.strong_count() > 0);
    sites.push(Arc::downgrade(site));
}

#[pyfunction]
pub fn finish_all(py: Python<'_>) -> PyResult<()> {
    exit::begin();
    for loaded in all_loaded(py) {
        let outcome = wait(py, on_thread(move || Ok(loaded.finish()))).inspect_err(|_| fail_at_exit())?;
        report(py, outcome);
    }
    Ok(())
}

/// Waits until no thread is writing, so that none holds a lock in the child of a fork.
#[pyfunction]
pub fn settle_all(py: Python<'_>) {
    for recorder in all_loaded(py).iter().flat_map(|loaded| loaded.recorders()) {
        py.detach(|| recorder.settle());
    }
}

fn all_loaded(py: Python<'_>) -> Vec<Arc<Loaded>> {
    let sites: Vec<Arc<Site>> = lock(&SITES).iter().filter_map(Weak::upgrade).collect();
    sites.iter().filter_map(|site| site.loaded.get(py)).collect()
}
