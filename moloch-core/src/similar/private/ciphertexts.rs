//! Runs of ciphertexts, as scoring and retrieval both send them.

use moloch_crypto::bfv::{Ciphertext, Encoding, FRESH_BYTES, PRODUCT_BYTES, SecretKey};
use moloch_protocol::error::{CheckReason, Error, Result};
use rayon::prelude::*;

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
pub(super) fn decode(request: &[u8], count: usize) -> Result<Vec<Ciphertext>> {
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
