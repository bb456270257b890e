//! The view of events: one page of matches, shown as they are found.

use maud::{Markup, html};
use moloch_core::{Error, EventIndex, Filter, Query, Result, Value};

use super::{gaps::Gaps, progress, rows, search_form, share, stop_button, summary, tail};
use crate::{
    explorer::{
        Explorer, burst,
        form::{Form, event_link},
        html::{self, Tone, number},
        screen::Screen,
    },
    words::count,
};

pub const PAGE_EVENTS: u64 = 50;

/// Which matches a page shows.
struct Listing {
    filter: Filter,
    oldest_first: bool,
    /// The page starts just beyond this index.
    from: Option<EventIndex>,
}

pub fn view(explorer: &Explorer, form: &Form, screen: &Screen) -> Result<()> {
    let listing = form
        .filter()
        .and_then(|filter| Ok(Listing { filter, oldest_first: form.has("order"), from: form.parsed("from")? }));
    screen.page(html! {
        header.title {
            div { h1 { "Events" } (summary::awaiting_total()) }
            @if let Ok(listing) = &listing { (actions(explorer, listing)) }
        }
        (search_form::form(form))
        @if let Ok(listing) = &listing {
            (summary::awaiting(&listing.filter))
            div.results {
                section.card aria-label="Results" {
                    header {
                        h2 { @if listing.oldest_first { "Oldest first" } @else { "Newest first" } }
                        div #tail data-lane {}
                    }
                    (rows::awaiting())
                    footer #ending aria-live="polite" { p.working data-while="running" { "Searching…" } }
                }
                aside.card #top aria-label="Most frequent values" {}
            }
        }
    })?;
    match listing?.show(explorer, screen) {
        Err(error @ (Error::Check(_) | Error::Unavailable(_))) => screen.fill("ending", html::fault(&error)),
        Ok(true) => screen.press("count"),
        outcome => outcome.map(drop),
    }
}

fn actions(explorer: &Explorer, listing: &Listing) -> Markup {
    let search = Form::of(&listing.filter);
    let export = |format| search.with("format", format).request("export");
    html! {
        div.actions {
            (share(explorer, &listing.form(listing.from), "events"))
            div.export data-lane {
                button.icon.download type="button" data-ask=(export("csv")) { "Export CSV" }
                button.icon.download type="button" data-ask=(export("json")) { "Export JSON" }
                div #export {}
            }
            a.button.icon.prove href=(search.link("prove")) { "Prove these" }
        }
    }
}

impl Listing {
    fn form(&self, from: Option<EventIndex>) -> Form {
        let form = Form::of(&self.filter);
        let form = if self.oldest_first { form.with("order", "oldest") } else { form };
        from.map_or(form.clone(), |from| form.with("from", from))
    }

    fn query(&self, explorer: &Explorer) -> Result<Query> {
        let mut filter = self.filter.clone();
        if self.oldest_first {
            filter.after = filter.after.max(self.from);
        } else {
            filter.before = filter.before.into_iter().chain(self.from).min();
        }
        let query = explorer.reader.query(&filter)?.limit(PAGE_EVENTS);
        Ok(if self.oldest_first { query } else { query.newest_first() })
    }

    /// Says whether there may be anything to count.
    fn show(&self, explorer: &Explorer, screen: &Screen) -> Result<bool> {
        let (mut query, mut shown, mut gaps) = (self.query(explorer)?, Vec::new(), Gaps::default());
        let size = query.view().checkpoint.size();
        let stretch = self.filter.stretch(size);
        if !self.oldest_first && self.from.is_none() && self.filter.before.is_none() {
            screen.fill("tail", tail::controls(&self.filter, size))?;
        }
        loop {
            let mut found = Vec::new();
            let left = burst(&mut query, |record| {
                found.extend(gaps.unless_damaged(record));
                Ok(())
            });
            gaps.untested = query.untested();
            shown.extend(found.iter().map(|record| record.index));
            screen
                .append("rows", html! { @for record in &found { (rows::row(record, &event_link(record.index))) } })?;
            let Some(left) = left?.filter(|_| (shown.len() as u64) < PAGE_EVENTS) else { break };
            let reached = if self.oldest_first { left.start.saturating_sub(1) } else { left.end };
            let (all, searched) = (stretch.end - stretch.start, stretch.end - stretch.start - (left.end - left.start));
            let further = self.form(Some(EventIndex(reached))).link("events");
            let ending = html! {
                div.pager aria-live="off" {
                    (progress("Entries searched", searched, all))
                    span { "Searched " (number(searched)) " of " (number(all)) " entries. More may match." }
                    (stop_button("Stop searching"))
                    a.button.small href=(further) data-while="idle" { "Search further" }
                }
                (gaps.notices())
            };
            screen.fill("ending", ending)?;
        }
        screen.fill("ending", html! { (self.ending(&shown, &gaps)) (gaps.notices()) (malformed(&query)) })?;
        Ok(!shown.is_empty() || self.from.is_some())
    }

    fn ending(&self, shown: &[EventIndex], gaps: &Gaps) -> Markup {
        if shown.is_empty() && self.from.is_none() {
            return nothing_found(&self.filter, gaps);
        }
        let next = shown.last().filter(|_| shown.len() as u64 == PAGE_EVENTS);
        let (first_name, next_name) = if self.oldest_first { ("Oldest", "Newer") } else { ("Newest", "Older") };
        html! {
            nav.pager aria-label="Pages" {
                span {
                    (count(shown.len() as u64, "event")) " on this page" @if next.is_none() { ", which is the last" }
                    "."
                }
                @if self.from.is_some() { a.button.small href=(self.form(None).link("events")) { (first_name) } }
                @if let Some(last) = next {
                    a.button.small rel="next" href=(self.form(Some(*last)).link("events")) { (next_name) }
                }
            }
        }
    }
}

fn nothing_found(filter: &Filter, gaps: &Gaps) -> Markup {
    if *filter == Filter::default() && gaps.is_empty() {
        let advice = html! {
            p { "Record some, and they appear here. Erased events are never listed." }
            pre { "moloch import /var/log/auth.log\nmoloch append --type deploy --actor ana" }
        };
        return html::empty("This chain has no events", advice);
    }
    let may_be_integer =
        |(_, value): &(String, Value)| matches!(value, Value::Text(text) if text.parse::<i64>().is_ok());
    let advice = html! {
        (html::sentence(format_args!("searched for {filter}")))
        p { "A type, actor or resource must match whole, and in the same case. To find a part of one, use Text." }
        @if filter.attributes.iter().any(may_be_integer) {
            p { "name=42 looks for text, and name:=42 for the integer." }
        }
    };
    html::empty(
        if gaps.is_empty() { "No event matches" } else { "No match among the events that can be tested" },
        advice,
    )
}

fn malformed(query: &Query) -> Markup {
    html! {
        @if !query.malformed().is_empty() {
            (html::notice(Tone::Bad, "Malformed events", html! {
                p {
                    "Their writers sealed something other than they committed to:"
                    @for (index, writer) in query.malformed().iter().take(PAGE_EVENTS as usize) {
                        " " a href=(event_link(index)) { (index.0) " by " (writer) }
                    }
                }
            }))
        }
    }
}
