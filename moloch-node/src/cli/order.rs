//! `moloch admin erase` and `moloch admin hold`: turn indexes or a filter into an order, which holds only indexes.

use std::{ops::Range, path::Path};

use moloch_core::{Change, EntryKind, Error, EventIndex, Filter, Order, Record, Result, Role, Shown, Value};
use serde_json::json;

use super::{Context, admin, filters::Filters, output, table::Table};
use crate::words::count;

const PREVIEWED: usize = 10;

#[derive(clap::Args)]
#[command(after_help = "Backups keep erased events until they are brought up to date. So do proofs and exports.")]
pub struct Erase {
    /// Only show what would be erased
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    events: Events,
}

#[derive(clap::Args)]
pub struct Hold {
    /// The name by which it is released [default: hold-N, for admin act N]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    events: Events,
}

#[derive(clap::Args)]
struct Events {
    /// The events' indexes, in place of filters
    #[arg(value_name = "INDEX", conflicts_with = "filters")]
    indexes: Vec<EventIndex>,
    /// Why. It stays on the chain in the clear, for good, so name nobody
    #[arg(long, value_name = "TEXT")]
    reason: String,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Default)]
struct Chosen {
    ranges: Vec<Range<u64>>,
    events: u64,
    first_few: Vec<Record>,
    /// The index just past the last event, and past its block's header if that follows it.
    reach: u64,
}

impl Chosen {
    fn add(&mut self, record: Record) {
        self.add_index(record.index, record.index.plus(1) == record.source.block.index());
        self.first_few.extend((self.first_few.len() < PREVIEWED).then_some(record));
    }

    fn add_index(&mut self, index: EventIndex, ends_block: bool) {
        // An order means only the users' events, so one range may run across block headers.
        match self.ranges.last_mut() {
            Some(last) if self.reach == index.0 => last.end = index.0 + 1,
            _ => self.ranges.push(index.span(1)),
        }
        (self.reach, self.events) = (index.0 + 1 + u64::from(ends_block), self.events + 1);
    }
}

impl Events {
    fn choose(mut self, context: &Context) -> Result<(Chosen, Order)> {
        let (filter, mut chosen) = (Filter::from(self.filters), Chosen::default());
        if filter.system || self.indexes.is_empty() && filter == Filter::default() {
            return Err(Error::Input("name the users' events, by their indexes or by a filter".into()));
        }
        let texts = filter
            .attributes
            .iter()
            .filter_map(|(_, value)| if let Value::Text(text) = value { Some(&**text) } else { None });
        let words = |text: &str| {
            format!(
                " {} ",
                text.to_lowercase()
                    .split(|letter: char| !letter.is_alphanumeric())
                    .filter(|word| !word.is_empty())
                    .collect::<Vec<_>>()
                    .join(" ")
            )
        };
        if texts
            .chain(filter.actor.as_deref())
            .chain(filter.grep.as_deref())
            .any(|sealed| words(&self.reason).contains(&words(sealed)))
        {
            return Err(Error::Input("the reason repeats a value of the filter, and would keep it on the chain in the clear: use a ticket number".into()));
        }
        let reader = context.reader(Role::Reader)?;
        self.indexes.sort_unstable();
        self.indexes.dedup();
        for index in &self.indexes {
            let shown = match reader.show(*index) {
                // Erasing a damaged event puts its loss on the record.
                Err(damage @ Error::Check(_)) => {
                    let entries = reader.client().entries(&reader.client().view(), index.span(1));
                    entries.ok().filter(|(entries, _)| entries[0].kind == EntryKind::User).ok_or(damage)?;
                    output::say(format_args!(
                        "Event {index} is damaged. If `moloch repair` can mend it, do that instead."
                    ));
                    chosen.add_index(*index, false);
                    continue;
                }
                shown => shown?,
            };
            match shown {
                Shown::Event(record) if record.statement().is_some() => {
                    return Err(Error::Input(format!("event {index} is a system event, which cannot be erased")));
                }
                Shown::Event(record) => chosen.add(*record),
                Shown::Erased { order, .. } => {
                    output::say(format_args!("Event {index} was erased already, by admin act {order}."))
                }
            }
        }
        if self.indexes.is_empty() {
            let mut matches = reader.query(&filter)?;
            output::working("Searching", || matches.try_for_each(|record| record.map(|record| chosen.add(record))))?;
            super::query::report_malformed(&matches);
            if matches.untested() > 0 {
                let untested = count(matches.untested(), "event");
                return Err(Error::Denied(format!(
                    "the keys at hand cannot test the filter on {untested}, so some that match could be missed: nothing was done. Give a reader's key with --key"
                )));
            }
        }
        let order = Order { ranges: std::mem::take(&mut chosen.ranges), reason: self.reason };
        Ok((chosen, order))
    }
}

impl Erase {
    pub fn run(self, context: &Context, propose: Option<&Path>) -> Result<()> {
        let is_by_age = self.events.filters.has_an_age();
        let (chosen, order) = self.events.choose(context)?;
        if chosen.events == 0 {
            return context.print(json!({"events": 0}), "No event matches, so there is nothing to erase.");
        } else if is_by_age {
            super::retention::check_clock(&context.reader(Role::Reader)?, &chosen.first_few[0])?;
        }
        let (events, proposal) =
            (count(chosen.events, "event"), context.client()?.sync()?.governance.propose(Change::Erase(order))?);
        let more = if chosen.events > PREVIEWED as u64 {
            format!("… and {} more\n", indicatif::HumanCount(chosen.events - PREVIEWED as u64))
        } else {
            String::new()
        };
        let first_few = Table::of_events(output::room()).events(&chosen.first_few);
        let preview = format!("{}{more}This would erase {events} for good.", first_few.plain());
        if self.dry_run {
            return context.print(json!({"events": chosen.events, "dry_run": true}), preview);
        }
        // A scheduled job's log is no place for what it erases.
        if !self.yes {
            output::say(preview);
        }
        output::confirm("Erase?", self.yes || propose.is_some())?;
        admin::sign_and_pass_on(context, proposal, propose, json!({"events": chosen.events}))?;
        if propose.is_none() {
            output::say(format_args!("Erased {events}. A backup keeps what is erased until it is brought up to date."));
        }
        Ok(())
    }
}

impl Hold {
    pub fn change(self, context: &Context) -> Result<Change> {
        let (chosen, order) = self.events.choose(context)?;
        if chosen.events == 0 {
            return Err(Error::Input(
                "no event matches, and a hold covers only events that are on the chain already".into(),
            ));
        }
        let act = context.client()?.view().governance.act_count();
        Ok(Change::Hold { name: self.name.unwrap_or_else(|| format!("hold-{act}")), order })
    }
}
