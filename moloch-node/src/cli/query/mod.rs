//! `moloch query`.

mod count;
mod explain;

use std::time::Duration;

use moloch_core::{
    Error, EventIndex, Filter, Reader, Result, Role,
    reader::{ByTime, Omissions},
};
use moloch_protocol::error::DeniedReason;

use super::{
    context::Context,
    filters::Filters,
    output,
    printer::{Form, Printer},
};
use crate::output::{
    counts::Counting,
    describe::{
        count, list,
        mistakes::{SAMPLED_EVENTS, why_nothing},
    },
    render,
};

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
    /// List by each event's own time, or by its place in the log. --limit and --last count in this order [default: index]
    #[arg(long, value_enum)]
    order: Option<Order>,
    /// Say what a node would be told and what would be read, and search nothing
    #[arg(long)]
    explain: bool,
    /// Go on to print new matches as they are recorded
    #[arg(short, long, conflicts_with = "parquet")]
    follow: bool,
    /// Succeed even if the keys at hand cannot test the filter on some events
    #[arg(long)]
    partial: bool,
    #[command(flatten)]
    form: Form,
    #[command(flatten)]
    count: count::Count,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Order {
    Index,
    Time,
}

impl Query {
    pub fn run(self, context: &Context) -> Result<()> {
        let reader = context.reader(Role::Reader)?;
        let mut filter = self.filters.filter()?;
        let counting = self.count.counting()?;
        if self.explain {
            return explain::explain(context, &reader, &filter, counting.as_ref());
        }
        if self.order == Some(Order::Time) {
            if self.follow {
                return Err(Error::input("--follow takes --order index, since a later event may have an earlier time"));
            }
            return Printer::with(context, &self.form, |printer| self.list_by_time(printer, &reader, &filter));
        }
        let mut wanted = self.limit.unwrap_or(u64::MAX);
        if let Some(last) = self.last {
            filter.after = output::working(SEARCHING, || before_last(&reader, &filter, last))?;
            wanted = if self.follow { u64::MAX } else { last };
        }
        if let Some(counting) = counting {
            return self.summarise(context, &reader, filter, wanted, &counting);
        }
        Printer::with(context, &self.form, |printer| self.list(printer, &reader, filter, wanted))
    }

    fn summarise(
        &self,
        context: &Context,
        reader: &Reader,
        mut filter: Filter,
        wanted: u64,
        counting: &Counting,
    ) -> Result<()> {
        let (groups, omissions) = output::working("Counting", || {
            if wanted < u64::MAX {
                filter.before = after_first(reader, &filter, wanted)?;
            }
            count::tally(reader, &filter, counting)
        })?;
        report_malformed(&omissions);
        self.count.print(context, counting, &groups, self.form.csv)?;
        if self.limit == Some(groups.events()) && !counting.names.is_empty() {
            let first = count(groups.events(), "event");
            output::say(format_args!("hint: --limit counts only the first {first}; --top cuts the list"));
        }
        if groups.events() == 0 && wanted > 0 {
            hint_at_mistakes(reader, &filter);
        }
        let unsummed = Some(groups.unsummed()).filter(|values| *values > 0);
        let unsummed = unsummed
            .map(|values| format!("the sums lack {} that the keys at hand do not open", count(values, "value")));
        self.account_for(gap(&omissions, 0).or(unsummed))
    }

    fn list_by_time(&self, printer: &mut Printer, reader: &Reader, filter: &Filter) -> Result<()> {
        let mut matches = reader.query(filter)?.partial();
        let mut errors = Vec::new();
        let readable = matches.by_ref().filter_map(|record| record.map_err(|error| errors.push(error)).ok());
        let sorted = output::working("Sorting", || ByTime::new(readable, self.limit.unwrap_or(u64::MAX)))?;
        if sorted.left() == 0 && self.limit != Some(0) {
            hint_at_mistakes(reader, filter);
        }
        let skipped = self.last.map_or(0, |last| sorted.left().saturating_sub(last));
        let shown =
            (0..).zip(sorted).filter(|(at, record)| *at >= skipped || record.is_err()).map(|(_, record)| record);
        printer.print_all(shown.chain(errors.into_iter().map(Err)))?;
        report_malformed(matches.omissions());
        self.account_for(gap(matches.omissions(), printer.take_unprinted()))
    }

    fn list(&self, printer: &mut Printer, reader: &Reader, mut filter: Filter, mut wanted: u64) -> Result<()> {
        let mut first_gap = None;
        let mut is_first_round = true;
        loop {
            let mut matches = reader.query(&filter)?.partial().limit(wanted);
            let mut print = || printer.print_all(&mut matches);
            // A spinner would draw over a pager.
            let found = if output::is_piped() { print() } else { output::working(SEARCHING, print) }?;
            report_malformed(matches.omissions());
            if std::mem::take(&mut is_first_round) && found == 0 && wanted > 0 {
                if !self.follow && matches.untested() == 0 && output::room().is_some() {
                    output::say("No event matches.");
                }
                hint_at_mistakes(reader, &filter);
            }
            wanted -= found;
            let size = matches.view().checkpoint.size();
            let gap = gap(matches.omissions(), printer.take_unprinted());
            if !self.follow {
                return self.account_for(gap);
            }
            // A follower that stopped here would stop here again each time that it was started.
            if let Some(gap) = gap {
                output::say(format_args!("warning: {gap}"));
                first_gap.get_or_insert(gap);
            }
            if wanted == 0 || filter.before.is_some_and(|before| before.0 <= size.0) {
                return self.account_for(first_gap.filter(|_| !self.partial));
            }
            filter.after = filter.after.max(Some(EventIndex(size.0 - 1)));
            while reader.client().view().checkpoint.size() == size {
                wait_for_more(reader)?;
            }
        }
    }

    /// An answer that may lack events is a failure, unless the user has said otherwise.
    fn account_for(&self, gap: Option<String>) -> Result<()> {
        gap.map_or(Ok(()), |gap| accept_gap(&gap, self.partial))
    }
}

/// What an answer may lack, if anything. `unprinted` matches were left out since their metadata is sealed.
pub fn gap(omissions: &Omissions, unprinted: u64) -> Option<String> {
    let untested = omissions.untested;
    let more = if untested > omissions.first_untested.len() as u64 { ", …" } else { "" };
    match (untested, unprinted) {
        (0, 0) => None,
        (0, _) => Some(format!("the keys at hand cannot open the metadata of {}", count(unprinted, "matching event"))),
        _ => Some(format!(
            "the keys at hand cannot test the filter on {}, which may match (at {}{more})",
            count(untested, "event"),
            list(&omissions.first_untested)
        )),
    }
}

/// Fails for a gap, unless the user has accepted it with `--partial`.
pub fn accept_gap(gap: &str, is_accepted: bool) -> Result<()> {
    if !is_accepted {
        return Err(Error::new(
            DeniedReason::Sealed,
            format!("{gap}: give a reader's key with --key, or accept that with --partial"),
        ));
    }
    output::say(format_args!("warning: {gap}"));
    Ok(())
}

/// The index after which the last matches start. Listing from there takes no more memory than any listing.
fn before_last(reader: &Reader, filter: &Filter, last: u64) -> Result<Option<EventIndex>> {
    let mut newest = reader.query(filter)?.partial().newest_first().limit(last);
    let size = EventIndex(newest.view().checkpoint.size().0);
    let (found, first) =
        newest.try_fold((0, size), |(found, _), record| record.map(|record| (found + 1, record.index)))?;
    Ok(if found == last { first.0.checked_sub(1).map(EventIndex) } else { filter.after })
}

/// The index before which the first matches lie.
fn after_first(reader: &Reader, filter: &Filter, first: u64) -> Result<Option<EventIndex>> {
    let mut oldest = reader.query(filter)?.partial().limit(first);
    let (found, end) = oldest
        .try_fold((0, EventIndex(0)), |(found, _), record| record.map(|record| (found + 1, record.index.plus(1))))?;
    Ok(if found == first { Some(end) } else { filter.before })
}

/// A tail outlasts a restart of its node.
pub fn wait_for_more(reader: &Reader) -> Result<()> {
    match reader.client().wait(FOLLOW_WAIT) {
        Err(Error::Unavailable(why)) => {
            output::say(format_args!("warning: {why}; trying again"));
            std::thread::sleep(Duration::from_secs(2));
            Ok(())
        }
        other => other.map(drop),
    }
}

pub fn report_malformed(omissions: &Omissions) {
    for (index, writer) in &omissions.malformed {
        output::say(format_args!("warning: event {index} is malformed: {}", render::malformed(writer)));
    }
}

/// Says why a filter that matched nothing may not say what was meant. The answer stands even if that cannot be found out.
pub fn hint_at_mistakes(reader: &Reader, filter: &Filter) {
    for hint in why_nothing(reader, filter, SAMPLED_EVENTS).unwrap_or_default() {
        output::say(format_args!("hint: {}", hint.words));
    }
}
