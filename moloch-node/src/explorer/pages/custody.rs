//! Requests for release: a reader makes one, custodians approve it, and the reader then sees the events.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use moloch_core::{EntryKind, Error, EventIndex, Filter, Governance, Record, Release, Released, Result, Statement};
use moloch_mmr::inclusion;

use super::{rows, search_form::checkbox, share};
use crate::{
    explorer::{
        Explorer,
        form::{Form, event_link},
        history,
        html::{self, Tone, fact},
        screen::Screen,
    },
    words::{
        count, list,
        policy::{openers, recipients},
    },
};

/// On the chain's view: the open requests that are shown in full, and the events that are listed of each.
const SHOWN_REQUESTS: usize = 10;
const SHOWN_EVENTS: usize = 5;

/// A request, and how it stands by what everyone can see. Only the requester can tell whether the shares are good.
struct Standing {
    release: Release,
    records: Vec<Record>,
    /// Each set of custodians that guards some of the events, and how many more of them must approve.
    lacking: BTreeMap<String, usize>,
}

/// Who has handed shares or secrets over to whom.
type Grants = Vec<(String, String)>;

fn grants(explorer: &Explorer) -> Result<Grants> {
    let filter = Filter { kind: Some(Statement::GRANT.into()), system: true, ..Filter::default() };
    let names = |record: Record| record.content.actor.zip(record.content.resource);
    explorer.reader.query(&filter)?.filter_map(|record| record.map(names).transpose()).collect()
}

impl Standing {
    fn of(explorer: &Explorer, release: Release, grants: &Grants) -> Result<Standing> {
        let records = explorer.reader.requested(&release)?;
        let governance = &explorer.client().view().governance;
        // A successor approves in the place of whoever handed over to it.
        let mut approved: BTreeSet<&str> = release.approved_by.iter().map(String::as_str).collect();
        for (from, to) in grants.iter().rev() {
            approved.extend(approved.contains(&**to).then_some(&**from));
        }
        let policies: BTreeSet<_> = records.iter().map(|record| record.source.header.origin.policy).collect();
        let mut lacking = BTreeMap::new();
        for version in policies.into_iter().filter_map(|number| governance.policy_version(number)) {
            for compartment in 0..version.recipients.len() {
                let Some(threshold) = version.threshold(compartment) else { continue };
                let given =
                    recipients(governance, version, compartment).into_iter().filter(|name| approved.contains(name));
                lacking.insert(openers(governance, version, compartment), threshold.saturating_sub(given.count()));
            }
        }
        Ok(Standing { release, records, lacking })
    }

    fn is_open(&self) -> bool {
        self.lacking.values().any(|lacking| *lacking > 0)
    }

    fn badge(&self) -> Markup {
        html! {
            @match self.lacking.values().max() {
                None => { span.badge { "its events were erased" } }
                Some(0) => { span.badge.good { "approved" } }
                Some(lacking) => { span.badge.warning { "needs " (count(*lacking as u64, "more approval")) } }
            }
        }
    }

    /// The request, its first events, and the means to approve it.
    fn in_full(&self, explorer: &Explorer, most_events: usize, link: impl Fn(EventIndex) -> String) -> Markup {
        let Release { index, requester, time, request, approved_by, .. } = &self.release;
        let (events, indexes) = (request.events.len(), request.events.iter().map(|(index, _)| index.0));
        let listed =
            html! { @for record in self.records.iter().take(most_events) { (rows::row(record, &link(record.index))) } };
        html! {
            article.request aria-label={ "Request " (index.0) } {
                h3 { a href=(request_link(*index)) { "Request " (index.0) } (self.badge()) }
                dl.facts {
                    (fact("Requester", html! { (requester) ", at " (html::time(*time)) " UTC" }))
                    (fact("Reason", html::text(&request.reason)))
                    (fact("Asks for", history::spans(&inclusion::ranges(indexes))))
                    @for custodians in self.lacking.keys() { (fact("Takes", custodians)) }
                    (fact("Approved by", if approved_by.is_empty() { "nobody yet".into() } else { list(approved_by) }))
                }
                div.events { (html::table("Requested events", &rows::COLUMNS, listed)) }
                @if self.records.len() > most_events {
                    p {
                        a href=(request_link(*index)) {
                            "See all " (count(events as u64, "event")) " before you approve"
                        }
                    }
                }
                @for custodian in explorer.custodians.keys().filter(|name| !approved_by.contains(name)) {
                    @let approval = Form::default().with("index", index).with("custodian", custodian);
                    @let consent = html! {
                        "Release the share of " strong { (custodian) }
                        " in " (count(events as u64, "event")) " to " (requester) ". This cannot be taken back."
                    };
                    form.approve data-lane data-ask=(approval.request("approve")) {
                        (checkbox(consent, "confirmed", "1", false))
                        button.primary type="submit" { "Approve as " (custodian) }
                    }
                }
            }
        }
    }

    fn in_short(&self) -> Markup {
        let Release { index, requester, time, request, .. } = &self.release;
        html! {
            tr {
                td { a href=(request_link(*index)) aria-label={ "Request " (index.0) } { (index.0) } }
                td { (html::time(*time)) }
                td { (requester) }
                td.prose { (html::text(&request.reason)) }
                td { (self.badge()) }
            }
        }
    }
}

fn request_link(index: EventIndex) -> String {
    Form::default().with("index", index).link("request")
}

pub fn awaiting() -> Markup {
    html! {
        section.card aria-label="Custody requests" data-lane data-load=(Form::default().request("requests")) {
            header { h2 { "Custody requests" } span.muted #open-count {} }
            div #open-requests {}
            div #other-requests {}
        }
    }
}

pub fn requests(explorer: &Explorer, _: &Form, screen: &Screen) -> Result<()> {
    let (grants, mut open, mut others) = (grants(explorer)?, 0, Vec::new());
    for release in explorer.reader.releases()?.into_iter().rev() {
        screen.wanted()?;
        let index = release.index;
        match Standing::of(explorer, release, &grants) {
            Ok(standing) => {
                open += usize::from(standing.is_open());
                if standing.is_open() && open <= SHOWN_REQUESTS {
                    screen.append("open-requests", standing.in_full(explorer, SHOWN_EVENTS, event_link))?;
                } else {
                    others.push(standing.in_short());
                }
            }
            // One false request must not hide the others.
            Err(why @ Error::Check(_)) => {
                let title = format!("Request {index} fails its check");
                screen.append("open-requests", html::notice(Tone::Bad, &title, html::sentence(why)))?;
            }
            Err(error) => return Err(error),
        }
    }
    let columns = ["Request", "Made (UTC)", "Requester", "Reason", "State"];
    let rest = html! {
        @if !others.is_empty() {
            details {
                summary { (count(others.len() as u64, "other request")) }
                (html::table("Other requests", &columns, html! { @for row in &others { (row) } }))
            }
        } @else if open == 0 {
            p.muted { "Nobody has asked for a release. A reader asks from the page of an event that custodians guard." }
        }
    };
    screen.fill("open-count", html! { (open) " open" })?;
    screen.fill("other-requests", rest)
}

pub fn view(explorer: &Explorer, form: &Form, screen: &Screen) -> Result<()> {
    let index: EventIndex = form.required("index")?;
    let mut standing = Standing::of(explorer, explorer.reader.release(index)?, &grants(explorer)?)?;
    let released = match explorer.reader.finish(&standing.release) {
        Err(Error::Denied(_)) => None,
        released => Some(released?),
    };
    let (outcome, is_requester) = (released.as_ref().map(outcome), released.is_some());
    if let Some(released) = released {
        standing.records = released.records;
    }
    let link = |event| if is_requester { format!("{}&request={index}", event_link(event)) } else { event_link(event) };
    screen.page(html! {
        header.title {
            div {
                h1 { "Custody request " (index.0) }
                p { "The request, its reason and every approval stay on the chain, in the clear." }
            }
            div.actions { (share(explorer, &Form::default().with("index", index), "request")) }
        }
        @if let Some(outcome) = outcome { (outcome) }
        div.card { (standing.in_full(explorer, usize::MAX, link)) }
    })
}

/// What the approvals so far give the requester.
fn outcome(released: &Released) -> Markup {
    let opened = (released.records.len() - released.waiting.len()) as u64;
    let wrong: BTreeSet<&String> = released.wrong.iter().map(|(custodian, _)| custodian).collect();
    html! {
        @if opened > 0 {
            (html::notice(Tone::Good, &format!("{} released to you", count(opened, "event")), html! {
                p { "Open one below to read it." }
            }))
        }
        @if !wrong.is_empty() {
            (html::notice(Tone::Bad, "Wrong shares were given", html! { p { "By " (list(wrong)) "." } }))
        }
    }
}

/// The form with which a reader asks for an event, if custodians guard some of it.
pub fn request_form(explorer: &Explorer, governance: &Governance, record: &Record) -> Markup {
    let origin = &record.source.header.origin;
    let is_guarded = |field| {
        let version = governance.policy_version(origin.policy).filter(|_| origin.kind == EntryKind::User);
        version.and_then(|version| version.threshold(origin.layout.compartment(field)?)).is_some()
    };
    let form = html! {
        form.asking data-lane data-ask=(Form::default().with("index", record.index).request("request")) {
            label.field { span { "Reason" } textarea name="reason" rows="2" required {} }
            p.muted { "The request and its reason stay on the chain, in the clear, for good." }
            button type="submit" { "Ask the custodians" }
        }
    };
    html! {
        @if !explorer.keys.readers.is_empty() && record.hidden.iter().any(is_guarded) {
            (html::card("Request a release", form))
        }
    }
}

pub fn request(explorer: &Explorer, form: &Form, screen: &Screen) -> Result<()> {
    let receipt = explorer.reader.request(&[form.required("index")?], &form.required::<String>("reason")?)?;
    go_to(receipt.index(), screen)
}

pub fn approve(explorer: &Explorer, form: &Form, screen: &Screen) -> Result<()> {
    let (index, name): (EventIndex, String) = (form.required("index")?, form.required("custodian")?);
    let custodian = explorer.custodians.get(&name);
    let custodian =
        custodian.ok_or_else(|| Error::Denied(format!("the key of the custodian {name:?} is not at hand")))?;
    if !form.has("confirmed") {
        return Err(Error::Input("tick the box first, since an approval cannot be taken back".into()));
    }
    custodian.approve(&custodian.release(index)?)?;
    go_to(index, screen)
}

fn go_to(request: EventIndex, screen: &Screen) -> Result<()> {
    screen.fill("saving", html! { a #onward href=(request_link(request)) {} })?;
    screen.press("onward")
}
