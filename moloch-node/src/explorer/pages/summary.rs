//! The total of events, and the histogram and top values of a search.
//!
//! Outside packs a summary checks and opens every match, so it takes time. It shows what it has so far as partial, and
//! keeps that for the next time.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use maud::{Markup, html};
use moloch_core::{EventIndex, Filter, Reader, Result, client::View, reader::Tally};
use moloch_protocol::governance::ErasureMark;
use parking_lot::Mutex;

use super::{progress, stop_button};
use crate::{
    explorer::{
        Explorer,
        aggregate::Aggregate,
        charts,
        event_count::Total,
        form::{Form, search_link},
        gaps::Gaps,
        html::{self, number},
        screen::Screen,
    },
    output::describe::count,
};

const KEPT_SUMMARIES: usize = 8;
/// How long a summary counts before the reader must ask for the rest. All of a large chain is much to fetch unasked.
const UNASKED: Duration = Duration::from_secs(3);
const TOP_VALUES: usize = 6;

/// The summaries of the latest searches.
#[derive(Default)]
pub struct Summaries(Mutex<VecDeque<(Filter, Arc<Mutex<Summary>>)>>);

#[derive(Default)]
struct Summary {
    aggregate: Aggregate,
    gaps: Gaps,
    /// Every match before this index is counted, or is left to `tally`.
    end: u64,
    /// With the events that were untested before it.
    tally: Option<(Tally, u64)>,
    /// The size of the log, and the number of its erasures, when counting last went on.
    seen: (u64, ErasureMark),
    spent: Duration,
}

impl Summaries {
    fn of(&self, filter: &Filter) -> Arc<Mutex<Summary>> {
        let mut kept = self.0.lock();
        let known = kept.iter().position(|(known, _)| known == filter).and_then(|at| kept.remove(at));
        kept.push_front(known.unwrap_or_else(|| (filter.clone(), Arc::default())));
        kept.truncate(KEPT_SUMMARIES);
        kept[0].1.clone()
    }
}

pub fn awaiting(filter: &Filter) -> Markup {
    html! {
        section.card #summary aria-label="Summary" data-lane {
            header {
                div #coverage aria-live="polite" {
                    h2.muted data-while="idle" { "Matches are not counted yet" }
                    h2.muted data-while="running" aria-live="off" { "Counting…" }
                }
                div #counting { (count_button(filter)) }
            }
            div #histogram {}
        }
    }
}

fn count_button(filter: &Filter) -> Markup {
    let start = Form::of(filter).request("summary");
    html! { button.small #count type="button" data-ask=(start) data-while="idle" { "Count" } }
}

/// Takes the summary off the page, and has it counted again.
pub fn start_again(filter: &Filter, screen: &Screen) -> Result<()> {
    screen.fill("histogram", html! {})?;
    screen.fill("top", html! {})?;
    screen.fill("counting", count_button(filter))?;
    screen.press("count")
}

pub fn count_on(explorer: &Explorer, form: &Form, screen: &Screen) -> Result<()> {
    let filter = form.filter()?;
    let view = explorer.client().sync()?;
    let shared = explorer.summaries.of(&filter);
    let index_range = filter.index_range(view.checkpoint.size());
    shared.lock().forget_if_outdated(&explorer.reader, &view, &index_range)?;
    let rest = Form::of(&filter).with("all", 1).request("summary");
    let button = html! { button.small type="button" data-ask=(rest) data-while="idle" { "Count the rest" } };
    screen.fill("counting", html! { (stop_button("Pause")) (button) })?;
    loop {
        let mut summary = shared.lock();
        let outcome = summary.advance(&explorer.reader, &filter, &index_range);
        let is_whole = summary.covers(&index_range);
        let is_due = summary.spent < UNASKED || form.has("all");
        let parts = summary.parts(&filter, &index_range);
        if outcome.is_err() {
            // Part of a page may have been counted, so counting cannot go on from here.
            *summary = Summary::default();
        }
        drop(summary);
        for (id, markup) in parts {
            screen.fill(id, markup)?;
        }
        outcome?;
        if is_whole {
            return screen.fill("counting", html! {});
        }
        if !is_due {
            return Ok(());
        }
    }
}

impl Summary {
    /// An erasure takes away events that were counted, a repair brings some back, and a grant opens some.
    fn forget_if_outdated(&mut self, reader: &Reader, view: &View, index_range: &Range<u64>) -> Result<()> {
        let now = (view.checkpoint.size().0, view.governance.erasure_mark());
        if self.end == 0
            || self.seen.1 != now.1
            || self.gaps.is_damaged() && self.covers(index_range)
            || reader.has_grant_from(EventIndex(self.seen.0))?
        {
            *self = Summary::default();
        }
        self.seen = now;
        Ok(())
    }

    fn covers(&self, index_range: &Range<u64>) -> bool {
        index_range.is_empty() || self.tally.is_none() && index_range.end <= self.end
    }

    /// Counts on for a moment. What has been recorded since it started comes last.
    fn advance(&mut self, reader: &Reader, filter: &Filter, index_range: &Range<u64>) -> Result<()> {
        if self.covers(index_range) {
            return Ok(());
        }
        let started = Instant::now();
        let (tally, untested) = match &mut self.tally {
            Some(going) => going,
            none => {
                let after = self.end.max(index_range.start).checked_sub(1).map(EventIndex);
                self.end = index_range.end;
                let rest = Filter { after, before: Some(EventIndex(self.end)), ..filter.clone() };
                none.insert((reader.tally(&rest)?, self.gaps.untested))
            }
        };
        let stepped = tally.step(&self.aggregate.groupings(), |grouping, part| {
            self.aggregate.add_part(grouping, part);
            Ok(())
        });
        self.gaps.untested = *untested + tally.omissions().untested;
        match stepped {
            Ok(true) => {}
            Ok(false) => self.tally = None,
            Err(damage) if tally.can_go_on() => drop(self.gaps.unless_damaged(Err(damage))),
            Err(error) => return Err(error),
        }
        self.spent += started.elapsed();
        Ok(())
    }

    fn parts(&self, filter: &Filter, index_range: &Range<u64>) -> [(&'static str, Markup); 3] {
        let aggregate = &self.aggregate;
        let is_whole = self.covers(index_range);
        let left = self.tally.as_ref().map_or(0, |(tally, _)| tally.entries_left());
        let done = self.end.min(index_range.end).saturating_sub(index_range.start + left);
        let all = index_range.end - index_range.start;
        let matches = count(aggregate.events, "matching event");
        let coverage = html! {
            @if is_whole {
                h2 { @if !self.gaps.is_empty() { "At least " } (matches) }
            } @else {
                div aria-live="off" {
                    h2 { "At least " (matches) }
                    span.badge.warning { "partial" }
                    (progress("Entries counted", done, all))
                    span.muted {
                        "Counted " (number(done)) " of " (count(all, "entry"))
                    }
                }
            }
        };
        let narrowed = |change: &dyn Fn(&mut Filter)| {
            let mut narrower = filter.clone();
            change(&mut narrower);
            search_link(&narrower)
        };
        let histogram = charts::histogram(aggregate, (filter.since, filter.until), |bar| {
            narrowed(&|filter| (filter.since, filter.until) = (Some(bar.since), Some(bar.until)))
        });
        let top = |title, frequencies, set: fn(&mut Filter, &str)| {
            charts::top(title, frequencies, TOP_VALUES, |value| narrowed(&|filter| set(filter, value)))
        };
        let tops = html! {
            @if !is_whole { p.partial { span.badge.warning { "partial" } " Only the entries counted so far" } }
            (top("Top types", &aggregate.types, |filter, value| filter.kind = Some(value.into())))
            (top("Top actors", &aggregate.actors, |filter, value| filter.actor = Some(value.into())))
            (top("Top resources", &aggregate.resources, |filter, value| filter.resource = Some(value.into())))
            (top("Outcomes", &aggregate.outcomes, |filter, value| filter.outcome = value.parse().ok()))
        };
        let chart = html! { div.partial[!is_whole] { (histogram) } (self.gaps.notices()) };
        [("coverage", coverage), ("histogram", chart), ("top", tops)]
    }
}

pub fn awaiting_total() -> Markup {
    html! { p #total data-lane data-load=(Form::default().request("total")) {} }
}

pub fn total(explorer: &Explorer, _: &Form, screen: &Screen) -> Result<()> {
    loop {
        let total = explorer.event_count.lock().advance(&explorer.reader);
        let words = html! {
            @match &total {
                Ok(Total::Exactly { events, erased }) => {
                    strong { (count(*events, "event")) } " on the chain"
                    @if *erased > 0 { ", and " (number(*erased)) " erased" }
                }
                Ok(Total::AtMost(events)) => { "At most " (count(*events, "event")) " on the chain. Counting…" }
                Err(error) => { "The total is unknown: " (html::text(&error.to_string())) }
            }
        };
        screen.fill("total", words)?;
        if !matches!(total, Ok(Total::AtMost(_))) {
            return Ok(());
        }
    }
}
