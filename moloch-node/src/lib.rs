//! The moloch command: a permissioned audit chain with sealed events and offline proofs.

pub mod cli;
pub mod cluster;
pub mod config;
pub mod explorer;
pub mod formats;
pub mod gateway;
pub mod import;
pub mod monitor;
pub mod net;
pub mod render;
pub mod server;
mod typed;
mod words;
