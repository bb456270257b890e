//! `moloch append`.

use std::{borrow::Cow, path::PathBuf};

use moloch_core::{Error, Event, Outcome, Refusal, Result, Time, Value, files};
use serde_json::json;

use super::{Context, filters};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  moloch append --type refund.issue --actor ana --outcome success --attr amount:=120"
)]
pub struct Append {
    /// What happened, such as repo.push
    #[arg(long = "type", value_name = "TYPE")]
    kind: String,
    /// Who did it
    #[arg(long, allow_hyphen_values = true)]
    actor: Option<String>,
    /// What it was done to
    #[arg(long, allow_hyphen_values = true)]
    resource: Option<String>,
    /// success, failure, denied, pending or unknown
    #[arg(long, default_value = "unknown")]
    outcome: Outcome,
    /// When it happened [default: now]
    #[arg(long, value_parser = filters::time)]
    time: Option<Time>,
    /// A named value; repeatable. Names are always public
    #[arg(long = "attr", value_name = "K=TEXT|K:=INTEGER", value_parser = filters::attribute)]
    attributes: Vec<(String, Value<'static>)>,
    /// Anything else, as JSON
    #[arg(long, value_name = "JSON", allow_hyphen_values = true)]
    metadata: Option<String>,
    /// The policy that seals it [default: the chain's]
    #[arg(long)]
    policy: Option<String>,
    /// With the same key again, the same event is not recorded twice
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Save the receipt here, as a proof that `moloch verify` checks
    #[arg(long, value_name = "FILE")]
    receipt: Option<PathBuf>,
}

impl Append {
    pub fn run(self, context: &Context) -> Result<()> {
        if let Some(Err(why)) = self.metadata.as_deref().map(serde_json::from_str::<&serde_json::value::RawValue>) {
            return Err(Error::Input(format!("--metadata is not JSON: {why}")));
        }
        let event = Event {
            time: self.time,
            kind: self.kind.into(),
            actor: self.actor.map(Cow::from),
            resource: self.resource.map(Cow::from),
            outcome: self.outcome,
            attributes: self.attributes.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            metadata: self.metadata.unwrap_or_default().into_bytes().into(),
        };
        event.check()?;
        // Started first, so that a path that cannot be written stops the command before the event is on the chain.
        let receipt_file = self.receipt.as_deref().map(super::prove::draft).transpose()?;
        let writer = context.writer(self.policy.as_deref())?;
        let receipt = match &self.idempotency_key {
            None => writer.append(&event)?,
            Some(key) => writer.append_once(key.as_bytes(), &event).map_err(|error| match error {
                Error::Refused(Refusal::Conflict) => {
                    Error::Input(format!("conflict: the idempotency key {key:?} was used for a different event"))
                }
                other => other,
            })?,
        };
        let (index, id) = (receipt.index(), receipt.id());
        let saved = receipt_file.map(|file| file.with(&receipt.proof().0).and_then(files::Draft::replace)).transpose();
        context
            .print(
                json!({"index": index.0, "id": id.to_string()}),
                format_args!("Recorded event {index}, with id {id}"),
            )
            .and(saved.map(drop))
    }
}
