//! Decides what a log is from its first record of a known format, or refuses it.
//!
//! Candidates are tried in order and the first to fit settles it, so the answer does not depend on how much input
//! has arrived, and a broken first line does not hide the log behind it.

use moloch_core::limits::MAX_METADATA_BYTES;

use super::{
    Format, FormatError, Mapping, Options,
    chunk::Reading,
    frame::{Edge, Framer, JsonFramer, Step, Until},
    input::Input,
    json::Object,
    source::{Problem, moloch},
    table::Table,
};

/// How many would-be records are tried. With more, a document that only quotes a log would pass for one.
const TRIED_RECORDS: usize = 20;
/// The same, when the user has named the format.
const TRIED_RECORDS_OF_NAMED_FORMAT: usize = 1000;
/// How far into the input they are looked for, all of which is held in memory.
const TRIED_BYTES: usize = 4 * MAX_METADATA_BYTES;

/// The framer and the way of reading for this input. A table's title and header are consumed, and nothing else.
pub fn recognise(input: &mut Input, options: &Options) -> Result<(Framer, Reading), FormatError> {
    let mut reading = Reading::new(options);
    let json = JsonFramer::new(options.mapping.as_ref().and_then(Mapping::list));
    // It cuts what is not JSON into lines, so it can find the candidates for every format.
    let mut trial = Framer::Json(json.clone());
    let most = if reading.forced.is_some() { TRIED_RECORDS_OF_NAMED_FORMAT } else { TRIED_RECORDS };
    let (mut offset, mut tried, mut first_fault, mut listed) = (0, 0, None, false);

    while tried < most && offset < TRIED_BYTES {
        let (view, edge) = input.view(offset, MAX_METADATA_BYTES);
        let in_list = matches!(&trial, Framer::Json(json) if json.in_list());
        listed |= in_list;
        if trial.limit() > MAX_METADATA_BYTES {
            reading.format = Format::Otlp;
            return Ok((Framer::Json(json), reading));
        }
        let (bytes, used, terminated) = match trial.step(view, edge) {
            Step::Wait if edge == Edge::More => {
                input.fill();
                continue;
            }
            Step::Wait | Step::Resource(_) => break,
            // Blank lines before the first record need not be held.
            Step::Skip(used) if offset == 0 && view[..used].trim_ascii().is_empty() => {
                input.consume(used);
                continue;
            }
            Step::Skip(used) => {
                offset += used;
                continue;
            }
            Step::Broken(spill) => {
                let Some(used) = pass_spill(input, offset, spill.until) else {
                    if !(options.follow && tried == 0 && edge == Edge::End) {
                        first_fault.get_or_insert((offset, "the JSON is broken or cut short, or too long".to_owned()));
                    }
                    break;
                };
                first_fault.get_or_insert((offset, "the record is broken or too long".to_owned()));
                (offset, tried) = (offset + used, tried + 1);
                continue;
            }
            Step::Record { bytes, used, terminated } => (bytes, used, terminated),
        };
        if options.follow && !terminated {
            break;
        }

        let (record, at) = (&view[bytes.clone()], offset + bytes.start);
        if !in_list && let Some(framer) = try_table(record, options, &mut reading)? {
            if reading.table.as_ref().is_some_and(Table::has_header) {
                reading.title_lines = tried;
                input.consume(offset + used);
            }
            return check_first_row(input, framer, reading, options);
        }
        let fault = match reading.read(record, options.year) {
            Ok(read) if read.format == Format::Moloch && !in_list && is_other_document(record, &reading) => {
                "a JSON document with a `type`, but not an event".to_owned()
            }
            Ok(read) if record.contains(&b'\r') && read.format == Format::Syslog && !terminated && !options.lenient => {
                "its lines end in a bare carriage return; save it with LF or CRLF".to_owned()
            }
            Ok(read) => return Ok(settle(read.format, record, in_list, json, reading)),
            Err(Problem::Ambiguous(_, reason)) if !options.lenient => {
                return Err(FormatError::Ambiguous { line: input.line_at(at), reason });
            }
            Err(Problem::Invalid(format, _) | Problem::Ambiguous(format, _)) if format != Format::Json => {
                return Ok(settle(format, record, in_list, json, reading));
            }
            Err(_) if is_digest(record) && !options.lenient => return Err(FormatError::CloudTrailDigest),
            Err(problem) => problem.to_string(),
        };
        first_fault.get_or_insert((at, fault));
        (offset, tried) = (offset + used, tried + 1);
    }

    match first_fault {
        Some((at, fault)) if !options.lenient => {
            input.finish()?;
            let hint = match (&reading.mapping, reading.forced) {
                (None, None) if listed => "; for other JSON, name the fields with --map",
                (None, None) => "; for other JSON or CSV, name the fields with --map",
                _ => "",
            };
            Err(FormatError::NotALog { reason: format!("line {}: {fault}{hint}", input.line_at(at)) })
        }
        _ => Ok((Framer::Json(json), reading)),
    }
}

/// The length of a spill that begins at `offset`, if it stops within the bytes that may be tried.
fn pass_spill(input: &mut Input, offset: usize, until: Until) -> Option<usize> {
    loop {
        let (view, edge) = input.view(offset, TRIED_BYTES);
        match until.find(view) {
            Some((_, used)) => return Some(used),
            None if edge == Edge::More => input.fill(),
            None => return None,
        }
    }
}

fn settle(format: Format, record: &[u8], in_list: bool, json: JsonFramer, mut reading: Reading) -> (Framer, Reading) {
    reading.format = format;
    let framer = match format {
        _ if in_list || record.trim_ascii_start().starts_with(b"{") => Framer::Json(json),
        Format::PgAudit => Framer::Postgres,
        _ => Framer::Lines,
    };
    (framer, reading)
}

/// The framer for a table, if `line` is its header or a row of PostgreSQL's, which has none.
fn try_table(line: &[u8], options: &Options, reading: &mut Reading) -> Result<Option<Framer>, FormatError> {
    if line.trim_ascii_start().starts_with(b"{") || options.format == Some(Format::Json) {
        return Ok(None);
    }
    let Some((table, format)) = Table::recognise(line, reading.forced, reading.mapping.as_ref())? else {
        return Ok(None);
    };
    (reading.format, reading.table) = (format, Some(table.clone()));
    Ok(Some(Framer::Rows(table)))
}

/// Refuses a table whose times are in doubt, since every row would be unparsed.
fn check_first_row(
    input: &mut Input,
    mut framer: Framer,
    reading: Reading,
    options: &Options,
) -> Result<(Framer, Reading), FormatError> {
    loop {
        let (view, edge) = input.view(0, MAX_METADATA_BYTES);
        match framer.step(view, edge) {
            Step::Wait if edge == Edge::More => input.fill(),
            Step::Skip(used) => input.consume(used),
            Step::Record { bytes, .. } if !options.lenient => {
                return match reading.read(&view[bytes], options.year) {
                    Err(Problem::Ambiguous(_, reason)) => {
                        Err(FormatError::Ambiguous { line: input.line_at(0), reason })
                    }
                    _ => Ok((framer, reading)),
                };
            }
            _ => return Ok((framer, reading)),
        }
    }
}

fn object(record: &[u8]) -> Option<Object<'_>> {
    Object::parse(str::from_utf8(record).ok()?).ok()
}

fn is_digest(record: &[u8]) -> bool {
    object(record).is_some_and(|object| object.has("digestStartTime") && object.has("logFiles"))
}

/// Many JSON files that are not logs have a `type`, such as `package.json` or a schema.
fn is_other_document(record: &[u8], reading: &Reading) -> bool {
    reading.forced.is_none() && record.contains(&b'\n') && object(record).is_some_and(|it| !moloch::is_likely(&it))
}
