//! `ypi branches`.

use std::process::ExitCode;

use crate::fault::Fault;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<ExitCode, Fault> {
    Err(Fault::new("ypi branches is not built yet"))
}
