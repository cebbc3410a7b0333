//! [`Actions`] is the command line of a command that has subcommands, a default among them, and `--json`.

#[derive(clap::Args)]
pub struct Actions<A: clap::Subcommand> {
    #[command(subcommand)]
    pub action: Option<A>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}
