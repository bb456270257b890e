//! What the benchmarks share: distinct 1 KiB CloudTrail records, a throwaway chain, and real processes.

pub mod cloudtrail;
pub mod process;
pub mod run;
pub mod suite;
pub mod usage;

use std::{
    fs::File,
    io::{BufWriter, Write},
    ops::Range,
    path::Path,
    sync::Arc,
};

use moloch_chain::{Chain, Setup};
use moloch_core::{Change, Key, Policy, Role};
use moloch_protocol::{field::Field, governance::Compartment, keys::Level};

pub use moloch_node::cli::bench::records::Events;
pub use moloch_node::cli::bench::records::RECORD_BYTES;
pub use moloch_node::cli::bench::records::mixed;
pub use moloch_node::cli::bench::records::record;
pub use moloch_node::cli::bench::records::time_of;

/// The result of a benchmark's step.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Writes a file of these [records](record), one a line.
pub fn write_records(path: &Path, numbers: Range<u64>) -> Result<()> {
    write_lines(path, numbers.map(record))
}

/// Writes a file of these lines, durably.
pub fn write_lines(path: &Path, lines: impl Iterator<Item = String>) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    for line in lines {
        writeln!(file, "{line}")?;
    }
    Ok(file.into_inner()?.sync_all()?)
}

/// A chain in a temporary directory, with the built-in policies and one for each threshold, named like `3-of-5`.
pub struct Scratch {
    /// The chain.
    pub chain: Chain,
    /// Its seven custodians. A policy of n has the first n.
    pub custodians: Vec<Arc<Key>>,
    _directory: tempfile::TempDir,
}

impl Scratch {
    /// Each policy's threshold and number of custodians.
    pub const THRESHOLDS: [(u8, usize); 3] = [(2, 3), (3, 5), (5, 7)];

    /// Starts the chain.
    pub fn new() -> moloch_core::Result<Scratch> {
        let directory = tempfile::tempdir().map_err(moloch_core::Error::io(&std::env::temp_dir()))?;
        let chain = Chain::init(directory.path(), &Setup::default())?;
        let client = chain.client()?;
        let admins = chain.home().keys(Role::Admin)?;
        let mut custodians = Vec::new();
        let all_public = Policy::built_in_named("all_public").expect("it is built in");
        client.govern(Change::SetPolicy(all_public), &admins)?;
        for number in 0..7 {
            let key = Key::generate(&format!("custodian-{number}"), Role::Custodian, Level::Standard)?;
            client.govern(Change::AddKey(key.public().clone()), &admins)?;
            custodians.push(Arc::new(key));
        }
        for (threshold, count) in Scratch::THRESHOLDS {
            let names = custodians[..count].iter().map(|key| key.public().name.clone()).collect();
            let compartments =
                vec![Compartment { custodians: names, threshold: Some(threshold), ..Compartment::default() }];
            let name = format!("{threshold}-of-{count}");
            let public = vec![Field::Time, Field::Type, Field::Resource, Field::Outcome];
            client
                .govern(Change::SetPolicy(Policy { name, public, writers: vec!["*".into()], compartments }), &admins)?;
        }
        Ok(Scratch { chain, custodians, _directory: directory })
    }
}
