//! The view of one entry: its fields and who can read them, its writer, and why it can be believed.

use maud::{Markup, html};
use moloch_core::{
    EventIndex, Filter, Governance, Record, Result,
    client::View,
    reader::{Grants, Shown},
};
use moloch_protocol::{block::EntryKind, field::Field, statement::Statement};
use moloch_render::fields;

use super::{custody, erasures, file_button, path, share, similar};
use crate::{
    explorer::{
        Explorer,
        downloads::Shows,
        form::{Form, event_link, search_link},
        html::{self, Tone, fact, number},
        screen::Screen,
    },
    output::{
        describe::{
            count,
            order::describe,
            policy::{holders, openers},
        },
        render,
    },
};

pub fn view(explorer: &Explorer, form: &Form, screen: &Screen) -> Result<()> {
    let index: EventIndex = form.required("index")?;
    let client = explorer.client();
    let view = client.sync()?;
    let (entries, path) = client.entries(&view, index.span(1))?;
    let entry = entries[0];
    let here = Form::default().with("index", index);
    let shown = (entry.kind != EntryKind::BlockHeader).then(|| explorer.reader.show(index));
    // An event that was read just now may name an act that is newer than `view`.
    let governance = &client.view().governance;
    let body = match &shown {
        None => html::notice(
            Tone::Plain,
            "This entry ends a block",
            html! { p { "A block's header has an index of its own, which is why the indexes of events have gaps." } },
        ),
        Some(Ok(Shown::Event(record))) => details(explorer, &view, governance, record)?,
        Some(Ok(Shown::Erased { order, .. })) => erased(governance, *order),
        Some(Ok(Shown::Expired { .. })) => html::notice(
            Tone::Warning,
            "This event has expired",
            html! { p { "Validators removed its content under the retention rule. Its id stays in the log." } },
        ),
        Some(Err(error)) => html::fault(error),
    };
    let record = if let Some(Ok(Shown::Event(record))) = &shown { Some(&**record) } else { None };
    let name = match entry.kind {
        EntryKind::User => "Event",
        EntryKind::System => "System event",
        EntryKind::BlockHeader => "Entry",
    };
    let header = record.filter(|_| entry.kind == EntryKind::User).map(|record| &record.source.header);
    let holds = header.into_iter().flat_map(|header| governance.holds_on(index.0, header.origin.policy, header.writer));
    screen.page(html! {
        header.title {
            div {
                h1 {
                    (name) " " (index.0)
                    @if record.is_some_and(|record| !record.malformed) { span.badge.good.verified { "verified" } }
                }
                p {
                    (html::hash(hex::encode(entry.hash)))
                    @for name in holds {
                        " " span.badge.warning { "legal hold " (name) }
                    }
                }
            }
            div.actions {
                (neighbours(explorer, &view, index))
                (share(explorer, &here, "event"))
                @if matches!(shown, Some(Ok(_))) { a.button.primary.icon.prove href=(here.link("prove")) { "Prove" } }
            }
        }
        (body)
        @if record.is_none() { (verification(&view, None)) }
        (html::card("Inclusion path", path::draw(index, &entry, &path, view.checkpoint.size())))
    })
}

/// Links to the nearest events. Every block has one, so they are at most two entries away.
fn neighbours(explorer: &Explorer, view: &View, index: EventIndex) -> Markup {
    let around = index.0.saturating_sub(2)..view.checkpoint.size().0.min(index.0 + 3);
    let entries = explorer.client().entries(view, around.clone()).map(|(entries, _)| entries).unwrap_or_default();
    let events = around.zip(entries).filter(|(_, entry)| entry.kind != EntryKind::BlockHeader).map(|(at, _)| at);
    let (earlier, later): (Vec<u64>, Vec<u64>) = events.filter(|at| *at != index.0).partition(|at| *at < index.0);
    html! {
        @if let Some(earlier) = earlier.last() { a.button rel="prev" href=(event_link(earlier)) { "Previous" } }
        @if let Some(later) = later.first() { a.button rel="next" href=(event_link(later)) { "Next" } }
    }
}

fn erased(governance: &Governance, act: u64) -> Markup {
    let order = governance.erasures().find(|(number, _)| *number == act);
    let why = html! {
        p {
            "Admin act " (act) " ordered it"
            @if let Some((_, order)) = order { ", because “" (html::text(&order.reason)) "”" }
            "."
        }
        p { "Its content is gone. Its id stays in the log, so it can still be proven to have existed." }
    };
    html::notice(Tone::Warning, "This event was erased", why)
}

fn details(explorer: &Explorer, view: &View, governance: &Governance, record: &Record) -> Result<Markup> {
    let source = &record.source;
    let origin = &record.source.header.origin;
    let system = origin.kind == EntryKind::System;
    // A damaged grant must not keep the event from being read.
    let grants = (origin.layout.compartments() > 0).then(|| explorer.reader.grants().ok()).flatten();
    let audience = |field| audience(governance, grants.as_ref(), record, field);
    let shows = Shows { indexes: record.index.span(1), erased: view.governance.erasure_mark() };
    let rows = html! {
        @for line in fields::lines(record) {
            tr {
                th scope="row" { (line.name) }
                td {
                    (line.value.unwrap_or_else(html::sealed))
                    @if let Some(link) = line.same.and_then(|same| search_link(&Filter { system, ..same })) {
                        a.same href=(link) { span.offscreen { "Find events with this " (line.name) } }
                    }
                }
                td { (audience(line.field)) }
            }
        }
    };
    let malformed = html! {
        p { "Some fields stay closed, because " (render::malformed(&source.writer)) "." }
    };
    let writer = html! {
        dl.facts {
            (fact("Name", &source.writer))
            @if let Some(listed) = governance.key(origin.key) {
                (fact("Key", html! {
                    (listed.key.verifying.scheme().to_string())
                    @if let Some(act) = listed.ended_by { " " span.badge.warning { "ended by act " (act) } }
                }))
                (fact("Fingerprint", html::hash(listed.fingerprint)))
            }
            @if let Some(policy) = &source.policy { (fact("Policy", policy)) }
            (fact("Committed", html! { (html::time(record.committed())) " UTC" }))
            (fact("Block", number(source.block.height.0)))
            (fact("Bundle", html! { (count(source.header.count.into(), "event")) " under one signature" }))
        }
    };
    Ok(html! {
        (erasures::watch("page", &shows))
        @if record.malformed { (html::notice(Tone::Bad, "This event is malformed", malformed)) }
        div.columns {
            div {
                (html::card("Fields", html! {
                    div.fields-table { (html::table("Fields", &["Field", "Value", "Who can read it"], rows)) }
                }))
                (source_record(record, audience(Field::Metadata)))
            }
            div {
                (custody::request_form(explorer, governance, record)?)
                (verification(view, Some(record)))
                (html::card(if system { "Signer" } else { "Writer" }, writer))
            }
        }
        @if !system { (similar::awaiting(record)) }
    })
}

fn source_record(record: &Record, audience: Markup) -> Markup {
    if let Some(statement) = record.statement() {
        let whole = html! {
            @if let Statement::Act(act) = &statement { (html::lines(describe(&act.change))) }
            (fields::metadata(crate::output::json::statement_json(&statement).to_string().as_bytes(), None))
        };
        return html::card("Statement", whole);
    }
    let download = file_button("Download", &Form::default().with("index", record.index));
    html! {
        section.card aria-label="Source record" {
            header {
                h2 { "Source record" }
                (audience)
                @if record.metadata.as_ref().is_some_and(|bytes| !bytes.is_empty()) { (download) }
            }
            @match &record.metadata {
                Some(bytes) => { (fields::metadata(bytes, Some(super::source::linked))) }
                None => { p.muted { "The keys at hand do not open it." } }
            }
        }
    }
}

/// To whom a field was sealed when the event was written, and who has been given it since.
fn audience(governance: &Governance, grants: Option<&Grants>, record: &Record, field: Field) -> Markup {
    let origin = &record.source.header.origin;
    let Some((version, compartment)) = governance.policy_version(origin.policy).zip(origin.layout.compartment(field))
    else {
        return html! { span.audience { "Public" } };
    };
    let is_open = !record.hidden.contains(field);
    html! {
        span.audience.closed.opened[is_open] {
            "Sealed to "
            @match grants {
                Some(grants) => { (holders(&grants.audience(origin, compartment))) }
                None => { (openers(governance, version, compartment)) ". The grants since cannot be read" }
            }
            @if is_open && version.threshold(compartment).is_some() { ". Released to you" }
        }
    }
}

fn verification(view: &View, record: Option<&Record>) -> Markup {
    let checks = html! {
        ul.checks {
            @if let Some(record) = record {
                @let layout = &record.source.header.origin.layout;
                li { "Its stored bytes hash to its id." }
                @if record.malformed {
                    li.failed { "What was sealed is not what its writer committed to." }
                } @else if Field::ALL.iter().any(|field| !layout.is_public(*field) && !record.hidden.contains(*field)) {
                    li { "What was opened here is as committed." }
                }
                li { "The key " strong { (record.source.writer) } " signed it, and was in force." }
            }
            li { "The path below joins its id to the log's root." }
            li {
                "A quorum of the trust file's validators signed that root, at "
                (html::time(view.checkpoint.signed())) " UTC."
            }
        }
    };
    html::card("Verification", checks)
}
