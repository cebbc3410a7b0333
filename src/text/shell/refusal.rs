//! Why a child's command may not run.
//!
//! A model reads a [`Refusal`], so each one says what to do instead.

use crate::base::fault::Explain;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("Refused: the line cannot be parsed, so it cannot be checked")]
    Unparsed,
    #[error("Refused: `{path}` is in the user's checkout, and you work in a copy of it")]
    Checkout { path: String, instead: String },
    #[error("Refused: `{command}` would change a remote or the user's own settings")]
    Shared { command: String, instead: &'static str },
    #[error("Refused: this shell is read-only, and {reason}")]
    ReadOnly { reason: String, helpers: bool },
}

impl Explain for Refusal {
    fn fix(&self) -> Option<String> {
        Some(match self {
            Self::Unparsed => "Check its quotes and brackets, or split it into simpler commands.".to_owned(),
            Self::Checkout { instead, .. } => format!("Use the relative path `{instead}` instead."),
            Self::Shared { instead, .. } => (*instead).to_owned(),
            Self::ReadOnly { helpers, .. } => format!(
                "It runs git and jj history commands (log, show, diff, blame, status), cd, {}and filters such as \
                 cat, head, tail, wc, grep, rg, find, sort, uniq, cut, tr, ls, jq and `sed -n 1,9p`, and test, \
                 date, bc, $((…)), xargs and awk that only prints, in pipes, lists and loops. If files should change, say how in your answer.",
                if *helpers { "rlm_query, rlm_map, rlm_cost, " } else { "" }
            ),
        })
    }
}
