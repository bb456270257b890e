//! A validator's key, and its note of the last checkpoint that it signed.
//!
//! The note lies outside `data/`, so that restoring a backup does not restore it. Nothing is signed unless the log
//! extends it, and so a rolled-back chain cannot be given a second history by accident.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use moloch_core::{Checkpoint, Error, Home, Key, Result, Time, TreeHead, Trust, check};
use moloch_mmr::Rfc6962;
use moloch_storage::{Directory, Disk, Slot, Store};

/// Syncing the note with every block would double a receipt's wait. The kernel writes it within half a minute anyway.
const SYNC_EVERY: Duration = Duration::from_secs(1);

/// The note of a home.
pub(crate) struct LastSigned(Slot);

impl LastSigned {
    pub fn new(home: &Home, disk: Arc<dyn Disk>) -> LastSigned {
        LastSigned(Slot::new(&Directory::new(home.path(), disk), "last-signed"))
    }

    pub fn read(&self) -> Result<Option<TreeHead>> {
        self.0.read()
    }

    pub fn reset(&self, head: &TreeHead) -> Result<()> {
        self.0.write_durably(head)
    }
}

/// Checks that the store has the log that was signed.
pub(crate) fn check_extends(store: &Store, signed: &TreeHead) -> Result<()> {
    let (size, had) = (store.size(), signed.size);
    check!(had.0 <= size, "the log has {size} entries, but {had} were signed: it was cut short or rolled back");
    check!(
        moloch_mmr::root(&Rfc6962, &store.nodes(), had.0)? == signed.root,
        "the log is not the one that was signed at size {had}: `moloch audit` finds where it differs"
    );
    Ok(())
}

pub(crate) struct Signer {
    key: Arc<Key>,
    note: LastSigned,
    synced: Instant,
}

impl Signer {
    pub fn new(key: Arc<Key>, note: LastSigned) -> Signer {
        Signer { key, note, synced: Instant::now() }
    }

    /// What it signed last, which it must know in order to sign.
    pub fn last(&self) -> Result<TreeHead> {
        self.note.read()?.ok_or_else(|| {
            let why = "the note of the last signed checkpoint is missing, so this log may be an old copy";
            Error::Halted(format!("{why}: see `moloch recover --help`"))
        })
    }

    /// Makes the note of a log that was signed survive a power cut.
    pub fn note_durably(&self, signed: &TreeHead) -> Result<()> {
        self.note.reset(signed)
    }

    /// Signs a log that is on disk and extends the [last](Self::last). It is noted before anyone can see it.
    pub fn sign(&mut self, head: TreeHead, trust: &Trust) -> Result<String> {
        let note = Checkpoint::sign(head, trust, &self.key, Time::now());
        self.note.0.write(&head)?;
        if self.synced.elapsed() > SYNC_EVERY {
            self.synced = Instant::now();
            self.note.0.sync()?;
        }
        Ok(note)
    }
}

impl Drop for Signer {
    fn drop(&mut self) {
        // There is nobody left to tell of a failure, and an older note forbids nothing that was allowed.
        drop(self.note.0.sync());
    }
}
