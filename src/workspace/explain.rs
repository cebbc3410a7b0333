//! What a child is told beneath a command's output, where its workspace differs from the user's checkout.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::environment::{Environment, replace_paths, words};
use super::error::listed;
use super::{Result, Workspace, records};

/// How programs report that the kernel has refused them, in lower case.
const REFUSALS: [&str; 6] = [
    "permission denied",
    "eacces",
    "permissionerror",
    "os error 13",
    "cross-device link",
    "could not write index",
];
const ABSENCES: [&str; 4] = ["no such file", "enoent", "not found", "cannot find"];

/// An error is near the end of an output.
const LAST_BYTES: usize = 8 * 1024;
/// Each file that may be the missing one costs a run of git.
const MOST_MISSING: usize = 5;

impl Workspace {
    /// Adds `note` to the output of the child's next command.
    pub(super) fn tell_child(&self, note: &str) -> Result<()> {
        records::append(&self.slot.state("untold"), format!("{note}\n").as_bytes())
    }

    /// Lines to put after the `output` of the shell line `line`, which started in `cwd`.
    pub fn explain(&self, line: &str, cwd: &Path, output: &str, has_failed: bool) -> Vec<String> {
        let untold = self.slot.state("untold");
        let mut notes =
            fs::read_to_string(&untold).unwrap_or_default().lines().map(String::from).collect::<Vec<_>>();
        fs::remove_file(untold).ok();
        let end = &output[output.ceil_char_boundary(output.len().saturating_sub(LAST_BYTES))..];
        let (lowered, users) = (end.to_lowercase(), self.slot.pool.repo().users_checkout());
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lowered.contains(phrase));
        let names_checkout = || {
            let replaced = replace_paths(end, &self.project_paths());
            replaced.lines().zip(end.lines()).any(|(new, old)| new != old && !old.contains("site-packages"))
        };
        if (says(&REFUSALS) || (has_failed && names_checkout()))
            && Environment::read(&self.environment_file()).is_ok_and(|it| it.is_confined)
        {
            notes.push(format!(
                "Commands here can neither read nor change the user's checkout ({}), change their environments, or \
                 add to the directories above those. Work in your own copy, with relative paths, and put temporary \
                 files in ${{TMPDIR:-/tmp}}.",
                users.root().display()
            ));
        }
        if has_failed || says(&ABSENCES) {
            let words =
                [line, end].into_iter().flat_map(words).flat_map(|word| word.split([':', ',', '‘', '’']));
            let paths = words.filter(|word| word.contains(['.', '/'])).collect::<BTreeSet<_>>();
            let inside =
                paths.iter().filter_map(|path| self.slot.pool.resolve(&cwd.join(path), |_| None).inside());
            let missing =
                inside.filter(|path| !self.root().join(path).exists() && users.root().join(path).exists());
            let missing = missing.filter(|path| !path.iter().any(|name| name == "site-packages"));
            let missing = missing.collect::<BTreeSet<_>>().into_iter().take(MOST_MISSING);
            let is_left_out = |path: &std::path::PathBuf| {
                self.slot.pool.left_out_file(&self.extra_files, path).is_ok_and(|it| it.is_some())
            };
            let (large, ignored): (Vec<_>, Vec<_>) =
                missing.filter(is_left_out).partition(|path| self.is_large(path));
            notes.extend((!large.is_empty()).then(|| {
                format!("Not copied here until a command names it, for its size: {}.", listed(&large))
            }));
            notes.extend((!ignored.is_empty()).then(|| {
                format!(
                    "The user has {}, but ignored files are not copied here unless their .worktreeinclude names them. The \
                     read tool shows such a file.",
                    listed(&ignored)
                )
            }));
        }
        notes.into_iter().map(|note| format!("[rlm: {note}]")).collect()
    }
}
