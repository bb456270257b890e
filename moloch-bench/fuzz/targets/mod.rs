//! Fuzz targets for every decoder that Moloch wrote. Each is a plain function, which panics if an input breaks a promise.
//!
//! Each module has `seeds` and `run`, and says what it demands beyond there being no panic.

pub mod answer;
pub mod block;
pub mod body;
pub mod bundle;
pub mod expression;
pub mod log;
pub mod note;
pub mod pack;
pub mod peer;
pub mod proof;
pub mod request;
pub mod similar;
pub mod stark;
pub mod statement;
pub mod syslog;
pub mod text_file;
pub mod wal;
pub mod writer;

use crate::world::World;

/// One thing to fuzz.
pub struct Target {
    /// Its name, and that of its corpus.
    pub name: &'static str,
    /// Inputs that get all the way through.
    pub seeds: fn(&World) -> Vec<Vec<u8>>,
    /// Tries one input, and says whether the decoder took it.
    pub run: fn(&World, &[u8]) -> bool,
}

macro_rules! targets {
    ($($name:ident),*) => { [$(Target { name: stringify!($name), seeds: $name::seeds, run: $name::run }),*] };
}

/// Every target.
pub const TARGETS: [Target; 18] = targets![
    answer, block, body, bundle, expression, wal, log, note, pack, peer, proof, request, similar, stark, statement,
    syslog, text_file, writer
];
