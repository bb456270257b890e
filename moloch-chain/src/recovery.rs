//! Brings a process up to date with its directory: after a start, a crash, or another process's blocks.
//!
//! | Found past the last checkpoint | Done |
//! |---|---|
//! | a valid block | it is written again, synced and signed, since it may have been acknowledged |
//! | anything else, where a checkpoint was signed for it or a block follows it | an error that names the place |
//! | anything else | it is set aside: nobody was told of it |

use std::sync::Arc;

use moloch_core::{
    BlockHeader, Error, Governance, KeyNumber, LogSize, PolicyNumber, Result, SessionId, StreamId, TreeHead, Trust,
};
use moloch_mmr::{Hash, Rfc6962};
use moloch_storage::{Appender, Beyond, Checkpoints, Lock, Store};

use crate::{
    published::{Published, governance_at},
    rules::{BlockBuilder, History},
    signer::{Signer, check_extends},
};

/// The store as the rules see it.
pub(crate) struct Stored<'a>(pub &'a Store, pub &'a Trust);

impl History for Stored<'_> {
    fn stream_end(&self, writer: KeyNumber, stream: StreamId) -> Result<Option<(u64, Hash)>> {
        Ok(self.0.stream_end(writer, stream)?.map(|last| (last.header().end(), last.header().hash(self.1.domains()))))
    }

    fn session(&self, id: SessionId) -> Result<Option<(KeyNumber, PolicyNumber)>> {
        Ok(self.0.session(id)?.map(|session| (session.key, session.policy)))
    }
}

/// The end of the log, and what signs it. One thread of a process has it at a time.
pub(crate) struct Tip {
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
        let published = Published::read(self.appender.store(), &self.trust, note, earlier)?;
        self.governance = published.governance.clone();
        Ok(Some(published))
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
        let note = self.signer()?.sign(head, &trust)?;
        // This is not synced. After a power cut the blocks past an older checkpoint are validated and signed again.
        self.checkpoints.write(header.height.0, &note)?;
        Published::new(self.appender.store(), note, header, self.governance.clone())
    }

    pub fn signer(&mut self) -> Result<&mut Signer> {
        self.signer
            .as_mut()
            .ok_or_else(|| Error::Denied("writing to a chain directly takes its validator's key".into()))
    }
}
