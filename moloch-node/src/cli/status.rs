//! `moloch status`, `moloch checkpoint` and `moloch trust`.

use std::path::{Path, PathBuf};

use moloch_core::{Compartment, Field, Governance, PolicyVersion, Result, Role, Trust, VerifierKey, Witnesses, files};
use serde_json::json;

use super::{
    Context, health,
    output::{self, count, list},
};

pub fn checkpoint(context: &Context) -> Result<()> {
    let view = context.client()?.provable()?;
    let (head, note) = (view.checkpoint.head(), view.checkpoint.witnessed_note());
    context.print(json!({"size": head.size.0, "root": hex::encode(head.root), "note": note}), note.trim_end())
}

#[derive(clap::Args)]
pub struct TrustFile {
    /// `update`: move the home's file, or the one that --trust names, forward by the chain's proofs
    #[arg(value_parser = ["update"], conflicts_with_all = ["witnesses", "no_witnesses"])]
    action: Option<String>,
    /// Make that file require these witnesses, in place of any that it did; repeatable
    #[arg(long = "witness", value_name = "VKEY", num_args = 1..)]
    witnesses: Vec<VerifierKey>,
    /// How many of them must cosign [default: all]
    #[arg(long, value_name = "K", requires = "witnesses")]
    threshold: Option<usize>,
    /// Make that file require no witness
    #[arg(long, conflicts_with = "witnesses")]
    no_witnesses: bool,
}

impl TrustFile {
    pub fn run(self, context: &Context) -> Result<()> {
        let trust = context.trust()?;
        if self.action.is_some() {
            return update(context, &trust);
        }
        if self.no_witnesses || !self.witnesses.is_empty() {
            let threshold = self.threshold.unwrap_or(self.witnesses.len());
            let witnesses = (!self.no_witnesses).then(|| Witnesses::new(self.witnesses, threshold)).transpose()?;
            return require(context, &trust.requiring(witnesses));
        }
        let text = trust.to_text();
        context
            .print(json!({"chain": trust.chain().to_string(), "origin": trust.origin(), "file": text}), text.trim_end())
    }
}

fn trust_path(context: &Context) -> PathBuf {
    context.trust_file().map_or(context.home.trust_path(), Path::to_owned)
}

fn require(context: &Context, trust: &Trust) -> Result<()> {
    let path = trust_path(context);
    files::replace(&path, trust.to_text().as_bytes(), files::PUBLIC)?;
    let required = trust.witnesses().map_or("no witness".into(), |witnesses| {
        format!("{} of the witnesses {}", witnesses.threshold(), list(witnesses.keys().iter().map(VerifierKey::name)))
    });
    let json = json!({"chain": trust.chain().to_string(), "witnesses": trust.witnesses()});
    context.print(json, format_args!("{} requires {required}.", path.display()))
}

fn update(context: &Context, trust: &Trust) -> Result<()> {
    let (before, path) = (trust.last_epoch(), trust_path(context));
    let view = context.client()?.sync()?;
    trust.agrees_with(&view.governance, view.checkpoint.size())?;
    let (epoch, names) = (trust.last_epoch(), list(view.governance.validators().iter().map(|listed| &listed.key.name)));
    if epoch > before {
        files::replace(&path, trust.to_text().as_bytes(), files::PUBLIC)?;
    }
    let moved = if epoch > before { format!("moved from epoch {before} to") } else { "is up to date, at".into() };
    context.print(
        json!({"chain": trust.chain().to_string(), "epoch": epoch, "epochs_added": epoch - before}),
        format_args!("{} {moved} epoch {epoch}, signed by {names}.", path.display()),
    )
}

pub fn status(context: &Context) -> Result<()> {
    let view = context.client()?.sync()?;
    let (governance, size, blocks) = (&*view.governance, view.checkpoint.size().0, view.header.height.0 + 1);
    let storage = context.has_chain().then(|| context.chain()?.status()).transpose()?;
    let mut roles_here = Vec::new();
    for role in Role::ALL {
        roles_here.extend(context.key_files(role)?.first().map(|_| role));
    }
    let health = health::of(&context.client()?, &view)?;
    let mut warnings = Vec::from_iter(health.warnings.into_iter().chain(shared_roles(&roles_here)));
    warnings.extend(
        storage.as_ref().filter(|storage| storage.owes_erasure).map(|_| {
            "an erasure was ordered and is not finished: any command with the validator's key resumes it".into()
        }),
    );

    let key_json = |listed: &std::sync::Arc<moloch_core::ListedKey>| {
        let (key, fingerprint) = (&listed.key, listed.fingerprint.to_string());
        json!({"number": listed.number.0, "name": key.name, "role": key.role, "scheme": key.verifying.scheme().to_string(), "fingerprint": fingerprint, "ended_by_act": listed.ended_by})
    };
    let validators: Vec<&String> = governance.validators().iter().map(|listed| &listed.key.name).collect();
    let json = json!({
        "epoch": governance.epoch(), "validators": validators, "nodes": health.json,
        "name": governance.name(), "chain": governance.chain().to_string(), "level": governance.level(), "size": size, "blocks": blocks,
        "committed": view.header.time.to_string(), "acts": governance.act_count(), "quorum": governance.quorum(),
        "keys": governance.keys().iter().map(key_json).collect::<Vec<_>>(),
        "default_policy": governance.policy(None)?.policy.name,
        "policies": governance.policies().map(|version| &version.policy).collect::<Vec<_>>(),
        "holds": governance.holds().map(|(name, _)| name).collect::<Vec<_>>(),
        "roles_here": roles_here, "warnings": warnings,
    });

    let admins = governance.current_keys(Role::Admin).count();
    let mut lines = vec![
        format!("chain     {} ({}), at the {} level", governance.name(), governance.chain(), governance.level()),
        format!("log       {} in {}, the last at {}", count(size, "entry"), count(blocks, "block"), view.header.time),
        format!("epoch     {}, signed by {}", governance.epoch(), list(&validators)),
        format!("home      {}, with the keys of: {}", context.home.path().display(), list(&roles_here)),
        format!(
            "admins    an act takes {} of {admins}; there have been {}",
            governance.quorum(),
            count(governance.act_count(), "act")
        ),
    ];
    lines.extend(health.lines);
    for listed in governance.keys() {
        let (key, ended) = (&listed.key, listed.ended_by.map_or(String::new(), |act| format!(", ended by act {act}")));
        lines.push(format!(
            "key {:<5} {}: {}, {}, {}{ended}",
            listed.number.0,
            key.name,
            key.role,
            key.verifying.scheme(),
            listed.fingerprint
        ));
    }
    let default = governance.policy(None)?.number;
    lines.extend(governance.policies().map(|version| {
        format!(
            "policy    {}{}: {}",
            version.policy.name,
            if version.number == default { " (used unless another is named)" } else { "" },
            describe_policy(governance, version)
        )
    }));
    lines.extend(governance.holds().map(|(name, order)| format!("hold      {name}: {:?}", order.reason)));
    context.print(json, lines.join("\n"))?;
    warnings.iter().filter(|_| !context.json).for_each(|warning| output::say(format_args!("warning: {warning}")));
    Ok(())
}

/// Which fields are public, and who opens the others.
pub fn describe_policy(governance: &Governance, version: &PolicyVersion) -> String {
    let fields = |place| list(Field::ALL.into_iter().filter(|field| version.layout.compartment(*field) == place));
    let compartment = |(at, compartment): (usize, &Compartment)| {
        let names = list(version.recipients[at].iter().filter_map(|number| Some(&governance.key(*number)?.key.name)));
        let who = compartment.threshold.map_or(names.clone(), |threshold| format!("any {threshold} of {names}"));
        format!("; sealed to {who}: {}", fields(Some(at)))
    };
    format!(
        "public: {}{}",
        fields(None),
        version.policy.compartments.iter().enumerate().map(compartment).collect::<String>()
    )
}

fn shared_roles(here: &[Role]) -> Option<String> {
    let powers = here.iter().filter_map(|role| match role {
        Role::Validator => Some("sign the log"),
        Role::Writer => Some("write events"),
        Role::Reader => Some("read sealed fields"),
        Role::Custodian => Some("approve releases"),
        Role::Admin => Some("change keys and erase"),
        Role::Auditor | Role::Replica => None,
    });
    (powers.clone().count() > 1)
        .then(|| format!("the roles are not on separate machines: whoever controls this home can {}", list(powers)))
}
