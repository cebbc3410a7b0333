//! The part of the addon that extensions/run.ts uses.

use napi_derive::napi;
use serde_json::Value;

use crate::headless::run::TurnLimits;

/// Decides when the top agent of a bounded run may take a turn.
#[napi]
pub struct Turns(TurnLimits);

#[napi]
impl Turns {
    #[napi(constructor, catch_unwind, ts_args_type = "limits: unknown")]
    pub fn new(limits: Value) -> napi::Result<Self> {
        super::take(limits).map(Self)
    }

    /// Whether the next turn is allowed.
    #[napi(catch_unwind)]
    pub fn start(&mut self) -> bool {
        self.0.start()
    }

    /// Whether it has to wait for the provider's quota.
    #[napi(catch_unwind)]
    pub fn is_paused(&self) -> bool {
        self.0.is_paused()
    }

    /// Takes the stop reason of a message, and says whether that used up a turn.
    #[napi(catch_unwind)]
    pub fn count(&mut self, stop: String) -> bool {
        self.0.count(&stop)
    }

    /// Takes whether the agent was aborted, and says whether the user did that.
    #[napi(catch_unwind)]
    pub fn settle(&mut self, aborted: bool) -> bool {
        self.0.settle(aborted)
    }
}
