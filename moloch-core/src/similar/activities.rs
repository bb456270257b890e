//! The activities among a filter's events. They live in memory only, and follow the chain.

use std::{
    fmt,
    hash::BuildHasher,
    time::{Duration, Instant},
};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use moloch_protocol::{
    error::{Error, Result},
    field::Field,
    filter::Filter,
    governance::{ErasureMark, Governance},
    ids::EventIndex,
    spans,
    time::Time,
};
use rayon::prelude::*;

use super::{
    Activity, Match, Names, Probe, SHORTLIST, Vector,
    features::Features,
    probe::{shortlist, vector_of},
};
use crate::{
    count::{Cell, Column, GroupKey, Grouping, Part},
    reader::{Reader, Record, take_batch},
};

const MAX_BYTES: usize = 2 << 30;
/// What an activity takes beside its names and features: itself, three allocations and its slot in the table.
const ACTIVITY_BYTES: usize = size_of::<Activity>() + 3 * 16 + 8;
const STEP_TIME: Duration = Duration::from_millis(200);

/// The activities among the events that match a filter.
pub struct Activities {
    filter: Filter,
    /// By their first indexes, if they were read with their records.
    list: Vec<Activity>,
    /// Those of each activity, or none if only names were read.
    features: Vec<Features>,
    hasher: RandomState,
    /// Each activity's place, by the hash of its names.
    places: HashTable<u32>,
    bytes: usize,
    /// Every match before this index has been read.
    end: u64,
    /// The size of the log and its erasures, when it last looked for what outdates it.
    seen: (u64, ErasureMark),
    /// How many events are left out, since the keys do not open their names or what the filter tests.
    pub(super) unnamed: u64,
    /// How many others lack features for that reason.
    pub(super) unopened: u64,
    /// How often it has started again.
    pub(super) restarts: u64,
}

impl Activities {
    /// None yet. [`catch_up`](Self::catch_up) reads them.
    pub fn new(filter: Filter) -> Activities {
        Activities {
            filter,
            list: Vec::new(),
            features: Vec::new(),
            hasher: RandomState::default(),
            places: HashTable::new(),
            bytes: 0,
            end: 0,
            seen: Default::default(),
            unnamed: 0,
            unopened: 0,
            restarts: 0,
        }
    }

    /// Reads as much as one probe needs. For a text that is only names, which packs give without opening their events.
    ///
    /// # Errors
    /// Those of [`catch_up`](Self::catch_up).
    pub fn read_for(probe: &Probe, reader: &Reader, filter: &Filter) -> Result<Activities> {
        let mut activities = Activities::new(filter.clone());
        if probe.has_record {
            while !activities.catch_up(reader)? {}
        } else {
            activities.count_names(reader)?;
        }
        Ok(activities)
    }

    /// Reads new events for a moment, and says whether it has reached the newest checkpoint.
    ///
    /// It starts again if some of its events may have been erased, or a grant may open some that it could not read.
    ///
    /// # Errors
    /// [`Error::Input`] once the activities take 2 GiB, and the [chain errors](crate#errors).
    pub fn catch_up(&mut self, reader: &Reader) -> Result<bool> {
        let query = reader.query(&self.filter)?;
        let size = query.view().checkpoint.size().0;
        self.forget_erased(&query.view().governance);
        if self.features.len() < self.list.len()
            || self.unnamed + self.unopened > 0 && reader.has_grant_from(EventIndex(self.seen.0))?
        {
            self.restart();
        }
        self.seen.0 = size;
        let mut query = query.within(std::slice::from_ref(&(self.end.min(size)..size))).partial();
        query.pause_at(Instant::now() + STEP_TIME);
        let mut failure = None;
        let mut records = query.by_ref().map_while(|record| record.map_err(|error| failure = Some(error)).ok()).fuse();
        loop {
            let batch = take_batch(&mut records);
            if batch.is_empty() {
                break;
            }
            self.add_records(batch)?;
        }
        self.unnamed += query.untested();
        failure.map_or(Ok(()), Err)?;
        self.end = query.unsearched().map_or(size, |rest| rest.start).max(self.end);
        Ok(query.is_done())
    }

    /// Forgets everything if an event of theirs may have been erased. What is gone cannot be subtracted.
    pub fn forget_erased(&mut self, governance: &Governance) {
        let erased = governance.maybe_erased_since(self.seen.1);
        let is_hit = |own: &Activity| spans::within(&erased, own.first_index.0..own.last_index.0 + 1).next().is_some();
        if !erased.is_empty() && (self.unnamed > 0 || self.list.iter().any(is_hit)) {
            self.restart();
        }
        self.seen.1 = governance.erasure_mark();
    }

    /// At most `top` activities, from the most similar. Those with nothing in common are left out.
    pub fn most_similar(&self, probe: &Probe, top: usize) -> Vec<Match> {
        let dots: Vec<i32> =
            (0..self.list.len()).into_par_iter().map(|at| self.vector(at).dot(&probe.vector)).collect();
        let places = shortlist(&dots, SHORTLIST.max(top.saturating_mul(2)), |at| self.list[at].first_index.0);
        probe.rank(places.into_iter().map(|at| (self.list[at].clone(), dots[at])), top)
    }

    /// All of them.
    pub fn list(&self) -> &[Activity] {
        &self.list
    }

    /// The index up to which it has read.
    pub fn end(&self) -> EventIndex {
        EventIndex(self.end)
    }

    /// In how many events the keys at hand do not open all that this probe is compared with.
    pub fn unread(&self, probe: &Probe) -> u64 {
        self.unnamed + if probe.has_record { self.unopened } else { 0 }
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.bytes + size_of_val(&self.features[..])
    }

    pub(super) fn vector(&self, at: usize) -> Vector {
        vector_of(&self.list[at].names.ngrams(), self.features.get(at).unwrap_or(&Features::NONE))
    }

    fn restart(&mut self) {
        *self = Activities { seen: self.seen, restarts: self.restarts + 1, ..Activities::new(self.filter.clone()) };
    }

    fn add_records(&mut self, records: Vec<Record>) -> Result<()> {
        let features: Vec<Features> = records.par_iter().map(|record| Features::of(record)).collect();
        for (Record { index, content, .. }, features) in records.into_iter().zip(features) {
            let has_names = !content.hidden.contains(Field::Actor) && !content.hidden.contains(Field::Resource);
            if let (true, Some(time), Some(kind)) = (has_names, content.time, content.kind) {
                let names = Names { kind, actor: content.actor, resource: content.resource };
                let at = self.add(Activity {
                    names,
                    count: 1,
                    first: time,
                    last: time,
                    first_index: index,
                    last_index: index,
                })?;
                self.features.resize(self.list.len(), Features::NONE);
                self.features[at].add(&features);
                self.unopened += u64::from(!content.hidden.is_empty());
            } else {
                self.unnamed += 1;
            }
            self.end = index.0 + 1;
        }
        Ok(())
    }

    fn count_names(&mut self, reader: &Reader) -> Result<()> {
        let keys = [Column::Type, Column::Actor, Column::Resource].map(GroupKey::Column).into();
        let grouping = [Grouping { keys, sums: vec![Column::Time, Column::Index] }];
        let mut tally = reader.tally(&self.filter)?;
        let mut take = |_, part: &Part<'_>| match activity_of(part) {
            Some(activity) => self.add(activity).map(drop),
            None => {
                self.unnamed += part.count;
                Ok(())
            }
        };
        while tally.step(&grouping, &mut take)? {}
        self.unnamed += tally.omissions().untested;
        Ok(())
    }

    /// Gives the activity's place.
    fn add(&mut self, more: Activity) -> Result<usize> {
        let hash = self.hasher.hash_one(&more.names);
        if let Some(&at) = self.places.find(hash, |at| self.list[*at as usize].names == more.names) {
            self.list[at as usize].merge(&more);
            return Ok(at as usize);
        }
        let at = self.list.len();
        if self.bytes() > MAX_BYTES {
            let limit = MAX_BYTES >> 30;
            return Err(Error::input(format!("the first {at} activities take {limit} GiB: search fewer events")));
        }
        self.bytes += ACTIVITY_BYTES + more.names.bytes();
        self.list.push(more);
        self.places.insert_unique(hash, at as u32, |at| self.hasher.hash_one(&self.list[*at as usize].names));
        Ok(at)
    }
}

/// What a part of a count by names says, unless some of that is sealed.
fn activity_of(part: &Part<'_>) -> Option<Activity> {
    let name = |at: usize| match part.values[at].as_ref()? {
        Cell::Text(text) => Some(Some(String::from_utf8_lossy(text).into_owned())),
        _ => Some(None),
    };
    let (first, last) = part.sums[0].extremes?;
    let (first_index, last_index) = part.sums[1].extremes?;
    Some(Activity {
        names: Names { kind: name(0)??, actor: name(1)?, resource: name(2)? },
        count: part.count,
        first: Time::from_nanos(first),
        last: Time::from_nanos(last),
        first_index: EventIndex(first_index as u64),
        last_index: EventIndex(last_index as u64),
    })
}

impl fmt::Debug for Activities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Activities")
            .field("activities", &self.list.len())
            .field("end", &self.end)
            .finish_non_exhaustive()
    }
}
