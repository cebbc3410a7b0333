//! What the UI shows.
