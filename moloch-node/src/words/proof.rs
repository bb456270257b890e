//! What a proof shows, in words.

use moloch_core::{Filter, Proven, Subject, Trust, WitnessSignature, proof::Survey};

use super::{count, list};

/// The cosignatures of the trust file's witnesses, and how many others there are. Anyone can make those.
pub fn witnesses<'a>(proven: &'a Proven, trust: &Trust) -> (Vec<&'a WitnessSignature>, usize) {
    let all = proven.checkpoint.witnessed();
    let known: Vec<_> = trust.witnesses().into_iter().flat_map(|required| required.among(all)).collect();
    let unknown = all.len() - known.len();
    (known, unknown)
}

/// What a proof shows, apart from its events.
pub fn sentences(proven: &Proven, trust: &Trust) -> Vec<String> {
    let (checkpoint, events) = (&proven.checkpoint, proven.events.len() as u64);
    let mut lines = vec![format!(
        "Verified against the checkpoint of size {}, signed at {}, of {}.",
        checkpoint.size(),
        checkpoint.signed(),
        trust.origin()
    )];
    if trust.epochs().last().is_some_and(|newest| checkpoint.size().0 < newest.first_size) {
        lines.push(
            "Its validators have been replaced since. If their keys may have leaked, ask for a new proof.".into(),
        );
    }
    let (known, unknown) = witnesses(proven, trust);
    lines.extend(known.iter().map(|one| format!("Witnessed by {} at {}.", one.key().name(), one.time())));
    lines.extend((unknown > 0).then(|| {
        format!("Not counted: {} by witnesses that the trust file does not name.", count(unknown as u64, "cosignature"))
    }));
    if let Some(older) = &proven.extends {
        lines.push(format!(
            "That log extends the checkpoint of size {}, signed at {}, whose root is {}.",
            older.size(),
            older.signed(),
            hex::encode(older.head().root)
        ));
        return lines;
    }
    let with = if proven.filter == Filter::default() { String::new() } else { format!(" with {}", proven.filter) };
    match &proven.complete {
        None => lines.push(format!(
            "The log has {}{with}. Other matching events may exist: the proof is not complete.",
            count(events, "event")
        )),
        Some(stretch) => {
            let among = if stretch.is_empty() {
                "an empty stretch of the log".into()
            } else {
                format!("entries {} to {}", stretch.start, stretch.end - 1)
            };
            let others = if proven.unopened.is_empty() && proven.erased.is_empty() {
                "No other event there matches"
            } else {
                "No other matches, but for those below"
            };
            lines.push(format!(
                "Among {among} the log has {}{with}. {others}. Shown not to match: {}.",
                count(events, "event"),
                count(proven.excluded, "event")
            ));
        }
    }
    let some = |all: Vec<String>| list(all.iter().take(20).cloned().chain((all.len() > 20).then(|| "…".into())));
    if !proven.erased.is_empty() {
        let erased = some(proven.erased.iter().map(|(index, order)| format!("{index} (admin act {order})")).collect());
        lines.push(format!(
            "Erased under an order, and may have matched: {}: {erased}.",
            count(proven.erased.len() as u64, "event")
        ));
    }
    if !proven.unopened.is_empty() {
        let unopened = some(proven.unopened.iter().map(ToString::to_string).collect());
        lines.push(format!(
            "NOT opened by the prover, and may match: {}: {unopened}.",
            count(proven.unopened.len() as u64, "event")
        ));
    }
    if let Some(attestation) = &proven.attestation {
        let hides = if attestation.claim.hides_nothing() {
            "Only one value satisfies that, so it hides nothing"
        } else {
            "The values are not shown"
        };
        let bits = if attestation.proven { "proven" } else { "conjectured" };
        lines.push(format!(
            "For each event of the proof, {}. {hides}; soundness is 100 {bits} bits.",
            attestation.claim
        ));
    }
    lines.push(match events > 0 && proven.events.iter().all(|event| event.writer.is_some()) {
        true => "This rests on the validators, and on the signature of each event's writer.".into(),
        false => "This rests on the validators alone: it does not show who wrote each event.".into(),
    });
    let ended = |(writer, act): &(String, u64)| {
        format!(
            "That key of {writer} was ended by admin act {act}. Only the validators vouch that it signed before then."
        )
    };
    lines.extend(proven.ended_keys.iter().map(ended));
    lines
}

/// What a complete proof shows of the events that do not match: a sentence, and the items that end it.
pub fn disclosures(survey: &Survey) -> (&'static str, Vec<String>) {
    let item = |((subject, sealed), events): (&(Subject, bool), &u64)| {
        let names = if subject.name.is_empty() { "" } else { ", with the names of the others," };
        let class = if *sealed { "which is SEALED on the chain" } else { "which validators see anyway" };
        format!("the {subject}{names} of {} that do not match, {class}", count(*events, "event"))
    };
    let rest = format!(
        "{} erased, with every admin act if there are any, and {} that cannot be opened here",
        count(survey.erased, "event"),
        count(survey.unopened, "event")
    );
    let lead = "To show that no other event matches, the file discloses each entry's index, id and kind, and:";
    (lead, survey.discloses.iter().map(item).chain([rest]).collect())
}
