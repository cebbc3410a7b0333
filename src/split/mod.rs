//! Splits large inputs into pieces.
