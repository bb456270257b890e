//! What the two sides of a private search send each other.

use moloch_crypto::bfv::{Ciphertext, Encoding, FRESH_BYTES, PRODUCT_BYTES, SecretKey};
use moloch_protocol::{
    error::{CheckReason, Error, Result},
    wire,
};
use rayon::prelude::*;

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
    /// Brings the index up to date, and describes it. The answer is empty while the server is still reading events.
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

/// Appends a ciphertext of each list of values, under a new key.
pub(super) fn encrypt(
    count: usize,
    values: impl Fn(usize) -> Vec<i64> + Sync,
    encoding: Encoding,
    out: &mut Vec<u8>,
) -> SecretKey {
    let key = SecretKey::random();
    let start = out.len();
    out.resize(start + count * FRESH_BYTES, 0);
    let places = out[start..].as_chunks_mut().0.par_iter_mut().enumerate();
    places.for_each(|(at, out)| key.encrypt(&values(at), encoding, out));
    key
}

/// Decodes exactly `count` ciphertexts. The length is checked before any work is done.
pub(super) fn ciphertexts(request: &[u8], count: usize) -> Result<Vec<Ciphertext>> {
    if request.len() != count * FRESH_BYTES {
        let (given, due) = (request.len(), count * FRESH_BYTES);
        return Err(Error::input(format!("the request has {given} bytes of ciphertexts, and this index takes {due}")));
    }
    request.as_chunks().0.par_iter().map(|bytes| Ciphertext::decode(bytes).map_err(Error::input)).collect()
}

/// Decrypts exactly `count` dot products.
pub(super) fn decrypt(key: SecretKey, answer: &[u8], count: usize, encoding: Encoding) -> Result<Vec<Vec<i64>>> {
    if answer.len() != count * PRODUCT_BYTES {
        return Err(false_answer(format!("it has {} bytes in place of {}", answer.len(), count * PRODUCT_BYTES)));
    }
    answer.as_chunks().0.par_iter().map(|product| key.decrypt(product, encoding).map_err(false_answer)).collect()
}

pub(super) fn false_answer(why: impl std::fmt::Display) -> Error {
    Error::new(CheckReason::FalseAnswer, format!("the server's answer is malformed: {why}"))
}
