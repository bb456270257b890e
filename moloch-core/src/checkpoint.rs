//! Checkpoints: the log's size and root in a signed note, by C2SP's tlog-checkpoint and tlog-cosignature.

use std::{ops::Range, sync::Arc};

use base64::prelude::*;
use moloch_crypto::{Algorithm, BadSignature, Hash};
use moloch_mmr::{InvalidProof, Rfc6962, consistency, inclusion};

use crate::{
    BlockHeader, Checked, Domains, Epoch, Error, Key, LogSize, Result, Time, Trust, VerifierKey, WitnessSignature,
    check,
    codec::{Malformed, Wire},
    note::Note,
    quorum_of,
    trust::Validator,
};

/// A size and root of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TreeHead {
    /// The number of entries.
    pub size: LogSize,
    /// Their root.
    pub root: Hash,
}
crate::wire!(struct TreeHead { size, root });

impl TreeHead {
    /// Checks that the log has these leaf hashes at these indexes.
    pub fn includes(&self, indexes: &[Range<u64>], leaves: &[Hash], path: &[Hash]) -> Result<(), InvalidProof> {
        inclusion::verify(&Rfc6962, self.size.0, indexes, leaves, path, &self.root)
    }

    /// Checks that this block header is the log's last entry.
    pub fn ends_with(&self, domains: &Domains, header: &BlockHeader, path: &[Hash]) -> Result<(), &'static str> {
        let included = self.includes(&[header.index().span(1)], &[header.leaf(domains)], path).is_ok();
        if included && header.size() == self.size {
            Ok(())
        } else {
            Err("its block header is not the last entry of the log")
        }
    }

    /// Checks that the log starts with the `older` one.
    pub fn extends(&self, older: &TreeHead, path: &[Hash]) -> Result<()> {
        check!(
            older.size <= self.size,
            "the log has {} entries, but had {} before: it was rolled back",
            self.size,
            older.size
        );
        consistency::verify(&Rfc6962, (older.size.0, &older.root), (self.size.0, &self.root), path).map_err(|_| {
            Error::Check(format!(
                "the log does not extend the checkpoint of size {}: its history was rewritten",
                older.size
            ))
        })
    }

    /// Reads a checkpoint's origin and head, and checks no signature.
    pub fn claimed_by(note: &str) -> Result<(&str, TreeHead), Malformed> {
        let parse = || {
            let mut lines = note.split('\n');
            let (origin, size, root) = (lines.next()?, lines.next()?.parse().ok()?, lines.next()?);
            Some((origin, TreeHead { size, root: BASE64_STANDARD.decode(root).ok()?.try_into().ok()? }))
        };
        parse().ok_or(Malformed("it does not start with an origin, a size and a root"))
    }

    pub(crate) fn text(&self, origin: &str) -> String {
        format!("{origin}\n{}\n{}\n", self.size, BASE64_STANDARD.encode(self.root))
    }

    /// A validator's cosignature lines, and the time that they carry.
    pub(crate) fn cosignature_lines(&self, trust: &Trust, validator: &Key, now: Time) -> (String, Time) {
        let (origin, seconds) = (trust.origin(), (now.nanos() / 1_000_000_000).max(1));
        let line = |key: &VerifierKey| {
            let message = self.cosigned_message(origin, &key.name, seconds as u64);
            key.line(&[&seconds.to_be_bytes()[..], &validator.signing().sign_plain(key.algorithm, &message)].concat())
        };
        let keys = Validator::new(origin, trust.level(), validator.public()).cosigner_keys;
        (keys.iter().map(line).collect(), Time::from_nanos(seconds * 1_000_000_000))
    }

    /// The note's text, and a validator's Ed25519 signature under the origin's name.
    fn signed_text(&self, trust: &Trust, validator: &Key) -> String {
        let (text, keys) =
            (self.text(trust.origin()), Validator::new(trust.origin(), trust.level(), validator.public()));
        let signature = validator.signing().sign_plain(Algorithm::Ed25519, text.as_bytes());
        format!("{text}\n{}", keys.verifier_key.line(&signature))
    }

    /// What an ML-DSA cosignature signs.
    fn cosigned_message(&self, origin: &str, cosigner: &str, seconds: u64) -> Vec<u8> {
        let short = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
        let subtree = (0u64, *self).encode();
        [b"subtree/v1\n\0", &short(cosigner)[..], &seconds.to_be_bytes(), &short(origin), &subtree].concat()
    }
}

/// A final checkpoint: one that more than two thirds of its epoch's validators have cosigned.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    head: TreeHead,
    note: Arc<str>,
    signed: Time,
    witnessed: Vec<WitnessSignature>,
}

/// The signatures of a note that hold under a trust file, whether or not they make it final.
#[derive(Clone, Debug)]
pub(crate) struct Signatures {
    pub head: TreeHead,
    pub text: String,
    pub lines: String,
    /// Each validator that has cosigned with all its keys, and when.
    pub cosigners: Vec<(String, Time)>,
}

impl Signatures {
    pub fn verify(note: &str, trust: &Trust, validators: &[Validator]) -> Result<Signatures> {
        let parsed = Note::parse(note).checking("the checkpoint is malformed")?;
        let (origin, head) = TreeHead::claimed_by(parsed.text).checking("the checkpoint is malformed")?;
        check!(origin == trust.origin(), "the checkpoint is of another chain, {origin:?}, than the trust file's");
        check!(parsed.text == head.text(origin), "the checkpoint is malformed: it is not in its one form");

        let (mut lines, mut cosigners) = (String::new(), Vec::new());
        for validator in validators {
            let mut times = Vec::new();
            for key in [&validator.verifier_key].into_iter().chain(&validator.cosigner_keys) {
                if let Some(line) = parsed.signatures.iter().find(|line| key.made(line)) {
                    let time = verify_line(key, origin, &head, &line.signature);
                    times.extend(time.checking(format_args!("the checkpoint, as signed by {}", validator.name))?);
                    lines += &key.line(&line.signature);
                }
            }
            let time = times.iter().max().filter(|_| times.len() == validator.cosigner_keys.len());
            cosigners.extend(time.map(|time| (validator.name.clone(), *time)));
        }
        Ok(Signatures { head, text: parsed.text.to_owned(), lines, cosigners })
    }

    /// The cosigners must be a quorum of this many validators.
    pub fn into_checkpoint(self, validators: usize) -> Checkpoint {
        let mut times: Vec<Time> = self.cosigners.iter().map(|(_, time)| *time).collect();
        times.sort_unstable();
        // No minority can make this later, whatever its clocks say.
        let signed = times[times.len() - quorum_of(validators)];
        Checkpoint {
            head: self.head,
            note: format!("{}\n{}", self.text, self.lines).into(),
            signed,
            witnessed: Vec::new(),
        }
    }
}

impl Checkpoint {
    /// Checks a note. As the standard has it, signatures of unknown keys are passed over, and left out of the result.
    pub fn verify(note: &str, trust: &Trust) -> Result<Checkpoint> {
        let epoch = epoch_of(note, trust)?;
        let mut verified = trust.verified.lock();
        match verified.as_ref().filter(|(then, same)| Arc::ptr_eq(then, &epoch) && same.note() == note) {
            Some((_, same)) => Ok(same.clone()),
            None => Checkpoint::verify_in(note, trust, &epoch.validators)
                .inspect(|new| *verified = Some((epoch.clone(), new.clone()))),
        }
    }

    /// Checks a note as [`verify`](Self::verify) does, and demands the witnesses that the trust file requires.
    pub fn verify_witnessed(note: &str, trust: &Trust) -> Result<Checkpoint> {
        let keys = trust.witnesses().map_or(&[][..], |witnesses| witnesses.keys());
        Checkpoint::verify(note, trust)?.witnessed_by(WitnessSignature::in_note(note, keys)?, trust)
    }

    /// Adds cosignatures of its head, which must be all that the trust file requires.
    pub(crate) fn witnessed_by(self, witnessed: Vec<WitnessSignature>, trust: &Trust) -> Result<Checkpoint> {
        trust.witnesses().map(|required| required.check(&witnessed)).transpose()?;
        Ok(Checkpoint { witnessed, ..self })
    }

    fn verify_in(note: &str, trust: &Trust, validators: &[Validator]) -> Result<Checkpoint> {
        let signatures = Signatures::verify(note, trust, validators)?;
        let (signers, all) = (signatures.cosigners.len(), validators.len());
        check!(
            signers >= quorum_of(all),
            "the checkpoint is not final: {signers} of its {all} validators cosigned it (if they have changed since the trust file was made, run `moloch trust update`)"
        );
        Ok(signatures.into_checkpoint(all))
    }

    /// The note with which the only validator of a chain makes `head` final. It must reach nobody before the log is on disk.
    pub fn sign(head: TreeHead, trust: &Trust, validator: &Key, now: Time) -> String {
        head.signed_text(trust, validator) + &head.cosignature_lines(trust, validator, now).0
    }

    /// The note as a validator serves it: with its own signature under the origin's name, in place of any other's.
    pub fn served_by(&self, trust: &Trust, validator: &Key) -> String {
        let under_origin = format!("— {} ", trust.origin());
        let cosignatures = self.note.split_inclusive('\n').skip_while(|line| *line != "\n").skip(1);
        cosignatures
            .filter(|line| !line.starts_with(&under_origin))
            .fold(self.head.signed_text(trust, validator), |note, line| note + line)
    }

    /// The log's size and root.
    pub fn head(&self) -> &TreeHead {
        &self.head
    }

    /// The log's size.
    pub fn size(&self) -> LogSize {
        self.head.size
    }

    /// The signed note, with only the validators' signatures that were checked.
    pub fn note(&self) -> &str {
        &self.note
    }

    /// The witnesses' cosignatures that were checked.
    pub fn witnessed(&self) -> &[WitnessSignature] {
        &self.witnessed
    }

    /// The note with those too.
    pub fn witnessed_note(&self) -> String {
        self.witnessed.iter().fold(self.note().to_owned(), |note, signature| note + &signature.line())
    }

    /// The latest time at or after which a quorum of validators say that they cosigned, to the second.
    pub fn signed(&self) -> Time {
        self.signed
    }
}

/// The epoch that may sign the size that a note claims.
pub(crate) fn epoch_of(note: &str, trust: &Trust) -> Result<Arc<Epoch>> {
    let (_, head) = TreeHead::claimed_by(note).checking("the checkpoint is malformed")?;
    trust.epoch(head.size).ok_or_else(|| Error::Check("no validator may sign a log of this size".into()))
}

/// Checks one signature line, and gives its time if it is a cosignature.
pub(crate) fn verify_line(
    key: &VerifierKey,
    origin: &str,
    head: &TreeHead,
    mut signature: &[u8],
) -> Result<Option<Time>, BadSignature> {
    if !key.cosigns {
        return key.algorithm.verify(&key.key, head.text(origin).as_bytes(), signature).map(|()| None);
    }
    let seconds = u64::take(&mut signature).or(Err(BadSignature))?;
    let message = match key.algorithm {
        Algorithm::Ed25519 => format!("cosignature/v1\ntime {seconds}\n{}", head.text(origin)).into_bytes(),
        _ => head.cosigned_message(origin, &key.name, seconds),
    };
    key.algorithm.verify(&key.key, &message, signature)?;
    let nanos = i64::try_from(seconds).or(Err(BadSignature))?.saturating_mul(1_000_000_000);
    Ok(Some(Time::from_nanos(nanos)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Cosignature, Genesis, Governance, Level, Policy, Proposal, Role};

    const DAY_NANOS: i64 = 86_400_000_000_000;

    fn four_validators() -> (Trust, Vec<Key>) {
        let key = |name: &str, role| Key::generate(name, role, Level::Standard).unwrap();
        let admin = key("admin", Role::Admin);
        let validators = Vec::from(["a", "b", "c", "d"].map(|name| key(name, Role::Validator)));
        let mut proposal = Proposal::genesis(Genesis {
            name: "test".into(),
            nonce: moloch_crypto::random(),
            level: Level::Standard,
            keys: [&admin].into_iter().chain(&validators).map(|key| key.public().clone()).collect(),
            quorum: 1,
            policies: Vec::from_iter(Policy::built_in_named("all_public")),
            default_policy: "all_public".into(),
        });
        proposal.sign(&admin).unwrap();
        (Trust::of(&Governance::default().apply(proposal.act).unwrap()), validators)
    }

    #[test]
    fn one_validator_of_four_cannot_make_a_checkpoint_look_later() {
        let (trust, validators) = four_validators();
        let head = TreeHead { size: LogSize(9), root: [7; 32] };
        for (days, expected) in [(&[10, 11, 12, 100][..], 11), (&[100, 10, 11], 10)] {
            let sign = |(key, day)| Cosignature::sign(head, &trust, key, Time::from_nanos(day * DAY_NANOS));
            let cosignatures: Vec<_> = validators.iter().zip(days.iter().copied()).map(sign).collect();
            let made = Cosignature::checkpoint(&cosignatures, &trust).unwrap();
            let read = Checkpoint::verify(made.note(), &trust).unwrap();
            assert_eq!([made.signed(), read.signed()], [Time::from_nanos(expected * DAY_NANOS); 2]);
        }
    }

    #[test]
    fn a_trust_file_that_would_count_one_signature_twice_is_refused() {
        let text = four_validators().0.to_text();
        let last = &text[text.rfind("[[epoch.validator]]").unwrap()..];
        assert!(Trust::from_text(&text).is_ok());
        assert!(Trust::from_text(&format!("{text}\n{last}")).unwrap_err().to_string().contains("twice"));
    }
}
