//! `moloch query`.

use std::time::Duration;

use moloch_core::{Error, EventIndex, Filter, Reader, Result, Role, Value};
use serde_json::json;

use super::{
    Context,
    filters::Filters,
    output,
    printer::{Form, Printer},
    tally::Tally,
};
use crate::{render, words::count};

const FOLLOW_WAIT: Duration = Duration::from_secs(20);
const SEARCHING: &str = "Searching";

#[derive(clap::Args)]
pub struct Query {
    /// Only the first N matches
    #[arg(long, value_name = "N", conflicts_with = "last")]
    limit: Option<u64>,
    /// Only the last N matches
    #[arg(short = 'n', long, value_name = "N")]
    last: Option<u64>,
    /// Print only how many match
    #[arg(long, conflicts_with_all = ["follow", "csv", "raw"])]
    count: bool,
    /// Print how many match for each type, actor, resource, outcome, writer, policy, day or hour, or for each value
    /// of an attribute
    #[arg(long, value_name = "FIELD", conflicts_with_all = ["follow", "raw", "count"])]
    count_by: Option<String>,
    /// With --count-by, only the N most frequent values
    #[arg(long, value_name = "N", requires = "count_by")]
    top: Option<usize>,
    /// Go on to print new matches as they are recorded
    #[arg(short, long)]
    follow: bool,
    /// Succeed even if the keys at hand cannot test the filter on some events
    #[arg(long)]
    partial: bool,
    #[command(flatten)]
    form: Form,
    #[command(flatten)]
    filters: Filters,
}

impl Query {
    pub fn run(self, context: &Context) -> Result<()> {
        let (reader, mut filter) = (context.reader(Role::Reader)?, Filter::from(self.filters.clone()));
        let mut wanted = self.limit.unwrap_or(u64::MAX);
        if let Some(last) = self.last {
            filter.after = output::working(SEARCHING, || before_last(&reader, &filter, last))?;
            wanted = if self.follow { u64::MAX } else { last };
        }
        match self.count || self.count_by.is_some() {
            true => self.summarise(context, &filter, reader.query(&filter)?.limit(wanted)),
            false => self.list(context, &reader, filter, wanted),
        }
    }

    fn summarise(&self, context: &Context, filter: &Filter, mut matches: moloch_core::Query) -> Result<()> {
        let mut tally = self.count_by.as_deref().map(Tally::new);
        let found = output::working("Counting", || {
            matches.try_fold(0, |found, record| {
                let record = record?;
                tally.iter_mut().for_each(|tally| tally.add(&record));
                Ok::<u64, Error>(found + 1)
            })
        })?;
        report_malformed(&matches);
        match tally {
            None => context.print(json!({"count": found}), found)?,
            Some(tally) => {
                tally.print(context, self.top, self.form.csv)?;
                if self.limit == Some(found) {
                    let first = count(found, "event");
                    output::say(format_args!("hint: --limit counts only the first {first}; --top cuts the list"));
                }
            }
        }
        (found == 0).then(|| hint_at_mistakes(filter));
        self.account_for(matches.untested(), 0)
    }

    fn list(&self, context: &Context, reader: &Reader, mut filter: Filter, mut wanted: u64) -> Result<()> {
        let mut printer = Printer::new(context, &self.form)?;
        loop {
            let mut matches = reader.query(&filter)?.limit(wanted);
            let mut print = || printer.print_all(&mut matches);
            // A spinner would draw over a pager.
            let found = if output::is_piped() { print() } else { output::working(SEARCHING, print) }?;
            report_malformed(&matches);
            let (size, is_empty) = (matches.view().checkpoint.size(), found == 0 && wanted > 0 && !self.follow);
            wanted -= found;
            if is_empty && matches.untested() == 0 && output::room().is_some() {
                output::say("No event matches.");
            }
            is_empty.then(|| hint_at_mistakes(&filter));
            self.account_for(matches.untested(), printer.take_unprinted())?;
            if !self.follow || wanted == 0 || filter.before.is_some_and(|before| before.0 <= size.0) {
                return Ok(());
            }
            filter.after = filter.after.max(Some(EventIndex(size.0 - 1)));
            while reader.client().view().checkpoint.size() == size {
                wait_for_more(reader)?;
            }
        }
    }

    /// An answer that may lack events is a failure, unless the user has said otherwise.
    fn account_for(&self, untested: u64, unprinted: u64) -> Result<()> {
        let gap = match (untested, unprinted) {
            (0, 0) => return Ok(()),
            (0, _) => format!("the keys at hand cannot open the metadata of {}", count(unprinted, "matching event")),
            _ => format!("the keys at hand cannot test the filter on {}, which may match", count(untested, "event")),
        };
        if !self.partial {
            return Err(Error::Denied(format!("{gap}: give a reader's key with --key, or accept that with --partial")));
        }
        output::say(format_args!("warning: {gap}"));
        Ok(())
    }
}

/// The index after which the last matches start. Listing from there takes no more memory than any listing.
fn before_last(reader: &Reader, filter: &Filter, last: u64) -> Result<Option<EventIndex>> {
    let mut newest = reader.query(filter)?.newest_first().limit(last);
    let size = EventIndex(newest.view().checkpoint.size().0);
    let (found, first) =
        newest.try_fold((0, size), |(found, _), record| record.map(|record| (found + 1, record.index)))?;
    Ok(if found == last { first.0.checked_sub(1).map(EventIndex) } else { filter.after })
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
        output::say(format_args!("warning: event {index} is malformed: {}", render::malformed(writer)));
    }
}

/// Why a filter that matched nothing may not say what was meant.
fn hint_at_mistakes(filter: &Filter) {
    for (name, value) in &filter.attributes {
        if let Value::Text(text) = value
            && text.parse::<i64>().is_ok()
        {
            output::say(format_args!("hint: {name}={text} looks for text, and {name}:={text} for the integer"));
        }
    }
    if let Some((since, until)) = filter.since.zip(filter.until).filter(|(since, until)| since > until) {
        output::say(format_args!("hint: --since {since} is later than --until {until}"));
    }
    if [&filter.kind, &filter.actor, &filter.resource].into_iter().flatten().any(|text| text.contains('*')) {
        output::say("hint: a filter matches a whole value, and has no wildcards; --grep finds a part");
    }
    if !filter.system && filter.kind.as_ref().is_some_and(|kind| kind.starts_with("moloch.")) {
        output::say("hint: the chain's own events are listed with --system");
    }
}
