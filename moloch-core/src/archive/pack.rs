//! Reads the columns of a pack's Parquet file.
//!
//! A small column is read whole, and a large one a page of rows at a time. Every reader does just that, so what a
//! voucher has checked is what a scan sees.

use std::{
    collections::VecDeque,
    fmt::Display,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, OnceLock},
};

use arrow_array::{ArrayRef, Int64Array, RecordBatch, cast::AsArray};
use bytes::{Buf, Bytes};
use moloch_protocol::{
    error::{CheckReason, Error, Result},
    ids::PackId,
};
use parking_lot::Mutex;
use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection},
    },
    errors::ParquetError,
    file::{
        metadata::{PageIndexPolicy, ParquetMetaDataReader},
        reader::{ChunkReader, Length},
    },
};

use super::{
    chunks::ObjectReader,
    columns::{LARGE_COLUMNS, READ_SCHEMA, Rows, SMALL_COLUMNS},
};

/// The most rows that a reader takes in a pack, which is more than a writer ever puts there.
const MAX_ROWS: usize = 1 << 17;
/// Enough for a page of a query, which may begin in the page where the last one ended.
const CACHED_PAGES: usize = 4;
/// Up to this much, one request fetches all that follows the metadata.
const PREFETCHED_BYTES: usize = 8 << 20;

/// How much of a pack's end the first request fetches.
#[derive(Clone, Copy)]
pub(crate) enum Tail {
    /// The footer, for a reader of some columns.
    Footer = 64 << 10,
    /// As a rule all but the metadata, for a reader of whole events.
    Columns = 3 << 20,
}

/// An open pack. Nothing in it is believed: its events count once they are sealed again and match the log.
pub(crate) struct PackFile {
    columns: Columns,
    indexes: Int64Array,
    /// The first row of each page of the metadata, and then the number of rows.
    page_starts: Vec<usize>,
    small: [OnceLock<Result<ArrayRef>>; SMALL_COLUMNS.len()],
    cached: Mutex<VecDeque<(usize, CachedRows)>>,
}

/// Threads that want the same page wait for the one that decodes it.
type CachedRows = Arc<OnceLock<Result<Arc<Rows>>>>;

/// The file and its footer.
struct Columns {
    id: PackId,
    file: Plaintext,
    metadata: ArrowReaderMetadata,
}

impl PackFile {
    pub fn open(id: PackId, object: ObjectReader, tail: Tail) -> Result<PackFile> {
        let end = object.plaintext_bytes();
        object.prefetch(end.saturating_sub(tail as usize)..end)?;
        let columns = Columns::open(id, object)?;
        let footer = columns.metadata.metadata();
        let count = match footer.row_groups() {
            [only] if (1..=MAX_ROWS as i64).contains(&only.num_rows()) => only.num_rows() as usize,
            _ => return Err(malformed(id, "it has no row group, several, or too many rows")),
        };
        let offset_index = footer.page_index_for_row_group(0);
        let pages = offset_index.page_locations(0).into_iter().flatten();
        let page_starts: Vec<usize> = pages.map(|page| page.first_row_index as usize).chain([count]).collect();
        if page_starts[0] != 0 || !page_starts.is_sorted_by(|one, next| one < next) {
            return Err(malformed(id, "its offset index is missing or false"));
        }
        let indexes: Int64Array = columns.read(&["index"], 0..count)?.column(0).as_primitive().clone();
        if indexes.value(0) < 0 || !indexes.values().is_sorted_by(|one, next| one < next) {
            return Err(malformed(id, "its rows are not in the order of their indexes"));
        }
        Ok(PackFile { columns, indexes, page_starts, small: Default::default(), cached: Mutex::default() })
    }

    /// The index of each row.
    pub fn indexes(&self) -> &[i64] {
        self.indexes.values()
    }

    /// The rows whose indexes lie in a span.
    pub fn rows_in(&self, span: &Range<u64>) -> Range<usize> {
        let before = |index| self.indexes().partition_point(|own| (*own as u64) < index);
        before(span.start)..before(span.end)
    }

    /// The number of the page that has a row, and all that page's rows.
    pub fn page_of(&self, row: usize) -> (usize, Range<usize>) {
        let page = self.page_starts.partition_point(|start| *start <= row) - 1;
        (page, self.page_starts[page]..self.page_starts[page + 1])
    }

    /// All of a small column. Text comes as a dictionary.
    pub fn small(&self, name: &str) -> Result<&ArrayRef> {
        let at = SMALL_COLUMNS.iter().position(|own| *own == name).expect("a pack has this small column");
        let read = || match name {
            "index" => Ok(Arc::new(self.indexes.clone()) as ArrayRef),
            _ => Ok(self.columns.read(&[name], 0..self.indexes.len())?.column(0).clone()),
        };
        self.small[at].get_or_init(read).as_ref().map_err(Error::clone)
    }

    /// One page of some large columns.
    pub fn large(&self, names: &[&str], page: usize) -> Result<RecordBatch> {
        self.columns.read(names, self.page_starts[page]..self.page_starts[page + 1])
    }

    /// A page with every column.
    pub fn page(&self, page: usize) -> Result<Arc<Rows>> {
        let mut cached = self.cached.lock();
        let slot = match cached.iter().find(|(number, _)| *number == page) {
            Some((_, slot)) => slot.clone(),
            None => {
                if cached.len() == CACHED_PAGES {
                    cached.pop_front();
                }
                cached.push_back_mut((page, CachedRows::default())).1.clone()
            }
        };
        drop(cached);
        let rows = slot.get_or_init(|| self.read_page(page).map(Arc::new)).clone();
        rows.inspect_err(|_| self.cached.lock().clear())
    }

    /// Lets go of the pages that it has decoded.
    pub fn forget_rows(&self) {
        self.cached.lock().clear();
    }

    pub fn malformed(&self, why: impl Display) -> Error {
        malformed(self.columns.id, why)
    }

    fn read_page(&self, page: usize) -> Result<Rows> {
        self.columns.prefetch_past_metadata()?;
        let rows = self.page_starts[page]..self.page_starts[page + 1];
        let mut columns = self.large(&LARGE_COLUMNS, page)?.columns().to_vec();
        for name in SMALL_COLUMNS {
            columns.push(self.small(name)?.slice(rows.start, rows.len()));
        }
        Ok(Rows::new(&RecordBatch::try_new(READ_SCHEMA.clone(), columns).map_err(|why| self.malformed(why))?))
    }
}

impl Columns {
    fn open(id: PackId, object: ObjectReader) -> Result<Columns> {
        let end = object.plaintext_bytes().saturating_sub(8);
        let length = object.read(end..end + 8)?.get_u64() as usize;
        let start = end.checked_sub(length).ok_or_else(|| malformed(id, "its length is false"))?;
        let file = Plaintext { object: Arc::new(object), span: start..end, failure: Arc::default() };
        let footer = ParquetMetaDataReader::new().with_offset_index_policy(PageIndexPolicy::Optional);
        let footer = file.decoded(id, || footer.parse_and_finish(&file))?;
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true).with_schema(READ_SCHEMA.clone());
        let typed =
            || ArrowReaderMetadata::try_new(Arc::new(footer), options).or(Err("it has other columns than a pack"));
        let metadata = file.decoded(id, typed)?;
        Ok(Columns { id, file, metadata })
    }

    fn prefetch_past_metadata(&self) -> Result<()> {
        let start = self.metadata.metadata().row_group(0).column(1).data_page_offset() as usize;
        let rest = self.file.span.start.saturating_add(start)..self.file.span.end;
        if (1..=PREFETCHED_BYTES).contains(&rest.len()) { self.file.object.prefetch(rest) } else { Ok(()) }
    }

    fn read(&self, names: &[&str], rows: Range<usize>) -> Result<RecordBatch> {
        let roots = names.iter().map(|name| READ_SCHEMA.index_of(name).expect("a pack has this column"));
        let count = self.metadata.metadata().row_group(0).num_rows() as usize;
        let file = Plaintext { failure: Arc::default(), ..self.file.clone() };
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), self.metadata.clone())
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), roots))
            .with_row_selection(RowSelection::from_consecutive_ranges([rows.clone()].into_iter(), count))
            .with_batch_size(rows.len());
        let batch = file.decoded(self.id, || batches.build()?.next().transpose())?;
        batch.filter(|batch| batch.num_rows() == rows.len()).ok_or_else(|| malformed(self.id, "a column lacks rows"))
    }
}

fn malformed(id: PackId, why: impl Display) -> Error {
    Error::new(CheckReason::Damage, format!("pack {id} is malformed: {why}"))
}

/// The Parquet file within a pack.
#[derive(Clone)]
struct Plaintext {
    object: Arc<ObjectReader>,
    span: Range<usize>,
    /// Why the object could not be read. The Parquet reader would keep only the words.
    failure: Arc<Mutex<Option<Error>>>,
}

impl Plaintext {
    /// Runs a step of the Parquet reader, which panics on some malformed files. A dishonest voucher can write one.
    fn decoded<T, E: Display>(&self, id: PackId, step: impl FnOnce() -> Result<T, E>) -> Result<T> {
        let outcome = catch_unwind(AssertUnwindSafe(step)).map_err(|_| malformed(id, "it cannot be decoded"))?;
        outcome.map_err(|why| self.failure.lock().take().unwrap_or_else(|| malformed(id, why)))
    }
}

impl Length for Plaintext {
    fn len(&self) -> u64 {
        self.span.len() as u64
    }
}

impl ChunkReader for Plaintext {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.get_bytes(start, self.len().saturating_sub(start) as usize).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if start.saturating_add(length as u64) > self.len() {
            return Err(ParquetError::EOF("a page lies outside the file".into()));
        }
        let start = self.span.start + start as usize;
        self.object
            .read(start..start + length)
            .map_err(|error| ParquetError::General(self.failure.lock().insert(error).to_string()))
    }
}
