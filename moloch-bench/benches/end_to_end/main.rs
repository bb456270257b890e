//! Moloch and its peers, side by side in one run, on the same file of distinct 1 KiB records.
//!
//! Each figure comes from a process of its own and a fresh directory. A peer is a program that is called as
//! `DRIVER MODE FILE NEW_DIR` and prints one number, as Moloch's own driver does.

mod chart;
mod cluster;
mod driver;
mod network;

use std::{
    fs::{File, Metadata},
    num::NonZero,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use chart::Bar;
use moloch_bench::{
    Result,
    cloudtrail::CloudTrail,
    process::ROLE,
    run::{self, Run},
    usage::Spent,
    write_lines, write_records,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const LINE_BYTES: u64 = moloch_node::cli::bench::records::RECORD_BYTES as u64 + 1;

/// The row that writes the records of `--cloudtrail`.
const REAL: &str = "library-real";

/// Each row's mode for Moloch, its mode for the peers if they have one, and its unit.
const ROWS: [(&str, &str, &str); 14] = [
    ("library", "embedded", "events/s"),
    ("import", "embedded", "events/s"),
    (REAL, "embedded", "events/s"),
    ("lone", "embedded-lone", "ms"),
    ("client", "remote", "events/s"),
    ("gateway", "remote", "events/s"),
    ("gateway-single", "remote-single", "events/s"),
    ("client-lone", "remote-lone", "ms"),
    ("cluster", "cluster", "events/s"),
    ("cluster-lone", "cluster-lone", "ms"),
    ("cluster-down", "cluster-down", "events/s"),
    ("cluster-catch-up", "", "events/s"),
    ("cluster-7", "cluster-7", "events/s"),
    ("cluster-10", "cluster-10", "events/s"),
];

#[derive(clap::Parser)]
#[command(after_help = "It takes 1.5 KB of disk for each event of each run.")]
struct Arguments {
    /// The rows to run [default: all but the cluster's, which keep a copy for each validator]
    #[arg(value_parser = ROWS.map(|(row, ..)| row))]
    rows: Vec<String>,
    /// How many records the file has. It goes in TMPDIR, which is best in memory
    #[arg(long, default_value_t = 3_000_000)]
    events: u64,
    /// Real CloudTrail records, one a line, which the row library-real repeats with new times, ids, addresses and users
    #[arg(long, value_name = "FILE")]
    cloudtrail: Option<PathBuf>,
    /// A peer to run beside Moloch; repeatable
    #[arg(long = "peer", value_name = "DRIVER")]
    peers: Vec<PathBuf>,
    /// A peer for the cluster's rows; repeatable
    #[arg(long = "cluster-peer", value_name = "DRIVER")]
    cluster_peers: Vec<PathBuf>,
    /// Build the drivers of Tessera and CometBFT, which takes Go, and run them too. All rows then run by default
    #[arg(long)]
    with_peers: bool,
    /// Run all the rows this many times, and give the median of each
    #[arg(long, default_value = "1")]
    rounds: NonZero<usize>,
    /// Draw the rows that have peers in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    #[command(flatten)]
    run: Run,
}

fn main() -> Result<ExitCode> {
    match std::env::var(ROLE).as_deref() {
        Ok("moloch") => return Ok(moloch_node::cli::main()),
        Ok("driver") => driver::main()?,
        _ => compare(run::parse(env!("CARGO_TARGET_TMPDIR")))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn own_driver() -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.env(ROLE, "driver");
    Ok(command)
}

fn build_peer(name: &str) -> Result<PathBuf> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("peers").join(name);
    let driver = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    match Command::new("go").current_dir(source).args(["build", "-o"]).arg(&driver).status() {
        Ok(status) if status.success() => Ok(driver),
        outcome => Err(format!("`go build` of the driver of {name}: {outcome:?}").into()),
    }
}

fn compare(mut arguments: Arguments) -> Result<()> {
    if arguments.with_peers {
        arguments.peers.push(build_peer("tessera")?);
        arguments.cluster_peers.push(build_peer("cometbft")?);
    }
    let file = tempfile::NamedTempFile::new()?.into_temp_path();
    let events = if arguments.run.bench { arguments.events } else { 1000 };
    write_records(&file, 0..events)?;
    let real = tempfile::NamedTempFile::new()?.into_temp_path();
    if let Some(path) = &arguments.cloudtrail {
        let records = CloudTrail::new(Some(path))?;
        write_lines(&real, (0..events).map(|number| records.record(number)))?;
    }
    let rounds: Vec<Vec<Bar>> =
        (0..arguments.rounds.get()).map(|_| round(&arguments, &file, &real)).collect::<Result<_>>()?;
    let median = |at: usize| {
        let mut bars: Vec<&Bar> = rounds.iter().map(|round| &round[at]).collect();
        bars.sort_by(|one, other| one.figure.total_cmp(&other.figure));
        bars[bars.len() / 2].clone()
    };
    let medians: Vec<Bar> = (0..rounds[0].len()).map(median).collect();
    if rounds.len() > 1 {
        println!("{:<18}{:<16}{:>21}", "row", "product", "median");
        for bar in medians.iter() {
            println!("{bar}");
        }
    }
    Ok(arguments.chart.iter().try_for_each(|path| std::fs::write(path, chart::svg(&medians)))?)
}

/// Runs and prints each row once.
fn round(arguments: &Arguments, generated: &Path, real: &Path) -> Result<Vec<Bar>> {
    // Freeing blocks slows the run that follows. So nothing is deleted within a round, and a sync comes between two.
    Command::new("sync").status()?;
    let scratch = tempfile::tempdir_in(&arguments.run.directory)?;
    println!("{:<18}{:<16}{:>21}{:>14}{:>14}", "row", "product", "result", "memory, MB", "disk, MB");
    let is_wanted = |row: &str| match &arguments.rows[..] {
        _ if row == REAL && arguments.cloudtrail.is_none() => false,
        [] => arguments.with_peers || !row.starts_with("cluster"),
        named => named.iter().any(|wanted| wanted == row),
    };
    let mut peers_ran = Vec::new();
    let mut bars = Vec::new();
    for (row, peer_mode, unit) in ROWS.into_iter().filter(|(row, ..)| is_wanted(row)) {
        let file = if row == REAL { real } else { generated };
        let mut runs = vec![("moloch".into(), own_driver()?, row)];
        let peers = if row.starts_with("cluster") { &arguments.cluster_peers } else { &arguments.peers };
        let peers = peers.iter().filter(|_| !peer_mode.is_empty() && !peers_ran.contains(&(peer_mode, file)));
        runs.extend(
            peers.map(|peer| (peer.file_stem().unwrap_or_default().to_string_lossy(), Command::new(peer), peer_mode)),
        );
        peers_ran.push((peer_mode, file));
        for (product, mut command, mode) in runs {
            let directory = scratch.path().join(format!("{product}-{row}"));
            // Every product finds the file in the page cache.
            std::io::copy(&mut File::open(file)?, &mut std::io::sink())?;
            let run = Spent::by(command.arg(mode).arg(file).arg(&directory))?;
            let figure: f64 = run.printed.trim().parse().map_err(|_| format!("{command:?} printed no figure"))?;
            let bar = bars.push_mut(Bar { row, unit, product: product.to_string(), figure });
            println!("{bar}{:>14.0}{:>14.1}", run.memory_bytes as f64 / 1e6, bytes_under(&directory) as f64 / 1e6);
        }
    }
    Ok(bars)
}

fn bytes_under(directory: &Path) -> u64 {
    let files = walkdir::WalkDir::new(directory).into_iter().filter_map(|entry| entry.ok()?.metadata().ok());
    files.filter(Metadata::is_file).map(|file| file.len()).sum()
}
