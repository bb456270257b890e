//! The session secrets that a reader's keys have unwrapped, or that others have granted to them.

use std::sync::Arc;

use foldhash::HashMap;
use moloch_crypto::Hash;
use moloch_protocol::{
    bundle::Origin,
    check,
    domains::Domains,
    error::Result,
    field::Layout,
    filter::Filter,
    governance::Governance,
    ids::{EventIndex, KeyNumber, PolicyNumber, SessionId},
    keys::Key,
    sealing::{CompartmentSecret, SessionSecret},
    session::Session,
    statement::Statement,
};
use parking_lot::{Mutex, MutexGuard};
use rayon::prelude::*;

use super::{
    Reader,
    cache::{Cache, Cached},
};
use crate::client::{View, consistency};

/// With fewer new sessions than this, unwrapping them again costs less than rewriting the cache.
const MIN_SESSIONS_TO_CACHE: usize = 32;

pub(super) struct Keyring {
    pub keys: Vec<Arc<Key>>,
    cache: Option<Cache>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub sessions: HashMap<SessionId, Arc<SessionKeys>>,
    /// The sessions that were opened before this index are all here, unless the node lied.
    listed: Option<EventIndex>,
    uncached: usize,
    granted: HashMap<SessionId, Vec<CompartmentSecret>>,
    /// The last index that was searched for grants.
    grants_through: Option<EventIndex>,
}

/// A session, and the secrets of it that we hold.
pub(super) struct SessionKeys {
    pub key: KeyNumber,
    pub policy: PolicyNumber,
    pub digests: Vec<Hash>,
    pub secrets: Vec<SessionSecret>,
    /// A wrap to one of our keys did not hold the session's secret.
    pub bad_wrap: bool,
}

impl SessionKeys {
    /// The secret of a compartment that has readers.
    pub fn reader_secret(&self, layout: &Layout, compartment: usize) -> Option<&SessionSecret> {
        self.secrets
            .iter()
            .find(|secret| usize::from(secret.held.compartment) == compartment && layout.custodians[compartment] == 0)
    }

    /// The secret of every compartment, if all have readers and we hold them.
    pub fn all_secrets(&self, layout: &Layout) -> Option<Vec<&SessionSecret>> {
        (0..layout.compartments()).map(|compartment| self.reader_secret(layout, compartment)).collect()
    }

    fn new(domains: &Domains, cached: Cached) -> (SessionId, Arc<SessionKeys>) {
        let Cached { id, key, policy, digests, held, bad_wrap } = cached;
        let secrets = held.into_iter().map(|held| SessionSecret::new(domains, id, held)).collect();
        (id, Arc::new(SessionKeys { key, policy, digests, secrets, bad_wrap }))
    }

    fn cached(&self, id: SessionId) -> Cached {
        let held = self.secrets.iter().map(|secret| secret.held.clone()).collect();
        Cached { id, key: self.key, policy: self.policy, digests: self.digests.clone(), held, bad_wrap: self.bad_wrap }
    }

    /// The same session, with those of these secrets that are its own.
    pub fn granted(
        &self,
        domains: &Domains,
        id: SessionId,
        secrets: impl IntoIterator<Item = CompartmentSecret>,
    ) -> Arc<SessionKeys> {
        let mut cached = self.cached(id);
        for secret in secrets {
            cached.add(secret);
        }
        SessionKeys::new(domains, cached).1
    }

    fn lacks_secrets(&self) -> bool {
        self.secrets.len() < self.digests.len()
    }
}

impl Keyring {
    pub fn new(keys: Vec<Arc<Key>>, cache: Option<Cache>) -> Keyring {
        Keyring { keys, cache, state: Mutex::default() }
    }

    /// Our keys that the chain lists, or once did.
    pub fn listed(&self, governance: &Governance) -> Vec<(KeyNumber, &Key)> {
        self.keys.iter().filter_map(|key| Some((governance.find(key.public())?.number, &**key))).collect()
    }

    pub fn unwrap(
        &self,
        domains: &Domains,
        governance: &Governance,
        sessions: &[Session],
    ) -> Vec<(SessionId, Arc<SessionKeys>)> {
        let keys = self.listed(governance);
        let unwrap = |session: &Session| {
            let policy = governance.policy_version(session.policy)?;
            let id = session.id(domains);
            let digests = session.digests.clone();
            let mut cached =
                Cached { id, key: session.key, policy: session.policy, digests, held: Vec::new(), bad_wrap: false };
            for (number, key) in &keys {
                let (held, failed) = session.unwrap(governance, policy, *number, key);
                for secret in held {
                    cached.add(secret);
                }
                cached.bad_wrap |= failed;
            }
            Some(SessionKeys::new(domains, cached))
        };
        if let [lone] = sessions {
            unwrap(lone).into_iter().collect()
        } else {
            sessions.par_iter().filter_map(unwrap).collect()
        }
    }
}

impl Reader {
    /// The sessions of these bundles, whose signatures were checked.
    pub(super) fn sessions_of(&self, view: &View, origins: &[&Origin]) -> Result<Vec<Option<Arc<SessionKeys>>>> {
        let needs_secrets = |origin: &Origin| origin.layout.compartments() > 0 && !self.keyring.keys.is_empty();
        let mut wanted: Vec<SessionId> =
            origins.iter().filter(|origin| needs_secrets(origin)).map(|origin| origin.session).collect();
        if wanted.is_empty() {
            return Ok(vec![None; origins.len()]);
        }
        wanted.sort_unstable();
        wanted.dedup();
        let state = self.with_sessions(view, &wanted)?;
        let session = |origin: &&Origin| {
            let known = state
                .sessions
                .get(&origin.session)
                .filter(|known| (known.key, known.policy) == (origin.key, origin.policy));
            check!(
                known.is_some() || !needs_secrets(origin),
                FalseAnswer,
                "the node gave events under a session that is not their writer's"
            );
            Ok(known.cloned())
        };
        origins.iter().map(session).collect()
    }

    /// The keyring, once it has these sessions.
    pub(super) fn with_sessions(&self, view: &View, wanted: &[SessionId]) -> Result<MutexGuard<'_, State>> {
        let missing = |state: &State| -> Vec<SessionId> {
            wanted.iter().copied().filter(|id| !state.sessions.contains_key(id)).collect()
        };
        if missing(&self.keyring.state.lock()).len() > MIN_SESSIONS_TO_CACHE {
            self.list_sessions(view)?;
        }
        let missing = missing(&self.keyring.state.lock());
        let fetched: Vec<Session> =
            missing.into_iter().map(|id| self.client.ledger().session(id)).collect::<Result<_>>()?;
        let unwrapped = self.keyring.unwrap(self.client.domains(), &view.governance, &fetched);
        self.keyring.state.lock().sessions.extend(unwrapped);

        self.with_grants(view, wanted)
    }

    /// Every session of the chain.
    pub(super) fn all_sessions(&self, view: &View) -> Result<MutexGuard<'_, State>> {
        self.list_sessions(view)?;
        let all: Vec<SessionId> = self.keyring.state.lock().sessions.keys().copied().collect();
        self.with_grants(view, &all)
    }

    // The lock is never held while unwrapping or querying: both use rayon, whose threads may then take it again.
    fn list_sessions(&self, view: &View) -> Result<()> {
        let keyring = &self.keyring;
        let domains = self.client.domains();
        let size = view.checkpoint.size().0;
        let listed = keyring.state.lock().listed;
        let mut from = listed.unwrap_or_else(|| self.load_cache(view));
        while from.0 < size {
            let more = self.client.ledger().sessions(from)?;
            let (indexes, mut sessions): (Vec<_>, Vec<Session>) =
                more.into_iter().filter(|(index, _)| (from.0..size).contains(&index.0)).unzip();
            from = indexes.into_iter().max().map_or(EventIndex(size), |last| last.plus(1));
            let mut listed = foldhash::HashSet::default();
            let mut is_new = |id| listed.insert(id) && !keyring.state.lock().sessions.contains_key(&id);
            sessions.retain(|session| is_new(session.id(domains)));
            let unwrapped = keyring.unwrap(domains, &view.governance, &sessions);
            let mut state = keyring.state.lock();
            state.uncached += unwrapped.len();
            state.sessions.extend(unwrapped);
        }
        let mut state = keyring.state.lock();
        state.listed = Some(from);
        if let Some(cache) = keyring.cache.as_ref().filter(|_| state.uncached >= MIN_SESSIONS_TO_CACHE) {
            cache.save(*view.checkpoint.head(), state.sessions.iter().map(|(id, known)| known.cached(*id)).collect());
            state.uncached = 0;
        }
        Ok(())
    }

    /// Takes the cache's sessions if they are of this very log, which after a restore they may not be. Gives the index
    /// up to which it has all.
    fn load_cache(&self, view: &View) -> EventIndex {
        let cached = self.keyring.cache.as_ref().and_then(Cache::load);
        let is_ours = |(head, _): &(_, _)| consistency(&**self.client.ledger(), head, view.checkpoint.head()).is_ok();
        let Some((head, sessions)) = cached.filter(is_ours) else { return EventIndex(0) };
        let domains = self.client.domains();
        let known: Vec<_> = sessions.into_par_iter().map(|cached| SessionKeys::new(domains, cached)).collect();
        self.keyring.state.lock().sessions.extend(known);
        EventIndex(head.size.0)
    }

    /// Adds to these sessions any true secrets that were granted to our keys.
    fn with_grants(&self, view: &View, wanted: &[SessionId]) -> Result<MutexGuard<'_, State>> {
        let mut state = self.keyring.state.lock();
        let lacking: Vec<SessionId> = wanted
            .iter()
            .copied()
            .filter(|id| state.sessions.get(id).is_some_and(|known| known.lacks_secrets()))
            .collect();
        let after = state.grants_through;
        let last = Some(view.header.index());
        if !lacking.is_empty() && after < last {
            let granted = MutexGuard::unlocked(&mut state, || self.granted(view, after))?;
            for (id, held) in granted {
                state.granted.entry(id).or_default().push(held);
            }
            state.grants_through = state.grants_through.max(last);
        }
        for id in lacking {
            let Some(granted) = state.granted.get(&id) else { continue };
            let known = state.sessions[&id].granted(self.client.domains(), id, granted.iter().cloned());
            state.sessions.insert(id, known);
        }
        Ok(state)
    }

    fn granted(&self, view: &View, after: Option<EventIndex>) -> Result<Vec<(SessionId, CompartmentSecret)>> {
        let mut granted = Vec::new();
        for (number, key) in self.keyring.listed(&view.governance) {
            let to_us = Filter { resource: Some(key.public().name.clone()), after, ..Filter::default() };
            for (_, statement) in self.statements(Statement::GRANT, to_us)? {
                if let Statement::Grant(grant) = statement
                    && grant.to == number
                {
                    granted.extend(grant.open(view.governance.chain(), key).unwrap_or_default());
                }
            }
        }
        Ok(granted)
    }
}
