//! The archive: old events as compressed, encrypted Parquet in an object store.
//!
//! A [`Reader`](crate::Reader) reads archived events by itself, and an [`Archiver`](crate::reader::Archiver) packs
//! them. This module has what both rest on: the stores, the format of a pack, and the requests that a node answers.

pub mod api;
mod chunks;
#[cfg(feature = "cloud")]
mod cloud;
pub(crate) mod columns;
#[doc(hidden)]
pub mod fuzzing;
mod node;
pub(crate) mod pack;
mod settings;
mod store;
pub(crate) mod writing;

pub use chunks::{ChunkCache, ObjectReader, fetch_checked, missing_object};
pub use node::NodeArchive;
pub use settings::ArchiveSettings;
pub use store::{DirectoryStore, ObjectStore, pack_name};
