//! Money as a whole number, so that sums are exact and a ceiling is a plain comparison.

use std::fmt;
use std::ops::{Add, AddAssign};

use serde::{Deserialize, Serialize};

const PICOS_PER_DOLLAR: f64 = 1e12;

/// US dollars, counted in millionths of a millionth. JSON shows it as dollars.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "f64", into = "f64")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Usd(pub u64);

impl Usd {
    pub const ZERO: Self = Self(0);

    pub fn times(self, count: u64) -> Self {
        Self(self.0.saturating_mul(count))
    }

    pub fn dollars(self) -> f64 {
        self.0 as f64 / PICOS_PER_DOLLAR
    }
}

impl From<f64> for Usd {
    fn from(dollars: f64) -> Self {
        Self((dollars * PICOS_PER_DOLLAR).round() as u64)
    }
}

impl From<Usd> for f64 {
    fn from(amount: Usd) -> Self {
        amount.dollars()
    }
}

impl Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Usd {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// Cents, or as many more digits as it takes for a small amount not to look like zero.
impl fmt::Display for Usd {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dollars = self.dollars();
        let digits = match out.precision() {
            Some(digits) => digits,
            None if self.0 == 0 || dollars >= 0.1 => 2,
            None => (1.0 - dollars.log10().floor()) as usize,
        };
        write!(out, "${dollars:.digits$}")
    }
}

#[cfg(test)]
mod tests {
    use super::Usd;

    #[test]
    fn a_small_amount_never_reads_as_zero() {
        let shown = [0.0, 20.0, 0.1, 0.0423, 0.000_003_2].map(|dollars| Usd::from(dollars).to_string());
        assert_eq!(shown, ["$0.00", "$20.00", "$0.10", "$0.042", "$0.0000032"]);
        assert_eq!(format!("{:.6}", Usd::from(0.042_381)), "$0.042381");
    }
}
