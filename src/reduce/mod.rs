//! Reduces shell output.
