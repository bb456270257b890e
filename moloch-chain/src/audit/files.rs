//! Walks a home's segments for an audit, and finds its way to the next block past any damage.

use std::{path::Path, sync::Arc};

use bytes::Bytes;
use moloch_core::{Block, BlockFront, Checkpoint, Error, Home, Result, Trust, describe_span};
use moloch_storage::{Checkpoints, Directory, RealDisk, SegmentFile};

use super::{Report, auditor::Auditor};
use crate::{Chain, Options, signer::LastSigned};

pub(super) fn audit(
    home: &Home,
    trust: &Arc<Trust>,
    against: Option<&Checkpoint>,
    progress: &impl Fn(u64, u64),
) -> Result<Report> {
    let directory = Directory::new(home.data(), Arc::new(RealDisk));
    let mut heads = Vec::from_iter(against.map(|kept| ("the kept checkpoint", *kept.head())));
    heads.extend(
        LastSigned::new(home, Arc::new(RealDisk)).read()?.map(|head| ("the checkpoint that was signed last", head)),
    );
    let checkpoints = Checkpoints::new(&directory);
    let open = || Chain::open_with(home, Options { trust: Some(trust.clone()), ..Options::default() });
    // Opening also moves the trust forward. Whatever stops it is found below.
    let erasures = open().and_then(|chain| Ok((chain.0.store.acts_carried_out()?, chain.governance()?)));
    let handovers = |epoch| {
        let missing = || Error::Check(format!("the stored handover that ends epoch {epoch} is missing or damaged"));
        checkpoints.handover(epoch)?.ok_or_else(missing)
    };
    let stored =
        checkpoints.newest()?.ok_or_else(|| Error::Check("there is none, so nothing vouches for the log".into()));
    let stored = stored.and_then(|(_, note)| Checkpoint::verify(&note, trust));
    heads.extend(stored.iter().map(|stored| ("the stored checkpoint", *stored.head())));
    // Blocks past the checkpoints are being written, or were never acknowledged.
    let size = if stored.is_ok() { heads.iter().map(|(_, head)| head.size.0).max().unwrap_or(0) } else { u64::MAX };

    let mut walk = Walk { auditor: Auditor::new(trust, heads, &handovers), next: 0, size };
    if let Ok((done, governance)) = &erasures {
        walk.auditor.expect_gone(governance.erasures().filter(|(act, _)| act < done).map(|(_, order)| order));
    }
    stored.err().into_iter().for_each(|why| walk.auditor.fault(format!("the stored checkpoint: {why}")));
    for file in SegmentFile::list(&directory)?.iter().take_while(|file| file.start <= size) {
        walk.segment(trust, file, &file.map()?);
        progress(walk.next, size);
    }
    let chain = open();
    let mut report = walk.auditor.finish(chain.as_ref().ok().and_then(|chain| chain.governance().ok()));
    if report.faults.is_empty() {
        report.rebuilt = chain?.0.store.check_derived(&moloch_crypto::random())?;
    }
    Ok(report)
}

struct Walk<'a> {
    auditor: Auditor<'a>,
    /// The index at which the next block should start.
    next: u64,
    size: u64,
}

impl Walk<'_> {
    fn segment(&mut self, trust: &Trust, file: &SegmentFile, bytes: &Bytes) {
        self.skip_to(file.start, "they are missing or unreadable, before", &file.path);
        let (mut offset, path) = (0, Arc::<Path>::from(&*file.path));
        match file.preamble(trust.chain(), bytes) {
            Ok((preamble, _)) if !self.auditor.agrees_with(&preamble) => {
                self.auditor.fault(file.damaged(0, "it does not continue the segment before it").to_string())
            }
            Ok((_, length)) => offset = length,
            Err(damage) => self.auditor.fault(damage.to_string()),
        }
        while self.next < self.size && offset < bytes.len() {
            let starts_block = |at: &usize| {
                BlockFront::parse(&bytes[*at..])
                    .is_ok_and(|front| front.header.first.0 >= self.next && front.block_bytes() <= bytes.len() - at)
            };
            let found = (offset..bytes.len()).find(starts_block);
            if offset > 0 && found != Some(offset) {
                let end = found.unwrap_or(bytes.len());
                self.auditor.gap(
                    file.damaged(
                        offset,
                        format!(
                            "the {} bytes from here are not the block that starts at event {}",
                            end - offset,
                            self.next
                        ),
                    )
                    .to_string(),
                );
            }
            let Some(start) = found else { break };
            let mut rest = bytes.slice(start..);
            let block = Block::split_from(&mut rest).expect("its front was just read");
            self.skip_to(block.header.first.0, "they cannot be read, in", &file.path);
            (offset, self.next) = (bytes.len() - rest.len(), block.header.size().0);
            self.auditor.feed(block, Some((path.clone(), start)));
        }
    }

    fn skip_to(&mut self, index: u64, why: &str, path: &Path) {
        if index > self.next {
            self.auditor.gap(format!("{}: {why} {}", describe_span(self.next..index - 1), path.display()));
            self.next = index;
        }
    }
}
