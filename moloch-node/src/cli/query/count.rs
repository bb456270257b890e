//! `moloch query --count`, and its groups and sums.

use console::{Alignment, measure_text_width, pad_str, truncate_str};
use moloch_core::{
    Error, Filter, Reader, Result,
    count::{Cell, Column, Group, GroupKey, Groups, Period, Sum},
    reader::Omissions,
};

use crate::{
    cli::{context::Context, output, printer::two_forms},
    output::counts::Counting,
    parse,
};

const WRITTEN_TOGETHER: usize = 1 << 20;
/// A longer value moves only its own line's later columns.
const MAX_COLUMN_WIDTH: usize = 80;

#[derive(clap::Args)]
#[group(id = "counting", conflicts_with_all = ["follow", "raw", "parquet", "arrow", "order"])]
#[command(next_help_heading = "Counts")]
pub struct Count {
    /// Print only how many match
    #[arg(long, conflicts_with_all = ["csv", "count_by", "bucket"])]
    count: bool,
    /// Print how many match for each combination of these: columns as in --where, an attribute's name, day or hour
    #[arg(long, value_name = "KEY,…")]
    count_by: Vec<String>,
    /// Count in periods of this length too, in UTC: 5min, 1h, 1d, 1w or 1mo
    #[arg(long, value_name = "PERIOD")]
    bucket: Option<Period>,
    /// Also add up these attributes or paths. A value that is no number adds nothing
    #[arg(long, value_name = "COLUMN,…")]
    sum: Vec<String>,
    /// Only the N largest groups
    #[arg(long, value_name = "N")]
    top: Option<usize>,
}

impl Count {
    /// What to count by, if a count is wanted at all.
    pub fn counting(&self) -> Result<Option<Counting>> {
        let counting = parse::grouping(&self.count_by, self.bucket, &self.sum)?;
        if self.top.is_some() && counting.names.is_empty() {
            return Err(Error::input("--top takes --count-by or --bucket. For the first events, give --limit"));
        }
        Ok((self.count || counting.grouping.columns().next().is_some()).then_some(counting))
    }

    pub fn print(&self, context: &Context, counting: &Counting, groups: &Groups, as_csv: bool) -> Result<()> {
        let no_sums = vec![Sum::default(); counting.grouping.sums.len()];
        let listed = || {
            let none = Group { values: Vec::new(), count: 0, sums: &no_sums };
            counting.listed(groups, self.top).chain((counting.names.is_empty() && groups.events() == 0).then_some(none))
        };
        output::unless_unread(match (context.json, as_csv) {
            (true, true) => return Err(two_forms()),
            (true, false) => write(listed().map(|group| (counting.json(&group) + "\n").into()), output::write_json),
            (false, true) => {
                let rows = [counting.csv_header()].into_iter().chain(listed().map(|group| counting.csv(&group)));
                write(rows.map(|row| csv_line(&row)), |bytes| output::write(&bytes))
            }
            (false, false) => {
                let mut widths = vec![0; 1 + counting.grouping.columns().count()];
                for group in listed() {
                    for (width, cell) in widths.iter_mut().zip(counting.cells(&group)) {
                        *width = measure_text_width(&cell).clamp(*width, MAX_COLUMN_WIDTH);
                    }
                }
                let room = output::room().unwrap_or(usize::MAX);
                let lines = listed().map(|group| text_line(&counting.cells(&group), &widths, 1 + no_sums.len(), room));
                write(lines, |bytes| output::write(&bytes))
            }
        })?;
        hint_at_nulls(counting, groups);
        Ok(())
    }
}

/// Counts the matches.
pub fn tally(reader: &Reader, filter: &Filter, counting: &Counting) -> Result<(Groups, Omissions)> {
    let mut groups = Groups::new(counting.grouping.clone());
    let mut tally = reader.tally(filter)?;
    while tally.add_to(&mut groups)? {}
    Ok((groups, tally.omissions()))
}

fn write(lines: impl Iterator<Item = Vec<u8>>, write: impl Fn(Vec<u8>) -> Result<()>) -> Result<()> {
    let mut some = Vec::new();
    for line in lines {
        some.extend(line);
        if some.len() >= WRITTEN_TOGETHER {
            write(std::mem::take(&mut some))?;
        }
    }
    write(some)
}

fn csv_line(cells: &[String]) -> Vec<u8> {
    let mut line = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
    line.write_record(cells).expect("writing to memory cannot fail");
    line.into_inner().expect("writing to memory cannot fail")
}

/// The first cells are `numbers`, and stand to the right.
fn text_line(cells: &[String], widths: &[usize], numbers: usize, room: usize) -> Vec<u8> {
    let padded = cells.iter().zip(widths).enumerate().map(|(at, (cell, width))| {
        pad_str(cell, *width, if at < numbers { Alignment::Right } else { Alignment::Left }, None)
    });
    format!("{}\n", truncate_str(Vec::from_iter(padded).join("  ").trim_end(), room, "…")).into()
}

/// A name that was mistyped gives only nulls.
fn hint_at_nulls(counting: &Counting, groups: &Groups) {
    let hint = |what: String| {
        output::say(format_args!("hint: none of these events has {what}; `moloch show INDEX` lists what one has"))
    };
    if groups.events() == 0 {
        return;
    }
    for (at, key) in counting.grouping.keys.iter().enumerate() {
        if let GroupKey::Column(column) = key
            && groups.iter().all(|group| group.values[at] == Some(Cell::Null))
        {
            hint(match column.subject().filter(|_| !matches!(column, Column::Path(_))) {
                Some(subject) => format!("the {subject}"),
                None => column.to_string(),
            });
        }
    }
    for (at, column) in counting.grouping.sums.iter().enumerate() {
        if groups.iter().all(|group| group.sums[at].numbers + group.sums[at].sealed == 0) {
            hint(format!("a number in {column}"));
        }
    }
}
