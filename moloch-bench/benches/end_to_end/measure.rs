//! Runs a driver, and watches its memory and its directory. Memory is read from Linux's /proc, and is zero elsewhere.

use std::{
    fs,
    io::Read,
    path::Path,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use crate::Result;

pub struct Run {
    /// What the driver printed.
    pub figure: f64,
    /// The peak of its and its children's memory, apart from mapped files.
    pub memory_bytes: u64,
    /// The length of all the files that it left.
    pub disk_bytes: u64,
}

pub fn run(command: &mut Command, directory: &Path) -> Result<Run> {
    let (mut child, mut memory_bytes, mut printed) = (command.stdout(Stdio::piped()).spawn()?, 0, String::new());
    while child.try_wait()?.is_none() {
        memory_bytes = memory_bytes.max(anonymous_bytes(child.id()).unwrap_or(0));
        thread::sleep(Duration::from_millis(50));
    }
    child.stdout.take().expect("it was piped").read_to_string(&mut printed)?;
    let figure = printed.trim().parse().map_err(|_| format!("{command:?} printed no figure"))?;
    let files = walkdir::WalkDir::new(directory).into_iter().filter_map(|entry| entry.ok()?.metadata().ok());
    Ok(Run { figure, memory_bytes, disk_bytes: files.filter(fs::Metadata::is_file).map(|file| file.len()).sum() })
}

fn anonymous_bytes(process: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kilobytes: u64 =
        status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?.split_whitespace().next()?.parse().ok()?;
    let children = fs::read_dir(format!("/proc/{process}/task"))
        .ok()?
        .filter_map(|task| fs::read_to_string(task.ok()?.path().join("children")).ok());
    let of_children: u64 = children
        .collect::<Vec<_>>()
        .join(" ")
        .split_whitespace()
        .filter_map(|child| anonymous_bytes(child.parse().ok()?))
        .sum();
    Some(1024 * kilobytes + of_children)
}
