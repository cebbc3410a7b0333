//! What a session with limits has used and holds, in a file of its own. A session that is continued starts from
//! it, so requests that were open when Pi was killed count, and so does all that a locked store did not take.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::PathBuf;

use crate::base::home::{self, Home};
use crate::base::ids::RunId;
use crate::base::spend::PerLimit;

pub(super) const DIRECTORY: &str = "balances";

pub struct BalanceFile {
    path: PathBuf,
    file: Option<File>,
}

impl BalanceFile {
    pub fn new(home: &Home, run: &RunId) -> Self {
        Self { path: home.path().join(DIRECTORY).join(run.as_str()), file: None }
    }

    /// `None` if there is no such file, or if it is damaged.
    pub fn read(&self) -> Option<PerLimit<u64>> {
        let [budget, tokens, calls, agents] = serde_json::from_slice(&fs::read(&self.path).ok()?).ok()?;
        Some(PerLimit { budget, tokens, calls, agents })
    }

    /// Each write has the same length, so a kill leaves either the old figures or the new ones.
    pub fn write(&mut self, PerLimit { budget, tokens, calls, agents }: PerLimit<u64>) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                self.path.parent().map_or(Ok(()), home::create_private_dir)?;
                none.insert(File::options().write(true).create(true).truncate(false).open(&self.path)?)
            }
        };
        file.rewind()?;
        file.write_all(format!("[{budget:20},{tokens:20},{calls:20},{agents:20}]\n").as_bytes())
    }
}
