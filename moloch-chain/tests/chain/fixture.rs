//! A chain in a temporary directory, and the steps that most tests take on it.

use std::{
    fmt::Debug,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use moloch_chain::{
    Chain, Options, Setup,
    audit::{Report, audit_files, audit_ledger},
};
use moloch_core::*;
use moloch_storage::Limits;
use tempfile::TempDir;

/// Segments that close after a few bundles.
pub const TINY: Limits = Limits { entries: 20, bundles: 3 };

pub struct Fixture {
    pub chain: Chain,
    pub client: Client,
    pub home: Home,
    limits: Limits,
    _directory: TempDir,
}

impl Fixture {
    pub fn new() -> Fixture {
        Fixture::with(&Setup::default(), Limits::default())
    }

    pub fn tiny() -> Fixture {
        Fixture::with(&Setup::default(), TINY)
    }

    pub fn with(setup: &Setup, limits: Limits) -> Fixture {
        let directory = TempDir::new().unwrap();
        Chain::init(directory.path(), setup).unwrap();
        Fixture::open(directory, limits).unwrap()
    }

    pub fn open(directory: TempDir, limits: Limits) -> Result<Fixture> {
        let home = Home::new(directory.path());
        let chain = Chain::open_with(&home, options(&home, limits))?;
        let client = chain.client()?.with_patience(Duration::ZERO);
        Ok(Fixture { chain, client, home, limits, _directory: directory })
    }

    /// The same home, as another process would open it.
    pub fn second_chain(&self) -> Chain {
        Chain::open_with(&self.home, options(&self.home, self.limits)).unwrap()
    }

    pub fn reopen(self) -> Fixture {
        drop((self.chain, self.client));
        Fixture::open(self._directory, self.limits).unwrap()
    }

    /// A copy of the whole home, which can go its own way.
    pub fn fork(&self) -> Fixture {
        Fixture::open(self.copy(), self.limits).unwrap()
    }

    pub fn copy(&self) -> TempDir {
        let copy = TempDir::new().unwrap();
        copy_tree(self.home.path(), copy.path());
        copy
    }

    pub fn trust(&self) -> &Arc<Trust> {
        self.chain.trust()
    }

    /// The key that the chain started with.
    pub fn key(&self, role: Role) -> Arc<Key> {
        self.home.keys(role).unwrap().remove(0)
    }

    pub fn govern(&self, change: Change) -> Result<Receipt> {
        self.client.govern(change, &[self.key(Role::Admin)])
    }

    pub fn add_key(&self, name: &str, role: Role) -> Arc<Key> {
        let key = Arc::new(Key::generate(name, role, self.trust().level()).unwrap());
        self.govern(Change::AddKey(key.public().clone())).unwrap();
        key
    }

    pub fn writer(&self) -> Writer {
        Writer::new(&self.client, self.key(Role::Writer)).unwrap()
    }

    pub fn writer_under(&self, policy: &str) -> Writer {
        Writer::with_policy(&self.client, self.key(Role::Writer), Some(policy)).unwrap()
    }

    pub fn reader(&self) -> Reader {
        self.reader_with(&self.key(Role::Reader))
    }

    pub fn reader_with(&self, key: &Arc<Key>) -> Reader {
        Reader::new(&self.client, vec![key.clone()])
    }

    pub fn keyless_reader(&self) -> Reader {
        Reader::new(&self.client, Vec::new())
    }

    pub fn checkpoint(&self) -> Checkpoint {
        self.client.sync().unwrap().checkpoint.clone()
    }

    pub fn audit(&self) -> Report {
        audit_files(&self.home, self.trust(), None, |_, _| ()).unwrap()
    }

    /// Audits the files, and the blocks as they are served.
    #[track_caller]
    pub fn assert_sound(&self) -> Report {
        let (files, served) = (self.audit(), audit_ledger(&self.client, None, |_, _| ()).unwrap());
        assert_eq!((&files.faults, &served.faults), (&Vec::new(), &Vec::new()));
        assert_eq!((files.size, files.events, files.erased), (served.size, served.events, served.erased));
        files
    }
}

pub fn options(home: &Home, limits: Limits) -> Options {
    Options { validator: home.keys(Role::Validator).unwrap().pop(), limits, ..Options::default() }
}

/// An event with every field set, whose values tell its number.
pub fn event(number: usize) -> Event<'static> {
    Event::new(["refund.issue", "deploy.start"][number % 2])
        .time(Time::from_nanos(1_700_000_000_000_000_000 + number as i64))
        .actor(format!("actor-{}-name", number % 3))
        .resource(format!("resource-{number}-name"))
        .outcome(Outcome::ALL[number % 5])
        .attribute("note", format!("note-{number}-text"))
        .attribute("amount", number as i64)
        .metadata(format!("metadata-{number}-bytes").into_bytes())
}

pub fn events(numbers: impl IntoIterator<Item = usize>) -> Vec<Event<'static>> {
    numbers.into_iter().map(event).collect()
}

pub fn batch(events: &[Event<'_>]) -> Batch {
    let mut batch = Batch::default();
    events.iter().for_each(|event| batch.push(event).unwrap());
    batch
}

/// Writes events as one bundle, and gives their indexes.
pub fn write(writer: &Writer, events: &[Event<'_>]) -> Vec<EventIndex> {
    let [first, last] = writer.append_all_once(&moloch_crypto::random::<16>(), b"", events).unwrap();
    (first.index().0..=last.index().0).map(EventIndex).collect()
}

/// What a reader who opens everything sees of an event.
pub fn content(event: &Event<'_>) -> Content {
    let mut attributes: Vec<_> =
        event.attributes.iter().map(|(name, value)| (name.to_string(), Some(value.clone().into_owned()))).collect();
    attributes.sort_by(|one, other| one.0.cmp(&other.0));
    Content {
        time: event.time,
        kind: Some(event.kind.to_string()),
        actor: event.actor.as_deref().map(str::to_owned),
        resource: event.resource.as_deref().map(str::to_owned),
        outcome: Some(event.outcome),
        attributes: Some(attributes),
        metadata: Some(event.metadata.to_vec()),
        hidden: Fields::default(),
    }
}

pub fn try_find(reader: &Reader, filter: &Filter) -> Result<Vec<Record>> {
    reader.query(filter)?.collect()
}

#[track_caller]
pub fn find(reader: &Reader, filter: &Filter) -> Vec<Record> {
    try_find(reader, filter).unwrap()
}

#[track_caller]
pub fn all(reader: &Reader) -> Vec<Record> {
    find(reader, &Filter::default())
}

pub fn indexes(records: &[Record]) -> Vec<EventIndex> {
    records.iter().map(|record| record.index).collect()
}

#[track_caller]
pub fn assert_contents(records: &[Record], events: &[Event<'_>]) {
    let found: Vec<Content> = records.iter().map(|record| record.content.clone()).collect();
    assert_eq!(found, events.iter().map(content).collect::<Vec<_>>());
}

#[track_caller]
pub fn record(reader: &Reader, index: EventIndex) -> Record {
    match reader.show(index).unwrap() {
        Shown::Event(record) => *record,
        erased => panic!("{erased:?}"),
    }
}

pub fn by_actor(actor: &str) -> Filter {
    Filter { actor: Some(actor.into()), ..Filter::default() }
}

/// Asserts a failure whose message has these words, and gives the error.
#[track_caller]
pub fn assert_fails<T>(outcome: Result<T>, words: &str) -> Error {
    let Err(error) = outcome else { panic!("it succeeded, and should have failed with {words:?}") };
    assert!(error.to_string().contains(words), "{error:?} does not say {words:?}");
    error
}

/// Asserts a failed check: the kind of error that means someone lied or something is damaged.
#[track_caller]
pub fn assert_caught<T>(outcome: Result<T>, what: impl Debug) {
    let error = outcome.err();
    assert!(matches!(error, Some(Error::Check(_))), "{what:?}: {error:?}");
}

pub fn contains(haystack: &[u8], needle: impl AsRef<[u8]>) -> bool {
    memchr::memmem::find(haystack, needle.as_ref()).is_some()
}

/// Every file below a directory, in order.
pub fn files_under(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.into_iter().flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

pub fn files_of_kind(directory: &Path, extension: &str) -> Vec<PathBuf> {
    files_under(directory).into_iter().filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}

pub fn bytes_under(directory: &Path) -> Vec<u8> {
    files_under(directory).iter().flat_map(|path| fs::read(path).unwrap()).collect()
}

pub fn copy_tree(from: &Path, to: &Path) {
    for path in files_under(from) {
        let target = to.join(path.strip_prefix(from).unwrap());
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::copy(path, target).unwrap();
    }
}

/// Every bundle as the ledger serves it, with the index of its first event.
pub fn stored_bundles(ledger: &dyn Ledger) -> Vec<(EventIndex, Bundle)> {
    let (mut bundles, mut next) = (Vec::new(), EventIndex(0));
    loop {
        let mut bytes = ledger.blocks(next).unwrap();
        if bytes.is_empty() {
            return bundles;
        }
        while !bytes.is_empty() {
            let block = Block::split_from(&mut bytes).unwrap();
            next = block.header.index().plus(1);
            let parsed =
                |(span, bytes): (std::ops::Range<u64>, _)| (EventIndex(span.start), Bundle::parse(bytes).unwrap());
            bundles.extend(block.bundles.into_iter().map(parsed));
        }
    }
}

/// The bundle that holds an event.
pub fn stored_bundle(ledger: &dyn Ledger, index: EventIndex) -> Bundle {
    stored_bundles(ledger).into_iter().rfind(|(first, _)| *first <= index).unwrap().1
}
