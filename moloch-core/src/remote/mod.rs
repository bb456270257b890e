//! A chain on other machines, as a [`Ledger`]. It only carries questions and answers: a [`Client`] checks them.
//!
//! A call goes to the node that last answered, and on to the others while it finds them unavailable or
//! silent. One node's refusal of a bundle is put to a second, so that no node alone can keep a writer out. All are asked
//! for their checkpoints, so that none alone can keep a reader behind.

pub mod api;
mod bearer;
mod endpoint;
mod poll;
mod whole_requests;
mod witness;

use std::{
    fmt,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use moloch_mmr::{ConsistencyProof, InclusionProof};
use moloch_protocol::{
    block::Entry,
    bundle::Bundle,
    checkpoint::Head,
    codec::Wire,
    error::{CheckReason, Checked, DeniedReason, Error, Refusal, Result, UnavailableReason},
    expiry::{BlockOutline, ExpiryEvent},
    governance::Act,
    ids::{ChainId, EventIndex, KeyNumber, LogSize, SessionId, StreamId},
    keys::Key,
    session::Session,
    time::Time,
    trust::Trust,
};
use parking_lot::Mutex;

#[cfg(feature = "private-search")]
use crate::similar::{Probe, private};
use crate::{
    archive::api::Request,
    client::Client,
    ledger::{Acknowledgement, Damage, Ledger, NodeHealth, Page, Search, StreamBundle},
};

pub use bearer::Bearer;
pub use endpoint::Endpoint;
pub use witness::RemoteWitness;

/// How long a node may be silent over a head or a bundle, if there is another to try. It answers either in less.
const FAILOVER_TIME: Duration = Duration::from_secs(8);

/// The nodes of one chain, and the keys in whose name they are read.
///
/// ```no_run
/// # use moloch_core::*;
/// # fn example(trust: Trust, key: std::sync::Arc<Key>) -> Result<()> {
/// use std::sync::Arc;
/// use moloch_core::remote::{Endpoint, Remote};
///
/// let nodes = vec![Endpoint::new("https://a.example.com:7480", None)?, Endpoint::new("https://b.example.com:7480", None)?];
/// let remote = Remote::new(nodes, trust.chain(), vec![key])?;
/// let client = Client::new(Arc::new(remote), trust)?;
/// # Ok(()) }
/// ```
pub struct Remote {
    nodes: Failover<Endpoint>,
    credentials: Arc<Credentials>,
    allows_stale: bool,
    polls: poll::Polls,
}

struct Credentials {
    keys: Failover<Credential>,
    chain: ChainId,
}

struct Credential {
    key: Arc<Key>,
    /// The newest bearer, and when it was issued.
    bearer: Mutex<Option<(Time, Arc<str>)>>,
}

/// Alternatives, of which the last to serve is tried first.
struct Failover<T> {
    all: Vec<T>,
    preferred: AtomicUsize,
}

impl Remote {
    /// Reads are in the name of the first of `keys` that the chain lists, whatever its role. Nothing is sent yet.
    ///
    /// # Errors
    /// [`Error::Input`] if there are no nodes, and [`Error::Denied`] if there are no keys.
    pub fn new(nodes: Vec<Endpoint>, chain: ChainId, keys: Vec<Arc<Key>>) -> Result<Remote> {
        let credentials = keys.into_iter().map(|key| Credential { key, bearer: Mutex::default() }).collect();
        let polls = poll::Polls::new(nodes.len());
        let nodes = Failover::new(nodes).ok_or_else(|| Error::input("there is no node to connect to"))?;
        let keys = Failover::new(credentials).ok_or_else(|| {
            Error::new(
                DeniedReason::MissingKey,
                "a node answers only to a key that its chain lists, and there is none at hand",
            )
        })?;
        Ok(Remote { nodes, credentials: Arc::new(Credentials { keys, chain }), allows_stale: false, polls })
    }

    /// Sets whether it takes the checkpoint of a node that is cut off from its cluster, and so may be out of date.
    pub fn allowing_stale(self, allows_stale: bool) -> Remote {
        Remote { allows_stale, ..self }
    }

    fn head_route(&self) -> api::Route<(LogSize, u32), Head> {
        if self.allows_stale { api::OWN_HEAD } else { api::HEAD }
    }

    fn with_failover<R>(
        &self,
        attempt: impl FnMut(&Endpoint) -> Result<R>,
        should_fail_over: impl FnMut(&Error) -> bool,
    ) -> Result<R> {
        let before = self.nodes.preferred.load(Relaxed);
        let outcome = self.nodes.try_each(attempt, should_fail_over);
        let after = self.nodes.preferred.load(Relaxed);
        if after != before {
            tracing::info!(
                from = self.nodes.all[before].url(),
                to = self.nodes.all[after].url(),
                "failed over to another node"
            );
        }
        outcome
    }

    fn read<Question: Wire, Answer: Wire>(
        &self,
        route: api::Route<Question, Answer>,
        ask: &Question,
    ) -> Result<Answer> {
        self.read_within(route, ask, None)
    }

    /// How long to wait for a node that may take `wait` on purpose, unless that is as long as for any call.
    fn timeout(&self, wait: Duration) -> Option<Duration> {
        (self.nodes.all.len() > 1).then_some(wait + FAILOVER_TIME)
    }

    fn read_within<Question: Wire, Answer: Wire>(
        &self,
        route: api::Route<Question, Answer>,
        ask: &Question,
        timeout: Option<Duration>,
    ) -> Result<Answer> {
        decoded(self.post(route.path, &ask.encode(), timeout))
    }

    fn post(&self, path: &str, body: &[u8], timeout: Option<Duration>) -> Result<Vec<u8>> {
        let from = |node: &Endpoint| self.credentials.post(node, path, body, timeout);
        // A node that is behind may not know our key yet.
        self.with_failover(from, |error| is_transient(error) || matches!(error, Error::Denied(_)))
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote")
            .field("nodes", &Vec::from_iter(self.nodes.all.iter().map(Endpoint::url)))
            .field("allows_stale", &self.allows_stale)
            .finish_non_exhaustive()
    }
}

fn decoded<Answer: Wire>(outcome: Result<Vec<u8>>) -> Result<Answer> {
    Answer::decode(&answered(outcome)?).checking(CheckReason::FalseAnswer, "the node's answer is malformed")
}

/// A read changes nothing, so its outcome is never in doubt.
fn answered(outcome: Result<Vec<u8>>) -> Result<Vec<u8>> {
    match outcome {
        Err(Error::Uncertain(why)) => Err(Error::new(UnavailableReason::NoAnswer, why)),
        outcome => outcome,
    }
}

#[cfg(feature = "private-search")]
impl Endpoint {
    /// A [private search](crate::similar::private::search) through `moloch serve`, with a read token.
    ///
    /// # Errors
    /// Those of the search, [`Error::Denied`] if the token is not in force, and [`Error::Unavailable`].
    pub fn similar(&self, token: &str, probe: &Probe, top: usize) -> Result<private::Found> {
        private::search(probe, top, |step, request| answered(self.post(step.path(), Some(token), request, None)))
    }
}

impl Credentials {
    fn post(&self, node: &Endpoint, path: &str, body: &[u8], timeout: Option<Duration>) -> Result<Vec<u8>> {
        let post = |credential: &Credential| node.post(path, Some(&credential.bearer(self.chain)), body, timeout);
        let attempt = || self.keys.try_each(post, |error| matches!(error, Error::Denied(_)));
        let started = Instant::now();
        match attempt() {
            // A connection may be closed just as it is used again. A node that hangs gets no second chance.
            Err(Error::Uncertain(_)) if started.elapsed() < Duration::from_secs(1) => attempt(),
            outcome => outcome,
        }
    }
}

impl Client {
    /// Connects to one node with any key that the chain lists. For several, or another authority, see [`Remote`].
    ///
    /// # Errors
    /// The same as [`Endpoint::new`] and [`Client::new`].
    #[cfg_attr(docsrs, doc(cfg(feature = "client")))]
    pub fn connect(url: &str, trust: impl Into<Arc<Trust>>, key: Arc<Key>) -> Result<Client> {
        let trust = trust.into();
        Client::new(Arc::new(Remote::new(vec![Endpoint::new(url, None)?], trust.chain(), vec![key])?), trust)
    }
}

fn is_transient(error: &Error) -> bool {
    matches!(error, Error::Unavailable(_) | Error::Uncertain(_) | Error::Halted(_))
}

impl Credential {
    fn bearer(&self, chain: ChainId) -> Arc<str> {
        let mut bearer = self.bearer.lock();
        let now = Time::now();
        bearer.take_if(|(issued, _)| Bearer::is_stale(*issued, now));
        bearer.get_or_insert_with(|| (now, Bearer::issue(chain, &self.key, now).into())).1.clone()
    }
}

impl<T> Failover<T> {
    fn new(all: Vec<T>) -> Option<Failover<T>> {
        (!all.is_empty()).then(|| Failover { all, preferred: AtomicUsize::new(0) })
    }

    /// The first outcome that is no reason to move on, or else the first error that will not pass, or else the first.
    fn try_each<R>(
        &self,
        mut attempt: impl FnMut(&T) -> Result<R>,
        mut should_fail_over: impl FnMut(&Error) -> bool,
    ) -> Result<R> {
        let preferred = self.preferred.load(Relaxed);
        let mut errors = Vec::new();
        for at in (preferred..self.all.len()).chain(0..preferred) {
            match attempt(&self.all[at]) {
                Err(error) if should_fail_over(&error) => errors.push(error),
                outcome => {
                    self.preferred.store(at, Relaxed);
                    return outcome;
                }
            }
        }
        Err(errors.into_iter().min_by_key(is_transient).expect("there is at least one alternative"))
    }
}

impl Ledger for Remote {
    fn head(&self, known: LogSize, wait: Duration) -> Result<Head> {
        let started = Instant::now();
        loop {
            let left = wait.saturating_sub(started.elapsed());
            let step = left.min(api::MAX_WAIT);
            let head = self.read_within(self.head_route(), &(known, step.as_millis() as u32), self.timeout(step))?;
            if head.header.size() != known || left <= api::MAX_WAIT {
                return Ok(head);
            }
        }
    }

    fn heads(&self, known: LogSize) -> Result<Vec<Head>> {
        if self.nodes.all.len() > 1 {
            self.poll(known)
        } else {
            self.head(known, Duration::ZERO).map(|head| vec![head])
        }
    }

    fn acts(&self, from: u64) -> Result<Vec<Act>> {
        decoded(self.post(&format!("{}?{}", api::ACTS.path, api::KNOWN_FORMAT), &from.encode(), None))
    }

    fn expiry(&self, after: u64) -> Result<Option<ExpiryEvent>> {
        self.read(api::EXPIRY, &after)
    }

    fn outlines(&self, indexes: Range<u64>) -> Result<Vec<BlockOutline>> {
        self.read(api::OUTLINES, &indexes)
    }

    fn handover(&self, epoch: u32) -> Result<Head> {
        self.read(api::HANDOVER, &epoch)
    }

    fn submit(&self, bundle: &Bundle, known: LogSize) -> Result<Acknowledgement> {
        let path = format!("{}?known={known}", api::SUBMIT);
        let mut uncertain = None;
        let mut refusals = 0;
        let to = |node: &Endpoint| node.post(&path, None, bundle.bytes(), self.timeout(Duration::ZERO));
        let should_fail_over = |error: &Error| {
            if uncertain.is_none() && matches!(error, Error::Uncertain(_)) {
                uncertain = Some(error.clone());
            }
            refusals += usize::from(!is_transient(error));
            refusals < 2
        };
        match self.with_failover(to, should_fail_over) {
            Ok(answer) => {
                Acknowledgement::decode(&answer).checking(CheckReason::FalseAnswer, "the node's receipt is malformed")
            }
            // A bundle that landed is never refused, except as early by a node that is behind. Any other error says
            // nothing of what an earlier node did.
            Err(Error::Refused(refusal)) if refusal != Refusal::OutOfOrder => Err(refusal.into()),
            Err(error) => Err(uncertain.unwrap_or(error)),
        }
    }

    fn stream(&self, writer: KeyNumber, stream: StreamId, from: u64) -> Result<Vec<StreamBundle>> {
        self.read(api::STREAM, &((writer, stream), from))
    }

    fn sessions(&self, from: EventIndex) -> Result<Vec<(EventIndex, Session)>> {
        self.read(api::SESSIONS, &from)
    }

    fn session(&self, id: SessionId) -> Result<Session> {
        self.read(api::SESSION, &id)
    }

    fn search(&self, search: &Search) -> Result<Page> {
        self.read(api::SEARCH, search)
    }

    fn damage(&self, search: &Search) -> Result<Option<Damage>> {
        self.read(api::DAMAGE, search)
    }

    fn entries(&self, indexes: Range<u64>) -> Result<Vec<Entry>> {
        self.read(api::ENTRIES, &indexes)
    }

    fn inclusion(&self, indexes: &[Range<u64>], within: LogSize) -> Result<InclusionProof> {
        self.read(api::INCLUSION, &(indexes.to_vec(), within))
    }

    fn consistency(&self, old: LogSize, new: LogSize) -> Result<ConsistencyProof> {
        self.read(api::CONSISTENCY, &(old, new))
    }

    fn blocks(&self, from: EventIndex) -> Result<Bytes> {
        self.read(api::BLOCKS, &from)
    }

    fn archive(&self, request: &Request) -> Result<Bytes> {
        answered(self.post(api::ARCHIVE, &request.encode(), None)).map(Bytes::from)
    }

    fn health(&self) -> Result<Vec<NodeHealth>> {
        self.read(api::HEALTH, &())
    }

    fn clocks(&self) -> Result<Vec<(KeyNumber, Time)>> {
        self.read(api::CLOCKS, &())
    }

    fn witnessed(&self) -> Result<Vec<Head>> {
        self.read(api::WITNESSED, &())
    }
}
