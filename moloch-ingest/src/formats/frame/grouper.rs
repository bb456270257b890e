//! Gathers the records of one event, which may be interleaved with those of others: auditd's lines, which share a stamp,
//! and the pieces into which a container runtime splits a long line.
//!
//! Events come out in the order of their first lines. When one of auditd's is complete is decided from the lines alone, after
//! the manner of `auparse`: by a closing record, by a kind that stands alone, or by the log having moved on.

use std::collections::VecDeque;

use moloch_protocol::limits::MAX_METADATA_BYTES;

use crate::formats::{
    chunk::Place,
    json::Object,
    source::{
        auditd::{self, Header},
        carriers, container,
    },
};

/// An event with no closing record is over once a line is this much younger and this far below its last line.
const QUIET_SECONDS: u64 = 2;
const QUIET_LINES: u64 = 16;
/// No event stays open for more lines than this, whatever the clock does.
const MAX_OPEN_LINES: u64 = 1000;

#[derive(Default)]
pub struct Grouper {
    groups: VecDeque<Group>,
    held_bytes: usize,
    lines_seen: u64,
    /// The log has shown an `EOE` record, as a dispatcher's does and a file's does not.
    marks_ends: bool,
}

pub struct Group {
    pub bytes: Vec<u8>,
    /// That of its first line.
    pub place: Place,
    pub complete: bool,
    /// False if its last line had no line feed.
    pub terminated: bool,
    key: Option<Key>,
    /// It has the record that usually comes last.
    seems_complete: bool,
    second: u64,
    has_syscall: bool,
    first_seen: u64,
    last_seen: u64,
}

/// What the records of one event share.
#[derive(PartialEq, Eq)]
enum Key {
    Audit { machine: String, node: String, stamp: String },
    Container { stream: String },
}

impl Grouper {
    pub fn add(&mut self, bytes: &[u8], place: Place) {
        self.lines_seen += 1;
        let now = self.lines_seen;
        let terminated = place.terminated;
        // The header is ASCII, and what follows it need not be text.
        let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let is_open = |stream: &str| {
            let key = Some(Key::Container { stream: stream.into() });
            self.groups.iter().any(|group| !group.complete && group.key == key)
        };
        let piece = container::Line::parse(text).filter(|line| line.is_partial || is_open(&line.stream));
        let line = if piece.is_none() && auditd::may_be_in(bytes) { auditd::line_in(text) } else { None };
        let header = line.as_deref().and_then(Header::parse);
        let key = match (&piece, &header) {
            (Some(piece), _) => Some(Key::Container { stream: piece.stream.clone() }),
            (None, Some(header)) => {
                let machine = Object::parse(text).ok().and_then(|envelope| carriers::machine(&envelope));
                let machine = machine.unwrap_or_default().into();
                Some(Key::Audit { machine, node: header.node.into(), stamp: header.stamp.into() })
            }
            (None, None) => None,
        };
        let same_event = |group: &Group| !group.complete && key.is_some() && group.key == key;
        // A last line that is torn before its stamp most likely continues the event that is being written.
        let is_torn = header.is_none()
            && !terminated
            && text.starts_with(['t', 'n'])
            && self.groups.back().is_some_and(|group| !group.complete);
        let at = match self.groups.iter().rposition(|group| is_torn || same_event(group)) {
            Some(at) => {
                self.held_bytes += 1;
                self.groups[at].place.is_joined = true;
                self.groups[at].bytes.push(b'\n');
                self.groups[at].bytes.extend_from_slice(bytes);
                at
            }
            // The first such mark comes after its event was taken for over, and holds nothing else.
            None if header.as_ref().is_some_and(|header| header.kind == "EOE") && is_bare_mark(text) => {
                self.marks_ends = true;
                return;
            }
            None => {
                self.groups.push_back(Group::new(bytes, place, key, header.as_ref(), now));
                self.groups.len() - 1
            }
        };
        self.held_bytes += bytes.len();
        let group = &mut self.groups[at];
        (group.last_seen, group.terminated) = (now, terminated);
        if let Some(piece) = piece {
            group.complete = !piece.is_partial;
        }
        let Some(header) = header else { return };
        self.marks_ends |= header.kind == "EOE";
        group.has_syscall |= header.kind == "SYSCALL";
        group.complete |= header.kind == "EOE";
        group.seems_complete |= header.kind == "PROCTITLE" && group.has_syscall && !self.marks_ends;
        for group in self.groups.iter_mut().filter(|group| matches!(group.key, Some(Key::Audit { .. }))) {
            group.complete |=
                header.second >= group.second.saturating_add(QUIET_SECONDS) && now >= group.last_seen + QUIET_LINES;
        }
    }

    /// Waits no longer for records that come after the one that is usually last.
    pub fn close_those_that_seem_complete(&mut self) -> bool {
        let mut has_closed = false;
        for group in self.groups.iter_mut().filter(|group| group.seems_complete && !group.complete) {
            group.complete = true;
            has_closed = true;
        }
        has_closed
    }

    /// `ausearch` draws a line between events.
    pub fn close_all(&mut self) {
        for group in self.groups.iter_mut() {
            group.complete = true;
        }
    }

    /// The oldest event, if it is complete or can be held no longer.
    pub fn pop_complete(&mut self) -> Option<Group> {
        let oldest = self.groups.front()?;
        let overdue = self.lines_seen >= oldest.first_seen + MAX_OPEN_LINES || self.held_bytes > MAX_METADATA_BYTES;
        let is_quiet = oldest.seems_complete && self.lines_seen >= oldest.last_seen + QUIET_LINES;
        if (oldest.complete || is_quiet || overdue) && oldest.terminated { self.pop() } else { None }
    }

    pub fn pop(&mut self) -> Option<Group> {
        self.groups.pop_front().inspect(|group| self.held_bytes -= group.bytes.len())
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }
}

impl Group {
    fn new(bytes: &[u8], place: Place, key: Option<Key>, header: Option<&Header>, now: u64) -> Group {
        Group {
            bytes: bytes.to_vec(),
            place,
            complete: header.is_none_or(Header::stands_alone),
            terminated: true,
            key,
            seems_complete: false,
            second: header.map_or(0, |header| header.second),
            has_syscall: false,
            first_seen: now,
            last_seen: now,
        }
    }
}

/// Whether a line is auditd's own, and ends at its stamp.
fn is_bare_mark(line: &str) -> bool {
    line.starts_with(['t', 'n']) && line.split_once(')').is_some_and(|(_, rest)| !rest.contains(char::is_alphanumeric))
}
