//! Finds and starts Pi.
