//! One validator's share of a checkpoint, and how several make a final one.

use crate::{
    Checkpoint, Key, Result, Time, TreeHead, Trust, check,
    checkpoint::{Signatures, epoch_of},
    quorum_of,
};

/// A validator's checked cosignature on a head of the log.
#[derive(Clone, Debug)]
pub struct Cosignature(Signatures);

impl Cosignature {
    /// Cosigns a log, which must be on disk by now, with the key of one of its validators.
    pub fn sign(head: TreeHead, trust: &Trust, validator: &Key, now: Time) -> Cosignature {
        let (lines, time) = head.cosignature_lines(trust, validator, now);
        let cosigners = vec![(validator.public().name.clone(), time)];
        Cosignature(Signatures { head, text: head.text(trust.origin()), lines, cosigners })
    }

    /// Checks a note that just one of its epoch's validators has cosigned.
    pub fn verify(note: &str, trust: &Trust) -> Result<Cosignature> {
        let signatures = Signatures::verify(note, trust, &epoch_of(note, trust)?.validators)?;
        check!(signatures.cosigners.len() == 1, "the note is not one validator's cosignature");
        Ok(Cosignature(signatures))
    }

    /// What is cosigned.
    pub fn head(&self) -> &TreeHead {
        &self.0.head
    }

    /// The validator's name.
    pub fn validator(&self) -> &str {
        &self.0.cosigners[0].0
    }

    /// As a note, which is not final unless the chain has one validator.
    pub fn note(&self) -> String {
        format!("{}\n{}", self.0.text, self.0.lines)
    }

    /// The checkpoint that these make, if a quorum of different validators has cosigned the head of the first.
    pub fn checkpoint(all: &[Cosignature], trust: &Trust) -> Option<Checkpoint> {
        let (first, others) = all.split_first()?;
        let mut signatures = first.0.clone();
        for other in others.iter().filter(|other| other.head() == first.head()) {
            if signatures.cosigners.iter().all(|(name, _)| name != other.validator()) {
                signatures.lines += &other.0.lines;
                signatures.cosigners.extend_from_slice(&other.0.cosigners);
            }
        }
        let validators = trust.epoch(first.head().size)?.validators.len();
        let is_final = signatures.cosigners.len() >= quorum_of(validators);
        is_final.then(|| signatures.into_checkpoint(validators))
    }
}
