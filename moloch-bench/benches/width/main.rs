//! Every feature through the library, HTTP and the command line, on chains of different shapes. It needs Linux.
//!
//! A figure is the median of as many runs as fit in a second, with the chain in the page cache.

mod commands;
mod features;
mod shape;
mod sheet;

use std::process::ExitCode;

use moloch_bench::{
    Result, process,
    run::{self, Run},
};
use shape::{Sample, Shape};
use sheet::Sheet;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(clap::Parser)]
#[command(after_help = "It takes 1.5 KB of disk for each event.")]
struct Arguments {
    /// The shapes of chain [default: all]
    shapes: Vec<Shape>,
    /// How many events each has; a chain of large events has one for every 200 of these
    #[arg(long, default_value_t = 1_000_000)]
    events: u64,
    /// Only the rows whose names hold this
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,
    #[command(flatten)]
    run: Run,
    /// Keep the chains in the directory, and use those that are
    #[arg(long)]
    keep: bool,
}

fn main() -> Result<ExitCode> {
    if process::acts_as_moloch() {
        return Ok(moloch_node::cli::main());
    }
    let Arguments { shapes, events, only, run: Run { directory, bench }, keep } =
        run::parse(env!("CARGO_TARGET_TMPDIR"));
    let all = <Shape as clap::ValueEnum>::value_variants();
    let (shapes, events) =
        if bench { (if shapes.is_empty() { all } else { &shapes }, events) } else { (&all[..1], 2000) };
    let mut sheet = Sheet::new(only);
    for shape in shapes {
        let scratch = tempfile::tempdir_in(&directory)?;
        let home = if keep { &directory } else { scratch.path() }.join(format!("{shape}-{events}"));
        sheet.start_column(shape.to_string());
        let sample = Sample::open_or_write(*shape, events, home, &mut sheet)?;
        sample.warm().and_then(|()| features::in_process(&sample, &mut sheet))?;
        sample.warm().and_then(|()| commands::run(&sample, scratch.path(), &mut sheet))?;
        sample.warm().and_then(|()| features::over_http(&sample, &mut sheet))?;
    }
    print!("{sheet}");
    Ok(ExitCode::SUCCESS)
}
