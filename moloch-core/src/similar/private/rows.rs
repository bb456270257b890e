//! Private information retrieval of many rows at once.
//!
//! Rows are cut into cells, and the cells are dealt into lanes: one for each slot of a ciphertext. A round picks one
//! cell from every lane, with an encrypted 1 among zeros. So a few rounds fetch hundreds of rows for the price of one,
//! unless too many of them share a lane.

use std::{fmt, ops::Range, sync::OnceLock};

use moloch_crypto::bfv::{self, Encoding, FRESH_BYTES, PRODUCT_BYTES, Plaintext, SecretKey};
use moloch_protocol::{
    codec::Wire,
    error::{Error, Result},
};
use rayon::prelude::*;

use super::ciphertexts;

const CELL_BYTES: usize = 256;
/// A slot holds two bytes of a cell.
const COLUMNS: usize = CELL_BYTES / 2;
/// A prime, so that rows which recur at some stride do not crowd into few lanes.
const LANES: usize = 2039;
const MAX_ROUNDS: usize = 3;
const MAX_CELLS: usize = LANES * bfv::MAX_TERMS;
pub(super) const MAX_FETCH_BYTES: usize = MAX_ROUNDS * bfv::MAX_TERMS * FRESH_BYTES;

/// Rows of bytes that can be fetched without telling which. Each byte takes five of memory.
#[derive(Default)]
pub struct RowTable {
    layout: RowLayout,
    cells: Vec<[u8; CELL_BYTES]>,
    /// One for each column of each layer. A layer has a cell of every lane. They are made when next needed.
    plaintexts: Vec<OnceLock<Plaintext>>,
}

/// All that a client must know of a table: where its rows end, in cells.
#[derive(Clone, Debug, Default)]
pub struct RowLayout {
    ends: Vec<u32>,
}

/// Opens the answer to one request.
pub struct RowKey {
    key: SecretKey,
    rounds: usize,
    /// For each wanted row, the round and lane of each of its cells, unless they did not fit.
    picks: Vec<Option<Vec<(usize, usize)>>>,
}

impl RowTable {
    /// Where its rows are.
    pub fn layout(&self) -> &RowLayout {
        &self.layout
    }

    /// Adds a row after the others.
    ///
    /// # Errors
    /// [`Error::Input`] if it is longer than 65,280 bytes, or the table has its two million cells of 256 bytes.
    pub fn push(&mut self, row: &[u8]) -> Result<()> {
        let width = u8::try_from(row.len().div_ceil(CELL_BYTES)).map_err(|_| Error::input("the row is too long"))?;
        self.layout.push(width)?;
        self.cells.resize(self.layout.cells(), [0; CELL_BYTES]);
        self.plaintexts.resize_with(layers(self.cells.len()) * COLUMNS, OnceLock::new);
        self.set(self.layout.rows() - 1, row);
        Ok(())
    }

    /// Replaces a row with one of the same length.
    pub(super) fn set(&mut self, at: usize, row: &[u8]) {
        for (cell, bytes) in self.layout.cells_of(at).zip(row.chunks(CELL_BYTES)) {
            let mut new = [0; CELL_BYTES];
            new[..bytes.len()].copy_from_slice(bytes);
            let old = std::mem::replace(&mut self.cells[cell], new);
            for (column, plaintext) in self.plaintexts[cell / LANES * COLUMNS..][..COLUMNS].iter_mut().enumerate() {
                if plaintext.get().is_some() && slot(&old, column) != slot(&new, column) {
                    plaintext.take();
                }
            }
        }
    }

    /// Answers a request from [`RowLayout::encrypt`], which may be for an earlier layout of its own.
    ///
    /// # Errors
    /// [`Error::Input`] if the request is malformed, or is for more cells than there are.
    pub fn fetch(&self, mut request: &[u8]) -> Result<Vec<u8>> {
        let cells = u32::take(&mut request).ok().filter(|cells| (1..=self.cells.len()).contains(&(*cells as usize)));
        let layers = layers(cells.ok_or_else(|| Error::input("the request is not for a table of this size"))? as usize);
        let selectors = ciphertexts::decode(request, rounds(layers) * layers)?;
        let mut answer = vec![0; COLUMNS * rounds(layers) * PRODUCT_BYTES];
        answer.as_chunks_mut().0.par_chunks_mut(rounds(layers)).enumerate().for_each(|(column, outs)| {
            let plaintexts = Vec::from_iter((0..layers).map(|layer| self.plaintext(layer, column)));
            for (round, out) in selectors.chunks(layers).zip(outs) {
                bfv::dot_product(round, &plaintexts, out);
            }
        });
        Ok(answer)
    }

    /// The memory that it takes once it has been searched.
    pub fn bytes(&self) -> usize {
        self.cells.len() * CELL_BYTES + self.plaintexts.len() * Plaintext::BYTES
    }

    fn plaintext(&self, layer: usize, column: usize) -> &Plaintext {
        self.plaintexts[layer * COLUMNS + column].get_or_init(|| {
            let slots = self.cells[layer * LANES..].iter().take(LANES).map(|cell| slot(cell, column));
            Plaintext::new(&Vec::from_iter(slots), Encoding::Slots)
        })
    }
}

impl RowLayout {
    /// The layout of rows that have these numbers of cells.
    ///
    /// # Errors
    /// [`Error::Input`] if no table has that many.
    pub fn of_widths(widths: &[u8]) -> Result<RowLayout> {
        let mut layout = RowLayout::default();
        for width in widths {
            layout.push(*width)?;
        }
        Ok(layout)
    }

    /// How many cells each row has.
    pub fn widths(&self) -> Vec<u8> {
        (0..self.rows()).map(|row| self.cells_of(row).len() as u8).collect()
    }

    /// How many rows there are.
    pub fn rows(&self) -> usize {
        self.ends.len()
    }

    /// A request for some rows, under a new key. Its size depends only on the layout.
    ///
    /// A row is left out if there is no such row, or if three rows before it in `wanted` share a lane with it.
    pub fn encrypt(&self, wanted: &[usize]) -> (Vec<u8>, RowKey) {
        let layers = layers(self.cells());
        let rounds = rounds(layers);
        // For each lane, the layer that each round picks.
        let mut picked = vec![Vec::new(); LANES];
        let mut pick = |row: &usize| {
            let cells = (*row < self.rows()).then(|| self.cells_of(*row))?;
            if cells.clone().any(|cell| picked[cell % LANES].len() == rounds) {
                return None;
            }
            let mut places = Vec::new();
            for cell in cells {
                places.push((picked[cell % LANES].len(), cell % LANES));
                picked[cell % LANES].push(cell / LANES);
            }
            Some(places)
        };
        let picks = wanted.iter().map(&mut pick).collect();
        let selector =
            |at: usize| picked.iter().map(|lane| i64::from(lane.get(at / layers) == Some(&(at % layers)))).collect();
        let mut request = (self.cells() as u32).encode();
        let key = ciphertexts::encrypt(rounds * layers, selector, Encoding::Slots, &mut request);
        (request, RowKey { key, rounds, picks })
    }

    fn push(&mut self, width: u8) -> Result<()> {
        let end = self.cells() + usize::from(width.max(1));
        if end > MAX_CELLS {
            return Err(Error::input(format!("a private search takes at most {MAX_CELLS} rows, and fewer long ones")));
        }
        self.ends.push(end as u32);
        Ok(())
    }

    fn cells(&self) -> usize {
        self.ends.last().map_or(0, |end| *end as usize)
    }

    fn cells_of(&self, row: usize) -> Range<usize> {
        row.checked_sub(1).map_or(0, |before| self.ends[before] as usize)..self.ends[row] as usize
    }
}

impl RowKey {
    /// Each wanted row that was not left out, on the server's word. Zeros fill its last cell.
    ///
    /// # Errors
    /// [`Error::Check`] if the answer is malformed, which does not depend on the key or the rows.
    pub fn decrypt(self, answer: &[u8]) -> Result<Vec<Option<Vec<u8>>>> {
        let products = ciphertexts::decrypt(self.key, answer, COLUMNS * self.rounds, Encoding::Slots)?;
        let cell = |&(round, lane): &(usize, usize)| {
            products[round..].iter().step_by(self.rounds).flat_map(move |slots| (slots[lane] as i16).to_le_bytes())
        };
        Ok(self.picks.iter().map(|cells| Some(cells.as_ref()?.iter().flat_map(cell).collect())).collect())
    }
}

fn layers(cells: usize) -> usize {
    cells.div_ceil(LANES)
}

/// No lane has more cells than there are layers.
fn rounds(layers: usize) -> usize {
    layers.min(MAX_ROUNDS)
}

fn slot(cell: &[u8; CELL_BYTES], column: usize) -> i64 {
    i16::from_le_bytes(cell.as_chunks().0[column]).into()
}

impl fmt::Debug for RowTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RowTable").field("rows", &self.layout.rows()).finish_non_exhaustive()
    }
}

impl fmt::Debug for RowKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RowKey").finish_non_exhaustive()
    }
}
