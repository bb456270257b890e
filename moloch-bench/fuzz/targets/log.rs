//! Every log format. Records do not depend on the sizes of reads, each maps to a valid event, and none is lost.

use std::io::{self, Read};

use moloch_core::{Event, Time};
use moloch_ingest::formats::{Compression, Mapping, Options, Splitter, UNPARSED};

use crate::{input::*, world::World};

/// One log of each kind, with a blank line between two.
const LOGS: &str = include_str!("logs.txt");
const MAPPING: [&str; 6] = ["type={a}.{b.0}", "time=t", "time_format=%d/%m/%Y", "actor=u.n", "attr.x=x", "outcome=r"];

/// The options, the size of reads, and the log.
pub fn seeds(_: &World) -> Vec<Vec<u8>> {
    let seed = |log: &str| chosen(if log.contains("01/03/2026") { 1 } else { 0 }, chosen(7, format!("{log}\n")));
    LOGS.trim_end().split("\n\n").map(seed).collect()
}

pub fn run(_: &World, input: &[u8]) -> bool {
    let (flags, rest) = choice(input);
    let (read_bytes, log) = choice(rest);
    // A bomb would only make the fuzzer wait.
    if Compression::of(log).is_some() {
        return false;
    }
    let options = Options {
        mapping: (flags & 1 != 0).then(|| Mapping::from_flags(&MAPPING.map(String::from)).unwrap()),
        lenient: flags & 2 != 0,
        follow: flags & 4 != 0,
        year: (flags & 8 != 0).then_some(2261),
        format: ["auditd", "pgaudit", "hec", "otlp", "syslog", "moloch"]
            .get((flags >> 4).wrapping_sub(10))
            .map(|name| name.parse().unwrap()),
        ..options()
    };
    let [whole, trickled] =
        [usize::MAX, read_bytes + 1].map(|size| Splitter::open(Trickle(log, size), &options).ok().map(drain));
    assert_eq!(whole, trickled);
    let Some((records, true)) = whole else { return false };
    if !options.follow {
        assert_nothing_lost(log, &records, options.mapping.is_some());
    }
    records.iter().any(|record| record.is_mapped)
}

/// Only a table's title and headers, the members of a list's envelope, and auditd's empty end marks may be left out.
fn assert_nothing_lost(log: &[u8], records: &[Seen], is_mapped_by_flags: bool) {
    let dense: Vec<u8> = log.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
    let may_have_envelope = dense.windows(3).any(|bytes| bytes == b"\":[");
    if may_have_envelope || log.starts_with(b"\xff\xfe") || log.starts_with(b"\xfe\xff") || log.contains(&b'\r') {
        return;
    }
    let lines: Vec<&[u8]> =
        log.strip_prefix("\u{feff}".as_bytes()).unwrap_or(log).split(|byte| *byte == b'\n').collect();
    let first = records.iter().map(|record| record.line as usize - 1).min().unwrap_or(lines.len());
    let (above, rest) = lines.split_at(first);
    let has_header = above.iter().any(|line| line.iter().any(|byte| b",;\t|".contains(byte)));
    assert!(
        has_header
            || is_mapped_by_flags
            || letters(above.iter().copied().filter(|line| !is_end_mark(line)).flatten()) == [0; 128],
        "{records:#?}"
    );
    let is_header = |line: &[u8]| {
        above
            .iter()
            .any(|header| line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line) == *header || line == *header)
    };
    let kept = rest.iter().filter(|line| !is_header(line) && !is_end_mark(line)).flat_map(|line| line.iter());
    let given = letters(kept);
    let found = letters(records.iter().flat_map(|record| &record.bytes));
    assert!(given.iter().zip(found).all(|(given, found)| *given <= found), "{records:#?}");
}

fn is_end_mark(line: &[u8]) -> bool {
    memchr::memmem::find(line, b"type=EOE ").is_some()
        && line.rsplit(|byte| *byte == b')').next().is_some_and(|rest| letters(rest) == [0; 128])
}

/// How often each letter and digit comes.
pub fn letters<'a>(bytes: impl IntoIterator<Item = &'a u8>) -> [usize; 128] {
    let mut counts = [0; 128];
    for byte in bytes.into_iter().filter(|byte| byte.is_ascii_alphanumeric()) {
        counts[usize::from(*byte)] += 1;
    }
    counts
}

pub fn options() -> Options {
    Options { written: Some(Time::from_nanos(1_780_000_000_000_000_000)), ..Options::default() }
}

#[derive(Debug, PartialEq)]
pub struct Seen {
    pub bytes: Vec<u8>,
    line: u64,
    terminated: bool,
    kind: String,
    time: Option<Time>,
    pub is_mapped: bool,
}

/// Every record, and whether the input ended well.
pub fn drain(mut splitter: Splitter) -> (Vec<Seen>, bool) {
    let mut seen = Vec::new();
    loop {
        let chunk = match splitter.next_chunk() {
            Ok(Some(chunk)) => chunk,
            end => return (seen, end.is_ok()),
        };
        for at in 0..chunk.len() {
            let record = chunk.record(at);
            let mapped = chunk.map(at, moloch_protocol::field::Field::ALL.into_iter().collect());
            assert_eq!(mapped.event.check(), Ok(()));
            let Event { kind, time, metadata, .. } = mapped.event;
            let is_mapped = mapped.problem.is_none();
            assert!(is_mapped || kind == UNPARSED && metadata == record.bytes);
            let bytes = record.bytes.to_vec();
            let line = record.line;
            let terminated = record.terminated;
            seen.push(Seen { bytes, line, terminated, kind: kind.into_owned(), time, is_mapped });
        }
    }
}

/// Gives at most so many bytes at a time.
pub struct Trickle<'a>(pub &'a [u8], pub usize);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = buffer.len().min(self.1);
        self.0.read(&mut buffer[..bytes])
    }
}
