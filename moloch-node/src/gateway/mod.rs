//! The gateway: takes logs from shippers that know nothing of Moloch, seals them and writes them to the chain.
//!
//! It answers 200 only once every record has its receipt, and 503 for every fault that may pass. It never refuses a
//! request for one bad record, which is kept as `unparsed`. Each event names the token that sent it.

mod decode;
mod http;
mod intake;
mod syslog;
mod tokens;

use std::{sync::Arc, time::Instant};

use axum::{Extension, extract::State};
pub use decode::decode_body;
use moloch_core::{Client, Home, Key, Result, Writer};
use parking_lot::Mutex;
pub use tokens::Listed;
pub(crate) use tokens::Tokens;
use tokio::sync::Semaphore;

use crate::{
    config::{Config, zone},
    formats::Options,
    net::{Access, Front, Metrics, Operation, Peer, Routes, Service, TEXT},
};

/// How many large requests are worked on at once: enough to keep the writer's window full.
const BULK_REQUESTS: usize = 16;

/// What the handlers share.
pub(crate) struct Gateway {
    front: Arc<Front>,
    tokens: Arc<Tokens>,
    writer: Writer,
    /// For senders that get no answer, and so cannot try again themselves.
    patient_writer: Writer,
    options: Options,
    bulk_turns: Arc<Semaphore>,
    /// When the last request that had records was told to try again, if it was.
    turned_away: Mutex<Option<Instant>>,
}

/// Starts a gateway that writes through `client` with a writer's key, and takes the tokens of `home`.
pub(crate) fn start(home: &Home, client: &Client, key: Arc<Key>, config: &Config) -> Result<Service> {
    let mut service = Service::new(home, config)?;
    let gateway = Gateway::new(&service, home, client, key, config)?;
    let metrics = async |State(front): State<Arc<Front>>, Extension(peer): Extension<Peer>| front.exposition(peer);
    let own = Routes::new()
        .add(Operation::get("/healthz", "200 while the gateway runs.", Access::Open, TEXT), async || "ok\n")
        .add(Metrics::OPERATION, metrics)
        .with_state(service.front.clone());
    service.serve(config.gateway.listen, own.merge(gateway.routes()).finish())?;
    gateway.serve_syslog(&mut service, &config.gateway).map(|()| service)
}

impl Gateway {
    pub fn new(
        service: &Service,
        home: &Home,
        client: &Client,
        key: Arc<Key>,
        config: &Config,
    ) -> Result<Arc<Gateway>> {
        let writer = |client: &Client| Writer::with_policy(client, key.clone(), config.gateway.policy.as_deref());
        let zone = config.gateway.zone.as_deref().map(zone).transpose()?;
        Ok(Arc::new(Gateway {
            front: service.front.clone(),
            tokens: Arc::new(Tokens::of(home)),
            writer: writer(client)?,
            patient_writer: writer(&client.clone().with_patience(syslog::PATIENCE))?,
            options: Options { zone, lenient: true, ..Options::default() },
            bulk_turns: Arc::new(Semaphore::new(BULK_REQUESTS)),
            turned_away: Mutex::default(),
        }))
    }
}
