//! What the rules know of earlier blocks.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use moloch_crypto::Hash;
use moloch_protocol::{
    block::BlockHeader,
    error::{Error, Result},
    ids::{KeyNumber, PolicyNumber, SessionId, StreamId},
    spans,
    time::Time,
};
use moloch_storage::Spill;

/// Past this many streams or sessions, a history moves them to temporary files.
const HELD_ENTRIES: usize = 200_000;

/// What the rules need to know of earlier blocks.
pub trait History {
    /// A stream's next position, and the hash of its last header.
    fn stream_end(&self, writer: KeyNumber, stream: StreamId) -> Result<Option<(u64, Hash)>>;

    /// The key and the policy that a session was opened for.
    fn session(&self, id: SessionId) -> Result<Option<(KeyNumber, PolicyNumber)>>;

    /// Whether a grant has given a session's secrets to another key.
    fn is_granted(&self, id: SessionId) -> Result<bool>;

    /// Whether block times, up to a later `last` one, passed over this time in one leap.
    fn leapt_over(&self, time: Time, last: &BlockHeader) -> Result<bool>;

    /// The time of the block that an entry is in.
    fn block_time(&self, index: u64) -> Result<Time>;

    /// The index of an admin act.
    fn act_index(&self, number: u64) -> Result<u64>;

    /// The users' events within a span, in order.
    fn written(&self, span: Range<u64>) -> Result<Vec<Written>>;
}

/// Consecutive events of one writer, under one policy.
#[derive(Clone, Debug)]
pub struct Written {
    /// Their indexes.
    pub indexes: Range<u64>,
    /// The policy's version.
    pub policy: PolicyNumber,
    /// The holder of the key that signed.
    pub writer: KeyNumber,
}

/// A history in memory, or the part of one that a block adds.
#[derive(Default)]
pub struct Changes {
    pub(super) streams: HashMap<(KeyNumber, StreamId), (u64, Hash)>,
    pub(super) sessions: HashMap<SessionId, (KeyNumber, PolicyNumber)>,
    pub(super) granted: HashSet<SessionId>,
    pub(super) leaps: Vec<Range<Time>>,
    /// The index of each block's header, and its time.
    pub(super) blocks: Vec<(u64, Time)>,
    /// The index of each act.
    pub(super) acts: Vec<u64>,
    /// To save memory, these run across block headers.
    pub(super) written: Vec<Written>,
    older_streams: Spill<(KeyNumber, StreamId), (u64, Hash)>,
    older_sessions: Spill<SessionId, (KeyNumber, PolicyNumber)>,
}

impl Changes {
    /// Adds those of a later block.
    pub fn extend(&mut self, later: Changes) {
        let steps = |streams: usize, sessions: usize| streams.max(sessions) / HELD_ENTRIES;
        let before = steps(self.streams.len(), self.sessions.len());
        self.streams.extend(later.streams);
        self.sessions.extend(later.sessions);
        if steps(self.streams.len(), self.sessions.len()) > before {
            // With no room for the files, they stay in memory.
            drop(self.older_streams.take(&mut self.streams));
            drop(self.older_sessions.take(&mut self.sessions));
        }
        self.granted.extend(later.granted);
        self.leaps.extend(later.leaps);
        let last_header = self.blocks.last().map(|(index, _)| *index);
        for next in later.written {
            let continues = |last: &Written| {
                let end = last.indexes.end + u64::from(Some(last.indexes.end) == last_header);
                (end, last.policy, last.writer) == (next.indexes.start, next.policy, next.writer)
            };
            match self.written.last_mut().filter(|last| continues(last)) {
                Some(last) => last.indexes.end = next.indexes.end,
                None => self.written.push(next),
            }
        }
        self.blocks.extend(later.blocks);
        self.acts.extend(later.acts);
    }
}

impl History for Changes {
    fn stream_end(&self, writer: KeyNumber, stream: StreamId) -> Result<Option<(u64, Hash)>> {
        Ok(self.streams.get(&(writer, stream)).copied().or_else(|| self.older_streams.get(&(writer, stream))))
    }

    fn session(&self, id: SessionId) -> Result<Option<(KeyNumber, PolicyNumber)>> {
        Ok(self.sessions.get(&id).copied().or_else(|| self.older_sessions.get(&id)))
    }

    fn is_granted(&self, id: SessionId) -> Result<bool> {
        Ok(self.granted.contains(&id))
    }

    fn leapt_over(&self, time: Time, _: &BlockHeader) -> Result<bool> {
        Ok(self.leaps.iter().any(|leap| leap.contains(&time)))
    }

    fn block_time(&self, index: u64) -> Result<Time> {
        let block = self.blocks.get(self.blocks.partition_point(|(header, _)| *header < index));
        block.map(|(_, time)| *time).ok_or_else(incomplete)
    }

    fn act_index(&self, number: u64) -> Result<u64> {
        self.acts.get(number as usize).copied().ok_or_else(incomplete)
    }

    fn written(&self, span: Range<u64>) -> Result<Vec<Written>> {
        let runs = &self.written[self.written.partition_point(|run| run.indexes.end <= span.start)..];
        let mut found = Vec::new();
        for run in runs.iter().take_while(|run| run.indexes.start < span.end) {
            let own = run.indexes.start.max(span.start)..run.indexes.end.min(span.end);
            let later = &self.blocks[self.blocks.partition_point(|(header, _)| *header < own.start)..];
            let headers = later.iter().map(|(header, _)| *header..header + 1).take_while(|one| one.start < own.end);
            let events = spans::subtract(std::slice::from_ref(&own), &headers.collect::<Vec<_>>());
            found.extend(events.into_iter().map(|indexes| Written { indexes, ..run.clone() }));
        }
        Ok(found)
    }
}

fn incomplete() -> Error {
    Error::input("the history in memory does not start at the genesis")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_and_sessions_that_have_left_the_memory_are_still_known() {
        let block = |numbers: Range<u64>, position: u64| {
            let mut changes = Changes::default();
            for id in numbers.map(|number| u128::from(number).to_be_bytes()) {
                changes.streams.insert((KeyNumber(1), StreamId(id)), (position, [7; 32]));
            }
            changes.sessions.insert(SessionId([position as u8; 16]), (KeyNumber(1), PolicyNumber(2)));
            changes
        };
        let mut history = Changes::default();
        history.extend(block(0..HELD_ENTRIES as u64, 1));
        history.extend(block(5..6, 2));
        assert_eq!((history.streams.len(), history.sessions.len()), (1, 1));
        let position = |number: u128| history.stream_end(KeyNumber(1), StreamId(number.to_be_bytes())).unwrap();
        assert_eq!([4, 5, u128::MAX].map(position), [Some((1, [7; 32])), Some((2, [7; 32])), None]);
        assert_eq!([1, 2, 3].map(|id| history.session(SessionId([id; 16])).unwrap().is_some()), [true, true, false]);
    }
}
