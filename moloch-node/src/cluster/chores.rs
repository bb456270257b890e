//! Work that takes too long for the driver's thread: fetching final blocks from peers, and erasing.

use std::{
    sync::{
        Arc,
        atomic::Ordering::Relaxed,
        mpsc::{SyncSender, sync_channel},
    },
    thread,
    time::Duration,
};

use moloch_chain::member::Member;
use moloch_core::{Client, Error, Result};
use parking_lot::Mutex;

use super::{Node, Peer};

/// How long one peer is fetched from before the next is tried, so that a slow one cannot hold us back.
const TURN: Duration = Duration::from_secs(10);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);

/// Each chore has a thread, which ends when the last clone is dropped. Asking for one that is already due does nothing.
#[derive(Clone)]
pub(super) struct Chores {
    catch_up: SyncSender<()>,
    erase: SyncSender<()>,
    disk_fault: DiskFault,
}

/// Why fetched blocks could not be stored, until the driver has heard of it.
type DiskFault = Arc<Mutex<Option<Error>>>;

impl Chores {
    pub fn start(node: &Arc<Node>, member: &Member) -> Result<(Chores, [thread::JoinHandle<()>; 2])> {
        let ((catch_up, behind), (erase, owed)) = (sync_channel(0), sync_channel(1));
        let (chain, disk_fault) = (member.chain().clone(), DiskFault::default());
        let mut follower = Follower {
            node: node.clone(),
            member: member.clone(),
            disk_fault: disk_fault.clone(),
            source: None,
            turn: 0,
        };
        let following = crate::threads::spawn("follow", move || behind.iter().for_each(|()| follower.catch_up()))?;
        let erasing = crate::threads::spawn("erase", move || {
            for cause in owed.iter().filter_map(|()| chain.carry_out_erasures(true).err()) {
                tracing::error!(%cause, "an erasure is unfinished");
            }
        })?;
        Ok((Chores { catch_up, erase, disk_fault }, [following, erasing]))
    }

    pub fn catch_up(&self) {
        self.catch_up.try_send(()).ok();
    }

    /// Fails if our own disk has kept us from catching up since the last call.
    pub fn check_disk(&self) -> Result<()> {
        self.disk_fault.lock().take().map_or(Ok(()), Err)
    }

    pub fn erase(&self) {
        self.erase.try_send(()).ok();
    }
}

struct Follower {
    node: Arc<Node>,
    member: Member,
    disk_fault: DiskFault,
    /// The peer that served us last, whose admin acts need not be checked again.
    source: Option<(Peer, Client)>,
    turn: usize,
}

impl Follower {
    fn catch_up(&mut self) {
        if let Err(cause) = self.try_to_catch_up()
            && !self.node.is_stopping.load(Relaxed)
        {
            tracing::warn!(%cause, "cannot catch up from a peer");
            // A peer's failures are of neither kind.
            if matches!(cause, Error::Io { .. } | Error::Halted(_)) {
                *self.disk_fault.lock() = Some(cause);
            }
            thread::sleep(PAUSE_AFTER_FAILURE);
        }
        self.node.inbox.wake();
    }

    fn try_to_catch_up(&mut self) -> Result<()> {
        let height = self.member.standing()?.published.height;
        let ahead: Vec<Peer> = self.node.peers.live().into_iter().filter(|peer| peer.height > Some(height)).collect();
        let (peer, client) = match self.source.take().filter(|(last, _)| ahead.iter().any(|peer| peer.id == last.id)) {
            Some(source) => source,
            None => {
                // In turn, so that a peer who claims to be ahead and serves nothing keeps us from no other.
                self.turn += 1;
                let peer = ahead.get(self.turn % ahead.len().max(1));
                let Some((peer, ledger)) = peer.and_then(|peer| Some((peer, self.node.peers.ledger(peer)?))) else {
                    return Ok(());
                };
                (peer.clone(), Client::new(ledger, self.member.trust().clone())?)
            }
        };
        self.member.catch_up(&client, TURN)?;
        let reached = self.member.standing()?.published.height;
        self.source = (Some(reached) >= ahead.iter().map(|peer| peer.height).max().flatten()).then_some((peer, client));
        if reached == height {
            thread::sleep(PAUSE_AFTER_FAILURE);
        }
        Ok(())
    }
}
