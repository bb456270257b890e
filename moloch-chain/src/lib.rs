//! The Moloch state machine and embedded ledger.
