//! What the prover makes of each entry that a proof covers. Both of its passes walk them, a page at a time.

use super::{Selection, Survey};
use crate::{
    Entry, EntryKind, Error, EventId, EventIndex, Field, Filter, Query, Record, Result, Scalar, Shown, Subject,
    filter::Test, limits::MAX_PAGE_EVENTS,
};

/// What the prover makes of one entry.
pub(super) enum Finding {
    Match(Box<Record>),
    Excluded(Box<Record>, Subject),
    /// An erased event that is proven to exist, or an entry of another kind.
    Entry(Entry),
    Erased(EventId),
    Unopened(EventId),
}

impl Survey {
    /// Visits the entries of the proof in order, and gives the number of events that were passed over as untested.
    pub(super) fn walk(
        &self,
        with_openings: bool,
        mut visit: impl FnMut(EventIndex, Finding) -> Result<()>,
    ) -> Result<u64> {
        let query = |filter: &Filter| {
            Query::new(&self.reader, self.view.clone(), filter)
                .map(|query| if with_openings { query.with_openings() } else { query })
        };
        match &self.selection {
            Selection::Event(index) => visit(*index, self.lone(*index)?).map(|()| 0),
            Selection::Matching(filter) => {
                let mut matches = query(filter)?;
                matches.try_for_each(|record| record.and_then(|record| visit(record.index, self.opened(record)?)))?;
                Ok(matches.untested())
            }
            Selection::Complete(filter) => {
                let Filter { after, before, system, .. } = *filter;
                self.account(filter, query(&Filter { after, before, system, ..Filter::default() })?, visit).map(|()| 0)
            }
        }
    }

    fn lone(&self, index: EventIndex) -> Result<Finding> {
        match self.reader.show_in(&self.view, index)? {
            Shown::Event(record) => self.opened(*record),
            Shown::Erased { id, .. } if self.needed().next().is_none() && !self.reveal.writer => {
                Ok(Finding::Entry(Entry { kind: EntryKind::User, hash: id.0 }))
            }
            Shown::Erased { .. } => {
                Err(Error::Input(format!("event {index} was erased, so only its existence can be proven")))
            }
        }
    }

    /// Visits every entry within the filter's bounds, given all the events there.
    fn account(
        &self,
        filter: &Filter,
        events: Query,
        mut visit: impl FnMut(EventIndex, Finding) -> Result<()>,
    ) -> Result<()> {
        let (tests, stretch, mut events) =
            (filter.tests(), filter.stretch(self.view.checkpoint.size()), events.peekable());
        for start in stretch.clone().step_by(MAX_PAGE_EVENTS) {
            let (entries, _) =
                self.reader.client().entries(&self.view, start..stretch.end.min(start + MAX_PAGE_EVENTS as u64))?;
            for (index, entry) in (start..).map(EventIndex).zip(entries) {
                let record = events.next_if(|next| next.as_ref().map_or(true, |record| record.index == index));
                let finding = match record.transpose()? {
                    Some(record) => self.tested(&tests, record),
                    None if entry.kind != filter.entry_kind() => Finding::Entry(entry),
                    None if self.reader.erased_by(index)? < self.view.header.acts => {
                        Finding::Erased(EventId(entry.hash))
                    }
                    None => return Err(Error::Unavailable(format!("event {index} was erased meanwhile: try again"))),
                };
                visit(index, finding)?;
            }
        }
        Ok(())
    }

    fn tested(&self, tests: &[Test], record: Record) -> Finding {
        let unopened = Finding::Unopened(record.id);
        match (Test::all(tests, &record), least_telling_failure(tests, &record)) {
            (_, Some(subject)) => Finding::Excluded(record.into(), subject),
            (Some(_), _) => self.opened(record).unwrap_or(unopened),
            (None, _) => unopened,
        }
    }

    /// A matching event, if the keys at hand open all that the proof needs of it.
    fn opened(&self, record: Record) -> Result<Finding> {
        record.check_opened(self.needed()).map(|()| Finding::Match(record.into()))
    }

    fn needed(&self) -> impl Iterator<Item = &Subject> {
        self.reveal.subjects.iter().chain(self.scope.attestation.as_ref().map(|attested| attested.claim.subject()))
    }
}

/// A subject that fails the filter, and if possible one that validators see anyway.
fn least_telling_failure(tests: &[Test], record: &Record) -> Option<Subject> {
    let failing = tests.iter().filter(|test| test.on(record) == Some(false)).map(Test::subject);
    failing.min_by_key(|subject| gives_away(record, subject))
}

/// Whether showing a subject shows something sealed. That an attribute is missing is public.
pub(super) fn gives_away(record: &Record, subject: &Subject) -> bool {
    let missing = subject.field == Field::Attributes && record.scalar(subject) == Some(Scalar::Absent);
    !missing && !record.source.header.origin.layout.is_public(subject.field)
}
