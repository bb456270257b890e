//! Makes proofs in two passes over one checkpoint: a survey, which refuses a false claim and says what the file would
//! disclose, and then the writing. Neither holds more than a page of events.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    path::Path,
    sync::Arc,
};

use moloch_crypto::{Hash, Opening};
use moloch_mmr::{Mmr, inclusion};

use super::{
    Attestation, Claim, Reveal,
    claim::{BATCH, Circuit},
    file::{Frame, Front, History, Item, Part, ProofWriter, Scope, SignedBundle, Thesis},
};
use crate::{
    Act, Checked, Entry, EntryKind, Error, EventId, EventIndex, Field, Filter, Query, Reader, Record, Result, Scalar,
    Shown, Source, Subject, View, check, filter::Test, limits::MAX_PAGE_EVENTS,
};

/// A part ends at this many entries, or this many bytes of metadata.
const PART_ENTRIES: usize = MAX_PAGE_EVENTS;
const PART_BYTES: usize = 8 << 20;
/// The most events that one complaint names.
const NAMED: usize = 20;

/// The events that a proof is about.
#[derive(Clone, Debug)]
pub enum Selection {
    /// The one at this index.
    Event(EventIndex),
    /// Those that match. The proof shows the fields that the filter tests, and does not say that there are no others.
    Matching(Filter),
    /// Those that match, and an account of every other entry within the filter's bounds.
    Complete(Filter),
}

/// A proof to be made.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The events.
    pub selection: Selection,
    /// What to show of each.
    pub reveal: Reveal,
    /// What to prove of each in zero knowledge.
    pub claim: Option<Claim>,
    /// Whether that takes 100 proven bits of soundness, for twice the size, in place of 100 conjectured ones.
    pub proven: bool,
}

/// What a proof will hold. Only this can write it.
pub struct Survey {
    /// How many events it is about.
    pub events: u64,
    /// What it shows of each.
    pub reveal: Reveal,
    /// For each subject and whether that is sealed: of how many events that do not match it shows the value.
    pub discloses: BTreeMap<(Subject, bool), u64>,
    /// How many erased events it accounts for.
    pub erased: u64,
    /// How many events may match, and cannot be opened with the keys at hand.
    pub unopened: u64,
    reader: Reader,
    view: Arc<View>,
    selection: Selection,
    scope: Scope,
}

/// What the prover makes of one entry.
enum Finding {
    Match(Box<Record>),
    Excluded(Box<Record>, Subject),
    /// An erased event that is proven to exist, or an entry of another kind.
    Entry(Entry),
    Erased(EventId),
    Unopened(EventId),
}

impl Plan {
    /// A proof that the events exist, and no more.
    pub fn new(selection: Selection) -> Plan {
        Plan { selection, reveal: Reveal::default(), claim: None, proven: false }
    }

    /// Reads the events, and fails unless the proof can be made.
    pub fn survey(self, reader: &Reader) -> Result<Survey> {
        let Plan { selection, mut reveal, claim, proven } = self;
        let view = reader.client().sync()?;
        let filter = match &selection {
            Selection::Event(index) => Filter {
                system: reader.client().entries(&view, index.span(1))?.0[0].kind == EntryKind::System,
                ..Filter::default()
            },
            Selection::Complete(Filter { grep: Some(_), .. }) => {
                return Err(Error::Input(
                    "a complete proof cannot search by text: that would show every other event whole".into(),
                ));
            }
            Selection::Matching(filter) | Selection::Complete(filter) => {
                Filter { grep: None, ..filter.clone() }.normal()
            }
        };
        let mut unseen: BTreeSet<String> =
            reveal.subjects.iter().map(|subject| subject.name.clone()).filter(|name| !name.is_empty()).collect();
        reveal.subjects.extend(filter.tests().iter().map(Test::subject));
        let claim = claim.map(Claim::normal).transpose()?;
        if let Some(subject) =
            claim.as_ref().map(Claim::subject).filter(|subject| reveal.shows(subject.field, &subject.name))
        {
            return Err(Error::Input(format!(
                "the proof would show the {subject}, which it is meant to hide: neither filter by it nor reveal it"
            )));
        }
        let other_form = matches!(&claim, Some(Claim::Range { subject, .. }) if subject.field == Field::Attributes)
            || matches!(&claim, Some(Claim::Member { subject, set }) if subject.field == Field::Attributes && Scalar::from(&set[0]).is_integer());
        let attestation = claim.map(|claim| Attestation { claim, proven, other_form });
        let scope = Scope { filter, complete: matches!(selection, Selection::Complete(_)), attestation, history: None };
        let mut survey = Survey {
            events: 0,
            reveal,
            discloses: BTreeMap::new(),
            erased: 0,
            unopened: 0,
            reader: reader.clone(),
            view,
            selection,
            scope,
        };
        survey.count(&mut unseen)?;
        match unseen.first().filter(|_| survey.events > 0) {
            Some(name) => Err(Error::Input(format!(
                "{name:?} is not a field ({}, writer), nor an attribute here",
                Field::ALL.map(Field::name).join(", ")
            ))),
            None => survey.with_history(),
        }
    }
}

impl Survey {
    fn count(&mut self, unseen: &mut BTreeSet<String>) -> Result<()> {
        let (mut events, mut erased, mut unopened, mut discloses) = (0, 0, 0, BTreeMap::new());
        let (mut broken, mut breaking, mut forms) = (0u64, Vec::new(), BTreeSet::new());
        let claim = self.scope.attestation.as_ref().map(|attestation| &attestation.claim);
        let untested = self.walk(false, |index, finding| {
            match finding {
                Finding::Match(record) => {
                    events += 1;
                    record.attributes.iter().flatten().for_each(|(name, _)| _ = unseen.remove(name));
                    if claim.is_some_and(|claim| !claim.holds(&record)) {
                        broken += 1;
                        breaking.extend((breaking.len() < NAMED).then(|| index.to_string()));
                    }
                    forms.extend(claim.map(|claim| other_form(&record, claim.subject())));
                }
                Finding::Excluded(record, subject) => {
                    let sealed = gives_away(&record, &subject);
                    *discloses.entry((subject, sealed)).or_default() += 1;
                }
                Finding::Entry(_) => events += u64::from(!self.scope.complete),
                Finding::Erased(_) => erased += 1,
                Finding::Unopened(_) => unopened += 1,
            }
            Ok(())
        })?;
        if let Some(claim) = claim.filter(|_| broken > 0) {
            let more =
                if broken > NAMED as u64 { format!(" and {} more", broken - NAMED as u64) } else { String::new() };
            let events = if broken == 1 { "event" } else { "events" };
            return Err(Error::Input(format!(
                "the claim that {claim} is false of {events} {}{more}",
                breaking.join(", ")
            )));
        }
        if events == 0 && !self.scope.complete {
            return Err(Error::Input(format!(
                "no event matches, so there is nothing to prove ({untested} could not be tested)"
            )));
        }
        if let Some(Attestation { claim: Claim::Knowledge { .. }, other_form, .. }) = &mut self.scope.attestation {
            if forms.len() > 1 {
                return Err(Error::Input("these events store that field in different forms: prove them apart".into()));
            }
            *other_form = forms.contains(&true);
        }
        (self.events, self.erased, self.unopened, self.discloses) = (events, erased, unopened + untested, discloses);
        Ok(())
    }

    fn with_history(mut self) -> Result<Survey> {
        if self.erased > 0 || self.reveal.writer && self.events > 0 {
            let (header, client) = (self.view.header, self.reader.client());
            let acts = self.view.governance.acts()[..header.acts as usize].iter().map(|act| Act::clone(act)).collect();
            self.scope.history =
                Some(History { acts, header, path: client.entries(&self.view, header.index().span(1))?.1 });
        }
        Ok(self)
    }

    /// Visits the entries of the proof in order, and gives the number of events that were passed over as untested.
    fn walk(&self, with_openings: bool, mut visit: impl FnMut(EventIndex, Finding) -> Result<()>) -> Result<u64> {
        let query = |filter: &Filter| {
            Query::new(&self.reader, self.view.clone(), filter)
                .map(|query| if with_openings { query.with_openings() } else { query })
        };
        let needed: Vec<&Subject> = self
            .reveal
            .subjects
            .iter()
            .chain(self.scope.attestation.as_ref().map(|attested| attested.claim.subject()))
            .collect();
        let opened = |record: Record| match record.unopened_of(needed.iter().copied()) {
            Some(subject) => {
                Err(Error::Denied(format!("the keys at hand do not open the {subject} of event {}", record.index)))
            }
            None => Ok(Finding::Match(record.into())),
        };
        match &self.selection {
            Selection::Event(index) => match self.reader.show_in(&self.view, *index)? {
                Shown::Event(record) => visit(*index, opened(*record)?)?,
                Shown::Erased { id, .. } if needed.is_empty() && !self.reveal.writer => {
                    visit(*index, Finding::Entry(Entry { kind: EntryKind::User, hash: id.0 }))?
                }
                Shown::Erased { .. } => {
                    return Err(Error::Input(format!("event {index} was erased, so only its existence can be proven")));
                }
            },
            Selection::Matching(filter) => {
                let mut matches = query(filter)?;
                matches.try_for_each(|record| record.and_then(|record| visit(record.index, opened(record)?)))?;
                return Ok(matches.untested());
            }
            Selection::Complete(filter) => {
                let (tests, stretch) = (filter.tests(), filter.stretch(self.view.checkpoint.size()));
                let mut records = query(&Filter {
                    after: filter.after,
                    before: filter.before,
                    system: filter.system,
                    ..Filter::default()
                })?
                .peekable();
                for start in stretch.clone().step_by(PART_ENTRIES) {
                    let entries = self
                        .reader
                        .client()
                        .entries(&self.view, start..stretch.end.min(start + PART_ENTRIES as u64))?
                        .0;
                    for (index, entry) in (start..).map(EventIndex).zip(entries) {
                        let record = records
                            .next_if(|next| next.as_ref().map_or(true, |record| record.index == index))
                            .transpose()?;
                        let finding = match record {
                            Some(record) => {
                                match (Test::all(&tests, &record), least_telling_failure(&tests, &record)) {
                                    (_, Some(subject)) => Finding::Excluded(record.into(), subject),
                                    (Some(_), _) => opened(record).unwrap_or(Finding::Unopened(EventId(entry.hash))),
                                    (None, _) => Finding::Unopened(record.id),
                                }
                            }
                            None if entry.kind != filter.entry_kind() => Finding::Entry(entry),
                            None if self.reader.erased_by(index)? < self.view.header.acts => {
                                Finding::Erased(EventId(entry.hash))
                            }
                            None => {
                                return Err(Error::Unavailable(format!(
                                    "event {index} was erased meanwhile: try again"
                                )));
                            }
                        };
                        visit(index, finding)?;
                    }
                }
            }
        }
        Ok(0)
    }

    /// Writes the proof, and tells `progress` how many of its events are done.
    pub fn write<W: Write>(mut self, out: W, mut progress: impl FnMut(u64)) -> Result<W> {
        let scope = Scope {
            filter: self.scope.filter.clone(),
            attestation: self.scope.attestation.clone(),
            history: self.scope.history.take(),
            ..self.scope
        };
        let front = Front { note: self.view.checkpoint.note().to_owned(), thesis: Thesis::Events(scope.into()) };
        let file = ProofWriter::start(out, &front).map_err(unwritten)?;
        let domains = self.reader.client().domains();
        let circuit = self
            .scope
            .attestation
            .as_ref()
            .map(|attestation| Circuit::new(domains, attestation, file.digest()))
            .transpose()?;
        let mut prover = Prover {
            survey: &self,
            file,
            circuit,
            part: Pending::default(),
            commitments: Vec::new(),
            openings: Vec::with_capacity(BATCH),
            done: 0,
        };
        self.walk(true, |index, finding| prover.add(index, finding).map(|()| progress(prover.done)))?;
        prover.end_part()?;
        prover.end_batch()?;
        prover.file.finish().map_err(unwritten)
    }
}

fn unwritten(cause: std::io::Error) -> Error {
    Error::io(Path::new("the proof"))(cause)
}

fn other_form(record: &Record, subject: &Subject) -> bool {
    match subject.field {
        Field::Metadata => !record.source.header.origin.layout.is_public(Field::Metadata),
        field => field == Field::Attributes && record.scalar(subject).is_some_and(|scalar| scalar.is_integer()),
    }
}

/// A subject that fails the filter, and if possible one that validators see anyway.
fn least_telling_failure(tests: &[Test], record: &Record) -> Option<Subject> {
    let failing = tests.iter().filter(|test| test.on(record) == Some(false)).map(Test::subject);
    failing.min_by_key(|subject| gives_away(record, subject))
}

/// Whether showing a subject shows something sealed. That an attribute is missing is public.
fn gives_away(record: &Record, subject: &Subject) -> bool {
    let missing = subject.field == Field::Attributes && record.scalar(subject) == Some(Scalar::Absent);
    !missing && !record.source.header.origin.layout.is_public(subject.field)
}

/// A part under construction.
#[derive(Default)]
struct Pending {
    indexes: Vec<u64>,
    items: Vec<Item>,
    leaves: Vec<Hash>,
    bytes: usize,
    /// The bundle and the index of each event that shows its writer.
    signed: Vec<(Arc<Source>, u64)>,
}

struct Prover<'a, W> {
    survey: &'a Survey,
    file: ProofWriter<W>,
    circuit: Option<Circuit>,
    part: Pending,
    commitments: Vec<Hash>,
    openings: Vec<Opening>,
    done: u64,
}

impl<W: Write> Prover<'_, W> {
    fn add(&mut self, index: EventIndex, finding: Finding) -> Result<()> {
        let Survey { reveal, scope, reader, .. } = self.survey;
        let (domains, kind) = (reader.client().domains(), scope.filter.entry_kind());
        let claimed = scope.attestation.as_ref().map(|attestation| attestation.claim.subject());
        let (item, leaf) = match finding {
            Finding::Match(record) if *reveal == Reveal::default() && claimed.is_none() => {
                self.done += 1;
                (Item::Entry(Entry { kind, hash: record.id.0 }), kind.leaf(&record.id.0))
            }
            Finding::Match(record) => {
                let shown = record.disclose_around(domains, reveal, claimed)?;
                if let Some(subject) = claimed {
                    self.commitments.extend(shown.commitment(subject));
                    self.openings.push(record.opening(domains, subject)?);
                }
                self.done += 1;
                self.part.bytes +=
                    record.metadata.as_ref().filter(|_| reveal.shows(Field::Metadata, "")).map_or(0, Vec::len);
                self.part.signed.extend(reveal.writer.then(|| (record.source.clone(), index.0)));
                (Item::Match(shown.into()), kind.leaf(&record.id.0))
            }
            Finding::Excluded(record, subject) => {
                let shown = record.disclose(domains, &Reveal { subjects: [subject].into(), writer: false })?;
                (Item::Excluded(shown.into()), kind.leaf(&record.id.0))
            }
            Finding::Entry(entry) => (Item::Entry(entry), entry.kind.leaf(&entry.hash)),
            Finding::Erased(id) => (Item::Erased(id), kind.leaf(&id.0)),
            Finding::Unopened(id) => (Item::Unopened(id), kind.leaf(&id.0)),
        };
        self.part.indexes.push(index.0);
        self.part.items.push(item);
        self.part.leaves.push(leaf);
        let batch_is_full = self.commitments.len() == BATCH;
        if batch_is_full || self.part.items.len() == PART_ENTRIES || self.part.bytes >= PART_BYTES {
            self.end_part()?;
        }
        if batch_is_full { self.end_batch() } else { Ok(()) }
    }

    fn end_part(&mut self) -> Result<()> {
        let Pending { indexes, items, leaves, signed, .. } = std::mem::take(&mut self.part);
        if items.is_empty() {
            return Ok(());
        }
        let (client, view, indexes) = (self.survey.reader.client(), &self.survey.view, inclusion::ranges(indexes));
        let path = client.ledger().inclusion(&indexes, view.checkpoint.size())?;
        view.checkpoint.head().includes(&indexes, &leaves, &path).checking("the node gave a false path")?;
        let bundle = |events: &[(Arc<Source>, u64)]| {
            let Source { first, header, signature, .. } = &*events[0].0;
            let mut tree = Mmr::new(&client.domains().tree);
            tree.extend(
                &client
                    .entries(view, first.span(header.count as usize))?
                    .0
                    .iter()
                    .map(|entry| entry.hash)
                    .collect::<Vec<_>>(),
            );
            check!(
                tree.root() == Some(header.root),
                "the bundle that starts at event {first} is not what the log holds"
            );
            let offsets = inclusion::ranges(events.iter().map(|(_, index)| index - first.0));
            let path = inclusion::prove(&client.domains().tree, &tree, tree.size(), &offsets)
                .expect("the whole tree is in memory");
            Ok(SignedBundle { first: *first, header: header.clone(), signature: signature.clone(), path })
        };
        let bundles = signed.chunk_by(|one, next| one.0.first == next.0.first).map(bundle).collect::<Result<_>>()?;
        self.file.frame(&Frame::Entries(Part { indexes, items, path, bundles })).map_err(unwritten)
    }

    fn end_batch(&mut self) -> Result<()> {
        let Some(circuit) = self.circuit.as_ref().filter(|_| !self.commitments.is_empty()) else { return Ok(()) };
        let proof = circuit.prove(&self.commitments, &self.openings)?;
        self.commitments.clear();
        self.openings.clear();
        self.file.frame(&Frame::Hidden(proof)).map_err(unwritten)
    }
}
