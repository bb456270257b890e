//! Reads a log file as it grows, and ends only when the file has been rotated away or emptied.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

const POLL: Duration = Duration::from_millis(100);
/// This much of what was read last must still be in place, or the file was emptied and has grown again.
const REMEMBERED_BYTES: usize = 256;

/// One file of a rotating log.
pub struct Followed {
    path: PathBuf,
    file: File,
    position: u64,
    last_read: Vec<u8>,
    has_ended: bool,
}

impl Followed {
    /// Opens the file that has this name, or that next gets it.
    pub fn open(path: &Path) -> io::Result<Followed> {
        loop {
            match File::open(path) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => thread::sleep(POLL),
                file => {
                    return Ok(Followed {
                        path: path.to_owned(),
                        file: file?,
                        position: 0,
                        last_read: Vec::new(),
                        has_ended: false,
                    });
                }
            }
        }
    }

    fn was_emptied(&self) -> io::Result<bool> {
        let mut now = vec![0; self.last_read.len()];
        match self.file.read_exact_at(&mut now, self.position - self.last_read.len() as u64) {
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(true),
            read => read.map(|()| now != self.last_read),
        }
    }

    /// A program goes on writing to its old file until it reopens the log, which shows when the new one has bytes.
    fn was_replaced(&self) -> io::Result<bool> {
        let own = self.file.metadata()?;
        Ok(self
            .path
            .metadata()
            .is_ok_and(|named| (named.dev(), named.ino()) != (own.dev(), own.ino()) && named.len() > 0))
    }
}

impl Read for Followed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.has_ended && !buffer.is_empty() {
            // Asked before the read, so that the old file's last bytes are not missed.
            let was_replaced = self.was_replaced()?;
            let read = self.file.read_at(buffer, self.position)?;
            self.has_ended = self.was_emptied()? || read == 0 && was_replaced;
            if read > 0 && !self.has_ended {
                self.position += read as u64;
                self.last_read.extend_from_slice(&buffer[read.saturating_sub(REMEMBERED_BYTES)..read]);
                self.last_read.drain(..self.last_read.len().saturating_sub(REMEMBERED_BYTES));
                return Ok(read);
            }
            thread::sleep(if self.has_ended { Duration::ZERO } else { POLL });
        }
        Ok(0)
    }
}
