//! The native part of the Python package. `python/moloch/_native.pyi` has its types and its documentation.
//!
//! No call blocks with the GIL: most are futures that `wait` runs, for a thread or for asyncio. No thread of ours ever
//! calls Python, so none can trip over an interpreter that is exiting.

mod arguments;
mod batches;
mod error;
mod event;
mod exit;
mod flush;
mod home;
mod process;
mod proven;
mod reader;
mod recorder;
mod scan;
mod site;
mod wait;
mod writer;

/// Records are made on one thread and freed on another, at which the system's allocator is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        arguments::is_valid,
        event::Event,
        flush::{finish_all, settle_all},
        home::{Home, open},
        proven::{Proven, verify},
        reader::{Events, Reader},
        scan::Scan,
        wait::{Alarm, Task},
        writer::{Pending, Receipt, Writer},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
