//! Segments, indexes and crash recovery for a Moloch chain.
