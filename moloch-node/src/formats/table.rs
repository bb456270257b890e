//! CSV: which delimiter and columns a table has, where its rows end, and what their cells say.
//!
//! A row whose cells do not line up with the header is never mapped.

use std::{cell::RefCell, sync::Arc};

use csv_core::{ReadFieldResult, Reader, ReaderBuilder, Terminator};

use super::{
    Format, FormatError, Mapping,
    json::Object,
    source::{self, Context, Problem, Read, moloch, postgres},
};

const DELIMITERS: [u8; 4] = *b",;\t|";

thread_local! {
    /// Building a reader compiles a state machine, which is too slow to do for each row.
    static READERS: RefCell<[Option<Box<Reader>>; DELIMITERS.len()]> = RefCell::default();
}

#[derive(Clone)]
pub struct Table {
    /// The delimiter's place in [`DELIMITERS`].
    dialect: usize,
    /// The header line and its names. PostgreSQL's csvlog has none.
    header: Option<Arc<(Vec<u8>, Vec<String>)>>,
}

impl Table {
    /// The table that begins with `line`, if that is a header that can be mapped or a row of PostgreSQL's csvlog.
    pub fn recognise(
        line: &[u8],
        forced: Option<Format>,
        mapping: Option<&Mapping>,
    ) -> Result<Option<(Table, Format)>, FormatError> {
        let text = String::from_utf8_lossy(line);
        for (dialect, delimiter) in DELIMITERS.iter().enumerate() {
            if !line.contains(delimiter) && (mapping.is_none() || DELIMITERS.iter().any(|it| line.contains(it))) {
                continue;
            }
            let mut table = Table { dialect, header: None };
            let (names, _) = table.cells(&text);
            if mapping.is_none() && forced.is_none_or(|it| it == Format::PgAudit) && postgres::is_csvlog(&names) {
                return Ok(Some((table, Format::PgAudit)));
            }
            // Log Analytics adds the zone to the name of a column of times.
            let names: Vec<_> = names.iter().map(|name| name.trim().trim_end_matches(" [UTC]").to_owned()).collect();
            let header = Object::row(names.iter().map(|name| (&**name, "-")));
            let format = match mapping {
                Some(mapping) => mapping.fits_header(&header)?.then_some(Format::Csv),
                None => source::identify(&header).filter(|&format| match format {
                    Format::Moloch => moloch::is_own_header(&header),
                    Format::Hec | Format::Otlp | Format::Json => false,
                    _ => true,
                }),
            };
            if let Some(format) = format.filter(|&format| forced.is_none_or(|forced| forced == format)) {
                table.header = Some(Arc::new((line.to_vec(), names)));
                return Ok(Some((table, format)));
            }
        }
        Ok(None)
    }

    pub fn has_header(&self) -> bool {
        self.header.is_some()
    }

    /// The offset of the line feed that ends the first row.
    pub fn row_end(&self, bytes: &[u8]) -> Option<usize> {
        let first = memchr::memchr2(b'\n', b'"', bytes)?;
        if bytes[first] == b'\n' {
            return Some(first);
        }
        self.with_reader(|reader| {
            let (mut at, mut discarded) = (0, [0; 1024]);
            while at < bytes.len() {
                let (result, read, _) = reader.read_field(&bytes[at..], &mut discarded);
                at += read;
                if result == (ReadFieldResult::Field { record_end: true }) {
                    return Some(at - 1);
                }
            }
            None
        })
    }

    /// Whether a row is empty, or is the header again, as where files were joined.
    pub fn is_filler(&self, row: &[u8]) -> bool {
        row.iter().all(|&byte| byte == DELIMITERS[self.dialect] || byte.is_ascii_whitespace())
            || self.header.as_ref().is_some_and(|header| header.0 == row.strip_prefix(b"\xef\xbb\xbf").unwrap_or(row))
    }

    pub fn read(
        &self,
        row: &str,
        format: Format,
        mapping: Option<&Mapping>,
        context: Context,
    ) -> Result<Read<'static>, Problem> {
        let (cells, closed) = self.cells(row);
        if !closed {
            return Err(Problem::Invalid(format, "a quotation mark in the row is never closed".into()));
        }
        let Some(header) = &self.header else {
            return source::finish(format, postgres::csvlog(&cells, context)).map(Read::into_owned);
        };
        let names = &header.1;
        let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        if cells.len() < named || cells.iter().skip(names.len()).any(|cell| !cell.trim().is_empty()) {
            let why = format!("the row has {} cells, and the header has {}", cells.len(), names.len());
            return Err(Problem::Invalid(format, why.into()));
        }
        let object = Object::row(names.iter().zip(&cells).map(|(name, cell)| (&**name, &**cell)));
        match mapping {
            Some(mapping) => mapping.read(&object, format, context),
            None => source::read_object(&object, Some(format), context),
        }
        .map(Read::into_owned)
    }

    /// The cells of a line with commas between them.
    pub fn comma_separated(line: &str) -> Vec<String> {
        Table { dialect: 0, header: None }.cells(line).0
    }

    /// A row's cells, and whether its quotes were all closed.
    fn cells(&self, row: &str) -> (Vec<String>, bool) {
        self.with_reader(|reader| {
            let (mut cells, mut cell, mut filled) = (Vec::new(), vec![0; row.len() + 2], 0);
            for mut rest in [row.as_bytes(), b"\n"] {
                while !rest.is_empty() {
                    let (result, read, written) = reader.read_field(rest, &mut cell[filled..]);
                    (rest, filled) = (&rest[read..], filled + written);
                    if let ReadFieldResult::Field { record_end } = result {
                        cells.push(String::from_utf8_lossy(&cell[..std::mem::take(&mut filled)]).into_owned());
                        if record_end {
                            return (cells, true);
                        }
                    }
                }
            }
            cells.push(String::from_utf8_lossy(&cell[..filled]).into_owned());
            (cells, false)
        })
    }

    fn with_reader<T>(&self, work: impl FnOnce(&mut Reader) -> T) -> T {
        READERS.with_borrow_mut(|readers| {
            let reader = readers[self.dialect].get_or_insert_with(|| {
                let delimiter = DELIMITERS[self.dialect];
                Box::new(ReaderBuilder::new().delimiter(delimiter).terminator(Terminator::Any(b'\n')).build())
            });
            reader.reset();
            work(reader)
        })
    }
}
