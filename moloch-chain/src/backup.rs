//! Copies a chain's segments, handovers and checkpoint, which is all that is not derived. A backup is a home with no key.
//!
//! It works while the chain is in use. It copies only the segments that have changed, checks each against the signed
//! log, and reads it back from the disk. Damage never takes the place of an earlier copy.

use std::{
    fs::{self, File},
    ops::Range,
    path::Path,
    sync::Arc,
};

use moloch_core::{Checkpoint, Error, Home, LogSize, Result, Trust, check, files};
use moloch_storage::{Checkpoints, Directory, RealDisk, SegmentFile};
use rayon::prelude::*;

use crate::{
    Chain,
    chain::lock_home,
    keyless::{data, lost_handover},
    spare_acts::SpareActs,
};

/// Segments are copied side by side, in groups of this many, each of which is in memory as it is read back.
const SEGMENTS_TOGETHER: usize = 2;

/// What a backup did.
#[derive(Clone, Debug)]
pub struct BackedUp {
    /// The size of the copy's log.
    pub size: LogSize,
    /// How many bytes were written.
    pub bytes: u64,
    /// The damage that it met in the chain.
    pub faults: Vec<String>,
}

/// What became of one segment.
#[derive(Default)]
struct Copied {
    bytes: u64,
    faults: Vec<String>,
    /// An earlier copy was kept in place of damage, and lacks some of the log.
    falls_short: bool,
}

/// Brings the backup in `to` up to date with the chain in `from`, and tells `progress` the entries done and their total.
pub fn back_up(from: &Home, trust: &Arc<Trust>, to: &Home, progress: impl Fn(u64, u64)) -> Result<BackedUp> {
    check_is_backup_or_empty(to, trust)?;
    let chain = Chain::open_keyless(from, trust)?;
    let (client, _alone) = (chain.client()?, lock_home(to.path())?);
    // A chain that was rolled back must not take its backup with it.
    let earlier =
        Checkpoints::new(&data(to)).newest()?.map(|(_, note)| Checkpoint::verify(&note, trust)).transpose()?;
    earlier.iter().try_for_each(|earlier| client.extends(earlier).map(drop))?;
    files::replace(&to.trust_path(), trust.to_text().as_bytes(), files::PUBLIC)?;
    files::create_directory(&to.data())?;
    let mut done =
        BackedUp { size: earlier.map_or(LogSize(0), |earlier| earlier.size()), bytes: 0, faults: Vec::new() };
    loop {
        let (view, mut is_whole) = (client.sync()?, true);
        let size = view.checkpoint.size();
        let spans: Vec<_> = chain.segments()?.into_iter().filter(|span| span.start < size.0).collect();
        done.faults.clear();
        for group in spans.chunks(SEGMENTS_TOGETHER) {
            let copy = |span: &Range<u64>| copy_segment(&chain, span.start..span.end.min(size.0), &data(to));
            for copied in group.par_iter().map(copy).collect::<Result<Vec<_>>>()? {
                (done.bytes, is_whole) = (done.bytes + copied.bytes, is_whole && !copied.falls_short);
                done.faults.extend(copied.faults);
            }
            progress(group[group.len() - 1].end, size.0);
        }
        // An erasure meanwhile may have removed bodies under an order that the copy lacks.
        if client.sync()?.header.acts != view.header.acts {
            continue;
        }
        SpareActs::new(to, Arc::new(RealDisk)).keep(&view.governance)?;
        // The checkpoint goes last, so that a copy which is cut short still holds the log of its old one.
        if is_whole {
            files::replace(&to.trust_path(), trust.to_text().as_bytes(), files::PUBLIC)?;
            done.faults.extend(copy_notes(from, trust, &view.checkpoint, to)?);
            done.size = size;
        }
        return Ok(done);
    }
}

fn check_is_backup_or_empty(to: &Home, trust: &Trust) -> Result<()> {
    let is_backup = to.trust_path().exists();
    // A file system that is mounted for the backup has this from the start.
    let has_files =
        || fs::read_dir(to.path()).into_iter().flatten().flatten().any(|entry| entry.file_name() != "lost+found");
    if to.key_directory().exists() || !is_backup && has_files() {
        return Err(Error::Input(format!("{} is neither empty nor a backup", to.path().display())));
    }
    if is_backup && to.trust()?.chain() != trust.chain() {
        return Err(Error::Input(format!("{} is the backup of another chain", to.path().display())));
    }
    Ok(())
}

/// A whole copy gets the time at which its original last changed, and is passed over for as long as both keep it.
fn copy_segment(chain: &Chain, span: Range<u64>, to: &Directory) -> Result<Copied> {
    let (original, copy) = (chain.0.store.segment(span.start), SegmentFile::at(to, span.start));
    let stamp = |path: &Path| path.metadata().and_then(|file| Ok((file.len(), file.modified()?))).ok();
    let changed = stamp(&original.path);
    if changed.is_some() && changed == stamp(&copy.path) {
        return Ok(Copied::default());
    }
    let (bytes, earlier) = (original.map().unwrap_or_default(), copy.map().ok());
    let checked = chain.check_segment(&original, &bytes, span.end)?;
    let is_sound = checked.faults.is_empty();
    if let Some(earlier) = earlier.as_ref().filter(|_| !is_sound) {
        let falls_short = !chain.check_segment(&copy, earlier, span.end)?.faults.is_empty();
        return Ok(Copied { bytes: 0, faults: checked.faults, falls_short });
    }
    let wanted = &bytes[..if is_sound { checked.bytes } else { bytes.len() }];
    let is_new = earlier.is_none_or(|earlier| earlier != wanted);
    if is_new {
        // A look into the backup may have left an index of events that are erased by now.
        copy.remove_index(to)?;
        to.replace(&SegmentFile::name(span.start), &[wanted])?;
        check!(copy.read_uncached()? == wanted, "{} does not read back as it was written", copy.path.display());
    }
    if let Some((_, time)) = changed.filter(|(length, _)| is_sound && *length == wanted.len() as u64) {
        File::open(&copy.path).and_then(|file| file.set_modified(time)).map_err(Error::io(&copy.path))?;
    }
    Ok(Copied { bytes: if is_new { wanted.len() as u64 } else { 0 }, faults: checked.faults, falls_short: false })
}

/// Copies the handovers that a checkpoint needs, and then stores that. Says which handovers neither side has.
pub(crate) fn copy_notes(from: &Home, trust: &Trust, checkpoint: &Checkpoint, to: &Home) -> Result<Vec<String>> {
    let (kept, copies, mut faults) = (Checkpoints::new(&data(from)), Checkpoints::new(&data(to)), Vec::new());
    let is_true = |note: &String| Checkpoint::verify(note, trust).is_ok();
    for (ended, _) in (0..).zip(&trust.epochs()[1..]).filter(|(_, next)| next.first_size <= checkpoint.size().0 + 1) {
        match (copies.handover(ended)?.filter(is_true), kept.handover(ended)?.filter(is_true)) {
            (Some(_), _) => {}
            (None, Some(note)) => copies.write_handover(ended, &note)?,
            (None, None) => faults.push(lost_handover(ended)),
        }
    }
    copies.reset(checkpoint.note()).map(|()| faults)
}
