//! The moloch command: a permissioned audit chain with sealed events and offline proofs.

pub mod formats;
