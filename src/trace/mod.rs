//! The tree of a run.
