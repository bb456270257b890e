//! `moloch backup`, `moloch restore` and `moloch recover`.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use moloch_chain::{
    Chain,
    backup::back_up,
    restore::{acts_in, restore},
};
use moloch_core::{Change, Error, Home, Result, Role};
use serde_json::json;

use super::{Context, output};
use crate::words::count;

#[derive(clap::Args)]
#[command(
    after_help = "The chain can be in use meanwhile. Only what has changed is copied and checked; an audit checks the whole backup."
)]
pub struct Backup {
    /// An empty directory, or an earlier backup of this chain, which is brought up to date
    directory: PathBuf,
}

impl Backup {
    pub fn run(self, context: &Context) -> Result<()> {
        let (trust, directory) = (context.trust()?, output::path(&self.directory));
        context.check_has_chain()?;
        let done = back_up(&context.home, &trust, &Home::new(&self.directory), output::progress_of_entries())?;
        let (entries, bytes) = (count(done.size.0, "entry"), indicatif::DecimalBytes(done.bytes));
        let json = json!({"size": done.size.0, "copied_bytes": done.bytes, "holds_keys": false, "faults": done.faults});
        if let Some(first) = done.faults.first() {
            context.print(json, done.faults.join("\n"))?;
            return Err(Error::Check(format!(
                "the chain is damaged, first at {first}. The backup holds {entries}, and kept what it had there: run `moloch repair {directory}`"
            )));
        }
        let keys = "It holds no key: back up keys/ apart from it.";
        context.print(json, format_args!("{directory} holds {entries}; {bytes} were copied and checked.\n{keys}"))
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "Erasures that were ordered after the backup are carried out, if this home or one of the --orders-from knows of them."
)]
pub struct Restore {
    /// The backup
    directory: PathBuf,
    /// Another home or backup, or the URL of a node, that may know of later erasure orders; repeatable
    #[arg(long, value_name = "COPY")]
    orders_from: Vec<String>,
    /// The authority that certifies those nodes [default: the system's]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
}

impl Restore {
    pub fn run(self, context: &Context) -> Result<()> {
        let from = Home::new(&self.directory);
        if !from.data().exists() {
            return Err(Error::Input(format!("{} is not a backup: `moloch backup` makes one", from.path().display())));
        }
        let trust = if context.has_trust() { context.trust()? } else { Arc::new(from.trust()?) };
        let acts = |name: &String| match Some(acts_in(&Home::new(Path::new(name)), &trust))
            .filter(|acts| acts.act_count() > 0)
        {
            Some(acts) => Ok(acts),
            None => Ok(context.open_copy(name, self.ca.as_deref())?.view().governance.clone()),
        };
        let others = self.orders_from.iter().map(acts).collect::<Result<Vec<_>>>()?;
        let restored = restore(&from, &trust, &context.home, &others, output::progress_of_entries())?;

        let orders = restored.later.iter().filter(|change| matches!(change, Change::Erase(_))).count();
        let mut lines = vec![format!("Restored {} of {}, checked.", count(restored.size.0, "entry"), trust.origin())];
        lines.extend(
            (orders > 0)
                .then(|| format!("Carried out {} that came after the backup.", count(orders as u64, "erasure order"))),
        );
        context.print(
            json!({"size": restored.size.0, "can_sign": restored.can_sign, "later_orders": orders}),
            lines.join("\n"),
        )?;
        if !restored.can_sign {
            output::say(
                "The validator will not sign this log, since it may have signed a longer one. See `moloch recover --help`.",
            );
        }
        Ok(())
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "A validator signs only a log that extends the last checkpoint that it signed, which it notes outside data/. After a \
    restore that note is missing, or names a longer log. First try `moloch repair` with a newer backup or another node, and \
    run `moloch audit --against` with the newest checkpoint that anyone has kept. If events are truly lost, signing on starts \
    a second history, which every later checkpoint and receipt will show. Admin acts that were lost with them are made \
    again, if a quorum of admins' keys is at hand, and are otherwise listed."
)]
pub struct Recover {
    /// Sign on from the log as it stands, even if that forks it
    #[arg(long, required = true)]
    accept_loss: bool,
}

impl Recover {
    pub fn run(self, context: &Context) -> Result<()> {
        let accepted = Chain::accept_log(&context.home, context.chain_options()?)?;
        let mut lines = vec![format!("The validator signs on from {}.", count(accepted.size.0, "entry"))];
        let (mut repeated, mut owed) = (Vec::new(), Vec::new());
        for change in accepted.lost {
            let described = change.to_string();
            match context.keys(Role::Admin).and_then(|admins| context.client()?.govern(change, &admins)) {
                Ok(_) => {
                    lines.push(format!("Repeated a lost admin act: {described}"));
                    repeated.push(described);
                }
                Err(why) => {
                    lines.push(format!("An admin must repeat this lost act: {described} ({why})"));
                    owed.push(described);
                }
            }
        }
        context.print(json!({"size": accepted.size.0, "repeated": repeated, "to_repeat": owed}), lines.join("\n"))
    }
}
