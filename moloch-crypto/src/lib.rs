//! Keys, signatures, sealing, batch hashing and commitments for Moloch.

#[cfg(feature = "zk")]
pub mod zk;
