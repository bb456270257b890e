//! What the two sides of a private search send each other.

use moloch_crypto::bfv::FRESH_BYTES;
use moloch_protocol::wire;

use super::rows::MAX_FETCH_BYTES;
use crate::similar::{NAME_DIMENSIONS, RECORD_DIMENSIONS};

pub(super) const DIMENSIONS: usize = NAME_DIMENSIONS + RECORD_DIMENSIONS;
/// It changes whenever the vectors, the parameters or an encoding do.
pub(super) const VERSION: u8 = 1;
/// Room for the headers before a request's ciphertexts.
const HEADER_BYTES: usize = 64;

/// The requests of a search, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Brings the index up to date, and describes it. There is no description while the server is still reading events.
    Index,
    /// Scores every activity. The answer is empty if the index is no longer as it was described.
    Scores,
    /// Fetches the shortlist, with the same empty answer.
    Rows,
}

/// The answer to [`Step::Index`].
pub(super) struct Description {
    pub digest: u64,
    /// How many cells each activity's row has.
    pub widths: Vec<u8>,
    /// Whether the server's keys open the names of every event that the client may read, and all of it.
    pub has_all_names: bool,
    pub has_all_records: bool,
}

/// The start of the later requests: the part of the index that was described. The index may have grown since.
pub(super) struct Described {
    pub rows: u32,
    /// Of those rows' names.
    pub digest: u64,
}

wire!(struct Description { digest, widths, has_all_names, has_all_records });
wire!(struct Described { rows, digest });

impl Step {
    /// Its path under `moloch serve`.
    pub const fn path(self) -> &'static str {
        match self {
            Step::Index => "/v1/similar/index",
            Step::Scores => "/v1/similar/scores",
            Step::Rows => "/v1/similar/rows",
        }
    }

    /// No request of its kind is larger.
    pub const fn max_request_bytes(self) -> usize {
        match self {
            Step::Index => HEADER_BYTES,
            Step::Scores => HEADER_BYTES + DIMENSIONS * FRESH_BYTES,
            Step::Rows => HEADER_BYTES + MAX_FETCH_BYTES,
        }
    }
}
