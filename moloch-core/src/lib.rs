//! Seal, record, search and prove audit events on a Moloch chain.
//!
//! A Moloch chain is an append-only Merkle log, as in Certificate Transparency, whose events have encrypted fields.
//! This crate is the client library. It encrypts and signs events before they leave your process, and checks every
//! answer against a trust file, so a node can withhold events but cannot add or change one. The crate `moloch-chain`
//! runs a chain in your own process, behind the same [`Client`].
//!
//! # Concepts
//!
//! - An **[event](Event)** has a type and a time, and may have an actor, a resource, an outcome, attributes and metadata.
//! - A **[policy](Policy)** says which fields are public, and whose keys open the others, which are **sealed**.
//! - A **bundle** is a batch of events under one signature of their writer. A **session** is a run of bundles that share
//!   their encryption secrets.
//! - A **checkpoint** is the size and root of the log, signed by the chain's validators.
//! - A **[receipt](Receipt)** is an inclusion proof: it shows that a checkpoint covers an event.
//! - The **[trust file](Trust)** names the chain and its validators. An auditor needs nothing else to check a [`Proof`].
//!
//! # Write, query and verify
//!
//! ```no_run
//! use moloch_core::{Client, Event, Filter, Home, Reader, Role, Writer, proof::Reveal};
//!
//! # #[cfg(feature = "client")]
//! # fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let home = Home::new("/var/lib/moloch");
//! let trust = home.trust()?;
//! let key = home.keys(Role::Writer)?.pop().ok_or("there is no writer's key")?;
//! let client = Client::connect("https://audit.example.com:7480", trust.clone(), key.clone())?;
//!
//! let writer = Writer::new(&client, key)?;
//! let receipt = writer.append(&Event::new("refund.issue").actor("ana").attribute("amount", 120))?;
//!
//! let reader = Reader::new(&client, home.keys(Role::Reader)?);
//! for record in reader.query(&Filter { actor: Some("ana".into()), ..Filter::default() })? {
//!     println!("{:?}", record?.kind);
//! }
//!
//! // This proof shows the event's type, and none of its other fields.
//! let proof = reader.prove(receipt.index(), Reveal::of(["type"]))?;
//! let proven = proof.verify(&trust)?;
//! assert_eq!(proven.events[0].content.kind.as_deref(), Some("refund.issue"));
//! # Ok(()) }
//! ```
//!
//! # Errors
//!
//! The variants of [`Error`] sort failures by what the caller does next. Any call that reaches the chain may return
//! these, which the `# Errors` sections call the *chain errors*:
//!
//! | Variant | Meaning | Next step |
//! |---|---|---|
//! | [`Error::Unavailable`] | no node answered, or the chain is overloaded | try again later |
//! | [`Error::Denied`] | the node does not accept the client's key | use a key that the chain lists |
//! | [`Error::Check`] | an answer is false, or the log was rolled back or forked | stop, and have someone look |
//! | [`Error::Halted`], [`Error::Io`] | the chain or a file needs an operator | tell the operator |
//!
//! # Features
//!
//! None is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `client` | `Client::connect` and the module `remote`: a blocking HTTP client, with no async runtime |
//! | `cloud` | archives on S3, Google Cloud Storage and Azure |
//! | `sql` | parsing an [`Expression`] from SQL's WHERE clause |
//! | `passphrase` | key files that are protected by a passphrase |
//! | `private-search` | `similar::private`: similarity search that hides the query from its server |
//! | `zk` | making and checking zero-knowledge attestations |
//!
//! # Modules
//!
//! | Module | Purpose |
//! |---|---|
//! | [`client`] | checks a chain's answers, and submits bundles and admin acts |
//! | [`writer`], [`receipt`], [`pool`] | record events |
//! | [`reader`] | searches and opens events, and handles releases and grants |
//! | [`similar`] | ranks activities by their likeness to a text or an event |
//! | [`archive`] | object stores, and the packs in them |
//! | [`proof`] | makes and checks proofs for auditors |
//! | [`ledger`], `remote` | the unchecked interface of a chain, and its HTTP implementation |
//! | [`home`], [`files`] | keys and the trust file on disk |
//! | [`protocol`] | the formats and the rules, with no I/O |
//!
//! # Threads, forks and logging
//!
//! Calls block, except those named `_async`, which run on any executor. Writers take their threads from the client's
//! [pool](pool::WriterPool). Readers and provers use the current rayon pool.
//!
//! A forked child must make its own client and writer. Rayon's global pool does not survive a fork, so a child that
//! reads must do so inside a new `rayon::ThreadPool`.
//!
//! The crate emits [`tracing`] events, which never hold event content or secrets. A checkpoint that fails its check and
//! a writer that starts to fail are warnings, a failover is `info`, and sessions and retries are `debug`.

#![cfg_attr(docsrs, feature(doc_cfg))]
#![warn(missing_debug_implementations)]

pub mod archive;
pub mod arrow;
pub mod client;
pub mod count;
pub mod files;
pub mod home;
pub mod ledger;
pub mod pool;
pub mod proof;
pub mod reader;
pub mod receipt;
#[cfg(feature = "client")]
#[cfg_attr(docsrs, doc(cfg(feature = "client")))]
pub mod remote;
pub mod similar;
pub mod threads;
pub mod writer;

pub use client::Client;
pub use home::Home;
pub use ledger::Ledger;
pub use moloch_protocol as protocol;
pub use moloch_protocol::{
    error::{self, Error, Refusal, Result},
    event::{Event, Outcome, Value},
    filter::Filter,
    governance::{Change, Governance, Policy},
    ids::{EventId, EventIndex},
    keys::{Key, KeyFile, Role},
    predicate::Expression,
    proof::{Proof, Proven},
    time::Time,
    trust::Trust,
};
pub use reader::{Query, Reader, Record};
pub use receipt::Receipt;
pub use writer::{Pending, Writer};
