//! Similarity search in which the server learns that a search took place, and not what it was for.
//!
//! [`VectorIndex`] scores an encrypted query against any vectors. The scores reveal those vectors to the client.
//!
//! ```
//! use moloch_core::similar::{Vector, private::VectorIndex};
//!
//! // The server, with a model's embeddings.
//! let mut index = VectorIndex::new(3)?;
//! index.push(&Vector::new(&[0.9, 0.1, 0.0])?)?;
//! index.push(&Vector::new(&[0.0, 0.2, 0.7])?)?;
//!
//! // The client needs only the index's shape. `request` and `answer` are bytes.
//! let (request, key) = index.shape().encrypt(&Vector::new(&[0.0, 0.3, 0.6])?)?;
//! let answer = index.score(&request)?;
//! let dot_products = key.decrypt(&answer)?;
//! assert!(dot_products[1] > dot_products[0]);
//! # Ok::<(), moloch_core::Error>(())
//! ```
//!
//! [`search`] and [`ActivityIndex`] are the two sides of a whole search of activities, in three [steps](Step).
//! [`RowTable`] is its private information retrieval. The cryptography is [BFV](moloch_crypto::bfv), unaudited.

mod ciphertexts;
mod client;
mod messages;
mod rows;
mod server;
#[cfg(test)]
mod tests;
mod vectors;

pub use client::{Found, MAX_TOP, search};
pub use messages::Step;
pub use rows::{RowKey, RowLayout, RowTable};
pub use server::ActivityIndex;
pub use vectors::{ScoreKey, Shape, VectorIndex};
