//! Why there is no outline or no symbol to show.

use crate::base::fault::Explain;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Cannot read {name}")]
    Read { name: String, source: std::io::Error },
    #[error("Cannot outline {0}: its language is unknown")]
    UnknownLanguage(String),
    #[error("Cannot outline {0}: it has no file in a known language, besides hidden and ignored ones")]
    NoFiles(String),
    #[error("Cannot outline {name}: {reason}")]
    Unfit { name: String, reason: &'static str },
    #[error("No symbol `{symbol}` in `{name}`{}", if *unread > 0 { format!(" ({unread} of its files could not be searched)") } else { String::new() })]
    NoSymbol { name: String, symbol: String, near: Vec<String>, unread: usize },
}

impl Explain for Error {
    fn fix(&self) -> Option<String> {
        Some(match self {
            Self::Read { .. } => return None,
            Self::UnknownLanguage(_) | Self::NoFiles(_) => {
                "Outlines cover Rust, TypeScript, JavaScript, Python, Go, \
                Java, C, C++, C# and Markdown; read or search other files as text."
                    .to_owned()
            }
            Self::Unfit { .. } => "Search it, or read a range of its lines.".to_owned(),
            Self::NoSymbol { near, .. } if near.is_empty() => {
                "Leave out the symbol to see the outline.".to_owned()
            }
            Self::NoSymbol { near, .. } => format!("Near names: {}.", near.join(", ")),
        })
    }
}
