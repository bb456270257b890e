//! The explorer: a chain in a browser, served on the reader's own machine, where the keys are.
//!
//! The browser holds one static page. Its address names a view in the fragment, which no request's URL carries. The
//! page posts that to `pages`, and is sent a stream of changes to its HTML. So long work shows its progress, and ends
//! when the reader moves on. All that is shown has passed the checks of a [`Client`].

mod aggregate;
mod charts;
mod downloads;
mod event_count;
mod form;
mod gaps;
mod guard;
mod history;
mod html;
mod listing;
mod pages;
pub mod report;
mod routes;
mod screen;
mod timeline;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use moloch_core::{Client, Error, Filter, Home, Key, Query, Reader, Record, Result, Role, similar::Activities};
use parking_lot::Mutex;

use crate::{
    config::Config,
    net::{Frontend, Service, is_loopback},
};

/// How long a search runs before it shows what it has, and looks whether it is still wanted.
const BURST: Duration = Duration::from_millis(200);

/// The keys that an explorer holds.
pub struct Keys {
    /// Readers' keys, which open events.
    pub readers: Vec<Arc<Key>>,
    /// Custodians' keys, which approve releases.
    pub custodians: Vec<Arc<Key>>,
    /// The roles of all the keys on this machine, held or not.
    pub roles_here: Vec<Role>,
}

struct Explorer {
    keys: Keys,
    reader: Reader,
    /// Each custodian by name, since one approval speaks for one of them.
    custodians: BTreeMap<String, Reader>,
    event_count: Mutex<event_count::EventCount>,
    summaries: pages::Summaries,
    activities: Mutex<Activities>,
    /// The last search that was stopped, so that it can go on.
    stopped: Mutex<Option<listing::Listing>>,
    /// Held from looking for an equal request or approval until the new one is on the chain.
    writing: Mutex<()>,
    downloads: downloads::Downloads,
    frontend: Arc<Frontend>,
}

impl Explorer {
    fn client(&self) -> &Client {
        self.reader.client()
    }
}

/// Serves the explorer at an address on loopback, and gives the URL that lets a browser in.
pub fn start(home: &Home, client: &Client, keys: Keys, listen: SocketAddr) -> Result<(Service, String)> {
    if !is_loopback(listen) {
        return Err(Error::input(format!(
            "{listen} is beyond loopback. The explorer holds keys, so run it on the reader's own machine: \
            see `moloch connect`"
        )));
    }
    let service = Service::new(home, &Config::default())?;
    let reader = |keys| Reader::with_cache(client, keys, &home.key_directory());
    let mut custodians = BTreeMap::<String, Vec<_>>::new();
    for key in &keys.custodians {
        custodians.entry(key.public().name.clone()).or_default().push(key.clone());
    }
    let explorer = Explorer {
        reader: reader(keys.readers.clone()),
        custodians: custodians.into_iter().map(|(name, keys)| (name, reader(keys))).collect(),
        keys,
        event_count: Mutex::default(),
        summaries: pages::Summaries::default(),
        activities: Activities::new(Filter::default()).into(),
        stopped: Mutex::default(),
        writing: Mutex::default(),
        downloads: downloads::Downloads::default(),
        frontend: service.frontend.clone(),
    };
    let guard = Arc::new(guard::Guard::new());
    let bound = service.serve_http(listen, routes::router(Arc::new(explorer), guard.clone()), None)?;
    Ok((service, guard.open_at(bound)))
}

/// Runs a query for one [`BURST`], and gives the indexes that it has yet to search.
///
/// `each` is given the matches, and any damage that the query can go past.
fn burst(query: &mut Query, mut each: impl FnMut(Result<Record>) -> Result<()>) -> Result<Option<Range<u64>>> {
    query.pause_at(Instant::now() + BURST);
    while let Some(found) = query.next() {
        each(if query.can_go_on() { found } else { Ok(found?) })?;
    }
    Ok(query.unsearched())
}
