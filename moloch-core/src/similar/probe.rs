//! What is looked for, and how its candidates are ranked. A local search and a private one both rank here.

use std::cmp::Reverse;

use moloch_protocol::{
    content::Content,
    error::{DeniedReason, Error, Result},
    field::Field,
};

use super::{Activity, NAME_DIMENSIONS, Names, Ngrams, Vector, features::Features};

/// How many activities are taken by their vectors, for their names to be compared exactly.
pub const SHORTLIST: usize = 512;
/// Scores are rounded to this many steps, so that equal ones tie whatever the order of their sums.
const SCORE_STEPS: f64 = 10_000.0;

/// A text or an event whose relatives are wanted.
#[derive(Clone, Debug)]
pub struct Probe {
    ngrams: Ngrams,
    pub(super) vector: Vector,
    pub(super) has_record: bool,
}

/// An activity that resembles a probe.
#[derive(Clone, Debug, PartialEq)]
pub struct Match {
    /// Above 0, and at most 1: the cosine of the names, or for an event its mean with that of the records.
    pub score: f64,
    /// The activity.
    pub activity: Activity,
}

impl Probe {
    /// One that is compared with names.
    ///
    /// # Errors
    /// [`Error::Input`] if the text has no letter or digit.
    pub fn text(text: &str) -> Result<Probe> {
        let ngrams = Ngrams::of([text]);
        if ngrams.is_empty() {
            return Err(Error::input("the text has no letter or digit, and only those are compared"));
        }
        Ok(Probe { vector: vector_of(&ngrams, &Features::NONE), ngrams, has_record: false })
    }

    /// One that is compared with names and records. Its time plays no part.
    ///
    /// # Errors
    /// [`Error::Denied`] if another field is hidden.
    pub fn event(event: &Content) -> Result<Probe> {
        if let Some(field) = Field::ALL.into_iter().find(|field| *field != Field::Time && event.hidden.contains(*field))
        {
            return Err(Error::new(DeniedReason::Sealed, format!("the keys at hand do not open the event's {field}")));
        }
        let ngrams = Names::of(event).ngrams();
        Ok(Probe { vector: vector_of(&ngrams, &Features::of(event)), ngrams, has_record: true })
    }

    /// The best of some activities, each with the dot product of its vector and ours. Ties go to the older.
    pub(super) fn rank(&self, candidates: impl IntoIterator<Item = (Activity, i32)>, top: usize) -> Vec<Match> {
        let mut matches = Vec::new();
        for (activity, dot) in candidates {
            let score = (self.score(&activity.names, dot).min(1.0) * SCORE_STEPS).round() / SCORE_STEPS;
            if score > 0.0 {
                matches.push(Match { score, activity });
            }
        }
        matches.sort_by(|one, other| {
            other.score.total_cmp(&one.score).then(one.activity.first_index.cmp(&other.activity.first_index))
        });
        matches.truncate(top);
        matches
    }

    fn score(&self, names: &Names, dot: i32) -> f64 {
        let ngrams = names.ngrams();
        let of_names = self.ngrams.cosine(&ngrams);
        if !self.has_record {
            return of_names;
        }
        // Only the dot product tells of the activity's records: it is what the names leave of it.
        let of_records = dot - self.vector.dot(&vector_of(&ngrams, &Features::NONE));
        let own: i32 = self.vector.values()[NAME_DIMENSIONS..].iter().map(|value| i32::from(*value).pow(2)).sum();
        (of_names + (f64::from(of_records) / f64::from(own.max(1))).clamp(0.0, 1.0)) / 2.0
    }
}

pub(super) fn vector_of(ngrams: &Ngrams, features: &Features) -> Vector {
    Vector::of_parts(&[&ngrams.hashed(NAME_DIMENSIONS), &features.values()])
}

/// The places of the greatest dot products, from the greatest. Ties go by `age`, which rises with the first index.
pub(super) fn shortlist(dots: &[i32], most: usize, age: impl Fn(usize) -> u64) -> Vec<usize> {
    let order = |at: &usize| (Reverse(dots[*at]), age(*at));
    let mut places = Vec::from_iter(0..dots.len());
    if most < places.len() {
        places.select_nth_unstable_by_key(most, order);
        places.truncate(most);
    }
    places.sort_unstable_by_key(order);
    places
}
