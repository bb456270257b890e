//! The answers of the read API, each within its token's boundary.

use std::{
    io::Write,
    ops::Range,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use moloch_core::{
    Error, EventIndex, Expression, Filter, Reader,
    count::Groups,
    proof::{Plan, Reveal, Selection},
};
use moloch_protocol::{error::DeniedReason, field::Field};
use serde_json::json;

use super::{parameters::Parameters, withheld};
use crate::{net::Fault, output::json::json_line, parse, tokens::Sender};

const DEFAULT_EVENTS: usize = 100;
const MAX_EVENTS: usize = 10_000;
const MAX_GROUPS: usize = 10_000;
/// A page ends with the event that takes it past this.
const PAGE_BYTES: usize = 8 << 20;
const GROUP_BYTES: usize = 16 << 20;
/// A search that finds little ends its page after this long, at a multiple of `WINDOW_ENTRIES`. Any other place would
/// tell of the events that it had come to.
const PAGE_TIME: Duration = Duration::from_secs(2);
const WINDOW_ENTRIES: u64 = 1 << 20;

pub struct Question<'a> {
    pub reader: &'a Reader,
    pub holder: &'a Sender,
    pub parameters: &'a Parameters,
    pub count_time: Duration,
}

pub struct Answer {
    pub body: Vec<u8>,
    /// How many events it gives or counts, unless it is no read and goes unrecorded.
    pub events: Option<u64>,
}

/// The part of the log that later pages have yet to search.
struct Rest {
    indexes: Range<u64>,
    is_newest_first: bool,
}

impl Question<'_> {
    pub fn events(&self) -> Result<Answer, Fault> {
        let filter = self.filter()?;
        let limit = self.parameters.number("limit", 1..=MAX_EVENTS)?.unwrap_or(DEFAULT_EVENTS) as u64;
        let size = self.reader.client().sync().map_err(withheld)?.checkpoint.size().0;
        let mut rest = Rest::of(self.parameters, size)?;
        let started = Instant::now();
        let mut body = br#"{"events":["#.to_vec();
        let (mut events, mut untested) = (0, 0);
        while !rest.indexes.is_empty() && events < limit && body.len() < PAGE_BYTES && started.elapsed() < PAGE_TIME {
            let window = rest.window();
            let query = self.reader.query(&filter).map_err(withheld)?.within(std::slice::from_ref(&window));
            let query = query.partial().limit(limit - events);
            let mut query = if rest.is_newest_first { query.newest_first() } else { query };
            let mut passed = window;
            for record in &mut query {
                let record = record.map_err(withheld)?;
                body.extend((events > 0).then_some(b','));
                json_line(&record, &mut body);
                events += 1;
                if events == limit || body.len() >= PAGE_BYTES {
                    passed = record.index.span(1);
                    break;
                }
            }
            untested += query.untested();
            rest.pass(passed);
        }
        let complete = untested == 0 && self.opens_boundary()?;
        writeln!(body, r#"],"cursor":{},"complete":{complete}}}"#, json!(rest.cursor()))
            .expect("writing to memory cannot fail");
        Ok(Answer { body, events: Some(events) })
    }

    pub fn count(&self) -> Result<Answer, Fault> {
        let list = |name| self.parameters.get(name).map(std::slice::from_ref).unwrap_or_default();
        let counting = parse::grouping(list("by"), self.parameters.parsed("bucket")?, list("sum"))?;
        let top = self.parameters.number("top", 1..=MAX_GROUPS)?;
        let mut tally = self.reader.tally(&self.filter()?).map_err(withheld)?;
        let mut groups = Groups::new(counting.grouping.clone()).within(GROUP_BYTES);
        let started = Instant::now();
        while tally.add_to(&mut groups).map_err(unless_input)? {
            if started.elapsed() > self.count_time {
                let seconds = self.count_time.as_secs();
                let why = format!("the count takes more than {seconds} s: narrow it by time or by index");
                return Err(Fault::input(why).with_status(StatusCode::UNPROCESSABLE_ENTITY));
            }
        }
        let listed = Vec::from_iter(counting.listed(&groups, top).take(MAX_GROUPS).map(|group| counting.json(&group)));
        let more = listed.len() < groups.iter().len();
        let complete = tally.omissions().untested + groups.unsummed() == 0 && self.opens_boundary()?;
        let events = groups.events();
        let body = format!(
            "{{\"count\":{events},\"groups\":[{}],\"more\":{more},\"complete\":{complete}}}\n",
            listed.join(",")
        );
        Ok(Answer { body: body.into(), events: Some(events) })
    }

    pub fn proof(&self, index: &str) -> Result<Answer, Fault> {
        let asked = self.parameters.get("reveal").map(|names| crate::parse::reveal(names.split(',')));
        if asked.as_ref().is_some_and(|reveal| reveal.writer) {
            return Err(Fault::input(
                "a proof from here never shows the writer, since it would carry the chain's admin acts",
            ));
        }
        let unknown = || Fault::input("this token reads no event at that index").with_status(StatusCode::NOT_FOUND);
        let index = index.parse().ok().filter(|index| *index < u64::MAX).map(EventIndex).ok_or_else(unknown)?;
        let mut query = self.reader.query(&self.filter()?).map_err(withheld)?.within(&[index.span(1)]);
        let record = query.next().ok_or_else(unknown)?.map_err(withheld)?;
        let open = Field::ALL.into_iter().filter(|field| !record.hidden.contains(*field));
        let reveal = asked.unwrap_or_else(|| Reveal::of(open.map(Field::name)));
        // The proof would otherwise use what custodians have released to the server's key.
        if let Some(subject) = reveal.subjects.iter().find(|subject| record.hidden.contains(subject.field)) {
            return Err(Error::new(DeniedReason::Sealed, format!("the server's keys do not open the {subject}")).into());
        }
        let prepared =
            Plan { reveal, ..Plan::new(Selection::Event(index)) }.prepare(self.reader).map_err(unless_input)?;
        assert!(prepared.acts().is_empty(), "only a writer or an erasure brings the acts into a proof");
        Ok(Answer { body: prepared.write(Vec::new(), |_| ()).map_err(withheld)?, events: Some(1) })
    }

    /// The two expressions are parsed apart, so no text of the request's can change the token's.
    pub fn filter(&self) -> Result<Filter, Fault> {
        let boundary = self.holder.boundary.as_ref().map(Expression::as_boundary);
        let expression = boundary.into_iter().chain(self.parameters.parsed("where")?).reduce(Expression::and);
        Ok(Filter { expression, ..Filter::default() })
    }

    /// Whether the boundary can be tested on every event. Only sessions decide that, so no request can learn from it.
    pub fn opens_boundary(&self) -> Result<bool, Fault> {
        let Some(boundary) = &self.holder.boundary else { return Ok(true) };
        self.reader.opens_all(boundary.predicate().subjects().map(|subject| subject.field).collect()).map_err(withheld)
    }
}

/// A complaint about the request goes to its sender.
pub fn unless_input(error: Error) -> Fault {
    if let Error::Input(_) = error { error.into() } else { withheld(error) }
}

impl Rest {
    fn of(parameters: &Parameters, size: u64) -> Result<Rest, Fault> {
        let order = parameters.get("order").map(String::as_str);
        let (order, edge) = match parameters.get("cursor").filter(|cursor| !cursor.is_empty()) {
            None => (order.unwrap_or("oldest"), None),
            Some(cursor) => {
                let parts = cursor.split_once('-').and_then(|(own, edge)| Some((own, Some(edge.parse::<u64>().ok()?))));
                let parts = parts.filter(|(own, _)| order.is_none_or(|order| order == *own));
                parts.ok_or_else(|| Fault::input("the cursor is not that of a page in this order"))?
            }
        };
        match order {
            "oldest" => Ok(Rest { indexes: edge.unwrap_or(0)..size, is_newest_first: false }),
            "newest" => Ok(Rest { indexes: 0..edge.unwrap_or(size).min(size), is_newest_first: true }),
            _ => Err(Fault::input("the order is oldest or newest")),
        }
    }

    fn window(&self) -> Range<u64> {
        let Range { start, end } = self.indexes;
        if self.is_newest_first {
            (end - 1) / WINDOW_ENTRIES * WINDOW_ENTRIES..end
        } else {
            start..(start + 1).next_multiple_of(WINDOW_ENTRIES).min(end)
        }
    }

    fn pass(&mut self, passed: Range<u64>) {
        if self.is_newest_first {
            self.indexes.end = passed.start;
        } else {
            self.indexes.start = passed.end;
        }
    }

    fn cursor(&self) -> Option<String> {
        let Range { start, end } = self.indexes;
        (start < end).then(|| if self.is_newest_first { format!("newest-{end}") } else { format!("oldest-{start}") })
    }
}
