//! A lock-free pool of Moloch bundles, bounded in bytes.
