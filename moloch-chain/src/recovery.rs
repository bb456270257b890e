//! Brings a process up to date with its directory: after a start, a crash, or another process's blocks.
//!
//! | Found past the last checkpoint | Done |
//! |---|---|
//! | a valid block | it is written again, synced and signed, since it may have been acknowledged |
//! | anything else, where a checkpoint was signed for it or a block follows it | an error that names the place |
//! | anything else | it is set aside: nobody was told of it |

use std::sync::Arc;

use moloch_core::{
    BlockHeader, Bundle, Error, Governance, Home, KeyNumber, LogSize, PolicyNumber, Refusal, Result, SessionId,
    StreamId, TreeHead, Trust,
};
use moloch_mmr::{Hash, Rfc6962};
use moloch_storage::{Appender, Beyond, Checkpoints, Lock, Store};

use crate::{
    published::{Published, governance_at, handover},
    rules::{BlockBuilder, History, next_epoch},
    signer::{Signer, check_extends},
};

/// The store as the rules see it.
pub(crate) struct Stored<'a>(pub &'a Store, pub &'a Trust);

impl History for Stored<'_> {
    fn stream_end(&self, writer: KeyNumber, stream: StreamId) -> Result<Option<(u64, Hash)>> {
        self.0.stream_end(writer, stream)
    }

    fn session(&self, id: SessionId) -> Result<Option<(KeyNumber, PolicyNumber)>> {
        Ok(self.0.session(id)?.map(|session| (session.key, session.policy)))
    }
}

/// The end of the log, and what signs it. One thread of a process has it at a time.
pub(crate) struct Tip {
    pub home: Home,
    pub appender: Appender,
    pub trust: Arc<Trust>,
    pub checkpoints: Arc<Checkpoints>,
    pub signer: Option<Signer>,
    /// As of some block that the store has.
    pub governance: Arc<Governance>,
}

impl Tip {
    /// Reads up to the stored checkpoint, if that is larger than `known`.
    pub fn read_checkpoint(&mut self, known: LogSize) -> Result<Option<Published>> {
        let Some((size, note)) = self.checkpoints.newest()?.filter(|(size, _)| *size > known) else { return Ok(None) };
        self.appender.read_up_to(size)?;
        // Ours may be ahead of this checkpoint, after a crash.
        let header = self.appender.store().header_ending(size)?;
        let earlier = if self.governance.act_count() <= header.acts { self.governance.clone() } else { Arc::default() };
        let (store, governance) = (self.appender.store(), governance_at(self.appender.store(), earlier, &header)?);
        self.follow_handovers(&governance, governance.epoch())?;
        let published = Published::read(store, &self.trust, note, governance)?;
        self.governance = published.governance.clone();
        Ok(Some(published))
    }

    /// Moves the trust, and the home's file of it, into `epoch` by the stored handovers.
    pub fn follow_handovers(&self, governance: &Governance, epoch: u32) -> Result<()> {
        for ended in self.trust.last_epoch()..epoch {
            self.trust.follow(ended, &handover(self.appender.store(), &self.checkpoints, ended)?, governance)?;
            // A home that cannot be written to gets here again at its next start.
            drop(self.home.advance_trust(&self.trust));
        }
        Ok(())
    }

    /// Adopts or sets aside all that lies past the store, and checks that the log may be signed.
    pub fn recover(&mut self, lock: &Lock) -> Result<()> {
        let (store, signed) = (self.appender.store().clone(), self.signer()?.last()?);
        self.appender.read_up_to(signed.size)?;
        check_extends(&store, &signed)?;
        self.adopt_tail(lock)
    }

    pub fn adopt_tail(&mut self, lock: &Lock) -> Result<()> {
        let store = self.appender.store().clone();
        loop {
            if let Some(last) = store.last_header() {
                self.governance = governance_at(&store, self.governance.clone(), &last)?;
            }
            match self.appender.beyond(lock)? {
                Beyond::Nothing => return Ok(()),
                Beyond::Damage(damage) => self.appender.set_aside(lock, damage)?,
                Beyond::Block(block) => match self.builder(&Stored(&store, &self.trust)).validate(&block)? {
                    Ok(built) => self.appender.adopt(lock, &built.block, &built.bundles)?,
                    Err(why) => self.appender.set_aside(
                        lock,
                        Error::Check(format!("the stored block that starts at event {}: {why}", block.header.first)),
                    )?,
                },
            }
        }
    }

    pub fn builder<'a>(&self, history: &'a Stored<'a>) -> BlockBuilder<'a, Stored<'a>> {
        BlockBuilder::new(history.1.domains(), history.0.last_header(), self.governance.clone(), history)
    }

    /// The store's last header, and its size and root.
    pub fn head(&self) -> Result<(BlockHeader, TreeHead)> {
        let store = self.appender.store();
        let header = store.last_header().ok_or_else(|| Error::Check("the log has no genesis".into()))?;
        Ok((
            header,
            TreeHead { size: header.size(), root: moloch_mmr::root(&Rfc6962, &store.nodes(), header.size().0)? },
        ))
    }

    /// Signs all that the store has, which is on disk, and stores the checkpoint.
    pub fn sign(&mut self, _: &Lock) -> Result<Published> {
        let ((header, head), trust) = (self.head()?, self.trust.clone());
        self.follow_handovers(&self.governance, header.epoch)?;
        let note = self.signer()?.sign(head, &trust)?;
        self.publish(header, note)
    }

    /// Stores the final checkpoint of all that the store has.
    pub fn publish(&mut self, header: BlockHeader, note: String) -> Result<Published> {
        if header.epoch < self.governance.epoch() {
            // No later block is made before this is durable, and its signers need never sign again.
            self.checkpoints.write_handover(header.epoch, &note)?;
            self.checkpoints.reset(&note)?;
            self.follow_handovers(&self.governance, self.governance.epoch())?;
        }
        // This is not synced. After a power cut the blocks past an older checkpoint are validated and signed again.
        self.checkpoints.write(header.height.0, &note)?;
        Published::new(self.appender.store(), note, header, self.governance.clone())
    }

    /// Fails unless a key at hand could make a log of this size final on its own.
    pub fn signs_alone(&mut self, size: LogSize) -> Result<()> {
        let trust = self.trust.clone();
        self.signer()?.sole_key(&trust, size).map(drop)
    }

    /// Says why this bundle would leave the chain with validators that cannot sign, if so.
    pub fn would_strand(&self, bundle: &Bundle) -> Option<Refusal> {
        let next = next_epoch(&self.governance, bundle)?;
        let why = match next.validators() {
            [only] if self.signer.as_ref()?.keys.find(|key| *key == only.key).is_some() => return None,
            [only] => format!(
                "the new key of {} is not at hand: put it in {}, and if it takes a passphrase, restart a running node",
                only.key.name,
                self.home.key_directory().display()
            ),
            _ => "this home is not running as a node of a cluster: see `moloch cluster --help`".into(),
        };
        Some(Refusal::Invalid(format!("the chain could sign nothing after this act, since {why}")))
    }

    pub fn signer(&mut self) -> Result<&mut Signer> {
        self.signer
            .as_mut()
            .ok_or_else(|| Error::Denied("writing to a chain directly takes its validator's key".into()))
    }
}
