//! `moloch query` and `moloch show`.

use std::{collections::HashMap, time::Duration};

use moloch_core::{Error, EventIndex, Field, Filter, Reader, Record, Result, Role, Shown, Subject, Value};
use rayon::prelude::*;
use serde_json::json;

use super::{
    Context,
    filters::Filters,
    output::{self, count},
};
use crate::render::{self, Table};

/// Events are formatted on all cores, and written, this many at a time.
const PRINTED_TOGETHER: usize = 4096;
const PRINTED_BYTES_TOGETHER: usize = 8 << 20;
const FOLLOW_WAIT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  moloch query --actor root --since 24h\n  moloch query --outcome denied --count-by actor\n  moloch query --last 20 --follow"
)]
pub struct Query {
    /// Only the first N matches
    #[arg(long, value_name = "N", conflicts_with = "last")]
    limit: Option<u64>,
    /// Only the last N matches
    #[arg(long, value_name = "N")]
    last: Option<u64>,
    /// Print only how many match
    #[arg(long, conflicts_with_all = ["follow", "csv", "raw"])]
    count: bool,
    /// Print how many match for each value of a field or attribute
    #[arg(long, value_name = "FIELD", conflicts_with_all = ["follow", "csv", "raw", "count"])]
    count_by: Option<String>,
    /// Go on to print new matches as they are recorded
    #[arg(long)]
    follow: bool,
    /// Succeed even if the keys at hand cannot test the filter on some events
    #[arg(long)]
    partial: bool,
    #[command(flatten)]
    form: Form,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Default, clap::Args)]
pub struct Form {
    /// Print CSV
    #[arg(long, conflicts_with = "raw")]
    csv: bool,
    /// Print each event's metadata as stored, and a newline
    #[arg(long)]
    raw: bool,
}

/// Prints events in one form.
pub enum Printer {
    Json,
    Csv,
    Raw { sealed: u64 },
    Table(Table),
}

impl Printer {
    pub fn new(context: &Context, form: &Form) -> Result<Printer> {
        Ok(match (context.json, form.csv, form.raw) {
            (false, false, false) => {
                Printer::Table(Table::new(console::Term::stdout().size_checked().map(|(_, columns)| columns.into())))
            }
            (true, false, false) => Printer::Json,
            (false, true, _) => {
                output::write(format!("{}\n", render::CSV_COLUMNS.join(",")).as_bytes()).map(|()| Printer::Csv)?
            }
            (false, _, true) => Printer::Raw { sealed: 0 },
            (true, ..) => return Err(Error::Input("choose one of --json, --csv and --raw".into())),
        })
    }

    pub fn print(&mut self, records: &[Record]) -> Result<()> {
        let in_parallel = |format: fn(&[Record]) -> Vec<u8>| {
            let parts: Vec<Vec<u8>> =
                if records.len() > 256 { records.par_chunks(256).map(format).collect() } else { vec![format(records)] };
            parts.iter().try_for_each(|part| output::write(part))
        };
        match self {
            Printer::Table(table) => output::write(table.lines(records).as_bytes()),
            Printer::Json => in_parallel(|records| {
                let mut out = Vec::with_capacity(records.iter().map(|record| 512 + metadata_bytes(record)).sum());
                records.iter().for_each(|record| render::json_line(record, &mut out));
                out
            }),
            Printer::Csv => in_parallel(|records| {
                let mut out = csv::Writer::from_writer(Vec::new());
                records.iter().for_each(|record| render::csv_row(record, &mut out));
                out.into_inner().expect("writing to memory cannot fail")
            }),
            Printer::Raw { sealed } => {
                *sealed += records.iter().filter(|record| record.metadata.is_none()).count() as u64;
                let lines =
                    records.iter().filter_map(|record| record.metadata.as_deref()).flat_map(|line| [line, b"\n"]);
                output::write(&lines.collect::<Vec<_>>().concat())
            }
        }
    }

    /// Prints all that comes before any error, and gives how many that was.
    fn print_all(&mut self, records: impl Iterator<Item = Result<Record>>) -> Result<u64> {
        let (mut held, mut held_bytes, mut printed) = (Vec::new(), 0, 0);
        for record in records {
            let record = match record {
                Ok(record) => record,
                Err(error) => return self.print(&held).and(Err(error)),
            };
            (held_bytes, printed) = (held_bytes + metadata_bytes(&record), printed + 1);
            held.push(record);
            if held.len() == PRINTED_TOGETHER || held_bytes >= PRINTED_BYTES_TOGETHER {
                self.print(&held)?;
                held.clear();
                held_bytes = 0;
            }
        }
        self.print(&held).map(|()| printed)
    }
}

fn metadata_bytes(record: &Record) -> usize {
    record.metadata.as_ref().map_or(0, Vec::len)
}

impl Query {
    pub fn run(self, context: &Context) -> Result<()> {
        let (reader, mut filter) = (context.reader(Role::Reader)?, Filter::from(self.filters.clone()));
        let (mut wanted, mut untested) = (self.limit.unwrap_or(u64::MAX), 0);
        if let Some(last) = self.last {
            // Finding where the last N start, and listing from there, takes no more memory than any listing.
            let mut newest = reader.query(&filter)?.newest_first().limit(last);
            let size = EventIndex(newest.view().checkpoint.size().0);
            let (found, first) =
                newest.try_fold((0, size), |(found, _), record| record.map(|record| (found + 1, record.index)))?;
            if found == last {
                filter.after = first.0.checked_sub(1).map(EventIndex);
            }
            wanted = if self.follow { u64::MAX } else { last };
        }
        let mut printer = Printer::new(context, &self.form)?;
        loop {
            let mut matches = reader.query(&filter)?.limit(wanted);
            let found = match &self.count_by {
                Some(name) => count_by(context, name, &mut matches)?,
                None if self.count => matches.try_fold(0, |found, record| record.map(|_| found + 1))?,
                None => printer.print_all(&mut matches)?,
            };
            report_malformed(&matches);
            (wanted, untested) = (wanted - found, untested + matches.untested());
            let size = matches.view().checkpoint.size();
            if !self.follow || wanted == 0 || filter.before.is_some_and(|before| before.0 <= size.0) {
                self.count.then(|| context.print(json!({"count": found}), found)).transpose()?;
                (found == 0 && !self.follow).then(|| hint_at_types(&filter));
                return self.account_for(untested, &printer);
            }
            self.account_for(std::mem::take(&mut untested), &printer)?;
            filter.after = filter.after.max(Some(EventIndex(size.0 - 1)));
            while reader.client().view().checkpoint.size() == size {
                wait_for_more(&reader)?;
            }
        }
    }

    /// An answer that may lack events is a failure, unless the user has said otherwise.
    fn account_for(&self, untested: u64, printer: &Printer) -> Result<()> {
        let gap = match (untested, printer) {
            (1.., _) => {
                format!("the keys at hand cannot test the filter on {}, which may match", count(untested, "event"))
            }
            (0, Printer::Raw { sealed: sealed @ 1.. }) => {
                format!("the keys at hand cannot open the metadata of {}", count(*sealed, "matching event"))
            }
            _ => return Ok(()),
        };
        if !self.partial {
            return Err(Error::Denied(format!("{gap}: give a reader's key with --key, or accept that with --partial")));
        }
        output::say(format_args!("warning: {gap}"));
        Ok(())
    }
}

/// A tail outlasts a restart of its node.
fn wait_for_more(reader: &Reader) -> Result<()> {
    match reader.client().wait(FOLLOW_WAIT) {
        Err(Error::Unavailable(why)) => {
            output::say(format_args!("warning: {why}; trying again"));
            std::thread::sleep(Duration::from_secs(2));
            Ok(())
        }
        other => other.map(drop),
    }
}

pub fn report_malformed(query: &moloch_core::Query) {
    for (index, writer) in query.malformed() {
        output::say(format_args!(
            "warning: event {index} is malformed: its writer, {writer}, sealed something other than it committed to"
        ));
    }
}

fn hint_at_types(filter: &Filter) {
    for (name, value) in &filter.attributes {
        if let Value::Text(text) = value
            && text.parse::<i64>().is_ok()
        {
            output::say(format_args!("hint: {name}={text} looks for text, and {name}:={text} for the integer"));
        }
    }
}

fn count_by(context: &Context, name: &str, matches: &mut moloch_core::Query) -> Result<u64> {
    let (subject, mut counts) = (Subject::named(name), HashMap::<Option<String>, u64>::new());
    for record in matches {
        let record = record?;
        let value = match subject.field {
            _ if name.eq_ignore_ascii_case("writer") => Some(record.source.writer.clone()),
            Field::Attributes if !subject.name.is_empty() => {
                record.scalar(&subject).map(|scalar| scalar.to_value().map_or("-".into(), |value| value.to_string()))
            }
            field => render::field_text(&record, field),
        };
        *counts.entry(value).or_default() += 1;
    }
    let mut counts: Vec<(Option<String>, u64)> = counts.into_iter().collect();
    counts.sort_by(|one, other| (other.1, &one.0).cmp(&(one.1, &other.0)));
    for (value, count) in &counts {
        context.print(
            json!({"value": value, "count": count}),
            format_args!("{count:>9}  {}", render::harmless(value.as_deref().unwrap_or("(sealed)"), false)),
        )?;
    }
    Ok(counts.iter().map(|(_, count)| count).sum())
}

#[derive(clap::Args)]
pub struct Show {
    /// The event's index
    index: EventIndex,
    #[command(flatten)]
    form: Form,
}

impl Show {
    pub fn run(self, context: &Context) -> Result<()> {
        let index = self.index;
        let record = match context.reader(Role::Reader)?.show(index)? {
            Shown::Event(record) => *record,
            Shown::Erased { id, order } => {
                let text = format_args!(
                    "index       {index}\nid          {id}\nerased      by the order in admin act {order}"
                );
                return context.print(json!({"index": index.0, "id": id.to_string(), "erased": order}), text);
            }
        };
        let mut printer = Printer::new(context, &self.form)?;
        if !matches!(printer, Printer::Table(_)) {
            return match record.metadata {
                None if self.form.raw => {
                    Err(Error::Denied(format!("the keys at hand cannot open the metadata of event {index}")))
                }
                _ => printer.print(&[record]),
            };
        }
        let field = |field: Field| match record.statement().filter(|_| field == Field::Metadata) {
            Some(statement) => ("statement", render::statement_json(&statement).to_string()),
            None => (field.name(), render::field_text(&record, field).unwrap_or_else(|| "(sealed)".into())),
        };
        let mut lines = vec![("index", index.to_string()), ("id", record.id.to_string())];
        lines.extend(Field::SCALARS.into_iter().chain([Field::Attributes]).map(field));
        lines.extend([("writer", record.source.writer.clone()), ("committed", record.committed().to_string())]);
        lines.extend(record.source.policy.clone().map(|policy| ("policy", policy)));
        lines.extend(
            record.malformed.then(|| ("malformed", "its writer sealed something other than it committed to".into())),
        );
        lines.push(field(Field::Metadata));
        output::write(lines.iter().map(|(name, value)| format!("{name:<12}{value}\n")).collect::<String>().as_bytes())
    }
}
