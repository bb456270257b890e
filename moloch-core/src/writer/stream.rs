//! Named streams, which let a writer resume after a crash and write each thing exactly once.
//!
//! Ids and cursors are keyed by a secret of the writer's, since a plain hash would confirm guesses at sealed records.

use std::sync::Arc;

use moloch_crypto::Domain;

use super::{Pending, Writer, job::Tail};
use crate::{
    Batch, Error, Event, EventIndex, Receipt, Refusal, Result, Scalar, StreamBundle, StreamId, codec::Wire,
    limits::MAX_CURSOR_BYTES,
};

/// A stream of one writer's, ready to be continued.
pub struct Stream {
    writer: Writer,
    tail: Tail,
    landed: Vec<StreamBundle>,
}

/// A bundle that a stream held when it was opened.
#[derive(Clone, Copy, Debug)]
pub struct Landed<'a> {
    /// The index of its first event.
    pub first: EventIndex,
    /// The number of its events.
    pub count: usize,
    /// What the writer left for itself.
    pub cursor: &'a [u8],
}

impl Writer {
    /// A hash for one purpose that only this writer, under any of its keys, can compute.
    pub fn private_hash(&self, purpose: &str) -> Domain {
        let context = (self.client().trust().chain(), purpose.to_owned()).encode();
        self.0.sealing.key.stream_secret().domain("moloch v1 writer hash", &context)
    }

    /// Opens the stream of this name, which may be new. The chain does not learn the name.
    pub fn stream(&self, name: &[u8]) -> Result<Stream> {
        let id = StreamId(*self.private_hash("stream").hash(name).first_chunk().expect("a hash is longer than the id"));
        let client = self.client();
        let holder = client.view().governance.in_force(self.0.sealing.key.public())?.holder;
        let landed = client.stream(holder, id)?;
        let tail = landed.last().map_or_else(
            || Tail::start(id),
            |last| Tail::resume(id, last.header.end(), last.header.hash(client.domains())),
        );
        Ok(Stream { writer: self.clone(), tail, landed })
    }

    /// Records events once for an idempotency key, and gives the receipts of the first and the last.
    ///
    /// The same key with the same `content` gives the same events back, and finishes an attempt that was cut short.
    /// With other content it is a [conflict](Refusal::Conflict). `content` is what the events were made from.
    pub fn append_all_once(&self, key: &[u8], content: &[u8], events: &[Event<'_>]) -> Result<[Receipt; 2]> {
        if events.is_empty() {
            return Err(Error::Input("there are no events to record".into()));
        }
        events.iter().try_for_each(Event::check)?;
        // The key goes into the cursor too, or equal contents under two keys would show.
        let cursor: [u8; 32] = self
            .private_hash("idempotent content")
            .hasher()
            .update(&key.to_vec().encode())
            .update(content)
            .finalize()
            .into();
        let mut seen = None;
        loop {
            let mut stream = self.stream(&[b"idempotency key:", key].concat())?;
            let done: usize = stream.landed().map(|bundle| bundle.count).sum();
            // A conflict that left the stream as it was is not a race with the same request.
            if stream.landed().any(|bundle| bundle.cursor != cursor)
                || done > events.len()
                || seen.replace(done) == Some(done)
            {
                return Err(Refusal::Conflict.into());
            }
            match stream.finish(&events[done..], &cursor) {
                Err(Error::Refused(Refusal::Conflict)) => continue,
                outcome => return outcome,
            }
        }
    }

    /// Records an event once for an idempotency key. See [`append_all_once`](Self::append_all_once).
    pub fn append_once(&self, key: &[u8], event: &Event<'_>) -> Result<Receipt> {
        event.check()?;
        let mut attributes: Vec<_> =
            event.attributes.iter().map(|(name, value)| (name.to_string(), Scalar::from(value).to_value())).collect();
        attributes.sort_by(|one, other| one.0.cmp(&other.0));
        let texts =
            [Some(&*event.kind), event.actor.as_deref(), event.resource.as_deref()].map(|text| text.map(str::to_owned));
        let content =
            ((event.time, event.outcome as u8), (texts.to_vec(), (attributes, event.metadata.to_vec()))).encode();
        self.append_all_once(key, &content, std::slice::from_ref(event)).map(|[receipt, _]| receipt)
    }
}

impl Stream {
    /// The bundles that it held when it was opened.
    pub fn landed(&self) -> impl DoubleEndedIterator<Item = Landed<'_>> {
        self.landed.iter().map(|bundle| Landed {
            first: bundle.first,
            count: bundle.header.count as usize,
            cursor: &bundle.header.cursor,
        })
    }

    /// Appends a batch as one bundle, waiting only for room in the window. The receipt is that of its last event.
    ///
    /// Once one bundle fails, so do all after it. It is a [conflict](Refusal::Conflict) if another process has
    /// continued the stream meanwhile.
    ///
    /// # Panics
    /// If the batch is empty, or the cursor longer than [`MAX_CURSOR_BYTES`].
    pub fn send(&mut self, batch: Batch, cursor: &[u8]) -> Pending {
        assert!(cursor.len() <= MAX_CURSOR_BYTES, "a bundle has a short cursor");
        self.writer
            .send(batch, |window, batch, outcome| window.push_job(self.tail.extend(batch, cursor.to_vec(), outcome)))
    }

    /// Appends the `rest`, and gives the receipts of the stream's first event and its last.
    fn finish(&mut self, rest: &[Event<'_>], cursor: &[u8]) -> Result<[Receipt; 2]> {
        let (mut batch, mut sent) = (Batch::default(), Vec::new());
        for (at, event) in rest.iter().enumerate() {
            batch.push(event)?;
            if batch.is_full() || at + 1 == rest.len() {
                sent.push(self.send(std::mem::take(&mut batch), cursor).outcome);
            }
        }
        let sent = sent.iter().map(|outcome| outcome.wait().clone()).collect::<Result<Vec<_>>>()?;
        let earlier = |bundle| self.writer.client().receipt_of(bundle).map(Arc::new);
        let first = self.landed.first().map_or_else(|| Ok(sent[0].clone()), earlier)?;
        let last = sent.last().cloned().map_or_else(|| earlier(&self.landed[self.landed.len() - 1]), Ok)?;
        let offset = last.count() - 1;
        Ok([first.event(0), last.event(offset)])
    }
}
