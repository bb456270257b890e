//! Seal, record, search and prove audit events on a Moloch chain.
//!
//! A [`Client`] checks all that a [`Ledger`] says. A [`Writer`] records events through it, a [`Reader`] searches and
//! opens them, and a [`Proof`] shows them to an auditor who has only the [`Trust`] file.

mod block;
mod bundle;
mod checkpoint;
mod client;
pub mod codec;
mod commit_times;
mod content;
mod cosignature;
mod domains;
mod error;
mod event;
mod field;
pub mod files;
mod filter;
mod governance;
mod grep;
mod holocrypt;
mod home;
mod ids;
mod keys;
mod ledger;
pub mod limits;
mod note;
pub mod proof;
mod reader;
mod receipt;
#[cfg(feature = "client")]
pub mod remote;
mod system;
pub mod text;
pub mod text_file;
mod time;
mod trust;
mod witness;
mod writer;

pub use block::{Block, BlockFront, BlockHeader, Entry, EntryKind};
pub use bundle::{Bundle, BundleHeader, Column, Origin, describe_span};
pub use checkpoint::{Checkpoint, TreeHead};
pub use client::{Client, View};
pub use content::Content;
pub use cosignature::Cosignature;
pub use domains::Domains;
pub use error::{Checked, Error, Refusal, Result, needs_newer};
pub use event::{Event, InvalidEvent, Outcome, Value};
pub use field::{Field, Fields, Layout, Subject};
pub use filter::Filter;
pub use governance::{
    Act, Change, Compartment, EVERYONE, Genesis, Governance, ListedKey, Order, Policy, PolicyVersion, Proposal,
    quorum_of,
};
pub use holocrypt::{Batch, CheckedBundle, Rows, Scalar, ScalarTags, Sealed, Sealer, Session};
pub use home::Home;
pub use ids::{
    ChainId, EventId, EventIndex, Fingerprint, Height, KeyNumber, LogSize, PolicyNumber, SessionId, StreamId,
};
pub use keys::{Key, KeyFile, Level, PublicKey, Role, check_name};
pub use ledger::{Acknowledgement, Condition, Damage, Excerpt, Head, Ledger, NodeHealth, Page, Search, StreamBundle};
pub use note::VerifierKey;
pub use proof::{Proof, Proven};
pub use reader::{
    Approvable, Audience, Granted, Grants, Lacking, Query, Reader, Record, Release, Released, Salvager, Shown, Source,
    Standing,
};
pub use receipt::{BundleReceipt, Receipt};
pub use system::{Approval, Grant, Read, Request, Statement};
pub use time::{InvalidTime, Time};
pub use trust::{Epoch, Trust, Validator};
pub use witness::{WitnessSignature, Witnesses};
pub use writer::{Landed, Pending, Stream, Writer};
