//! Copies a chain's segments, handovers and checkpoint, which is all that is not derived. A backup is a home with no key.
//!
//! It works while the chain is in use, copies only the segments that differ, and ends with an audit of the copy.

use std::sync::Arc;

use bytes::Bytes;
use moloch_core::{
    Block, Bundle, Checkpoint, Column, Error, Home, LogSize, Result, Trust, check, describe_span, files,
};
use moloch_storage::{Checkpoints, Directory, RealDisk, SegmentFile};

use crate::{Chain, Options, audit::audit_files, signer::LastSigned};

/// What a backup or a restore did.
#[derive(Clone, Copy, Debug)]
pub struct Copied {
    /// The size of the copy's log.
    pub size: LogSize,
    /// How many bytes were written.
    pub bytes: u64,
    /// Whether a validator would sign on from the copy.
    pub can_sign: bool,
}

/// Brings the backup in `to` up to date with the chain in `from`.
pub fn back_up(from: &Home, trust: &Arc<Trust>, to: &Home) -> Result<Copied> {
    if to.key_directory().exists()
        || !to.trust_path().exists() && to.path().read_dir().is_ok_and(|mut entries| entries.next().is_some())
    {
        return Err(Error::Input(format!("{} is neither empty nor a backup", to.path().display())));
    }
    if to.trust_path().exists() && to.trust()?.chain() != trust.chain() {
        return Err(Error::Input(format!("{} is the backup of another chain", to.path().display())));
    }
    let client = Chain::open_with(from, Options { trust: Some(trust.clone()), ..Options::default() })?.client()?;
    // A chain that was rolled back must not take its backup with it.
    if let Some((_, note)) = Checkpoints::new(&data(to)).newest()? {
        client.extends(&Checkpoint::verify(&note, trust)?)?;
    }
    files::create_directory(to.path())?;
    files::replace(&to.trust_path(), trust.to_text().as_bytes(), files::PUBLIC)?;
    let mut bytes = 0;
    loop {
        let view = client.sync()?;
        bytes += copy(from, trust, &view.checkpoint, to)?;
        // An erasure meanwhile may have removed bodies under an order that the copy lacks.
        if client.sync()?.header.acts == view.header.acts {
            return audited(to, trust).map(|size| Copied { size, bytes, can_sign: false });
        }
    }
}

/// Checks the backup in `from`, and copies it into a home that has no data.
pub fn restore(from: &Home, trust: &Arc<Trust>, to: &Home) -> Result<Copied> {
    if to.data().read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::Input(format!(
            "{} exists, and is never overwritten: move it away first",
            to.data().display()
        )));
    }
    let Some((_, note)) = Checkpoints::new(&data(from)).newest()? else {
        return Err(Error::Input(format!("{} is not a backup: it has no checkpoint", from.path().display())));
    };
    let (size, checkpoint) = (audited(from, trust)?, Checkpoint::verify(&note, trust)?);
    let bytes = copy(from, trust, &checkpoint, to)?;
    if !to.trust_path().exists() {
        files::create(&to.trust_path(), trust.to_text().as_bytes(), files::PUBLIC)?;
    }
    to.advance_trust(trust)?;
    Ok(Copied {
        size,
        bytes,
        can_sign: LastSigned::new(to, Arc::new(RealDisk)).read()?.is_some_and(|signed| signed == *checkpoint.head()),
    })
}

fn data(home: &Home) -> Directory {
    Directory::new(home.data(), Arc::new(RealDisk))
}

fn audited(backup: &Home, trust: &Arc<Trust>) -> Result<LogSize> {
    let report = audit_files(backup, trust, None, |_, _| ())?;
    check!(report.faults.is_empty(), "the backup fails its audit:\n{}", report.faults.join("\n"));
    Ok(report.size)
}

/// The checkpoint goes last, so that a copy which is cut short still holds the log of its old one.
fn copy(from: &Home, trust: &Trust, checkpoint: &Checkpoint, to: &Home) -> Result<u64> {
    files::create_directory(&to.data())?;
    let (target, size, mut copied) = (data(to), checkpoint.size().0, 0);
    for file in SegmentFile::list(&data(from))?.iter().take_while(|file| file.start < size) {
        let (whole, existing) = (file.map()?, SegmentFile::at(&target, file.start).map().unwrap_or_default());
        if whole != existing {
            let sound = sound_blocks(file, trust, &whole, size)?;
            if sound != existing {
                target.replace(&SegmentFile::name(file.start), &[&sound])?;
                copied += sound.len() as u64;
            }
        }
    }
    let (kept, copies) = (Checkpoints::new(&data(from)), Checkpoints::new(&target));
    for (ended, _) in (0..).zip(&trust.epochs()[1..]).filter(|(_, next)| next.first_size <= size + 1) {
        // One that is missing or false does not replace a good copy, and the audit says if there is none.
        if let Some(note) = kept.handover(ended)?.filter(|note| Checkpoint::verify(note, trust).is_ok()) {
            copies.write_handover(ended, &note)?;
        }
    }
    copies.reset(checkpoint.note()).map(|()| copied)
}

/// A segment up to a size of the log. Damage is an error here, so that it never replaces a good copy.
fn sound_blocks(file: &SegmentFile, trust: &Trust, whole: &Bytes, size: u64) -> Result<Bytes> {
    let (mut rest, mut next) = (whole.slice(file.preamble(trust.chain(), whole)?.1..), file.start);
    while next < size && !rest.is_empty() {
        let offset = whole.len() - rest.len();
        let block = Block::split_from(&mut rest).map_err(|why| file.damaged(offset, why))?;
        for (indexes, bytes) in block.bundles {
            let sound = Bundle::parse(bytes).and_then(|bundle| bundle.check_columns(&Column::ALL));
            sound.map_err(|why| file.damaged(offset, format!("{}: {why}", describe_span(indexes))))?;
        }
        next = block.header.size().0;
    }
    Ok(whole.slice(..whole.len() - rest.len()))
}
