//! A chain's blocks on disk, and the indexes that find things in them.
//!
//! Segments of checksummed blocks are the truth. Indexes and catalogs are derived from them, and are rebuilt when they
//! are missing, stale or damaged. Any number of processes may read a directory while one at a time appends.
//!
//! [`Store`] answers look-ups and [`Appender`] adds blocks. [`SegmentSource`] reads whole segments, wherever they are.
//! A closed segment can move to the home's [`Archive`], which also holds packs.
//!
//! It assumes that a sync which succeeds has made the bytes durable, that a rename is atomic, and that a write leaves
//! the bytes around it alone.

mod archive;
mod catalog;
mod closed;
mod content;
mod derived_check;
mod disk;
mod disk_file;
mod erase;
mod index;
mod listed;
mod lost_pages;
mod mapping;
mod moved;
mod moving;
mod nodes;
mod paged;
mod rewrite;
mod segment;
mod segment_file;
mod segment_log;
mod slots;
mod source;
mod spill;
mod store;
mod summary;
mod tables;
mod tail;
mod wal;
mod walk;

pub use archive::{Archive, Held};
pub use derived_check::DerivedCheck;
pub use disk::Directory;
pub use disk::Disk;
pub use disk::Operation;
pub use disk::RealDisk;
pub use disk_file::DiskFile;
pub use erase::without_erased;
pub use lost_pages::outlast_lost_pages;
pub use nodes::LogNodes;
pub use rewrite::Rewriting;
pub use segment::Preamble;
pub use segment::Segment;
pub use segment_file::SegmentFile;
pub use slots::Checkpoints;
pub use slots::Slot;
pub use source::ReadMode;
pub use source::SegmentSource;
pub use spill::Spill;
pub use store::Candidates;
pub use store::Located;
pub use store::Store;
pub use summary::IndexQuery;
pub use summary::Term;
pub use tail::Appender;
pub use tail::Limits;
pub use tail::Lock;
pub use tail::TailState;
pub use wal::Wal;
pub use walk::Piece;
pub use walk::Walk;
