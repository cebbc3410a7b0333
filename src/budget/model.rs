//! What is known of a model, and the most that a request to it can cost.
//!
//! [`Model`] is Pi's catalogue entry. [`Request`] describes a request that is about to leave, and
//! [`Request::quote`] turns it into the [`Quote`] that the ledger reserves.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::money::Usd;

/// Role markers, tool preambles and whatever else a provider adds to the text it is sent.
const FRAMING_TOKENS: u64 = 600;
/// Pi keeps this much of the window free, and lowers the output cap to do so.
pub const WINDOW_MARGIN: u64 = 4096;
const IMAGE_TOKENS: u64 = 16_000;
/// Wire formats whose output cap covers thinking too. The others may add a thinking budget on top.
const CAP_COVERS_THINKING: [&str; 4] = ["openai-", "azure-openai-", "google-", "mistral-"];
/// Providers that may bill by use, although the user has signed in with a subscription.
const BILLS_SUBSCRIBERS: [&str; 2] = ["anthropic", "github-copilot"];
/// Pi's default thinking budgets, which it does not export. Higher levels get the budget of `high`.
const THINKING_BUDGETS: [(&str, u64); 4] =
    [("minimal", 1024), ("low", 2048), ("medium", 8192), ("high", 16_384)];

/// Dollars for a million tokens.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Rates {
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
    pub cache_write: f64,
    /// These rates hold for requests with more input tokens than this.
    #[cfg_attr(test, ts(optional))]
    pub input_tokens_above: Option<u64>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Model {
    pub provider: String,
    pub id: String,
    pub api: String,
    /// The thinking level, or `off`.
    pub thinking: String,
    pub context_window: u64,
    pub max_tokens: u64,
    /// The base rates, then the tiers.
    pub rates: Vec<Rates>,
    pub price_sources: PriceSources,
    pub subscription: bool,
}

/// Where a model's rates can have come from. Pi fills in zeros when nobody stated them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct PriceSources {
    /// One entry for each definition of the model, by the user or by an extension.
    pub definitions_have_cost: Vec<bool>,
    pub override_has_cost: bool,
    pub built_in_provider: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Billing {
    Metered,
    /// Dollars are notional.
    Subscription,
    /// Dollars are unknown, unless the provider reports them with its answer.
    Unpriced,
}

impl Model {
    pub fn name(&self) -> String {
        format!("{}/{}", self.provider, self.id)
    }

    pub fn billing(&self) -> Billing {
        let sources = &self.price_sources;
        let stated = match &sources.definitions_have_cost[..] {
            _ if sources.override_has_cost => true,
            // Pi's catalogue has zeros for routers and prepaid plans too, so there only a name says "free".
            [] => !sources.built_in_provider || self.id.ends_with("free"),
            definitions => definitions.contains(&true),
        };
        let priced = stated || self.rates.iter().any(|rates| rates.input + rates.output > 0.0);
        match (priced, self.subscription && !BILLS_SUBSCRIBERS.contains(&self.provider.as_str())) {
            (false, _) => Billing::Unpriced,
            (true, true) => Billing::Subscription,
            (true, false) => Billing::Metered,
        }
    }

    /// The window in tokens; a common one for models that state none, such as routers.
    pub fn window(&self) -> u64 {
        if self.context_window == 0 { 128_000 } else { self.context_window }
    }

    /// The input tokens that leave room for an answer.
    pub fn input_room(&self) -> u64 {
        self.window().saturating_sub(WINDOW_MARGIN + self.max_tokens.min(WINDOW_MARGIN / 4))
    }

    /// Whether a message of this size leaves so little of the window that Pi cuts the answer short.
    pub fn is_crowded_by(&self, bytes: usize) -> bool {
        bytes as u64 * 2 / 7 > self.input_room()
    }

    /// The usual price of `tokens` uncached input tokens.
    pub fn input_cost(&self, tokens: u64) -> Usd {
        Usd(per_token(self.rates.first().map_or(0.0, |rates| rates.input)).0.saturating_mul(tokens))
    }
}

fn per_token(dollars_per_million: f64) -> Usd {
    Usd::from(dollars_per_million / 1e6)
}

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
    pub images: u64,
    /// The output cap that Pi asked for, as it does for a summary.
    pub max_tokens: Option<u64>,
    /// The user's setting: tokens by thinking level.
    pub thinking_budgets: Value,
    /// Whether the model is known to ignore an output cap.
    pub ignores_cap: bool,
    /// Whether the user signed in to the provider, instead of giving a key.
    pub signed_in: bool,
    /// The names of the fields that the user adds to each payload.
    pub sampling: Vec<String>,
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
    pub input_price: Usd,
    pub output_price: Usd,
    /// Output that the provider may add to the cap.
    pub extra_output: u64,
    /// The most that the model can write.
    pub model_output: u64,
    /// The cap that the request would like, and the lowest that is worth sending.
    pub wanted: u64,
    pub least: u64,
}

impl Request {
    /// Whether an output cap reaches the provider and holds there.
    pub fn is_cappable(&self) -> bool {
        let overrides_cap = |name: &String| {
            let name = name.to_ascii_lowercase();
            name.starts_with("max") && name.ends_with("tokens")
        };
        let cap_is_dropped = self.signed_in && self.model.api == "openai-responses";
        !(self.ignores_cap || cap_is_dropped || self.sampling.iter().any(overrides_cap))
    }

    /// The thinking budget for this request's level. One that is not a count may be any size.
    pub fn thinking_tokens(&self) -> u64 {
        let budget = |level: &str| match &self.thinking_budgets[level] {
            Value::Null => THINKING_BUDGETS.iter().find(|it| it.0 == level).map(|it| it.1),
            chosen => chosen.as_u64().or(Some(self.model_output())),
        };
        match self.model.thinking.as_str() {
            "off" => 0,
            level => budget(level).or_else(|| budget("high")).unwrap_or_default(),
        }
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

    /// No tokenizer makes more than one token of a byte, which bounds the input.
    pub fn quote(&self, cap: u64, least: u64) -> Quote {
        let model = &self.model;
        let input_tokens = self.counted_tokens + self.bytes + self.images * IMAGE_TOKENS + FRAMING_TOKENS;
        let tiers =
            || model.rates.iter().filter(|rates| rates.input_tokens_above.unwrap_or(0) < input_tokens);
        let dearest = |price: &dyn Fn(&Rates) -> f64| per_token(tiers().map(price).fold(0.0, f64::max));
        let long_write = if self.long_cache { 2.0 } else { 1.0 };
        let covered = CAP_COVERS_THINKING.iter().any(|family| model.api.starts_with(family));
        let wanted = if self.is_cappable() { cap.min(self.ceiling()) } else { self.model_output() };
        Quote {
            billing: model.billing(),
            input_tokens,
            input_price: dearest(&|rates| {
                (rates.input * long_write).max(rates.cache_write).max(rates.cache_read)
            }),
            output_price: dearest(&|rates| rates.output),
            extra_output: if covered { 0 } else { self.thinking_tokens() },
            model_output: self.model_output(),
            wanted,
            least: if self.is_cappable() { least.min(wanted) } else { wanted },
        }
    }
}

impl Quote {
    fn output_tokens(&self, cap: u64) -> u64 {
        (cap + self.extra_output).min(self.model_output)
    }

    pub fn tokens(&self, cap: u64) -> u64 {
        self.input_tokens + self.output_tokens(cap)
    }

    pub fn cost(&self, cap: u64) -> Usd {
        Usd(self.input_price.0.saturating_mul(self.input_tokens))
            + Usd(self.output_price.0.saturating_mul(self.output_tokens(cap)))
    }
}

/// Tokens and their cost, in Pi's own shape.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Usage {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub total_tokens: u64,
    pub cost: Cost,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Cost {
    pub input: Usd,
    pub output: Usd,
    pub cache_read: Usd,
    pub cache_write: Usd,
    pub total: Usd,
}

impl Usage {
    pub fn uncached(&self) -> u64 {
        self.input + self.cache_write + self.output
    }

    pub fn tokens(&self) -> u64 {
        self.uncached() + self.cache_read
    }

    pub fn add(&mut self, other: &Self) {
        self.input += other.input;
        self.output += other.output;
        self.cache_read += other.cache_read;
        self.cache_write += other.cache_write;
        self.total_tokens += other.total_tokens;
        self.cost.input += other.cost.input;
        self.cost.output += other.cost.output;
        self.cost.cache_read += other.cost.cache_read;
        self.cost.cache_write += other.cost.cache_write;
        self.cost.total += other.cost.total;
    }
}
