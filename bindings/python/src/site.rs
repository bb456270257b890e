//! What a process has loaded of a home. A forked child loads it again on its first call.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock},
};

use moloch_chain::open_home::{self, HomeOptions, OpenHome};
use moloch_core::{
    Error, Result, Role,
    client::{RETRY_TIMEOUT, patiently},
    error::UnavailableReason,
};
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::{
    exit,
    process::{PerProcess, lock},
    recorder::Recorder,
    wait::{Work, on_thread, wait},
};

/// Only Python's objects hold one, so it is dropped with the GIL.
pub struct Site {
    pub path: PathBuf,
    pub options: HomeOptions,
    pub loaded: PerProcess<Loaded>,
}

pub struct Loaded {
    pub home: OpenHome,
    /// Rayon's global pool does not survive a fork.
    pool: ThreadPool,
    reader: OnceLock<moloch_core::Reader>,
    /// By policy.
    recorders: Mutex<BTreeMap<Option<String>, Arc<Recorder>>>,
}

impl Site {
    pub fn load(&self, py: Python<'_>) -> PyResult<Arc<Loaded>> {
        if let Some(loaded) = self.loaded.get(py) {
            return Ok(loaded);
        }
        let home = moloch_core::Home::new(&self.path);
        let options = self.options.clone();
        let load = move || {
            let home = OpenHome::new(open_home::with_named_store(home)?, options);
            let pool = new_pool()?;
            home.trust()?;
            pool.install(|| patiently(RETRY_TIMEOUT, || home.client()))?;
            Ok(Loaded { home, pool, reader: OnceLock::new(), recorders: Mutex::default() })
        };
        let loaded = wait(py, on_thread(load))?;
        exit::watch_process(py)?;
        Ok(self.loaded.get_or_insert(py, loaded))
    }

    pub fn recorder(&self, py: Python<'_>, policy: &Option<String>) -> PyResult<Arc<Recorder>> {
        let loaded = self.load(py)?;
        if let Some(recorder) = lock(&loaded.recorders).get(policy) {
            return Ok(recorder.clone());
        }
        let name = policy.clone();
        let writer =
            wait(py, loaded.run(move |loaded| patiently(RETRY_TIMEOUT, || loaded.home.writer(name.as_deref()))))?;
        let recorder = Arc::new(Recorder::new(writer));
        Ok(lock(&loaded.recorders).entry(policy.clone()).or_insert(recorder).clone())
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        Python::attach(|py| {
            if let Some(loaded) = self.loaded.take(py) {
                let outcome = py.detach(move || loaded.finish());
                exit::report(py, outcome);
            }
        });
    }
}

impl Loaded {
    /// Starts blocking work, which may use every core.
    pub fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Loaded) -> Result<T> + Send + 'static,
    ) -> Work<T> {
        let loaded = self.clone();
        on_thread(move || loaded.pool.install(|| work(&loaded)))
    }

    /// The same, with the home's reader.
    pub fn read<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&moloch_core::Reader) -> Result<T> + Send + 'static,
    ) -> Work<T> {
        self.run(|loaded| match loaded.reader.get() {
            Some(reader) => work(reader),
            None => {
                let reader = loaded.home.reader(Role::Reader)?;
                work(loaded.reader.get_or_init(|| reader))
            }
        })
    }

    pub fn recorders(&self) -> Vec<Arc<Recorder>> {
        lock(&self.recorders).values().cloned().collect()
    }

    /// Waits for every event, and fails if one was lost that nobody has heard of.
    pub fn finish(&self) -> Result<()> {
        let flushed: Vec<Result<()>> = self.recorders().iter().map(|recorder| recorder.finish()).collect();
        // If the checkpoint is not kept, the next process starts from the one before.
        flushed.into_iter().collect::<Result<()>>().and(self.home.finish(drop))
    }
}

pub fn new_pool() -> Result<ThreadPool> {
    let pool = ThreadPoolBuilder::new().thread_name(|_| "moloch-reader".into()).build();
    pool.map_err(|cause| Error::new(UnavailableReason::Resources, format!("cannot start threads: {cause}")))
}
