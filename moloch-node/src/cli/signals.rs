//! The signals that a command catches. One that listens waits for its own: see [`Service`](crate::net::Service).

use std::sync::{Arc, atomic::AtomicBool};

use moloch_core::{Error, Result};
use signal_hook::{
    consts::{SIGINT, SIGTERM, SIGXFSZ},
    flag::register,
};

/// From now on, a signal to end the process only sets `stop`.
pub fn stop_on_signal(stop: &Arc<AtomicBool>) -> Result<()> {
    let registered = [SIGINT, SIGTERM].into_iter().try_for_each(|signal| register(signal, stop.clone()).map(drop));
    registered.map_err(Error::io("signals".as_ref()))
}

/// From now on, a limit on the size of files fails the write that passes it, and does not end the process.
pub fn outlast_file_size_limit() {
    drop(register(SIGXFSZ, Arc::default()));
}
