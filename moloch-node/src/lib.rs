//! The moloch command: a permissioned audit chain with sealed events and offline proofs.

pub mod cli;
pub mod formats;
pub mod import;
pub mod render;
