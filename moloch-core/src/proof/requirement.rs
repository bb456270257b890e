//! What a verifier needs a proof to say, since a true proof of something else is worth nothing to it.

use super::{Claim, Proven};
use crate::{Checkpoint, Error, Field, Filter, Outcome, Result, Scalar, Subject, Time, check};

/// What must have been proven. The default accepts any true proof.
#[derive(Clone, Debug, Default)]
pub struct Requirement {
    /// The filter and bounds. Unless this is empty and `complete` is unset, the proof's must be the same.
    pub filter: Filter,
    /// No other event may match.
    pub complete: bool,
    /// A complete proof may have events that its prover could not open.
    pub partial: bool,
    /// This is attested of every event.
    pub claim: Option<Claim>,
    /// The proof answers this challenge, about any field.
    pub challenge: Option<String>,
    /// An attestation has 100 proven bits of soundness.
    pub proven: bool,
    /// Every event shows these values: of a field or attribute, or its `index`, `id` or `writer`.
    pub values: Vec<(String, String)>,
    /// The log extends this checkpoint.
    pub extends: Option<Checkpoint>,
}

impl Proven {
    /// Fails unless this is what was required.
    pub fn meets(&self, required: &Requirement) -> Result<()> {
        self.has_filter(required)?;
        check!(!required.complete || self.complete.is_some(), "the proof is not complete: other events may match");
        let (size, end) =
            (self.checkpoint.size(), required.filter.before.filter(|_| required.complete).unwrap_or_default());
        check!(end.0 <= size.0, "the proof's log ends at entry {size}, so events from there to {end} may match");
        let unopened = self.unopened.len();
        check!(
            !required.complete || required.partial || unopened == 0,
            "the prover did not open {unopened} events, which may match"
        );

        let claim = self.attestation.as_ref().map(|attestation| &attestation.claim);
        let instead = || claim.map_or("it attests nothing".to_owned(), |claim| format!("it attests that {claim}"));
        if let Some(wanted) = required.claim.clone().map(Claim::normal).transpose()? {
            check!(claim == Some(&wanted), "the proof does not attest that {wanted}: {}", instead());
        }
        if let Some(wanted) = &required.challenge {
            let answers = matches!(claim, Some(Claim::Knowledge { challenge, .. }) if challenge == wanted);
            check!(answers, "the proof does not answer the challenge {wanted:?}: {}", instead());
        }
        let is_proven = self.attestation.as_ref().is_some_and(|attestation| attestation.proven);
        check!(is_proven || !required.proven, "the proof is not an attestation with 100 proven bits");
        if let Some(kept) = &required.extends {
            let extends = self.extends.as_ref().is_some_and(|older| older.head() == kept.head());
            check!(extends, "the proof does not show that the log extends the checkpoint of size {}", kept.size());
        }
        required.values.iter().try_for_each(|(name, value)| self.shows(name, value))
    }

    fn has_filter(&self, required: &Requirement) -> Result<()> {
        let wanted = required.filter.clone().normal();
        // A proof of single events states no filter, so its events are put to the test themselves.
        let stands_in = || {
            let stretch = wanted.stretch(self.checkpoint.size());
            let matches = |event: &super::ProvenEvent| {
                stretch.contains(&event.index.0) && wanted.matches(&event.content) == Some(true)
            };
            self.filter == Filter { system: wanted.system, ..Filter::default() }
                && !self.events.is_empty()
                && self.events.iter().all(matches)
        };
        let holds = self.extends.is_none() && self.filter == wanted
            || !required.complete && (wanted == Filter::default() || stands_in());
        check!(holds, "the proof is about the events with {}, not those with {wanted}", self.filter);
        Ok(())
    }

    fn shows(&self, name: &str, expected: &str) -> Result<()> {
        check!(!self.events.is_empty(), "the proof shows no event, so not one whose {name} is {expected:?}");
        let subject = Subject::named(name);
        let unreadable = |why: &dyn std::fmt::Display| Error::Input(format!("{name}={expected}: {why}"));
        let number = match subject.field {
            Field::Time => Some(expected.parse::<Time>().map_err(|why| unreadable(&why))?.nanos()),
            Field::Outcome => Some(expected.parse::<Outcome>().map_err(|why| unreadable(&why))? as i64),
            _ => expected.parse().ok(),
        };
        for event in &self.events {
            let equal = match name.to_ascii_lowercase().as_str() {
                "index" => Some(event.index.to_string() == expected),
                "id" => Some(event.id.to_string().eq_ignore_ascii_case(expected)),
                "writer" => event.writer.as_ref().map(|writer| writer == expected),
                "metadata" => event.content.metadata.as_ref().map(|metadata| metadata == expected.as_bytes()),
                _ => event.content.scalar(&subject).map(|shown| {
                    shown == Scalar::Text(expected.as_bytes()) || Some(shown) == number.map(Scalar::Integer)
                }),
            };
            check!(equal.is_some(), "the proof does not show the {name} of event {}", event.index);
            check!(equal == Some(true), "the {name} of event {} is not {expected:?}", event.index);
        }
        Ok(())
    }
}
