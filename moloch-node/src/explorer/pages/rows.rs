//! Events as the rows of a table.

use maud::{Markup, html};
use moloch_core::Record;
use moloch_protocol::{content::Content, field::Field};

use crate::explorer::{form::event_link, html};

pub const COLUMNS: [&str; 6] = ["Index", "Time (UTC)", "Type", "Actor", "Resource", "Outcome"];
/// The rest of a value is on its event's page.
const CELL_CHARACTERS: usize = 160;

/// A table whose rows come later, to the element `rows`.
pub fn awaiting() -> Markup {
    html! {
        div.scroll {
            table.events aria-label="Events" {
                thead { tr { @for column in COLUMNS { th scope="col" { (column) } } } }
                tbody #rows {}
            }
        }
    }
}

pub fn row(record: &Record) -> Markup {
    html! {
        tr data-index=(record.index.0) {
            td {
                a.row href=(event_link(record.index)) aria-label={ "Event " (record.index.0) } { (record.index.0) }
                @if record.malformed { " " span.badge.bad { "malformed" } }
            }
            @for field in Field::SCALARS {
                td { (cell(record, field).unwrap_or_else(html::sealed)) }
            }
        }
    }
}

/// As much of a value as fits a cell.
pub fn short(text: &str) -> Markup {
    html::text(&html::clipped(text, CELL_CHARACTERS))
}

/// A scalar field in short, unless it is hidden.
fn cell(event: &Content, field: Field) -> Option<Markup> {
    let text = |text: &Option<String>| text.as_deref().map(short);
    let value = match field {
        _ if event.hidden.contains(field) => return None,
        Field::Time => event.time.map(html::time),
        Field::Type => text(&event.kind),
        Field::Actor => text(&event.actor),
        Field::Resource => text(&event.resource),
        _ => event.outcome.map(html::outcome),
    };
    Some(value.unwrap_or_else(html::absent))
}
