//! Outlines of source files.
