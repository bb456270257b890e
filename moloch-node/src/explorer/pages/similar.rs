//! The activities that resemble an event. The first request reads the whole chain, and later ones only what is new.

use maud::{Markup, html};
use moloch_core::{
    Error, EventIndex, Record, Result,
    reader::Shown,
    similar::{Match, Probe},
};

use super::{erasures, progress, rows, stop_button};
use crate::{
    explorer::{
        Explorer,
        downloads::Shows,
        form::Form,
        html::{self, Tone, number},
        screen::Screen,
    },
    output::describe::count,
};

const TOP: usize = 10;
const PLACE: &str = "similar";

/// The card on an event's page.
pub fn awaiting(record: &Record) -> Markup {
    if let Err(why) = Probe::event(record) {
        return html::card("Similar events", html! { p.muted { (html::sentence(why)) } });
    }
    let find = Form::default().with("index", record.index).request("similar");
    html! {
        section.card aria-label="Similar events" data-lane {
            header {
                h2 { "Similar events" }
                div {
                    (stop_button("Pause"))
                    button.small type="button" data-ask=(find) data-while="idle" { "Find similar events" }
                }
            }
            div id=(PLACE) {}
        }
    }
}

pub fn find(explorer: &Explorer, form: &Form, screen: &Screen) -> Result<()> {
    let index: EventIndex = form.required("index")?;
    let Shown::Event(record) = explorer.reader.show(index)? else {
        return Err(Error::input(format!("event {index} is erased")));
    };
    let probe = Probe::event(&record)?;
    loop {
        let view = explorer.client().view();
        let mut activities = explorer.activities.lock();
        let markup = if activities.catch_up(&explorer.reader)? {
            let shows = Shows { indexes: 0..activities.end().0, erased: view.governance.erasure_mark() };
            let found = listed(&activities.most_similar(&probe, TOP), activities.unread(&probe));
            drop(activities);
            return screen.fill(PLACE, html! { (erasures::watch(PLACE, &shows)) (found) });
        } else {
            progress("Entries read", activities.end().0, view.checkpoint.size().0)
        };
        drop(activities);
        screen.fill(PLACE, markup)?;
    }
}

fn listed(matches: &[Match], unread: u64) -> Markup {
    let rows = html! {
        @for Match { score, activity } in matches {
            @let names = &activity.names;
            tr {
                td { (format!("{score:.2}")) }
                @for name in [Some(&names.kind), names.actor.as_ref(), names.resource.as_ref()] {
                    td { (name.map_or_else(html::absent, |name| rows::short(name))) }
                }
                td {
                    a.row href=(Form::default().with("where", names.expression()).link("events"))
                        aria-label={ "Show " (count(activity.count, "event")) } { (number(activity.count)) }
                }
                td { (html::time(activity.first)) }
                td { (html::time(activity.last)) }
            }
        }
    };
    let lacking = html! { p { "The keys at hand do not open " (count(unread, "event")) " that may be similar." } };
    html! {
        @if unread > 0 { (html::notice(Tone::Warning, "Some events are left out", lacking)) }
        (html::table("Similar events", &["Score", "Type", "Actor", "Resource", "Events", "First (UTC)", "Last (UTC)"], rows))
    }
}
