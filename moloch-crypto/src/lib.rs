//! The cryptography that Moloch composes, each piece from a library. It knows nothing of events.
//!
//! Secrets zeroize on drop and never print. On WebAssembly the crate needs no C, and takes its randomness from the
//! browser's `crypto.getRandomValues`.
//!
//! # Features
//!
//! - `zk`: zero-knowledge proofs about committed values.
//! - `bfv`: homomorphic encryption, for private search.
//! - `parallel`: those proofs use rayon's threads.

pub mod aead;
mod backend;
#[cfg(feature = "bfv")]
pub mod bfv;
pub mod hash;
mod kem;
mod secret;
pub mod shamir;
mod signature;
pub mod stream;
pub mod tag;
#[cfg(feature = "zk")]
pub mod zk;

pub use hash::Domain;
pub use hash::Hash;
pub use kem::DecapsulationKey;
pub use kem::EncapsulationKey;
pub use kem::Suite;
pub use secret::Opening;
pub use secret::Secret;
pub use secret::Wiped;
pub use secret::fill_random;
pub use secret::random;
pub use signature::Algorithm;
pub use signature::Scheme;
pub use signature::SignatureCheck;
pub use signature::SigningKey;
pub use signature::VerifyingKey;
pub use signature::verify_all;

/// Bytes that are not a usable public key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the public key is not valid")]
pub struct InvalidKey;

/// A name that is no signature algorithm's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not ed25519, ml-dsa-44, ml-dsa-65, ml-dsa-87 or slh-dsa")]
pub struct UnknownAlgorithm(String);

/// A signature does not verify.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the signature does not verify")]
pub struct BadSignature;

/// A ciphertext was not made for this key, or was changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the ciphertext does not open")]
pub struct BadCiphertext;
