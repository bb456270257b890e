//! Drives a framer over the input and packs its records into chunks, in bounded memory.
//!
//! It reads only when it has no complete record to give, so it never blocks on a pipe with records in hand.

use std::{io::Read, sync::Arc};

use moloch_core::limits::MAX_METADATA_BYTES;

use super::{
    Chunk, Format, FormatError, Options,
    chunk::{Place, Reading},
    clock::Years,
    frame::{Edge, Flaw, Framer, Spill, Step, auditd::Grouper},
    input::Input,
    otlp::ResourceRecords,
    recognise::recognise,
    source::syslog,
};

/// The longest frame of syslog over TCP. A longer one is kept as `unparsed` parts of this size.
pub const MAX_STREAM_MESSAGE_BYTES: usize = 256 << 10;

/// Cuts a log into records.
///
/// The records of a file are a prefix of those of the same file grown, apart from a last one that is not
/// [`terminated`](super::Record::terminated).
pub struct Splitter<'r> {
    input: Input<'r>,
    framer: Framer,
    reading: Arc<Reading>,
    follow: bool,
    lenient: bool,
    /// The stretch that is being kept unparsed, and how many parts of it are out.
    spill: Option<(Spill, u32)>,
    /// The OTLP resource whose records are being given out, and its line.
    resource: Option<(ResourceRecords, u64)>,
    grouper: Option<Grouper>,
    years: Option<Years>,
}

/// Whether a step was taken, and if not, why.
enum Progress {
    Moved,
    Starved,
    Finished,
}

impl<'r> Splitter<'r> {
    /// Undoes gzip, zstd and a byte-order mark, and reads as far as the first record of a known format.
    ///
    /// Input that is empty or blank has no records.
    pub fn open(input: impl Read + Send + 'r, options: &Options) -> Result<Splitter<'r>, FormatError> {
        let mut input = Input::decoded(input)?;
        let (framer, reading) = recognise(&mut input, options)?;
        Ok(Splitter::new(input, framer, reading, options))
    }

    /// Reads syslog over TCP, with each message in either framing of RFC 6587. It refuses nothing, and does not read
    /// until it is asked for a chunk.
    pub fn syslog_stream(input: impl Read + Send + 'r, options: &Options) -> Splitter<'r> {
        let mut reading = Reading::new(options);
        reading.format = Format::Syslog;
        Splitter::new(Input::raw(input), Framer::Stream, reading, options)
    }

    fn new(input: Input<'r>, framer: Framer, reading: Reading, options: &Options) -> Splitter<'r> {
        Splitter {
            input,
            framer,
            follow: options.follow,
            lenient: options.lenient,
            spill: None,
            resource: None,
            grouper: (reading.format == Format::Auditd).then(Grouper::default),
            years: options.year.map(Years::from),
            reading: Arc::new(reading),
        }
    }

    /// The format of the first record that was recognised. With none, it is the format asked for, or `moloch`.
    pub fn format(&self) -> Format {
        self.reading.format
    }

    /// What was taken for granted in opening the input and in the records mapped so far, as sentences for the user.
    pub fn assumptions(&self) -> Vec<String> {
        self.reading.assumptions()
    }

    /// The next records: at least one, and at most 1,024 or about 1 MiB. An error comes after every record that
    /// could be read.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk>, FormatError> {
        let mut chunk = Chunk::new(self.reading.clone());
        while !chunk.is_full() {
            match self.advance(&mut chunk) {
                Progress::Moved => {}
                _ if !chunk.is_empty() => break,
                Progress::Starved => self.input.fill(),
                Progress::Finished => return self.finish().map(|()| None),
            }
        }
        Ok(Some(chunk))
    }

    fn finish(&mut self) -> Result<(), FormatError> {
        let framer = std::mem::replace(&mut self.framer, Framer::Lines);
        self.input.consume(self.input.unused().len());
        self.input.finish()?;
        match framer {
            Framer::Json(json) if json.in_list() && !self.follow && !self.lenient => {
                Err(FormatError::Unclosed { line: self.input.line_at(0) })
            }
            _ => Ok(()),
        }
    }

    fn advance(&mut self, chunk: &mut Chunk) -> Progress {
        if let Some((records, line)) = &mut self.resource {
            match records.next() {
                Some(record) => chunk.push(&record, Place::new(*line, true)),
                None => self.resource = None,
            }
            return Progress::Moved;
        }
        if let Some(group) = self.grouper.as_mut().and_then(Grouper::pop_complete) {
            chunk.push(&group.bytes, Place::new(group.line, true));
            return Progress::Moved;
        }
        if self.spill.is_some() {
            return self.flush_group(chunk, false).unwrap_or_else(|| self.spill_part(chunk));
        }

        let (view, edge) = self.input.view(0, self.framer.limit());
        match self.framer.step(view, edge) {
            Step::Wait if edge == Edge::More => return Progress::Starved,
            Step::Wait | Step::Record { terminated: false, .. } if self.follow => return Progress::Finished,
            Step::Wait => return self.flush_group(chunk, true).unwrap_or(Progress::Finished),
            Step::Skip(used) => self.input.consume(used),
            Step::Broken(spill) => self.spill = Some((spill, 0)),
            Step::Resource(bytes) => {
                let line = self.input.line_at(bytes.start);
                match ResourceRecords::new(&view[bytes.clone()]) {
                    Some(records) => self.resource = Some((records, line)),
                    None => chunk.push(&view[bytes.clone()], Place::new(line, true).flawed(Flaw::BrokenDocument)),
                }
                self.input.consume(bytes.end);
            }
            Step::Record { bytes, used, terminated } => {
                let mut place = Place::new(self.input.line_at(bytes.start), terminated);
                let record = &view[bytes];
                place.year = self.years.as_mut().map(|years| years.advance(syslog::month(record)));
                match &mut self.grouper {
                    Some(grouper) => grouper.add(record, place.line, terminated),
                    None => {
                        chunk.reserve(self.input.unused().len());
                        chunk.push(record, place);
                    }
                }
                self.input.consume(used);
            }
        }
        Progress::Moved
    }

    /// Gives out the oldest auditd event without waiting for more of it.
    fn flush_group(&mut self, chunk: &mut Chunk, at_end: bool) -> Option<Progress> {
        let grouper = self.grouper.as_mut()?;
        let group = grouper.pop()?;
        let could_grow = at_end && grouper.is_empty() && !(group.complete && group.terminated);
        chunk.push(&group.bytes, Place::new(group.line, !could_grow));
        Some(Progress::Moved)
    }

    fn spill_part(&mut self, chunk: &mut Chunk) -> Progress {
        let (spill, parts) = self.spill.as_mut().expect("the caller saw a spill");
        let limit = self.framer.limit().min(MAX_METADATA_BYTES);
        let (view, edge) = self.input.view(0, limit);
        let (len, used, last, terminated) = match (spill.until.find(view), edge) {
            (Some((len, used)), _) if len <= limit => (len, used, true, true),
            (_, Edge::Full) => (limit, limit, false, true),
            (_, Edge::More) => return Progress::Starved,
            (_, Edge::End) if self.follow => return Progress::Finished,
            (_, Edge::End) => (view.strip_suffix(b"\n").unwrap_or(view).len(), view.len(), true, false),
        };
        *parts += u32::from(*parts > 0 || !last);
        if len > 0 {
            let place = Place { part: *parts, ..Place::new(self.input.line_at(0), terminated) };
            chunk.push(&view[..len], place.flawed(spill.why));
        }
        match last {
            true => self.spill = None,
            false => spill.until.pass(&view[..len]),
        }
        self.input.consume(used);
        Progress::Moved
    }
}
