//! A writer that knows whether a failure would go unheard.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use moloch_core::Result;

/// One process's writer under one policy.
pub struct Recorder {
    pub writer: moloch_core::Writer,
    /// Whether an event since the last flush may have had nobody to wait for it.
    pub is_unwatched: AtomicBool,
}

impl Recorder {
    pub fn new(writer: moloch_core::Writer) -> Recorder {
        Recorder { writer, is_unwatched: AtomicBool::new(false) }
    }

    /// Waits for every event, and leaves any failure for a flush.
    pub fn settle(&self) {
        drop(self.writer.clone().flush());
    }

    pub fn flush(&self) -> Result<()> {
        self.is_unwatched.store(false, Relaxed);
        self.writer.flush()
    }

    /// The last flush. A failure that `append` has raised is not told again.
    pub fn finish(&self) -> Result<()> {
        let is_unwatched = self.is_unwatched.load(Relaxed);
        self.flush().or_else(|failure| if is_unwatched { Err(failure) } else { Ok(()) })
    }
}
