//! Repeats a prompt: a number of times, or until a check passes or the passes stall.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::{Activity, Agent, Reason, Stop, check};
use crate::base::checked::without_varying_parts;
use crate::workspace::Repo;

/// One idle pass proves nothing, as the first has not yet seen the check's output.
const IDLE_PASSES: u32 = 2;

impl Agent<'_> {
    pub fn repeat(&mut self, prompt: &str, passes: u32, until: Option<&str>) -> Result<(), Stop> {
        let Some(command) = until else { return (0..passes).try_for_each(|_| self.ask(prompt)) };
        let root =
            Repo::discover(&self.context.cwd).map_or(self.context.cwd.clone(), |repo| repo.root().into());
        let (mut message, mut idle, mut seen) = (prompt.to_owned(), 0, None);
        // File times lag the clock a little.
        let since = SystemTime::now() - Duration::from_secs(2);
        for pass in 1.. {
            let before = self.fingerprint(&root, since);
            self.ask(&message)?;
            idle = if self.fingerprint(&root, since) == before { idle + 1 } else { 0 };
            (self.watch)(Activity::Doing(format!("checking: {command}")));
            let checked = check(command, &self.context, &self.deadline, &self.runner.home)?;
            if checked.passed() {
                break;
            }
            self.deadline.reached().map_or(Ok(()), Err)?;
            let output = Some(without_varying_parts(&checked.output));
            let stalled = idle >= IDLE_PASSES && output == seen;
            if stalled || pass >= passes {
                let why = match stalled {
                    true => format!("Stalled: {idle} passes changed nothing"),
                    false => format!("Max passes exceeded: -i allows {passes}"),
                };
                let message = format!("{why}. {}.\n{}", checked.verdict(), checked.output);
                return Err(Stop::new(Reason::Failed, message.trim_end()));
            }
            seen = output;
            message = if self.has_history() {
                checked.feedback()
            } else {
                format!("{prompt}\n\n{}", checked.feedback())
            };
        }
        Ok(())
    }

    /// A hash of the files that are not ignored. Only those written since `since` are read, so that
    /// writing the same bytes again is no change.
    fn fingerprint(&self, root: &Path, since: SystemTime) -> blake3::Hash {
        let (mut hasher, agent_dir) = (blake3::Hasher::new(), self.runner.home.path().with_file_name(""));
        let mut walk = ignore::WalkBuilder::new(root);
        walk.hidden(false).require_git(false).parents(false).sort_by_file_name(Ord::cmp).filter_entry(
            move |entry| {
                let path = entry.path();
                path != agent_dir && ![".git", ".jj", ".pi/sessions"].iter().any(|name| path.ends_with(name))
            },
        );
        for entry in walk.build().flatten().take_while(|_| self.deadline.reached().is_none()) {
            let Some(file) = entry.metadata().ok().filter(|it| !it.is_dir()) else { continue };
            hasher.update(entry.path().as_os_str().as_encoded_bytes()).update(&file.len().to_le_bytes());
            hasher.update(format!("{:?}", file.permissions()).as_bytes());
            if file.is_file() && file.modified().is_ok_and(|modified| modified >= since) {
                File::open(entry.path()).and_then(|file| hasher.update_reader(file).map(drop)).ok();
            }
        }
        hasher.finalize()
    }
}
