//! `moloch admin`: acts, signed here if the keys at hand are a quorum, or passed from admin to admin in a file.

use std::path::{Path, PathBuf};

use moloch_core::{Change, Error, Governance, Policy, Proposal, PublicKey, Result, Role, files};
use serde_json::json;

use super::{
    Context,
    order::{Erase, Hold},
    output,
};
use crate::words::{list, policy::clauses};

const POLICY_HELP: &str = r#"A policy, whose compartment may have readers = […] in place of custodians:
  name = "payroll"
  public = ["time", "type", "outcome"]
  writers = ["*"]
  [[compartment]]
  fields = ["actor", "resource", "attributes", "metadata"]
  custodians = ["legal", "security", "council"]
  threshold = 2"#;

#[derive(clap::Args)]
pub struct Admin {
    /// Write the act to FILE, signed by the keys at hand, for other admins to sign
    #[arg(long, global = true, value_name = "FILE")]
    propose: Option<PathBuf>,
    #[command(subcommand)]
    command: AdminCommand,
}

#[derive(clap::Subcommand)]
enum AdminCommand {
    /// List a new key
    AddKey {
        /// Its .pub file
        file: PathBuf,
    },
    /// Replace the key of the same name
    RotateKey {
        /// The new key's .pub file
        file: PathBuf,
    },
    /// End a key. Its name is not used again
    RevokeKey {
        /// Its name
        name: String,
    },
    /// Choose the validators, among the listed keys. The present ones sign the block that hands over
    SetValidators {
        /// The names of all of them
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Set how many admins must sign an act
    SetQuorum {
        /// How many
        admins: u8,
    },
    /// Add a policy, or replace the one of its name
    #[command(after_help = POLICY_HELP)]
    SetPolicy {
        /// The policy, in TOML
        file: PathBuf,
    },
    /// Remove the bodies of events for good. Every other proof stays valid
    Erase(Erase),
    /// Forbid erasing events
    Hold(Hold),
    /// End a legal hold
    ReleaseHold {
        /// Its name
        name: String,
    },
    /// Show a proposed act, and add the signatures of the keys at hand. It needs no chain
    Sign {
        /// The proposal
        file: PathBuf,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
    },
    /// Put a proposed act on the chain, once it has its quorum
    Submit {
        /// The proposal
        file: PathBuf,
    },
}

impl Admin {
    pub fn run(self, context: &Context) -> Result<()> {
        let key = |path: &Path| files::parse(path, PublicKey::from_text);
        let change = match self.command {
            AdminCommand::Sign { .. } | AdminCommand::Submit { .. } if self.propose.is_some() => {
                return Err(Error::Input("this act is in a file already: leave out --propose".into()));
            }
            AdminCommand::AddKey { file } => Change::AddKey(key(&file)?),
            AdminCommand::RotateKey { file } => Change::RotateKey(key(&file)?),
            AdminCommand::RevokeKey { name } => Change::RevokeKey(name),
            AdminCommand::SetValidators { names } => Change::SetValidators(names),
            AdminCommand::SetQuorum { admins } => Change::SetQuorum(admins),
            AdminCommand::SetPolicy { file } => Change::SetPolicy(files::parse(&file, Policy::from_toml)?),
            AdminCommand::Hold(hold) => hold.change(context)?,
            AdminCommand::ReleaseHold { name } => Change::ReleaseHold(name),
            AdminCommand::Erase(erase) => return erase.run(context, self.propose.as_deref()),
            AdminCommand::Sign { file, yes } => return sign(context, &file, yes),
            AdminCommand::Submit { file } => {
                return submit(context, files::parse(&file, Proposal::from_text)?, json!({}));
            }
        };
        let proposal = context.client()?.view().governance.propose(change)?;
        sign_and_pass_on(context, proposal, self.propose.as_deref(), json!({}))
    }
}

/// Signs with the keys at hand, and writes the act to `file` or else submits it. `facts` go into the JSON result.
pub fn sign_and_pass_on(
    context: &Context,
    mut proposal: Proposal,
    file: Option<&Path>,
    facts: serde_json::Value,
) -> Result<()> {
    let view = context.client()?.view();
    for key in context.keys(Role::Admin)?.iter().filter(|key| view.governance.in_force(key.public()).is_ok()) {
        proposal.sign(key)?;
    }
    let (signed, quorum) = (proposal.act.signatures.len(), proposal.quorum);
    match file {
        Some(file) => files::create(file, proposal.to_text().as_bytes(), files::PUBLIC)
            .and_then(|()| report_signatures(context, &proposal, file)),
        None if signed < quorum.into() => Err(Error::Denied(format!(
            "an act takes {quorum} admins, and the keys of {signed} are at hand: pass it on with --propose FILE"
        ))),
        None => submit(context, proposal, facts),
    }
}

fn sign(context: &Context, file: &Path, yes: bool) -> Result<()> {
    let (mut proposal, keys) = (files::parse(file, Proposal::from_text)?, context.keys(Role::Admin)?);
    output::say(format_args!(
        "Admin act {}, which follows the act {}:\n{}",
        proposal.act.number,
        hex::encode(&proposal.act.previous[..8]),
        proposal.act.change
    ));
    output::confirm("Sign it?", yes || !output::is_interactive())?;
    let signed = keys.iter().map(|key| proposal.sign(key)).reduce(Result::or);
    signed.unwrap_or_else(|| Err(Error::Denied("this takes an admin's key: give it with --key".into())))?;
    files::replace(file, proposal.to_text().as_bytes(), files::PUBLIC)?;
    report_signatures(context, &proposal, file)
}

fn report_signatures(context: &Context, proposal: &Proposal, file: &Path) -> Result<()> {
    let (signed, quorum, file) = (proposal.act.signatures.len(), proposal.quorum, output::path(file));
    let next =
        if signed < quorum.into() { "another admin runs: moloch admin sign" } else { "run: moloch admin submit" };
    let text = format_args!("{file} has {signed} of the {quorum} signatures that it needs. Next, {next} {file}");
    context.print(json!({"file": file, "act": proposal.act.number, "signatures": signed, "quorum": quorum}), text)
}

fn submit(context: &Context, proposal: Proposal, mut facts: serde_json::Value) -> Result<()> {
    let (client, keys) = (context.client()?, context.keys(Role::Admin)?);
    let (before, number, change) = (client.view(), proposal.act.number, proposal.act.change.to_string());
    let admin = before.governance.first_in_force(&keys, Role::Admin)?.1;
    let receipt = output::working("Carrying out the act", || client.enact(proposal, admin))?;
    (facts["act"], facts["index"]) = (json!(number), json!(receipt.index().0));
    let cut = console::truncate_str(&change, 600, "…");
    context.print(facts, format_args!("Admin act {number}, at index {}: {cut}", receipt.index()))?;
    let after = client.view();
    report_policies(&before.governance, &after.governance);
    if after.governance.epoch() > before.governance.epoch() {
        output::say(format_args!(
            "Epoch {} begins, signed by {}. Auditors need the new `moloch trust`, or run `moloch trust update`.",
            after.governance.epoch(),
            list(after.governance.validators().iter().map(|listed| &listed.key.name))
        ));
    }
    Ok(())
}

/// An act on a key can change who opens what, without naming a policy.
fn report_policies(before: &Governance, after: &Governance) {
    for version in after.policies().filter(|version| before.policy_version(version.number).is_none()) {
        output::say(format_args!(
            "From now on, under the policy {}: {}",
            version.policy.name,
            clauses(after, version).join("; ")
        ));
    }
}
