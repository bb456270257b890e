//! `moloch verify`: checks a proof with only a trust file, and says in plain words what it shows.

use std::{fs::File, io::BufReader, path::PathBuf};

use moloch_core::{
    Error, Field, Proven, Result, Trust,
    proof::{self, Claim, ProvenEvent, Requirement},
};
use serde_json::json;

use super::{
    Context,
    claims::Claims,
    filters::Filters,
    output::{self, GOOD, PLAIN, Styled},
};
use crate::{
    render::{self, Object},
    words::proof::{sentences, witnesses},
};

#[derive(clap::Args)]
#[command(
    after_help = "It needs no home and no network. The exit status is 1 if the file does not verify, and also if it proves \
    something other than the options require."
)]
pub struct Verify {
    /// The proof
    file: PathBuf,
    /// Require that each event shows this value of a field or attribute, or this index, id or writer; repeatable
    #[arg(long, value_name = "FIELD=VALUE", value_parser = expectation)]
    expect: Vec<(String, String)>,
    /// Require that no other event matches the filters, which must be those of the proof
    #[arg(long)]
    complete: bool,
    /// With --complete, accept events that the prover says it could not open
    #[arg(long, requires = "complete")]
    partial: bool,
    /// Require a proof that the log extends this kept checkpoint
    #[arg(long, value_name = "CHECKPOINT")]
    extends: Option<PathBuf>,
    #[command(flatten)]
    claims: Claims,
    #[command(flatten)]
    filters: Filters,
}

fn expectation(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.trim_end_matches(':').into(), value.into()))
        .ok_or("an expectation is FIELD=VALUE")
}

impl Verify {
    pub fn run(self, context: &Context) -> Result<()> {
        let trust = context.given_trust()?;
        let required = Requirement {
            filter: self.filters.into(),
            complete: self.complete,
            partial: self.partial,
            claim: self.claims.claim()?,
            challenge: self.claims.challenge,
            proven: self.claims.proven,
            values: self.expect,
            extends: self.extends.map(|path| context.kept_checkpoint(&path)).transpose()?,
        };
        let file = File::open(&self.file).map_err(|cause| Error::Input(format!("{}: {cause}", self.file.display())))?;
        let bytes = file.metadata().map_err(Error::io(&self.file))?.len();
        let bar = output::progress(bytes, "{decimal_bytes}/{decimal_total_bytes}");
        let proven = proof::verify(BufReader::new(bar.wrap_read(file)), &trust)?;
        drop(bar);
        proven.meets(&required)?;
        match context.json {
            true => context.print(as_json(&proven, &trust), ""),
            false => {
                let words = in_words(&proven, &trust).join("\n");
                let (verdict, rest) = words.split_at(words.find(' ').unwrap_or(0));
                Styled::of(verdict, GOOD.bold()).push(rest, PLAIN).push("\n", PLAIN).write()
            }
        }
    }
}

fn in_words(proven: &Proven, trust: &Trust) -> Vec<String> {
    let (mut lines, events) = (sentences(proven, trust), proven.events.len());
    // An attestation's events show no more than its filter says, unless the prover chose to reveal more.
    let is_listed = |event: &&ProvenEvent| events <= 20 || proven.attestation.is_none() || event.writer.is_some();
    for event in proven.events.iter().filter(is_listed) {
        lines.push(format!("\nevent {}, id {}", event.index, event.id));
        let shown =
            Field::ALL.into_iter().filter_map(|field| Some((field.name(), render::field_text(&event.content, field)?)));
        lines.extend(
            shown
                .chain(event.writer.clone().map(|writer| ("writer", writer)))
                .map(|(name, value)| format!("  {name:<12}{value}")),
        );
    }
    lines
}

fn as_json(proven: &Proven, trust: &Trust) -> serde_json::Value {
    let event = |event: &ProvenEvent| {
        let mut line = Vec::new();
        Object::new(&mut line).content(&event.content).end();
        let mut members: serde_json::Value = serde_json::from_slice(&line)
            .unwrap_or_else(|_| json!({"metadata": render::field_text(&event.content, Field::Metadata)}));
        (members["index"], members["id"]) = (json!(event.index.0), json!(event.id.to_string()));
        (members["writer"], members["hidden"]) =
            (json!(event.writer), json!(event.content.hidden.iter().collect::<Vec<_>>()));
        members
    };
    let attestation = proven.attestation.as_ref().map(|attestation| {
        let mut claim = match &attestation.claim {
            Claim::Member { set, .. } => json!({"in": set.iter().map(ToString::to_string).collect::<Vec<_>>()}),
            Claim::Range { min, max, .. } => json!({"min": min, "max": max}),
            Claim::Knowledge { challenge, .. } => json!({"challenge": challenge}),
        };
        (claim["subject"], claim["proven_bits"]) =
            (json!(attestation.claim.subject().to_string()), json!(attestation.proven));
        claim
    });
    let (known, unknown) = witnesses(proven, trust);
    let known: Vec<_> =
        known.iter().map(|one| json!({"name": one.key().name(), "time": one.time().to_string()})).collect();
    json!({
        "witnesses": known, "unknown_witnesses": unknown,
        "verified": true, "chain": trust.chain().to_string(), "size": proven.checkpoint.size().0, "signed": proven.checkpoint.signed().to_string(),
        "extends": proven.extends.as_ref().map(|older| older.size().0), "filter": proven.filter.to_string(), "attestation": attestation,
        "complete": proven.complete.is_some() && proven.unopened.is_empty(), "stretch": proven.complete, "count": proven.events.len(), "excluded": proven.excluded,
        "erased": proven.erased.iter().map(|(index, order)| json!({"index": index.0, "erased": order})).collect::<Vec<_>>(),
        "unopened": proven.unopened.iter().map(|index| index.0).collect::<Vec<_>>(),
        "events": proven.events.iter().map(event).collect::<Vec<_>>(),
    })
}
