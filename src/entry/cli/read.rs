//! `ypi read`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::output::print;
use crate::base::fault::Fault;
use crate::text::outline;

/// Print the outline of a file or directory, or the source of one symbol
#[derive(clap::Args)]
pub struct Args {
    /// A source file, a Markdown file or a directory
    path: PathBuf,
    /// Print this symbol's source: `name`, `Type.method`, `Type::method` or a heading
    #[arg(long, value_name = "NAME")]
    symbol: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode, Fault> {
    let text = outline::read(&args.path, &args.path.to_string_lossy(), args.symbol.as_deref())?;
    print(text).map(|()| ExitCode::SUCCESS)
}
