//! Receives request bodies within a budget of memory, and does not wait for a slow sender.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    body::{Body, HttpBody},
    http::StatusCode,
};
use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use super::{Frontend, fault::Fault};

/// After a grace as long as the allowed silence, a body must keep up this rate.
const SLOWEST_BYTES_PER_SECOND: u64 = 64 << 10;
/// Enough for a full bundle of small events.
const FIRST_ROOM_BYTES: usize = 2 << 20;

/// The memory that requests and answers under way may hold together.
#[derive(Clone)]
pub struct Budget {
    used_bytes: Arc<AtomicUsize>,
    limit_bytes: usize,
}

/// Part of the budget, until it is dropped.
pub struct Lease {
    budget: Budget,
    bytes: usize,
}

impl Budget {
    /// A budget of this many bytes.
    pub fn new(limit_bytes: usize) -> Budget {
        Budget { used_bytes: Arc::default(), limit_bytes }
    }

    /// An empty share of it.
    pub fn lease(&self) -> Lease {
        Lease { budget: self.clone(), bytes: 0 }
    }

    /// The bytes that are leased now.
    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }
}

impl Lease {
    /// Takes more, or refuses: for good if the request would not fit even alone.
    pub fn grow(&mut self, bytes: usize) -> Result<(), Fault> {
        let Budget { used_bytes, limit_bytes } = &self.budget;
        if self.bytes.saturating_add(bytes) > *limit_bytes {
            let limit_mib = limit_bytes >> 20;
            return Err(Fault::too_large(format!(
                "the request needs more than the server's {limit_mib} MiB of memory"
            )));
        }
        let with_more = |used: usize| Some(used + bytes).filter(|total| total <= limit_bytes);
        let taken = used_bytes.fetch_update(Relaxed, Relaxed, with_more);
        taken
            .map(|_| self.bytes += bytes)
            .map_err(|_| Fault::unavailable("the server holds all the requests that it can"))
    }

    /// Takes more for a while.
    pub fn extra(&mut self, bytes: usize) -> Result<Lease, Fault> {
        self.grow(bytes)?;
        self.bytes -= bytes;
        Ok(Lease { budget: self.budget.clone(), bytes })
    }

    /// Bytes that keep the lease for as long as any part of them lives.
    pub fn holding(self, bytes: Vec<u8>) -> Bytes {
        struct Held {
            bytes: Vec<u8>,
            _lease: Lease,
        }
        impl AsRef<[u8]> for Held {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        Bytes::from_owner(Held { bytes, _lease: self })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.budget.used_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

impl Frontend {
    /// A whole body. It is charged as it arrives, so that announcing a large one holds nothing.
    pub async fn receive(&self, mut body: Body, limit_bytes: usize) -> Result<(Vec<u8>, Lease), Fault> {
        let too_large = || Fault::too_large(format!("the body is larger than {}", size(limit_bytes)));
        let announced = usize::try_from(body.size_hint().lower()).ok().filter(|bytes| *bytes <= limit_bytes);
        let announced = announced.ok_or_else(too_large)?;
        let mut bytes = Vec::new();
        let mut lease = self.budget.lease();
        let started = Instant::now();
        while !body.is_end_stream() {
            let earned = Duration::from_millis(bytes.len() as u64 * 1000 / SLOWEST_BYTES_PER_SECOND);
            let deadline = Instant::now().min(started + earned) + self.limits.silence();
            let frame = match timeout_at(deadline, poll_fn(|context| Pin::new(&mut body).poll_frame(context))).await {
                Ok(None) => break,
                Ok(Some(frame)) => frame.map_err(|_| Fault::input("the body breaks off"))?,
                Err(_) => {
                    return Err(Fault::unavailable("the body came too slowly").with_status(StatusCode::REQUEST_TIMEOUT));
                }
            };
            let Some(data) = frame.data_ref() else { continue };
            if bytes.len() + data.len() > limit_bytes {
                return Err(too_large());
            }
            lease.grow(data.len())?;
            // Room for all of it saves copying it as it grows, but is made only for a sender that has shown it means it.
            let room = if bytes.len() < FIRST_ROOM_BYTES / 2 { announced.min(FIRST_ROOM_BYTES) } else { announced };
            bytes.reserve_exact(room.saturating_sub(bytes.len()));
            bytes.extend_from_slice(data);
        }
        Ok((bytes, lease))
    }
}

fn size(bytes: usize) -> String {
    if bytes.is_multiple_of(1 << 20) { format!("{} MiB", bytes >> 20) } else { format!("{bytes} bytes") }
}
