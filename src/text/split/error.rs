//! Why a source gives no pieces, or no more.

use crate::base::fault::Explain;
use crate::text::plural;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Cannot read {name}")]
    Read { name: String, source: std::io::Error },
    #[error("{0} is a directory")]
    Directory(String),
    #[error("Nothing to map: {0} is empty")]
    Empty(String),
    #[error("Nothing to map: no file matches `{pattern}` in {root}")]
    NoFiles { pattern: String, root: String },
    #[error("Nothing to map: {name} has no line that matches `{pattern}`")]
    NoLines { name: String, pattern: String },
    #[error("Nothing to map: {name} was skipped ({reason}){}", and_others(*others))]
    NoText { name: String, reason: String, others: usize },
    #[error("`match` is not a valid regular expression")]
    Match(#[source] regex::Error),
    #[error("{0} is one JSON object, so it has no records")]
    OneDocument(String),
    #[error("`glob` is not a valid pattern")]
    Glob(#[from] globset::Error),
    #[error("`{0}` must be at least 1")]
    Zero(&'static str),
    #[error("Line {line} of {name} is too long to be read as one record")]
    LineTooLong { name: String, line: u64 },
}

fn and_others(count: usize) -> String {
    if count == 0 { String::new() } else { format!(", like {}", plural(count, "other")) }
}

impl Explain for Error {
    fn fix(&self) -> Option<String> {
        Some(match self {
            Self::Directory(name) => format!("Use `glob`, such as `{}/**`.", name.trim_end_matches('/')),
            Self::NoFiles { .. } => {
                "Use `**/` to reach into subdirectories. Ignored files are left out; give one as `file`."
                    .to_owned()
            }
            Self::NoLines { .. } => "Loosen `match`; `(?i)` before it ignores case.".to_owned(),
            Self::LineTooLong { .. } => {
                "Leave out `match` and `each`, or break the line up first.".to_owned()
            }
            Self::OneDocument(_) => {
                "Take out the array that holds them first, as with `jq .data FILE`.".to_owned()
            }
            _ => return None,
        })
    }
}
