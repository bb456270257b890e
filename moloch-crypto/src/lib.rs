//! Keys, signatures, sealing, batch hashing and commitments for Moloch.
