//! HoloCrypt: events sealed so that validators can check and index them, and cannot read them.
//!
//! Every field has a commitment, and an event's id is the hash of those. Public-key work is paid once a session, and
//! each hash is taken for a whole batch at once.

mod batch;
mod columns;
mod commit;
mod excerpt;
mod identify;
mod mend;
mod open;
mod rows;
mod scalar;
mod seal;
mod session;
pub(crate) mod shares;
mod structure;

pub use batch::Batch;
pub(crate) use commit::{NAMES_SLOT, attribute_slot, nonce_source, salt};
pub(crate) use identify::{Identified, origin_value};
pub(crate) use open::{EventKeys, Opened, metadata_key};
pub use rows::{Rows, ScalarTags};
pub use scalar::Scalar;
pub(crate) use scalar::{encode_names, names, text_of};
pub use seal::{Sealed, Sealer};
pub use session::Session;
pub(crate) use session::{Held, SessionSecret};
pub use structure::CheckedBundle;
