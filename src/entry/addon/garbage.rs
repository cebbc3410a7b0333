//! Keeps the JavaScript heap small while much text passes through it.
//!
//! Each request leaves several copies of its text behind. With little else alive, the engine lets
//! hundreds of megabytes of them pile up before it looks. Reporting them as memory outside the heap
//! makes it collect sooner.

use std::cell::Cell;

use napi::{Env, Result};

/// The message, the payload, its JSON and its bytes.
const COPIES: i64 = 4;
/// What was reported is taken back at this size, which is past the engine's own threshold.
const MOST: i64 = 96 << 20;

#[derive(Default)]
pub struct Garbage(Cell<i64>);

impl Garbage {
    pub fn add(&self, env: &Env, request_bytes: u64) -> Result<()> {
        let reported = self.0.get();
        let change = if reported > MOST { -reported } else { COPIES * request_bytes as i64 };
        self.0.set(reported + change);
        env.adjust_external_memory(change).map(drop)
    }
}
