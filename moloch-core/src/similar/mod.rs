//! Finds the activities that resemble a text or an event.
//!
//! An [`Activity`] is a distinct type, actor and resource. Its [`Vector`] has two parts: the hashed [`Ngrams`] of those
//! names, and the summed features of its records. A search shortlists activities by their vectors, and orders the
//! shortlist by the exact n-grams of their names. It needs no model, and gives the same result on every machine.
//!
//! ```no_run
//! # use moloch_core::{*, similar::*};
//! # fn example(reader: &Reader) -> Result<()> {
//! let probe = Probe::text("payrol-bukcet")?;
//! let activities = Activities::read_for(&probe, reader, &Filter::default())?;
//! for Match { score, activity } in activities.most_similar(&probe, 10) {
//!     println!("{score:.2} {:?} {}", activity.names.resource, activity.count);
//! }
//! # Ok(()) }
//! ```

mod activities;
mod activity;
mod features;
mod ngrams;
#[cfg(feature = "private-search")]
#[cfg_attr(docsrs, doc(cfg(feature = "private-search")))]
pub mod private;
mod probe;
mod vector;

pub use activities::Activities;
pub use activity::{Activity, Names};
pub use ngrams::Ngrams;
pub use probe::{Match, Probe, SHORTLIST};
pub use vector::Vector;

/// The dimensions of the part of an activity's vector that stands for its names. docs/benchmarks.md has the recall.
pub const NAME_DIMENSIONS: usize = 256;
/// Those of the part that stands for its records.
pub const RECORD_DIMENSIONS: usize = 128;
