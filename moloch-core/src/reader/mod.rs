//! Searches and opens events.
//!
//! Every [`Record`] was checked against its id, its writer's signature and a final checkpoint. A node can leave
//! events out of an answer, and can add or change none.

mod access;
mod account;
mod archive;
mod batches;
mod cache;
mod custody;
mod excerpts;
mod grant;
mod keyring;
mod page;
mod query;
mod released;
mod replay;
mod salvage;
mod search;
mod sort;
mod standing;
mod tally;

use std::{fmt, ops::Deref, path::Path, sync::Arc};

use moloch_protocol::{
    archive::Vouches,
    block::{BlockHeader, EntryKind},
    bundle::BundleHeader,
    codec::Wire,
    content::Content,
    error::{CheckReason, Error, InputReason, Result},
    filter::Filter,
    ids::{EventId, EventIndex},
    keys::Key,
    predicate::{Cell, Column, Row},
    sealing::Openings,
    statement::Statement,
    time::Time,
};
use parking_lot::Mutex;

use crate::{
    archive::{ChunkCache, ObjectStore},
    client::{Client, View},
};
use keyring::Keyring;

pub use access::Audience;
pub use access::Grants;
pub(crate) use account::Accounted;
pub use archive::{Archived, Archiver, Unpacker};
pub use batches::take_batch;
pub use custody::Release;
pub use grant::Granted;
pub use query::{Omissions, Query};
pub use released::Released;
pub use salvage::Salvager;
pub use sort::ByTime;
pub use standing::Approvable;
pub use standing::Lacking;
pub use standing::ReleaseStatus;
pub use tally::Tally;

/// Reads a chain with some readers' or custodians' keys, or with none. Clones share what they have unwrapped.
///
/// Fields that the keys do not open are listed in [`Content::hidden`].
///
/// ```no_run
/// # use moloch_core::*;
/// # fn example(client: &Client, home: &Home) -> Result<()> {
/// let reader = Reader::new(client, home.keys(Role::Reader)?);
/// for record in reader.query(&Filter { kind: Some("login".into()), ..Filter::default() })? {
///     let record = record?;
///     println!("{} {:?}", record.index, record.actor);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Reader {
    client: Client,
    keyring: Arc<Keyring>,
    own_releases: Arc<Mutex<released::OwnReleases>>,
    /// Where it reads packs, unless it asks the ledger for them.
    store: Option<Arc<dyn ObjectStore>>,
    chunks: ChunkCache,
}

/// A checked event, opened as far as the keys at hand allow. It dereferences to its [`Content`].
#[derive(Clone, Debug)]
pub struct Record {
    /// Its place in the log.
    pub index: EventIndex,
    /// Its id.
    pub id: EventId,
    /// Its fields.
    pub content: Content,
    /// Its writer sealed something other than what it committed to, so some fields stay hidden.
    pub malformed: bool,
    /// Its bundle and block.
    pub source: Arc<Source>,
    pub(crate) openings: Option<Box<Openings>>,
}

/// What the events of one bundle have in common.
#[derive(Clone, Debug)]
pub struct Source {
    /// The name of the key that signed.
    pub writer: String,
    /// The name of the policy, unless these are system events.
    pub policy: Option<String>,
    /// The header of the block.
    pub block: BlockHeader,
    /// The index of the bundle's first event.
    pub first: EventIndex,
    /// The header that was signed.
    pub header: BundleHeader,
    /// The signature.
    pub signature: Vec<u8>,
}

/// What is at an index.
#[derive(Clone, Debug)]
pub enum Shown {
    /// An event.
    Event(Box<Record>),
    /// What is left of an erased event.
    Erased {
        /// Its id.
        id: EventId,
        /// The number of the admin act that ordered it.
        order: u64,
    },
    /// What is left of an event that has expired under the retention rule.
    Expired {
        /// Its id.
        id: EventId,
    },
}

/// Why a user's event has no body.
enum Absence {
    /// By the act of this number.
    Ordered(u64),
    Expired,
}

impl Deref for Record {
    type Target = Content;

    fn deref(&self) -> &Content {
        &self.content
    }
}

impl Row for Record {
    fn content(&self) -> &Content {
        &self.content
    }

    fn context(&self, column: &Column) -> Option<Cell<'_>> {
        Some(match column {
            Column::Index => Cell::Integer(self.index.0 as i64),
            Column::Id => Cell::Text(self.id.to_string().into_bytes().into()),
            Column::Committed => Cell::Time(self.committed()),
            Column::Writer => self.source.writer.as_str().into(),
            Column::Policy => self.source.policy.as_deref().map_or(Cell::Null, Cell::from),
            _ => return None,
        })
    }
}

impl Record {
    /// When its block was committed.
    pub fn committed(&self) -> Time {
        self.source.block.time
    }

    /// Whether it is archived in a pack that the keys at hand do not open. That hides its public fields too.
    pub fn is_in_closed_pack(&self) -> bool {
        self.content.attributes.is_none()
    }

    /// What it says, if it is a system event.
    pub fn statement(&self) -> Option<Statement> {
        let system = self.source.header.origin.kind == EntryKind::System;
        Statement::decode(self.metadata.as_ref().filter(|_| system)?).ok()
    }
}

impl Reader {
    /// A reader with these keys. One that has been replaced still opens what was sealed to it.
    pub fn new(client: &Client, keys: Vec<Arc<Key>>) -> Reader {
        Reader {
            client: client.clone(),
            keyring: Arc::new(Keyring::new(keys, None)),
            own_releases: Arc::default(),
            store: None,
            chunks: ChunkCache::default(),
        }
    }

    /// A reader that keeps the secrets it unwraps in `directory`, encrypted under its keys, for the next process.
    pub fn with_cache(client: &Client, keys: Vec<Arc<Key>>, directory: &Path) -> Reader {
        let cache = cache::Cache::new(directory, client.trust().chain(), &keys);
        Reader { keyring: Arc::new(Keyring::new(keys, cache)), ..Reader::new(client, Vec::new()) }
    }

    /// Makes it read packs from a store that has them, and ask the ledger only for their salts.
    pub fn with_store(self, store: Arc<dyn ObjectStore>) -> Reader {
        Reader { store: Some(store), ..self }
    }

    /// The chain that it reads.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The matching events, in log order, up to the newest checkpoint.
    ///
    /// # Errors
    /// The [chain errors](crate#errors). The [`Query`] gives further errors as it goes.
    pub fn query(&self, filter: &Filter) -> Result<Query> {
        Query::new(self, self.client.sync()?, filter)
    }

    /// The event at an index, of either kind, with what custodians have released of it to our keys.
    ///
    /// # Errors
    /// [`Error::Input`] if the log has no event at the index, and [`Error::Check`] if the node withholds the event.
    /// Also the [chain errors](crate#errors).
    pub fn show(&self, index: EventIndex) -> Result<Shown> {
        // Only a grant or a release can show more of an event that the last checkpoint covers, so most take one request.
        let known = self.client.view();
        match self.event_in(&known, index, false)? {
            Some(record) if record.hidden.is_empty() => Ok(Shown::Event(record.into())),
            _ => self.show_in(&self.client.sync()?, index),
        }
    }

    pub(crate) fn show_in(&self, view: &Arc<View>, index: EventIndex) -> Result<Shown> {
        if let Some(record) = self.event_in(view, index, false)? {
            return Ok(Shown::Event(record.into()));
        }
        let entry = self.client.entries(view, index.span(1))?.0[0];
        let system = match entry.kind {
            EntryKind::User => None,
            EntryKind::System => self.event_in(view, index, true)?,
            EntryKind::BlockHeader => {
                return Err(Error::new(
                    InputReason::NotFound,
                    format!("entry {index} is the header of a block, not an event"),
                ));
            }
        };
        match system {
            Some(record) => Ok(Shown::Event(record.into())),
            None => Ok(match self.absence(index)? {
                Absence::Ordered(order) => Shown::Erased { id: EventId(entry.hash), order },
                Absence::Expired => Shown::Expired { id: EventId(entry.hash) },
            }),
        }
    }

    /// The user's or the system's event at an index, if the view has one there with a body.
    fn event_in(&self, view: &Arc<View>, index: EventIndex, system: bool) -> Result<Option<Record>> {
        let query = Query::new(self, view.clone(), &Filter { system, ..Filter::default() })?;
        query.within(&[index.span(1)]).with_releases().with_openings(true).next().transpose()
    }

    /// Whether a user's event is ordered erased or has expired, as of the client's view.
    ///
    /// # Errors
    /// The [chain errors](crate#errors).
    pub fn is_erased(&self, index: EventIndex) -> Result<bool> {
        Ok(self.absence_in(&self.client.view(), index)?.is_some())
    }

    /// Why the chain gave no body for a user's event. It fails if nothing explains that.
    fn absence(&self, index: EventIndex) -> Result<Absence> {
        if let Some(absence) = self.absence_in(&self.client.view(), index)? {
            return Ok(absence);
        }
        self.absence_in(&*self.client.sync()?, index)?.ok_or_else(|| {
            Error::new(CheckReason::Withheld, format!("event {index} is withheld, and no order erases it"))
        })
    }

    fn absence_in(&self, view: &View, index: EventIndex) -> Result<Option<Absence>> {
        if let Some(order) = view.governance.erased_by(index) {
            return Ok(Some(Absence::Ordered(order)));
        }
        Ok((!self.client.expired(view, index.span(1))?.is_empty()).then_some(Absence::Expired))
    }

    /// Adds to `vouches` those on the chain after an index, as the ledger lists them.
    ///
    /// # Errors
    /// The [chain errors](crate#errors).
    pub fn read_vouches(&self, after: Option<EventIndex>, vouches: &mut Vouches) -> Result<()> {
        let statements = self.statements(Statement::VOUCH, Filter { after, ..Filter::default() })?;
        let governance = &self.client.view().governance;
        for (record, statement) in statements {
            if let Statement::Vouch(vouch) = statement {
                vouches.add(governance, (record.index, &record.source.block), record.source.header.origin.key, vouch);
            }
        }
        Ok(())
    }

    /// Whether a grant was recorded at or after an index. One may open events that the keys did not open before.
    ///
    /// # Errors
    /// The [chain errors](crate#errors).
    pub fn has_grant_from(&self, index: EventIndex) -> Result<bool> {
        let after = index.0.checked_sub(1).map(EventIndex);
        let grants = Filter { kind: Some(Statement::GRANT.into()), system: true, after, ..Filter::default() };
        Ok(self.query(&grants)?.limit(1).try_count()? > 0)
    }

    /// The system events of one type that pass a filter.
    fn statements(&self, kind: &str, filter: Filter) -> Result<Vec<(Record, Statement)>> {
        let filter = Filter { kind: Some(kind.to_owned()), system: true, ..filter };
        let records: Vec<Record> = Query::new(self, self.client.view(), &filter)?.collect::<Result<_>>()?;
        Ok(records.into_iter().filter_map(|record| record.statement().map(|statement| (record, statement))).collect())
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader")
            .field("client", &self.client)
            .field("keys", &Vec::from_iter(self.keyring.keys.iter().map(|key| &key.public().name)))
            .finish_non_exhaustive()
    }
}
