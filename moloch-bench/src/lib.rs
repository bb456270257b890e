//! Benchmarks of Moloch and its peers.
