//! A Merkle Mountain Range whose roots and proofs are those of RFC 6962.
