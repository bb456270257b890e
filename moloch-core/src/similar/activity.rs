//! What events of one type, by one actor and on one resource, have in common.

use moloch_protocol::{content::Content, ids::EventIndex, time::Time, wire};

use super::Ngrams;

/// The events that have the same names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Activity {
    /// Those names.
    pub names: Names,
    /// How many events there are.
    pub count: u64,
    /// The earliest of their times.
    pub first: Time,
    /// The latest.
    pub last: Time,
    /// The least of their indexes.
    pub first_index: EventIndex,
    /// The greatest.
    pub last_index: EventIndex,
}

/// A type, an actor and a resource.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Names {
    /// The type.
    pub kind: String,
    /// The actor, if the events have one.
    pub actor: Option<String>,
    /// The resource, if they have one.
    pub resource: Option<String>,
}

wire!(struct Activity { names, count, first, last, first_index, last_index });
wire!(struct Names { kind, actor, resource });

impl Activity {
    pub(super) fn merge(&mut self, more: &Activity) {
        self.count += more.count;
        self.first = self.first.min(more.first);
        self.last = self.last.max(more.last);
        self.first_index = self.first_index.min(more.first_index);
        self.last_index = self.last_index.max(more.last_index);
    }
}

impl Names {
    /// Those of an event, as far as they are known.
    pub fn of(event: &Content) -> Names {
        Names {
            kind: event.kind.clone().unwrap_or_default(),
            actor: event.actor.clone(),
            resource: event.resource.clone(),
        }
    }

    /// Their trigrams.
    pub fn ngrams(&self) -> Ngrams {
        Ngrams::of(
            [Some(&self.kind), self.actor.as_ref(), self.resource.as_ref()].into_iter().flatten().map(String::as_str),
        )
    }

    /// The text of an [`Expression`](crate::Expression) that is true of just the events with these names.
    pub fn expression(&self) -> String {
        let test = |(column, name): (&str, Option<&String>)| match name {
            Some(name) => format!("{column} = '{}'", name.replace('\'', "''")),
            None => format!("{column} IS NULL"),
        };
        [("type", Some(&self.kind)), ("actor", self.actor.as_ref()), ("resource", self.resource.as_ref())]
            .map(test)
            .join(" AND ")
    }

    pub(super) fn bytes(&self) -> usize {
        self.kind.len() + self.actor.as_ref().map_or(0, String::len) + self.resource.as_ref().map_or(0, String::len)
    }
}
