//! The options of every benchmark that is a program of its own, and no criterion suite.

use std::path::PathBuf;

use clap::Parser;

/// To be flattened into a benchmark's arguments, which [`parse`] then reads.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Run {
    /// Where to write: a real disk
    #[arg(long, required = false)]
    pub directory: PathBuf,
    /// Cargo passes this, unless it is only testing the benchmarks
    #[arg(long, hide = true)]
    pub bench: bool,
}

/// Reads the command line. Cargo tells its directory for scratch files only to the benchmark, which passes it on.
pub fn parse<Arguments: Parser>(default_directory: &'static str) -> Arguments {
    let matches = Arguments::command().mut_arg("directory", |arg| arg.default_value(default_directory)).get_matches();
    Arguments::from_arg_matches(&matches).unwrap_or_else(|usage| usage.exit())
}
