//! Carries out erasure orders, by rewriting the closed segments that they touch. Appending goes on meanwhile.
//!
//! Each segment is replaced in one rename, and the orders count as done only after the last. A crash leaves some
//! segments rewritten, and the next attempt finds nothing to do in those.

use std::{
    fs::{File, TryLockError},
    ops::Range,
};

use bytes::Bytes;
use moloch_core::{Block, EntryKind, Error, Governance, Result, describe_span};

use crate::{SegmentFile, Slot, Store, disk::DRAFT, index::Index, store::Closed, tables::Tables, tail::SET_ASIDE};

impl Store {
    /// Whether an order of these acts has yet to be carried out.
    pub fn owes_erasure(&self, governance: &Governance) -> Result<bool> {
        governance.erasures().last().map_or(Ok(false), |(number, _)| Ok(number >= self.acts_carried_out()?))
    }

    /// Removes every byte of the events that the acts order erased. Those must all be in closed segments.
    ///
    /// If another erasure is under way, it waits for that, or else leaves the work to it.
    pub fn erase(&self, governance: &Governance, wait: bool) -> Result<()> {
        let Some(_alone) = self.erasure_lock(wait)? else { return Ok(()) };
        let done = self.acts_carried_out()?;
        let owed = |span: Range<u64>| -> Vec<Range<u64>> {
            governance
                .erasures()
                .filter(|(number, _)| *number >= done)
                .flat_map(|(_, order)| order.within(span.clone()))
                .collect()
        };
        let layers = self.layers();
        assert!(
            owed(layers.open.file.start..u64::MAX).is_empty(),
            "the open segment is closed before it is erased from"
        );
        for closed in layers.closed.iter().filter(|closed| !owed(closed.file.start..closed.end).is_empty()) {
            self.rewrite(closed, &owed)?;
        }
        // Other drafts are of the open segment's successor or its index, which hold nothing that these orders cover.
        let is_leftover = |name: &&String| {
            name.ends_with(SET_ASIDE)
                || name.ends_with(DRAFT)
                    && (name.contains(SET_ASIDE) || **name < format!("{:020}", layers.open.file.start))
        };
        self.directory.names()?.iter().filter(is_leftover).try_for_each(|name| self.directory.remove(name))?;
        self.directory.sync()?;
        Slot::new(&self.directory, "erased").write_durably(&done.max(governance.act_count()))
    }

    /// Lets go of closed segments, so that one which another process has rewritten gives its space back.
    pub fn forget_segments(&self) {
        self.layers().closed.iter().for_each(|closed| *closed.loaded.lock() = None);
    }

    /// How many acts, from the genesis, have had their orders carried out.
    pub fn acts_carried_out(&self) -> Result<u64> {
        Ok(Slot::new(&self.directory, "erased").read()?.unwrap_or(0))
    }

    /// Keeps other erasures out until it is dropped.
    pub(crate) fn erasure_lock(&self, wait: bool) -> Result<Option<File>> {
        let lock = self.directory.open("erasure-lock")?;
        match if wait { lock.file.lock().map_err(TryLockError::Error) } else { lock.file.try_lock() } {
            Ok(()) => Ok(Some(lock.file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(Error::io(&lock.path)(cause)),
        }
    }

    fn rewrite(&self, closed: &Closed, owed: &impl Fn(Range<u64>) -> Vec<Range<u64>>) -> Result<()> {
        let (file, bytes) = (&closed.file, closed.file.map()?);
        let (mut offset, mut first) = (file.preamble(self.trust.chain(), &bytes)?.1, file.start);
        let mut draft = self.directory.draft(&SegmentFile::name(file.start))?;
        let mut kept_from = 0;
        while first < closed.end {
            let (front, bundles) = file.block(&bytes, offset, first)?;
            let mut block = Block { header: front.header, bundles: Vec::new() };
            let mut block_changed = false;
            for ((indexes, span), bundle) in front.bundles.iter().zip(bundles) {
                let mut erased = vec![false; bundle.count()];
                let orders =
                    if bundle.header().origin.kind == EntryKind::User { owed(indexes.clone()) } else { Vec::new() };
                orders.iter().cloned().flatten().for_each(|index| erased[(index - indexes.start) as usize] = true);
                let without =
                    if orders.is_empty() { Ok(None) } else { bundle.without(|offset| erased[offset as usize]) };
                let without = without.map_err(|why| {
                    file.damaged(offset + span.start, format!("{}: {why}", describe_span(indexes.clone())))
                })?;
                block_changed |= without.is_some();
                block.bundles.push((indexes.clone(), without.unwrap_or(bundle).bytes().clone()));
            }
            if block_changed {
                let pieces: Vec<Bytes> = [bytes.slice(kept_from..offset)].into_iter().chain(block.pieces()).collect();
                draft.write(&pieces.iter().map(|piece| &piece[..]).collect::<Vec<_>>())?;
                kept_from = offset + front.block_bytes();
            }
            (offset, first) = (offset + front.block_bytes(), front.header.size().0);
        }
        // The index goes even if the segment stays: an earlier attempt may have died between the two.
        self.directory.remove(&Index::name(file.start))?;
        if kept_from > 0 {
            draft.write(&[&bytes[kept_from..]])?;
            draft.finish_durably()?;
        }
        let bytes = file.map()?;
        self.save_index(
            file.start,
            &Index::build(&Tables::read(self.trust.domains(), file, &bytes, closed.end)?, &bytes),
        )?;
        *closed.loaded.lock() = None;
        Ok(())
    }
}
