//! Scores every vector against an encrypted query, exactly.
//!
//! A ciphertext holds a few dimensions of the query, in reverse. A plaintext holds the same dimensions of a block of
//! vectors, one vector after another. Their product then has each vector's share of the dot product as one coefficient.
//! That needs no rotation and no evaluation key.

use std::{fmt, sync::OnceLock};

use moloch_crypto::bfv::{self, DEGREE, Encoding, FRESH_BYTES, PRODUCT_BYTES, Plaintext, SecretKey};
use moloch_protocol::{
    codec::Wire,
    error::{Error, Result},
    wire,
};
use rayon::prelude::*;

use super::ciphertexts;
use crate::similar::Vector;

/// Rounding adds at most a half to each dimension.
const MAX_LENGTH: i64 = Vector::LENGTH as i64 + Vector::MAX_DIMENSIONS.isqrt() as i64 / 2;
// No dot product wraps around. And a block's absolute values add up to so little that no noise can corrupt one.
const _: () = assert!(MAX_LENGTH * MAX_LENGTH < bfv::PLAINTEXT_MODULUS / 2);
const _: () = assert!((DEGREE * Vector::MAX_DIMENSIONS.isqrt()) as u64 * MAX_LENGTH as u64 <= bfv::MAX_EXACT_WEIGHT);

/// How many dimensions a ciphertext may hold.
const PACKINGS: [usize; 6] = [1, 2, 4, 8, 16, 32];

/// Vectors that can be scored against an encrypted query. Each dimension of each takes 9 bytes of memory.
pub struct VectorIndex {
    dimensions: usize,
    /// One vector after another.
    values: Vec<i8>,
    /// For each block, one for each ciphertext of a request. Those that a change has emptied are made when next needed.
    plaintexts: Vec<OnceLock<Plaintext>>,
}

/// All that a client must know of an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Those of each vector.
    pub dimensions: u32,
    /// How many vectors there are.
    pub vectors: u32,
}

wire!(struct Shape { dimensions, vectors });

/// Opens the answer to one request.
pub struct ScoreKey {
    key: SecretKey,
    shape: Shape,
}

impl VectorIndex {
    /// An empty index.
    ///
    /// # Errors
    /// [`Error::Input`] if no [`Vector`] has that many dimensions.
    pub fn new(dimensions: usize) -> Result<VectorIndex> {
        if !(1..=Vector::MAX_DIMENSIONS).contains(&dimensions) {
            return Err(Error::input(format!("a vector has 1 to {} dimensions", Vector::MAX_DIMENSIONS)));
        }
        Ok(VectorIndex { dimensions, values: Vec::new(), plaintexts: Vec::new() })
    }

    /// Its shape.
    pub fn shape(&self) -> Shape {
        Shape { dimensions: self.dimensions as u32, vectors: (self.values.len() / self.dimensions) as u32 }
    }

    /// Adds a vector after the others.
    ///
    /// # Errors
    /// [`Error::Input`] if its dimensions are not the index's.
    pub fn push(&mut self, vector: &Vector) -> Result<()> {
        let before = self.shape();
        before.check(vector)?;
        self.values.resize(self.values.len() + self.dimensions, 0);
        let shape = self.shape();
        if shape.packing() != before.packing() {
            self.plaintexts.clear();
        }
        self.plaintexts.resize_with(shape.blocks() * shape.ciphertexts(), OnceLock::new);
        self.set(before.vectors as usize, vector)
    }

    /// Replaces a vector.
    ///
    /// # Errors
    /// [`Error::Input`] if there is none at that place, or the dimensions are not the index's.
    pub fn set(&mut self, at: usize, vector: &Vector) -> Result<()> {
        let shape = self.shape();
        shape.check(vector)?;
        let own = self.values.chunks_mut(self.dimensions).nth(at);
        let own = own.ok_or_else(|| Error::input(format!("the index has no vector {at}")))?;
        let plaintexts = &mut self.plaintexts[at / shape.block_vectors() * shape.ciphertexts()..];
        let parts = own.chunks(shape.packing()).zip(vector.values().chunks(shape.packing()));
        for (plaintext, (old, new)) in plaintexts.iter_mut().zip(parts) {
            if plaintext.get().is_some() && old != new {
                plaintext.take();
            }
        }
        own.copy_from_slice(vector.values());
        Ok(())
    }

    /// Whether it can still answer a request that was made for an earlier shape of its own.
    pub fn answers(&self, earlier: Shape) -> bool {
        let own = self.shape();
        earlier.dimensions == own.dimensions && earlier.vectors <= own.vectors && earlier.packing() == own.packing()
    }

    /// Answers a request from [`Shape::encrypt`].
    ///
    /// # Errors
    /// [`Error::Input`] if the request is malformed, or is for a shape that it no longer [answers](Self::answers).
    pub fn score(&self, mut request: &[u8]) -> Result<Vec<u8>> {
        let shape = Shape::take(&mut request).ok().filter(|shape| self.answers(*shape));
        let shape = shape.ok_or_else(|| Error::input("the request is not for an index of this shape"))?;
        let query = ciphertexts::decode(request, shape.ciphertexts())?;
        let mut answer = vec![0; shape.blocks() * PRODUCT_BYTES];
        answer.as_chunks_mut().0.par_iter_mut().enumerate().for_each(|(block, out)| {
            let plaintexts = Vec::from_iter((0..query.len()).map(|part| self.plaintext(shape, block, part)));
            bfv::dot_product(&query, &plaintexts, out);
        });
        Ok(answer)
    }

    /// The memory that it takes once it has been searched.
    pub fn bytes(&self) -> usize {
        self.values.len() + self.plaintexts.len() * Plaintext::BYTES
    }

    fn plaintext(&self, shape: Shape, block: usize, part: usize) -> &Plaintext {
        self.plaintexts[block * shape.ciphertexts() + part].get_or_init(|| {
            let packing = shape.packing();
            let vectors = self.values[block * shape.block_vectors() * self.dimensions..].chunks(self.dimensions);
            let mut coefficients = vec![0; DEGREE];
            for (places, vector) in coefficients.chunks_mut(packing).zip(vectors) {
                for (place, value) in places.iter_mut().zip(&vector[part * packing..]) {
                    *place = i64::from(*value);
                }
            }
            Plaintext::new(&coefficients, Encoding::Coefficients)
        })
    }
}

impl Shape {
    /// A request for the query's dot product with each vector, under a new key. Its size depends only on the shape.
    ///
    /// # Errors
    /// [`Error::Input`] if the query's dimensions are not the index's.
    pub fn encrypt(self, query: &Vector) -> Result<(Vec<u8>, ScoreKey)> {
        self.check(query)?;
        let packing = self.packing();
        let value = |dimension: usize| query.values().get(dimension).map_or(0, |value| i64::from(*value));
        let reversed = |part: usize| (part * packing..(part + 1) * packing).rev().map(value).collect();
        let mut request = self.encode();
        let key = ciphertexts::encrypt(self.ciphertexts(), reversed, Encoding::Coefficients, &mut request);
        Ok((request, ScoreKey { key, shape: self }))
    }

    /// The one that sends the fewest bytes. More dimensions in a ciphertext shorten the request and lengthen the answer.
    fn packing(self) -> usize {
        let bytes = |packing: &usize| {
            (self.dimensions as usize).div_ceil(*packing) * FRESH_BYTES * DEGREE
                + self.vectors as usize * packing * PRODUCT_BYTES
        };
        PACKINGS.into_iter().min_by_key(bytes).expect("there are packings")
    }

    fn ciphertexts(self) -> usize {
        (self.dimensions as usize).div_ceil(self.packing())
    }

    fn block_vectors(self) -> usize {
        DEGREE / self.packing()
    }

    fn blocks(self) -> usize {
        (self.vectors as usize).div_ceil(self.block_vectors())
    }

    fn check(self, vector: &Vector) -> Result<()> {
        let (given, due) = (vector.values().len(), self.dimensions as usize);
        if given != due {
            return Err(Error::input(format!("the vector has {given} dimensions, and the index {due}")));
        }
        Ok(())
    }
}

impl ScoreKey {
    /// Each vector's [dot product](Vector::dot) with the query, on the server's word.
    ///
    /// Never let the server see whether the numbers made sense: it could learn the query from that.
    ///
    /// # Errors
    /// [`Error::Check`] if the answer is malformed, which does not depend on the key or the query.
    pub fn decrypt(self, answer: &[u8]) -> Result<Vec<i32>> {
        let packing = self.shape.packing();
        let blocks = ciphertexts::decrypt(self.key, answer, self.shape.blocks(), Encoding::Coefficients)?;
        let dots = blocks.iter().flat_map(|block| block[packing - 1..].iter().step_by(packing));
        Ok(dots.take(self.shape.vectors as usize).map(|dot| *dot as i32).collect())
    }
}

impl fmt::Debug for VectorIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VectorIndex").field("shape", &self.shape()).finish_non_exhaustive()
    }
}

impl fmt::Debug for ScoreKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScoreKey").field("shape", &self.shape).finish_non_exhaustive()
    }
}
