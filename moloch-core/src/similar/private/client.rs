//! The investigator's side of a private search.
//!
//! Whether and what it sends depends only on what the server sends in the clear. Each request has a new key, any
//! decrypted scores lead to a request for rows, and the rows are read only after the last request.

use moloch_protocol::{
    codec::Wire,
    error::{Error, Result, UnavailableReason},
};

use super::{
    RowLayout, Shape, Step,
    ciphertexts::false_answer,
    messages::{DIMENSIONS, Described, Description, VERSION},
};
use crate::similar::{Activity, Match, Probe, SHORTLIST, probe::shortlist};

/// The most results of one search.
pub const MAX_TOP: usize = 128;
/// How often a search starts, if erasures keep changing the index under it.
const ATTEMPTS: usize = 4;

/// What a server says resembles a probe.
#[derive(Clone, Debug)]
pub struct Found {
    /// From the most similar.
    pub matches: Vec<Match>,
    /// Whether the server's keys open what is compared, in every event that the client may read.
    pub is_complete: bool,
    /// How many of the `top` best candidates could not be fetched, since their rows got in each other's way.
    pub crowded_out: usize,
}

/// Ranks a server's activities as [`Activities::most_similar`](crate::similar::Activities::most_similar) would there.
///
/// A row far down the shortlist is seldom [left out](RowLayout::encrypt), and only the `top` nearest are reported if so.
///
/// `send` takes a request to [`ActivityIndex::answer`](super::ActivityIndex::answer), and gives the answer.
///
/// # Errors
/// Those of `send`. [`Error::Input`] if `top` is past [`MAX_TOP`], [`Error::Check`] if an answer is malformed, and
/// [`Error::Unavailable`] if the index keeps changing.
pub fn search(probe: &Probe, top: usize, mut send: impl FnMut(Step, &[u8]) -> Result<Vec<u8>>) -> Result<Found> {
    if top > MAX_TOP {
        return Err(Error::input(format!("a private search gives at most {MAX_TOP} results")));
    }
    for _ in 0..ATTEMPTS {
        if let Some(found) = attempt(probe, top, &mut send)? {
            return Ok(found);
        }
    }
    Err(Error::new(UnavailableReason::NoAnswer, "the server's index changed during every attempt to search it"))
}

/// None if the index has changed on the way.
fn attempt(probe: &Probe, top: usize, send: &mut impl FnMut(Step, &[u8]) -> Result<Vec<u8>>) -> Result<Option<Found>> {
    let Description { digest, widths, has_all_names, has_all_records } = loop {
        if let Some(description) = Wire::decode(&send(Step::Index, &[VERSION])?).map_err(false_answer)? {
            break description;
        }
    };
    let is_complete = if probe.has_record { has_all_records } else { has_all_names };
    if widths.is_empty() {
        return Ok(Some(Found { matches: Vec::new(), is_complete, crowded_out: 0 }));
    }
    let layout = RowLayout::of_widths(&widths).map_err(false_answer)?;
    let rows = layout.rows() as u32;
    let header = Described { rows, digest }.encode();
    let mut ask = |step, request: &[u8]| {
        send(step, &[&[VERSION], &header[..], request].concat())
            .map(|answer| Some(answer).filter(|own| !own.is_empty()))
    };

    let (request, key) = Shape { dimensions: DIMENSIONS as u32, vectors: rows }.encrypt(&probe.vector)?;
    let Some(answer) = ask(Step::Scores, &request)? else { return Ok(None) };
    let dots = key.decrypt(&answer)?;

    let places = shortlist(&dots, SHORTLIST, |at| at as u64);
    let (request, key) = layout.encrypt(&places);
    let Some(answer) = ask(Step::Rows, &request)? else { return Ok(None) };
    let fetched = key.decrypt(&answer)?;

    let crowded_out = fetched.iter().take(top).filter(|row| row.is_none()).count();
    let mut candidates = Vec::new();
    for (at, row) in places.into_iter().zip(fetched) {
        if let Some(row) = row {
            candidates.push((Activity::take(&mut &row[..]).map_err(false_answer)?, dots[at]));
        }
    }
    Ok(Some(Found { matches: probe.rank(candidates, top), is_complete, crowded_out }))
}
