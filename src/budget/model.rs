//! What is known of a model: Pi's catalogue entry, and the usage that it reports.

use serde::{Deserialize, Serialize};

use crate::base::money::Usd;

/// Pi keeps this much of the window free, and lowers the output cap to do so.
pub const WINDOW_MARGIN: u64 = 4096;
/// Providers that may bill by use, although the user has signed in with a subscription.
const BILLS_SUBSCRIBERS: [&str; 2] = ["anthropic", "github-copilot"];
/// Providers that finish and bill an answer after its connection has closed, and gateways that may lead to them.
const FINISHES_CANCELLED: [&str; 10] = [
    "amazon-bedrock",
    "cerebras",
    "cloudflare-ai-gateway",
    "google",
    "groq",
    "huggingface",
    "minimax",
    "mistral",
    "openrouter",
    "vercel-ai-gateway",
];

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
    /// The base rates, then those of tiers and of the models that the provider may fall back on.
    pub rates: Vec<Rates>,
    pub price_sources: PriceSources,
    pub subscription: bool,
    pub takes_images: bool,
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
        per_token(self.base_rates().input).times(tokens)
    }

    /// The usual price of `tokens` output tokens.
    pub fn output_cost(&self, tokens: u64) -> Usd {
        per_token(self.base_rates().output).times(tokens)
    }

    /// What a request saves by finding `tokens` in the cache.
    pub fn cache_saving(&self, tokens: u64) -> Usd {
        let Rates { input, cache_read, cache_write, .. } = self.base_rates();
        // The catalogue has a price of zero where there is no cache.
        per_token(if cache_read > 0.0 { input.max(cache_write) - cache_read } else { 0.0 }).times(tokens)
    }

    /// What `tokens` cost less when they are read from the cache than at the usual price.
    pub fn cache_read_saving(&self, tokens: u64) -> Usd {
        self.cache_saving(tokens)
            .min(per_token(self.base_rates().input - self.base_rates().cache_read).times(tokens))
    }

    /// The price of `tokens` input tokens that are in the cache, where there is one.
    pub fn cached_input_cost(&self, tokens: u64) -> Usd {
        Usd(self.input_cost(tokens).0.saturating_sub(self.cache_read_saving(tokens).0))
    }

    pub fn charges_for_cache_writes(&self) -> bool {
        self.base_rates().cache_write > self.base_rates().input
    }

    pub fn finishes_cancelled_answers(&self) -> bool {
        FINISHES_CANCELLED.iter().any(|provider| self.provider.starts_with(provider))
    }

    fn base_rates(&self) -> Rates {
        self.rates.first().copied().unwrap_or_default()
    }
}

pub(super) fn per_token(dollars_per_million: f64) -> Usd {
    Usd::from(dollars_per_million / 1e6)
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

    pub fn input_tokens(&self) -> u64 {
        self.input + self.cache_write + self.cache_read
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
