//! Reads a chain: entries and nodes of the log, bundles by index, and the bundles that a search must look at.
//!
//! No read waits for a write to reach the disk. Answers are not checked against the log here; clients do that.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use moloch_core::{
    BlockFront, BlockHeader, Bundle, Entry, EntryKind, Error, EventIndex, LogSize, Result, Trust, codec::Malformed,
    describe_span,
};
use moloch_mmr::Hash;
use parking_lot::{Mutex, RwLock};

use crate::{
    Directory, SegmentFile, Want,
    catalog::Catalog,
    disk,
    index::{Index, Stamp},
    paged::{Paged, Stale},
    tables::{Lookup, Place, Tables},
};

/// The blocks of a data directory, as far as its [`Appender`](crate::Appender) has read or written them.
pub struct Store {
    pub(crate) directory: Directory,
    pub(crate) trust: Arc<Trust>,
    pub(crate) layers: RwLock<Arc<Layers>>,
}

/// The segments at one moment.
pub(crate) struct Layers {
    pub closed: Vec<Arc<Closed>>,
    pub open: Open,
    /// Covers the closed segments. It is loaded when first needed.
    pub catalog: Mutex<Option<Arc<Catalog>>>,
}

pub(crate) struct Open {
    pub file: Arc<SegmentFile>,
    pub handle: std::fs::File,
    /// Reaches past the file's end, to where it may grow.
    pub map: Bytes,
    pub tables: RwLock<Tables>,
}

pub(crate) struct Closed {
    pub file: Arc<SegmentFile>,
    pub end: u64,
    pub loaded: Mutex<Option<Arc<(Bytes, Index)>>>,
}

/// A bundle, and where it lies.
pub struct Located {
    place: Place,
    file: Arc<SegmentFile>,
    map: Bytes,
}

/// The bundles of one segment that a search must look at.
pub type Candidates = Vec<Located>;

impl Located {
    /// The indexes of its events.
    pub fn indexes(&self) -> Range<u64> {
        self.place.indexes()
    }

    /// The length of its encoding.
    pub fn bytes(&self) -> usize {
        self.place.length as usize
    }

    /// The bundle, of which only the header was checked.
    pub fn bundle(&self) -> Result<Bundle> {
        let span = self.place.offset as usize..self.place.offset as usize + self.bytes();
        let bundle = self
            .map
            .get(span)
            .ok_or(Malformed("it is cut short"))
            .and_then(|bytes| Bundle::parse(self.map.slice_ref(bytes)));
        let counted = |bundle: Bundle| {
            Malformed::unless(bundle.count() == self.place.count.into(), "its block counts it wrongly").map(|()| bundle)
        };
        bundle.and_then(counted).map_err(|why| self.damaged(why))
    }

    /// The header of its block.
    pub fn block(&self) -> Result<BlockHeader> {
        let header = BlockFront::header(self.map.get(self.place.block_offset as usize..).unwrap_or_default());
        header.map_err(|why| self.damaged(why))
    }

    /// A failed check that names the bundle's events and its place.
    pub fn damaged(&self, why: Malformed) -> Error {
        self.file.damaged(
            self.place.offset as usize,
            format!("{}: {why}; `moloch audit` lists all damage", describe_span(self.indexes())),
        )
    }
}

impl Closed {
    pub fn new(file: Arc<SegmentFile>, end: u64) -> Arc<Closed> {
        Arc::new(Closed { file, end, loaded: Mutex::new(None) })
    }

    /// Whether no erasure has shortened the file since it held these bytes.
    fn is_still(&self, bytes: &[u8]) -> bool {
        self.file.path.metadata().is_ok_and(|file| file.len() == bytes.len() as u64)
    }
}

impl Layers {
    /// The number of the segment that holds an entry. The open one comes after the closed.
    pub fn holding(&self, index: u64) -> usize {
        self.closed.partition_point(|closed| closed.end <= index)
    }
}

impl Store {
    /// The header of the last block, unless there is none.
    pub fn last_header(&self) -> Option<BlockHeader> {
        self.layers().open.tables.read().last
    }

    /// The header of the block that brought the log to this size.
    pub fn header_ending(&self, size: LogSize) -> Result<BlockHeader> {
        let (layers, last_event) = (self.layers(), size.0.saturating_sub(2));
        let header = self.bundles_reaching(&layers, last_event)?.pop().map(|located| located.block()).transpose()?;
        header
            .filter(|header| header.size() == size)
            .ok_or_else(|| Error::Check(format!("no stored block ends the log at size {size}: run `moloch audit`")))
    }

    /// The number of entries.
    pub fn size(&self) -> u64 {
        self.layers().open.tables.read().size()
    }

    /// The index at which the open segment starts.
    pub fn open_start(&self) -> u64 {
        self.layers().open.file.start
    }

    /// The number of segments.
    pub fn segments(&self) -> usize {
        self.layers().closed.len() + 1
    }

    /// These entries, which must be in the log.
    pub fn entries(&self, indexes: Range<u64>) -> Result<Vec<Entry>> {
        let (layers, mut entries) = (self.layers(), Vec::with_capacity((indexes.end - indexes.start) as usize));
        for segment in layers.holding(indexes.start)..=layers.holding(indexes.end.saturating_sub(1)) {
            for located in self.locate(&layers, segment, |lookup| {
                lookup.reaching(&indexes)?.map(|number| lookup.place(number)).collect()
            })? {
                let (next, own) = (indexes.start + entries.len() as u64, located.indexes());
                if own.contains(&next) {
                    let bundle = located.bundle()?;
                    let ids = &bundle.ids().map_err(|why| located.damaged(why))?
                        [(next - own.start) as usize..(own.end.min(indexes.end) - own.start) as usize];
                    entries.extend(ids.iter().map(|hash| Entry { kind: bundle.header().origin.kind, hash: *hash }));
                }
                if indexes.contains(&own.end) {
                    let block = Some(located.block()?).filter(|block| block.index().0 == own.end);
                    entries.extend(
                        block.map(|block| Entry {
                            kind: EntryKind::BlockHeader,
                            hash: block.hash(self.trust.domains()),
                        }),
                    );
                }
            }
        }
        moloch_core::check!(
            entries.len() as u64 == indexes.end - indexes.start,
            "a block header among {} is damaged; `moloch audit` finds it",
            describe_span(indexes)
        );
        Ok(entries)
    }

    /// The bundles that may match a search, a segment at a time. Within a segment they are in log order.
    pub fn candidates<'a>(
        &'a self,
        want: &'a Want,
        indexes: Range<u64>,
    ) -> impl DoubleEndedIterator<Item = Result<Candidates>> + 'a {
        let layers = self.layers();
        let segments = layers.holding(indexes.start)..=layers.holding(indexes.end.saturating_sub(1));
        segments.map(move |segment| self.locate(&layers, segment, |lookup| lookup.candidates(want, &indexes)))
    }

    /// Whole blocks of one segment, from the one that starts at `from`, up to a log size and about `budget` bytes.
    pub fn blocks(&self, from: EventIndex, size: u64, budget: usize) -> Result<Bytes> {
        let located = self.bundle_at(from.0)?;
        let (start, length) = (located.place.block_offset as usize, located.map.len());
        let (mut end, mut next) = (start, from);
        while next.0 < size && end < length && end - start < budget {
            let front = BlockFront::parse(&located.map[end..length]).map_err(|why| located.file.damaged(end, why))?;
            if front.header.first != next {
                return Err(Error::Input(format!("no block starts at entry {next}")));
            }
            (end, next) = (length.min(end + front.block_bytes()), front.header.index().plus(1));
        }
        Ok(located.map.slice(start..end))
    }

    /// Builds every index and the catalog afresh, and replaces those that differ. Gives how many did.
    pub fn check_derived(&self, random: &Hash) -> Result<usize> {
        let (layers, mut replaced, mut sum) = (self.layers(), 0, 0u128);
        for closed in &layers.closed {
            let bytes = closed.file.map()?;
            let tables = Tables::read(self.trust.domains(), &closed.file, &bytes, closed.end)?;
            sum = tables.listings.iter().fold(sum, |sum, listing| sum.wrapping_add(listing.fingerprint(random)));
            let (index, path) = (Index::build(&tables, &bytes), self.directory.path(&Index::name(closed.file.start)));
            if disk::map(&path).is_ok_and(|stored| stored != index.file()) && closed.is_still(&bytes) {
                replaced += 1;
                *closed.loaded.lock() = Some(self.saved(closed, bytes, index));
            }
        }
        if self.in_catalog(&layers, |catalog| catalog.fingerprint(random))? != sum {
            replaced += 1;
            self.discard_catalog(&layers)?;
        }
        Ok(replaced)
    }

    pub(crate) fn layers(&self) -> Arc<Layers> {
        self.layers.read().clone()
    }

    fn bundles_reaching(&self, layers: &Layers, index: u64) -> Result<Vec<Located>> {
        self.locate(layers, layers.holding(index), |lookup| {
            lookup.reaching(&(index..index.saturating_add(1)))?.map(|number| lookup.place(number)).collect()
        })
    }

    pub(crate) fn bundle_at(&self, index: u64) -> Result<Located> {
        let located =
            self.bundles_reaching(&self.layers(), index)?.pop().filter(|located| located.place.first == index);
        located.ok_or_else(|| Error::Input(format!("no bundle starts at entry {index}")))
    }

    fn locate(
        &self,
        layers: &Layers,
        segment: usize,
        places: impl Fn(&dyn Lookup) -> Result<Vec<Place>, Stale>,
    ) -> Result<Vec<Located>> {
        let file = layers.closed.get(segment).map_or(&layers.open.file, |closed| &closed.file);
        self.look_up(layers, segment, |lookup, map| {
            Ok(places(lookup)?
                .into_iter()
                .map(|place| Located { place, file: file.clone(), map: map.clone() })
                .collect())
        })
    }

    /// Looks in a segment's tables or index, which is built again if it turns out to be damaged.
    pub(crate) fn look_up<T>(
        &self,
        layers: &Layers,
        segment: usize,
        look: impl Fn(&dyn Lookup, &Bytes) -> Result<T, Stale>,
    ) -> Result<T> {
        let Some(closed) = layers.closed.get(segment) else {
            let tables = layers.open.tables.read();
            return Ok(look(&*tables, &layers.open.map.slice(..tables.length)).expect("tables in memory are whole"));
        };
        let loaded = self.load(closed, false)?;
        look(&loaded.1, &loaded.0).or_else(|Stale| {
            let loaded = self.load(closed, true)?;
            look(&loaded.1, &loaded.0)
                .map_err(|Stale| closed.file.damaged(0, "its index is damaged as soon as it is built"))
        })
    }

    fn load(&self, closed: &Closed, afresh: bool) -> Result<Arc<(Bytes, Index)>> {
        let mut loaded = closed.loaded.lock();
        if let Some(loaded) = loaded.as_ref().filter(|_| !afresh) {
            return Ok(loaded.clone());
        }
        let bytes = closed.file.map()?;
        let fresh = match self.stored_index(closed, &bytes).filter(|_| !afresh) {
            Some(index) => Arc::new((bytes, index)),
            None => {
                let index =
                    Index::build(&Tables::read(self.trust.domains(), &closed.file, &bytes, closed.end)?, &bytes);
                self.saved(closed, bytes, index)
            }
        };
        Ok(loaded.insert(fresh).clone())
    }

    fn stored_index(&self, closed: &Closed, segment: &[u8]) -> Option<Index> {
        let paged = Paged::new(disk::map(&self.directory.path(&Index::name(closed.file.start))).ok()?).ok()?;
        Index::open(paged, Stamp::new(self.trust.chain(), closed.file.start, closed.end, segment)).ok()
    }

    /// Saves an index if it can, and otherwise serves it from memory.
    fn saved(&self, closed: &Closed, segment: Bytes, index: Index) -> Arc<(Bytes, Index)> {
        // An erasure must not be followed by the index of what it erased.
        let no_erasure = self.erasure_lock(false).ok().flatten();

        let stored = no_erasure
            .as_ref()
            .filter(|_| closed.is_still(&segment))
            .and_then(|_| self.save_index(closed.file.start, &index).ok());
        let index = stored.and_then(|()| self.stored_index(closed, &segment)).unwrap_or(index);
        Arc::new((segment, index))
    }

    pub(crate) fn save_index(&self, start: u64, index: &Index) -> Result<()> {
        let mut draft = self.directory.draft(&Index::name(start))?;
        draft.write(&[index.file()])?;
        draft.finish().map(drop)
    }
}
