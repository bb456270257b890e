//! Whether the interpreter is exiting, and its status if events were lost.

use std::{
    process,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use moloch_core::Result;
use pyo3::prelude::*;

use crate::error::raise;

/// Python's own status for output that it could not flush.
const LOST_EVENTS_STATUS: i32 = 120;

/// The process that may end at any moment, and the one that has lost events. A forked child is neither.
static EXITING: AtomicU32 = AtomicU32::new(0);
static FAILED: AtomicU32 = AtomicU32::new(0);
static WATCHED: AtomicU32 = AtomicU32::new(0);

pub fn watch_process(py: Python<'_>) -> PyResult<()> {
    let is_new = WATCHED.swap(process::id(), Relaxed) != process::id();
    if is_new && !py.import("moloch._support")?.call_method0("finish_with_process")?.is_truthy()? {
        begin();
    }
    Ok(())
}

pub fn begin() {
    EXITING.store(process::id(), Relaxed);
}

/// Whether no flush is still to come, so that each event must wait for its own receipt.
pub fn is_exiting() -> bool {
    let exiting = EXITING.load(Relaxed);
    exiting != 0 && exiting == process::id()
}

/// Tells of a failure for which no caller is left.
pub fn report(py: Python<'_>, outcome: Result<()>) {
    if let Err(error) = outcome {
        raise(error).write_unraisable(py, "moloch, flushing its events".into_pyobject(py).ok().as_deref());
        fail_at_exit();
    }
}

#[expect(unsafe_code, reason = "Python has no other way to change the exit status once all its clean-up has run")]
pub fn fail_at_exit() {
    extern "C" fn fail() {
        if FAILED.load(Relaxed) == process::id() {
            process::exit(LOST_EVENTS_STATUS);
        }
    }
    if FAILED.swap(process::id(), Relaxed) == 0 {
        // SAFETY: the caller holds the GIL, and `fail` calls nothing of Python's.
        unsafe { pyo3::ffi::Py_AtExit(Some(fail)) };
    }
}
