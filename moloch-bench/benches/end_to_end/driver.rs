//! Moloch's driver. An event counts once its receipt has been checked: sealed, signed, validated, synced and indexed.

use std::{
    collections::VecDeque,
    fs::File,
    io::{BufRead, BufReader, Read},
    ops::Range,
    path::Path,
    time::Instant,
};

use moloch_bench::process::Site;
use moloch_chain::{Chain, Setup};
use moloch_core::{Event, Outcome, Pending, Writer};
use moloch_node::cli::bench::records::{Events, time_of};
use moloch_protocol::json::{self, Step};

use crate::{LINE_BYTES, REAL, Result, cluster::Cluster, network::Served};

/// As many as the peers' drivers take.
const LONE_EVENTS: u64 = 3000;
const SINGLE_EVENTS: u64 = 200_000;
/// Each validator stores them all on the one disk.
const CLUSTER_EVENTS: u64 = 600_000;

pub fn main() -> Result<()> {
    let [_, mode, file, home] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: MODE FILE NEW_DIR".into());
    };
    let run = if mode.starts_with("cluster") { on_a_cluster } else { on_one_validator };
    println!("{}", run(mode, Path::new(file), home)?);
    Ok(())
}

fn on_one_validator(mode: &str, file: &Path, home: &str) -> Result<f64> {
    let chain = Chain::init(home, &Setup::default())?;
    Ok(match mode {
        REAL => real_records(&chain.writer()?, file)?,
        "library" => in_bulk(&chain.writer()?, file, u64::MAX)?,
        "lone" => one_at_a_time(&chain.writer()?, file)?,
        "import" => import(home, file)?,
        "client" => in_bulk(&Served::start(home)?.writer()?, file, u64::MAX)?,
        "client-lone" => one_at_a_time(&Served::start(home)?.writer()?, file)?,
        "gateway" => Served::start(home)?.post(file, u64::MAX, 1000, 16)?,
        "gateway-single" => Served::start(home)?.post(file, SINGLE_EVENTS, 1, 512)?,
        _ => return Err("unknown mode".into()),
    })
}

fn on_a_cluster(mode: &str, file: &Path, directory: &str) -> Result<f64> {
    let bulk = |cluster: &Cluster, limit| in_bulk(&cluster.writer()?, file, limit);
    match mode {
        "cluster" => bulk(&Cluster::start(directory, 4, 0)?, CLUSTER_EVENTS),
        "cluster-lone" => one_at_a_time(&Cluster::start(directory, 4, 0)?.writer()?, file),
        "cluster-down" => bulk(&Cluster::start(directory, 4, 1)?, CLUSTER_EVENTS),
        "cluster-catch-up" => {
            let mut cluster = Cluster::start(directory, 4, 1)?;
            let count = records_in(file)?.min(CLUSTER_EVENTS);
            bulk(&cluster, count).and_then(|_| Ok(count as f64 / cluster.catch_up()?))
        }
        "cluster-7" => bulk(&Cluster::start(directory, 7, 0)?, CLUSTER_EVENTS / 2),
        "cluster-10" => bulk(&Cluster::start(directory, 10, 0)?, CLUSTER_EVENTS / 3),
        _ => Err("unknown mode".into()),
    }
}

fn records_in(file: &Path) -> Result<u64> {
    Ok(file.metadata()?.len() / LINE_BYTES)
}

fn each_line(file: &Path, limit: u64, mut each: impl FnMut(u64, &str) -> Result<()>) -> Result<u64> {
    let count = limit.min(file.metadata()?.len() / LINE_BYTES);
    let mut lines = vec![0; 64 * LINE_BYTES as usize];
    let mut input = File::open(file)?;
    for first in (0..count).step_by(64) {
        let lines = &mut lines[..((count - first).min(64) * LINE_BYTES) as usize];
        input.read_exact(lines)?;
        (first..)
            .zip(lines.chunks(LINE_BYTES as usize))
            .try_for_each(|(number, line)| each(number, str::from_utf8(line)?.trim_end()))?;
    }
    Ok(count)
}

fn in_bulk(writer: &Writer, file: &Path, limit: u64) -> Result<f64> {
    let events = Events::default();
    rate(writer, |record| each_line(file, limit, |number, line| record(&events.of(number, line))))
}

/// A service has its fields in hand, so they are found before the clock starts.
fn real_records(writer: &Writer, file: &Path) -> Result<f64> {
    let lines = || File::open(file).map(|file| BufReader::with_capacity(64 << 10, file));
    let paths = ["eventName", "userIdentity.arn", "resources.0.ARN", "sourceIPAddress"].map(|path| {
        Vec::from_iter(path.split('.').map(|step| step.parse().map_or(Step::Member(step.into()), Step::Element)))
    });
    let mut places: Vec<[Range<u32>; 4]> = Vec::new();
    for line in lines()?.lines() {
        let line = line?;
        places.push(paths.each_ref().map(|path| {
            let Some(quoted) = json::select(&line, path).pop() else { return 0..0 };
            let start = (quoted.as_ptr().addr() - line.as_ptr().addr()) as u32;
            start + 1..start + quoted.len() as u32 - 1
        }));
    }
    rate(writer, |record| {
        let (mut input, mut line) = (lines()?, String::new());
        for (number, places) in (0..).zip(&places) {
            line.clear();
            input.read_line(&mut line)?;
            let [kind, actor, resource, address] =
                places.clone().map(|own| &line[own.start as usize..own.end as usize]);
            let event = Event::new(kind).time(time_of(number)).actor(actor).outcome(Outcome::Success);
            let event = if resource.is_empty() { event } else { event.resource(resource) };
            record(&event.attribute("source_ip", address).metadata(line.trim_end().as_bytes()))?;
        }
        Ok(places.len() as u64)
    })
}

/// Events a second, to the last receipt. `write` records them, and says how many they were.
fn rate(writer: &Writer, write: impl FnOnce(&mut dyn FnMut(&Event<'_>) -> Result<()>) -> Result<u64>) -> Result<f64> {
    let started = Instant::now();
    let mut waiting = VecDeque::<Pending>::new();
    let count = write(&mut |event| {
        waiting.push_back(writer.record(event)?);
        while let Some(done) = waiting.pop_front_if(|oldest| oldest.is_done()) {
            done.wait()?;
        }
        Ok(())
    })?;
    for pending in waiting {
        pending.wait()?;
    }
    Ok(count as f64 / started.elapsed().as_secs_f64())
}

/// The median, in milliseconds.
fn one_at_a_time(writer: &Writer, file: &Path) -> Result<f64> {
    let events = Events::default();
    let mut waits = Vec::new();
    each_line(file, LONE_EVENTS, |number, line| {
        let started = Instant::now();
        writer.append(&events.of(number, line))?;
        waits.push(started.elapsed());
        Ok(())
    })?;
    waits.sort();
    Ok(waits[waits.len() / 2].as_secs_f64() * 1000.0)
}

/// The whole command, from its start to its exit.
fn import(home: &str, file: &Path) -> Result<f64> {
    let count = records_in(file)?;
    let started = Instant::now();
    if Site::new(None, home)?.number("import --strict", &[&file], "imported")? == count {
        Ok(count as f64 / started.elapsed().as_secs_f64())
    } else {
        Err("some records were not imported".into())
    }
}
