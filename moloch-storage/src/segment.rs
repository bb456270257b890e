//! Segment files: a preamble, and then whole blocks. Each is named for the index of its first entry.
//!
//! The preamble holds all that is needed of the log before it, so opening a chain reads only its last segment.

use std::path::PathBuf;

use bytes::Bytes;
use moloch_core::{
    BlockFront, BlockHeader, Bundle, ChainId, Error, EventIndex, Result,
    codec::{Malformed, Wire},
    describe_span, wire,
};
use moloch_mmr::{Hash, Mmr, Rfc6962};

use crate::{Directory, disk};

const MAGIC: [u8; 15] = *b"moloch segment\n";
const VERSION: u8 = 1;

/// The log as it stood before a segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Preamble {
    /// The chain.
    pub chain: ChainId,
    /// The last block header, unless this is the first segment.
    pub previous: Option<BlockHeader>,
    /// The peaks of the log, smallest first.
    pub peaks: Vec<Hash>,
}
wire!(struct Preamble { chain, previous, peaks });

impl Preamble {
    /// The index of the segment's first entry.
    pub fn start(&self) -> u64 {
        self.previous.map_or(0, |header| header.size().0)
    }

    /// The log, ready to take the segment's leaves.
    pub fn log(&self) -> Mmr<Rfc6962> {
        Mmr::resume(Rfc6962, self.start(), &self.peaks).expect("parsing counted the peaks")
    }

    /// The bytes that a segment starts with.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = (MAGIC, VERSION).encode();
        self.put(&mut bytes);
        crc32fast::hash(&bytes).put(&mut bytes);
        bytes
    }
}

/// A segment on disk.
#[derive(Clone, Debug)]
pub struct SegmentFile {
    /// The index of its first entry.
    pub start: u64,
    /// Where it is.
    pub path: PathBuf,
}

impl SegmentFile {
    /// The segments in a directory, in order.
    pub fn list(directory: &Directory) -> Result<Vec<SegmentFile>> {
        let start = |name: &String| {
            name.strip_suffix(".segment")?.parse().ok().filter(|start| SegmentFile::name(*start) == *name)
        };
        Ok(directory.names()?.iter().filter_map(start).map(|start| SegmentFile::at(directory, start)).collect())
    }

    /// The segment that would start at this index.
    pub fn at(directory: &Directory, start: u64) -> SegmentFile {
        SegmentFile { start, path: directory.path(&SegmentFile::name(start)) }
    }

    /// The name of its file.
    pub fn name(start: u64) -> String {
        format!("{start:020}.segment")
    }

    /// Maps the whole file.
    pub fn map(&self) -> Result<Bytes> {
        if !self.path.exists() {
            return Err(self.damaged(0, "the file is missing"));
        }
        disk::map(&self.path)
    }

    /// Reads the preamble, and gives its length too.
    pub fn preamble(&self, chain: ChainId, bytes: &[u8]) -> Result<(Preamble, usize)> {
        let (mut rest, damaged) = (bytes, |why| self.damaged(0, why));
        let (magic, version) = <([u8; 15], u8)>::take(&mut rest).map_err(damaged)?;
        Malformed::unless(magic == MAGIC, "this is not a segment").map_err(damaged)?;
        if version != VERSION {
            return Err(self.damaged(
                MAGIC.len(),
                format!("it has format version {version}: it is damaged, or needs a newer moloch"),
            ));
        }
        let preamble = Preamble::take(&mut rest).map_err(damaged)?;
        let checksum = crc32fast::hash(&bytes[..bytes.len() - rest.len()]);
        Malformed::unless(u32::take(&mut rest) == Ok(checksum), "its preamble fails its checksum").map_err(damaged)?;
        Malformed::unless(preamble.chain == chain, "it is of another chain than the trust file's").map_err(damaged)?;
        let placed = preamble.start() == self.start && preamble.peaks.len() == self.start.count_ones() as usize;
        Malformed::unless(placed, "it belongs elsewhere in the log").map_err(damaged)?;
        Ok((preamble, bytes.len() - rest.len()))
    }

    /// Reads the block at an offset, which must start at the index `first`. Its columns are not checked.
    pub(crate) fn block(&self, bytes: &Bytes, offset: usize, first: u64) -> Result<(BlockFront, Vec<Bundle>)> {
        let damaged = |why: Malformed| self.damaged(offset, format!("the block that starts at event {first}: {why}"));
        let front = BlockFront::parse(&bytes[offset..]).map_err(damaged)?;
        Malformed::unless(front.header.first == EventIndex(first), "it belongs elsewhere in the log")
            .map_err(damaged)?;
        Malformed::unless(front.block_bytes() <= bytes.len() - offset, "it is cut short").map_err(damaged)?;
        let bundle = |(indexes, span): &(std::ops::Range<u64>, std::ops::Range<usize>)| {
            let bundle = Bundle::parse(bytes.slice(offset + span.start..offset + span.end));
            let counted = |bundle: Bundle| {
                Malformed::unless(bundle.count() as u64 == indexes.end - indexes.start, "its block counts it wrongly")
                    .map(|()| bundle)
            };
            bundle
                .and_then(counted)
                .map_err(|why| self.damaged(offset + span.start, format!("{}: {why}", describe_span(indexes.clone()))))
        };
        let bundles = front.bundles.iter().map(bundle).collect::<Result<_>>()?;
        Ok((front, bundles))
    }

    /// A failed check that names the place.
    pub fn damaged(&self, offset: usize, why: impl std::fmt::Display) -> Error {
        Error::Check(format!("{}, byte {offset}: {why}", self.path.display()))
    }
}
