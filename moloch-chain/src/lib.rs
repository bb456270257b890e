//! A Moloch chain in the caller's own process: it validates, orders, stores and answers, and can read nothing sealed.
//!
//! ```
//! use moloch_chain::Chain;
//! use moloch_core::{Event, Filter};
//!
//! # let directory = tempfile::tempdir()?;
//! let chain = Chain::open_or_init(directory.path())?;
//! let receipt = chain.writer()?.append(&Event::new("refund.issue").actor("ana").attribute("amount", 120))?;
//! receipt.verify(chain.trust())?;
//!
//! let by_ana = Filter { actor: Some("ana".into()), ..Filter::default() };
//! assert_eq!(chain.reader()?.query(&by_ana)?.try_count()?, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod audit;
pub mod backup;
mod catch_up;
mod chain;
mod clock;
mod commit;
mod cores;
mod genesis;
mod granted;
mod keyless;
mod ledger;
mod loss;
mod lost_acts;
mod lost_checkpoint;
pub mod member;
mod outdated;
mod published;
mod recovery;
pub mod repair;
pub mod restore;
pub mod rules;
pub mod salvage;
mod search;
mod second_look;
mod signer;
mod spare_acts;
mod staging;
mod witnessed;

pub use chain::{Chain, Options, Status};
pub use genesis::Setup;
pub use loss::{Accepted, Rest};
pub use lost_acts::LostActs;
pub use witnessed::Witnessed;

#[cfg(doctest)]
#[doc = include_str!("../embedding.md")]
struct Embedding;
