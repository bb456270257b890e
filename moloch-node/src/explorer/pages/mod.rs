//! The views, which fill the page, and the parts, which a view's buttons ask for.
//!
//! An element with `data-lane` has at most one request under way. Within it, `data-ask` on a button or a form starts
//! one, `data-load` starts one at once, `data-poll` starts one every few seconds, `data-stop` ends it, and `data-while`
//! shows a thing only while the lane is `running`, or `idle`. A form with `data-once` takes no second press while its
//! request runs, and one with `data-go` leads to a view. A control with `data-after-search` first runs a search that was
//! typed and not sent. `assets/main.js` gives these their meaning.

mod chain;
mod custody;
mod erasures;
mod event;
mod export;
mod path;
mod proof_form;
mod prove;
mod rows;
mod search;
mod search_form;
mod similar;
mod source;
mod summary;
mod tail;
mod verify;

use maud::{Markup, html};
use moloch_core::{Error, Result};

use super::{Explorer, form::Form, screen::Screen};
use crate::output::describe::list;

pub use summary::Summaries;
pub use verify::upload;

type Page = fn(&Explorer, &Form, &Screen) -> Result<()>;

pub const ALL: [(&str, Page); 18] = [
    ("/views/events", search::view),
    ("/views/event", event::view),
    ("/views/prove", proof_form::view),
    ("/views/verify", verify::view),
    ("/views/chain", chain::view),
    ("/views/request", custody::view),
    ("/parts/about", about),
    ("/parts/total", summary::total),
    ("/parts/summary", summary::count_on),
    ("/parts/similar", similar::find),
    ("/parts/tail", tail::follow),
    ("/parts/export", export::events),
    ("/parts/file", export::file),
    ("/parts/proof", prove::make),
    ("/parts/erasures", erasures::check),
    ("/parts/requests", custody::requests),
    ("/parts/request", custody::request),
    ("/parts/approve", custody::approve),
];

/// Enough of a chain's id to tell it from the others that a reader has.
const CHAIN_DIGITS: usize = 12;

/// Which chain this is, and who is looking.
fn about(explorer: &Explorer, _: &Form, screen: &Screen) -> Result<()> {
    let keys = &explorer.keys;
    let names: std::collections::BTreeSet<_> =
        keys.readers.iter().chain(&keys.custodians).map(|key| &key.public().name).collect();
    screen.fill("chain-name", html! { (explorer.client().view().governance.name()) })?;
    screen.fill("keys-here", html! { @if names.is_empty() { "No key that opens" } @else { (list(names)) } })
}

fn chain_tag(explorer: &Explorer) -> String {
    explorer.client().trust().chain().to_string()[..CHAIN_DIGITS].into()
}

/// Refuses a link that was shared from another chain, where its indexes mean other events.
pub fn check_chain(explorer: &Explorer, form: &Form) -> Result<()> {
    let own = chain_tag(explorer);
    match form.get("chain").filter(|named| *named != own) {
        Some(named) => {
            Err(Error::input(format!("this link is for the chain {named}…, and this explorer shows {own}…")))
        }
        None => Ok(()),
    }
}

/// The button that copies a view's link, which holds no token.
fn share(explorer: &Explorer, form: &Form, view: &str) -> Markup {
    let link = form.with("chain", chain_tag(explorer)).link(view);
    html! {
        button.icon.link #share type="button" data-after-search data-copy=(link) { "Copy link" }
    }
}

/// The button that downloads a small file.
fn file_button(name: &str, form: &Form) -> Markup {
    html! { span data-lane { button.icon.download type="button" data-ask=(form.request("file")) { (name) } } }
}

fn stop_button(name: &str) -> Markup {
    html! { button.small type="button" data-stop data-while="running" { (name) } }
}

/// How far some work has got.
fn progress(label: &str, done: u64, all: u64) -> Markup {
    html! { progress aria-label=(label) value=(done) max=(all.max(1)) {} }
}
