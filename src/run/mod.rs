//! Bounded headless runs.
