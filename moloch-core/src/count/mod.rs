//! Counts and sums of events, by any columns and by periods of time.
//!
//! Archived events are counted from the columns of their packs, and so on the word of the packs' vouchers.
//!
//! ```no_run
//! # use moloch_core::{*, count::*};
//! # fn example(reader: &Reader) -> Result<()> {
//! let denied = Filter { outcome: Some(Outcome::Denied), ..Filter::default() };
//! let by_actor = Grouping { keys: vec![GroupKey::Column(Column::Actor)], sums: Vec::new() };
//! for group in reader.count(&denied, by_actor)?.most_frequent(10) {
//!     println!("{:?} {}", group.values, group.count);
//! }
//! # Ok(()) }
//! ```

mod groups;
mod period;

use std::fmt;

pub use groups::{Group, Groups};
pub use moloch_protocol::predicate::{Cell, Column, Number};
pub use period::Period;

/// What a count tells apart, and what it adds up.
#[derive(Clone, Debug, Default)]
pub struct Grouping {
    /// With none, all events are one group.
    pub keys: Vec<GroupKey>,
    /// A value that is no number, and spells none, adds nothing.
    pub sums: Vec<Column>,
}

/// One of the things that the events of a group have in common.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GroupKey {
    /// A value.
    Column(Column),
    /// The start of the period that holds the event's time.
    Period(Period),
}

/// Some of a group's events. The same values may come again, with more of them.
#[derive(Debug)]
pub struct Part<'a> {
    /// The value of each key, unless it is sealed to others.
    pub values: &'a [Option<Cell<'a>>],
    /// How many events.
    pub count: u64,
    /// Each of their sums.
    pub sums: &'a [Sum],
}

/// The sum of a column.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sum {
    /// Of the integers, exactly.
    pub integers: i128,
    /// Of the other numbers, if there were any.
    pub fractions: Option<f64>,
    /// How many numbers there were.
    pub numbers: u64,
    /// How many values it lacks, since they are sealed to others.
    pub sealed: u64,
    /// The least and the greatest of the integers, or of the times in nanoseconds.
    pub extremes: Option<(i64, i64)>,
}

impl Grouping {
    /// Every column that it reads.
    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.keys.iter().map(GroupKey::column).chain(&self.sums)
    }
}

impl GroupKey {
    /// The column that it reads.
    pub fn column(&self) -> &Column {
        match self {
            GroupKey::Column(column) => column,
            GroupKey::Period(_) => &Column::Time,
        }
    }

    /// Its value, from what an event stores for that column.
    pub(crate) fn value<'a>(&self, stored: Cell<'a>) -> Cell<'a> {
        match (self, &stored) {
            (GroupKey::Period(period), Cell::Time(time)) => Cell::Time(period.around(*time).start),
            _ => self.column().value(stored),
        }
    }
}

impl fmt::Display for GroupKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.column().fmt(f)
    }
}

impl Sum {
    /// Adds a column's value, from what an event stores for it if that is known.
    pub(crate) fn add(&mut self, column: &Column, stored: Option<Cell<'_>>) {
        self.sealed += u64::from(stored.is_none());
        let Some(value) = stored.map(|stored| column.value(stored)) else { return };
        match value {
            Cell::Integer(integer) => self.reach(integer, integer),
            Cell::Time(time) => self.reach(time.nanos(), time.nanos()),
            _ => {}
        }
        let Some(number) = value.number() else { return };
        self.numbers += 1;
        match number {
            Number::Integer(integer) => self.integers += i128::from(integer),
            Number::Float(float) => *self.fractions.get_or_insert(0.0) += float,
        }
    }

    fn merge(&mut self, other: &Sum) {
        self.integers += other.integers;
        self.fractions = self.fractions.into_iter().chain(other.fractions).reduce(|one, other| one + other);
        self.numbers += other.numbers;
        self.sealed += other.sealed;
        if let Some((least, greatest)) = other.extremes {
            self.reach(least, greatest);
        }
    }

    fn reach(&mut self, least: i64, greatest: i64) {
        let (own_least, own_greatest) = self.extremes.unwrap_or((least, greatest));
        self.extremes = Some((own_least.min(least), own_greatest.max(greatest)));
    }
}

/// The number, or `null` if there was none to add.
impl fmt::Display for Sum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fractions {
            _ if self.numbers == 0 => f.write_str("null"),
            None => self.integers.fmt(f),
            Some(fractions) => (self.integers as f64 + fractions).clamp(f64::MIN, f64::MAX).fmt(f),
        }
    }
}
