//! Seal, record, search and prove audit events on a Moloch chain.

mod event;
pub mod limits;
mod time;

pub use event::{Event, InvalidEvent, Outcome, Value};
pub use time::{InvalidTime, Time};
