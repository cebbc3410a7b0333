//! What the UI says, apart from how it is drawn.
//!
//! Every view is a list of [`Line`]s, made from records alone. A line names the [`Tone`] of each
//! part and which parts may be cut; Pi's theme and the terminal's width do the rest. All text
//! enters through [`Span::new`], so none of it can act on a terminal.

mod browser;
mod call;
mod diff;
mod forest;
mod limits;
mod line;
mod row;
mod status;
#[cfg(test)]
mod tests;
mod transcript;
mod turn;

pub use self::browser::{Action, Browser};
pub use self::call::{CallView, answer, heading, progress_text, results, unattended};
pub use self::diff::patch;
pub use self::forest::Forest;
pub use self::limits::{Setting, limit_key, limits};
pub use self::line::{Line, Tone, prose};
pub use self::row::{ViewContext, duration};
pub use self::status::{RunSummary, UserSpend, checks, reduction};
pub use self::transcript::transcript;
pub use self::turn::turn;
#[cfg(test)]
pub use self::{
    browser::{Move, Page, Subject},
    line::Span,
    turn::TurnCall,
};
