//! The SHA-256 leaf and node hashes of RFC 6962, section 2.1.

use sha2::{Digest, Sha256};

use crate::{Hash, Merge};

/// Hashes as transparency logs do, so that their tools can check the tree.
#[derive(Clone, Copy, Debug)]
pub struct Rfc6962;

impl Rfc6962 {
    /// The leaf for an entry.
    #[inline]
    pub fn leaf(entry: &[u8]) -> Hash {
        Sha256::new().chain_update([0]).chain_update(entry).finalize().into()
    }
}

impl Merge for Rfc6962 {
    #[inline]
    fn parent(&self, siblings: &[Hash; 2]) -> Hash {
        let mut input = [1; 65];
        input[1..].copy_from_slice(siblings.as_flattened());
        Sha256::digest(input).into()
    }
}
