//! Reads shell command lines.
