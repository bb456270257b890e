//! The moloch command: a permissioned audit chain with sealed events and offline proofs.
//!
//! What is public here serves its own tests, benchmarks and fuzz targets. A service embeds `moloch-core` and
//! `moloch-chain`.

pub mod cli;
pub mod cluster;
pub mod config;
mod explorer;
pub mod formats;
pub mod gateway;
mod import;
mod monitor;
mod net;
pub mod render;
pub mod server;
mod threads;
mod typed;
mod words;
