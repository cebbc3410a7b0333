//! Checks the installation.
