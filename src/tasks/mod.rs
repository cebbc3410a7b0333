//! The task ledger.
