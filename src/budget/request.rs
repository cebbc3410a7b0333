//! A [`Request`] that is about to leave, and its [`Quote`]: the most that it can cost.

use serde::Deserialize;
use serde_json::Value;

use super::model::{Billing, Model, Rates, per_token};
use crate::base::money::Usd;

/// Role markers, tool preambles and whatever else a provider adds to the text it is sent.
const FRAMING_TOKENS: u64 = 600;
const IMAGE_TOKENS: u64 = 16_000;
/// Wire formats whose output cap covers thinking too. The others may add a thinking budget on top.
const CAP_COVERS_THINKING: [&str; 4] = ["openai-", "azure-openai-", "google-", "mistral-"];
/// Pi's default thinking budgets, which it does not export. Higher levels get the budget of `high`.
const THINKING_BUDGETS: [(&str, u64); 4] =
    [("minimal", 1024), ("low", 2048), ("medium", 8192), ("high", 16_384)];

/// A model request that is about to leave.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Request {
    pub model: Model,
    /// The provider's own count for the start of the conversation, from its last answer.
    pub counted_tokens: u64,
    /// The size of the rest.
    pub bytes: u64,
    /// How much of that is the last message.
    pub last_bytes: u64,
    pub images: u64,
    /// The output cap that Pi asked for, as it does for a summary.
    pub max_tokens: Option<u64>,
    /// The user's setting: tokens by thinking level.
    pub thinking_budgets: Value,
    /// Whether the model has no thinking budget, and thinks within its output cap.
    pub thinks_adaptively: bool,
    /// Whether the model is known to ignore an output cap.
    pub ignores_cap: bool,
    /// Whether the user signed in to the provider, instead of giving a key.
    pub signed_in: bool,
    /// The names of the fields that the user adds to each payload.
    pub sampling: Vec<String>,
    /// The faster service that the user's settings or hooks ask for, such as `priority`.
    pub tier: Option<String>,
    /// Whether cache entries are kept for an hour, which doubles the price of writing them.
    pub long_cache: bool,
    /// How many requests a local server takes at once.
    pub slots: Option<usize>,
}

/// An upper bound of a request's cost, as a function of its output cap.
#[derive(Debug, Clone, Copy)]
pub struct Quote {
    pub billing: Billing,
    pub input_tokens: u64,
    /// What the provider will probably count, which is much less than that bound.
    pub likely_input_tokens: u64,
    pub input_price: Usd,
    pub output_price: Usd,
    /// Output that the provider may add to the cap.
    pub extra_output: u64,
    /// The most that the model can write.
    pub model_output: u64,
    pub caps: OutputCaps,
}

/// The output caps that a request can work with.
#[derive(Debug, Clone, Copy)]
pub struct OutputCaps {
    pub wanted: u64,
    /// It is given no less than this so that others can run beside it.
    pub enough: u64,
    /// The lowest that is worth sending.
    pub least: u64,
}

impl Request {
    /// Whether an output cap reaches the provider and holds there.
    pub fn is_cappable(&self) -> bool {
        let overrides_cap = |name: &String| {
            let name = name.to_ascii_lowercase();
            name.starts_with("max") && name.ends_with("tokens")
        };
        let cap_is_dropped = self.signed_in && self.model.provider == "openai";
        !(self.ignores_cap || cap_is_dropped || self.sampling.iter().any(overrides_cap))
    }

    pub fn thinks(&self) -> bool {
        self.model.thinking != "off"
    }

    /// xAI's cap leaves out the reasoning, and nothing else limits that.
    pub fn has_unlimited_thinking(&self) -> bool {
        self.thinks() && self.model.provider == "xai"
    }

    /// The thinking that is billed on top of the output cap. A budget that is not a count may be any size.
    fn extra_output(&self) -> u64 {
        let budget = |level: &str| match &self.thinking_budgets[level] {
            Value::Null => THINKING_BUDGETS.iter().find(|it| it.0 == level).map(|it| it.1),
            chosen => chosen.as_u64().or(Some(self.model_output())),
        };
        let has_covering_format = CAP_COVERS_THINKING.iter().any(|family| self.model.api.starts_with(family));
        if self.has_unlimited_thinking() {
            self.model_output()
        } else if !self.thinks() || has_covering_format || self.thinks_adaptively {
            0
        } else {
            budget(&self.model.thinking).or_else(|| budget("high")).unwrap_or_default()
        }
    }

    /// By how much the tier multiplies the catalogue's prices, at most.
    pub fn surcharge(&self) -> f64 {
        match self.tier.as_deref() {
            Some("fast") if self.model.api == "anthropic-messages" => 6.0,
            Some("priority" | "fast") => 2.5,
            _ => 1.0,
        }
    }

    /// The most that a token which is read from the cache can cost.
    pub fn cache_read_price(&self) -> Usd {
        per_token(
            self.model.rates.iter().map(|rates| rates.cache_read).fold(0.0, f64::max) * self.surcharge(),
        )
    }

    /// About how many input tokens the provider will count.
    pub fn likely_tokens(&self) -> u64 {
        self.counted_tokens + self.bytes / 4
    }

    /// The most that the model can write, or that Pi asked for.
    pub fn ceiling(&self) -> u64 {
        self.max_tokens.unwrap_or(u64::MAX).min(self.model_output())
    }

    fn model_output(&self) -> u64 {
        if self.model.max_tokens == 0 { self.model.window() } else { self.model.max_tokens }
    }

    /// No tokenizer makes more than one token of a byte, which bounds the input. `known` may bound its text more
    /// tightly.
    pub fn quote(&self, caps: OutputCaps, known: Option<u64>) -> Quote {
        let text_tokens = (self.counted_tokens + self.bytes).min(known.unwrap_or(u64::MAX));
        let input_tokens = text_tokens + self.images * IMAGE_TOKENS + FRAMING_TOKENS;
        let tiers = || self.model.rates.iter().filter(|it| it.input_tokens_above.unwrap_or(0) < input_tokens);
        let dearest = |price: &dyn Fn(&Rates) -> f64| {
            per_token(tiers().map(price).fold(0.0, f64::max) * self.surcharge())
        };
        let long_write = if self.long_cache { 2.0 } else { 1.0 };
        let fit = |cap: u64| match self.is_cappable() {
            true => cap.min(caps.wanted).min(self.ceiling()),
            false => self.model_output(),
        };
        Quote {
            billing: self.model.billing(),
            input_tokens,
            likely_input_tokens: self.likely_tokens(),
            input_price: dearest(&|rates| {
                (rates.input * long_write).max(rates.cache_write).max(rates.cache_read)
            }),
            output_price: dearest(&|rates| rates.output),
            extra_output: self.extra_output(),
            model_output: self.model_output() * if self.has_unlimited_thinking() { 2 } else { 1 },
            caps: OutputCaps { wanted: fit(caps.wanted), enough: fit(caps.enough), least: fit(caps.least) },
        }
    }
}

impl Quote {
    pub fn output_tokens(&self, cap: u64) -> u64 {
        (cap + self.extra_output).min(self.model_output)
    }

    pub fn tokens(&self, cap: u64) -> u64 {
        self.input_tokens + self.output_tokens(cap)
    }

    pub fn cost(&self, cap: u64) -> Usd {
        self.input_price.times(self.input_tokens) + self.output_price.times(self.output_tokens(cap))
    }
}
