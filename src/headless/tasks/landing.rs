//! Lands a task's work: checks which files it edits, merges it with the target in private, runs its [`Checks`] on that
//! result, and only then moves the target.

use super::claim::Claim;
use super::{Error, Result, Task, TaskManager};
use crate::base::processes::ProcessMark;
use crate::headless::run::{Checked, Deadline, ProcessContext, check};
use crate::workspace::{self, Edits, Pool, Workspace};

/// How often work is merged and checked again because something else moved the target meanwhile.
const MERGES: usize = 5;

/// How programs report a package that is not installed.
const MISSING_PACKAGE: [&str; 3] = ["No module named", "Cannot find module", "Cannot find package"];
const ONLY_USERS_PACKAGES: &str = "[rlm: A check has the packages that the user has installed, and none that an agent \
    installed. If the task adds a dependency, its check has to install that.]";

/// What a task must pass beside its own check.
#[derive(Debug, Clone, Default)]
pub struct Checks {
    pub commands: Vec<String>,
    /// Whether a task may land with none at all.
    pub optional: bool,
}

impl Checks {
    pub(super) fn of(&self, task: &Task) -> Result<Vec<String>> {
        let mut commands: Vec<_> = task.check.iter().chain(&self.commands).cloned().collect();
        commands.retain(|command| !command.trim().is_empty());
        commands.dedup();
        if commands.is_empty() && !self.optional {
            Err(Error::Unchecked(task.id.clone()))
        } else {
            Ok(commands)
        }
    }

    pub(super) fn check_edits(&self, task: &Task, edits: &Edits) -> Result<()> {
        if edits.files.is_empty() && task.check.is_none() && !self.optional {
            return Err(Error::NoEdits);
        }
        let files = task.outside(&edits.files)?;
        if files.is_empty() { Ok(()) } else { Err(Error::Outside { files, paths: task.paths.clone() }) }
    }
}

/// What the steps of one landing share.
pub(super) struct Landing<'a> {
    pub manager: &'a TaskManager,
    pub pool: &'a Pool,
    pub checks: &'a Checks,
    pub deadline: &'a Deadline,
    /// Is told each step as it starts.
    pub doing: &'a dyn Fn(&str),
}

impl Landing<'_> {
    pub fn run(&self, claim: &mut Claim, workspace: &Workspace) -> Result<()> {
        let Self { pool, checks, doing, .. } = self;
        let (commands, edits) = (checks.of(&claim.task)?, workspace.edits()?);
        checks.check_edits(&claim.task, &edits)?;
        claim.work.receipt.files.clone_from(&edits.files);
        claim.work.frozen = Some(edits.commit().clone());
        doing("waiting to land");
        let _only_one = pool.lock_landings()?;
        let mut merges = 1;
        loop {
            doing("merging");
            match self.merge_once(claim, &edits, &commands) {
                Err(Error::Workspace(workspace::Error::Moved(_))) if merges < MERGES => merges += 1,
                landed => return landed,
            }
        }
    }

    fn merge_once(&self, claim: &mut Claim, edits: &Edits, commands: &[String]) -> Result<()> {
        let Self { manager, pool, deadline, doing, .. } = self;
        let message = claim.task.commit_message();
        let mut candidate =
            pool.merge(edits, &claim.work.receipt.target, &message, manager.owner(&claim.task))?;
        claim.work.receipt.checks.clear();
        let mut run = |merged: &Workspace, command: &str| {
            doing(&format!("checking: {command}"));
            let checked = self.check(merged, command, claim.work.programs())?;
            claim.work.receipt.checks.push(checked.clone());
            if checked.passed() { Ok(()) } else { Err(Error::Check(checked)) }
        };
        let hooks = candidate.start_hooks(&|| deadline.reached().is_some())?;
        if !hooks.is_empty() {
            hooks.iter().try_for_each(|hook| run(candidate.workspace(), hook))?;
            candidate.accept_hooks()?;
        }
        commands.iter().try_for_each(|command| run(candidate.workspace(), command))?;
        doing("landing");
        claim.work.receipt.commit = Some(candidate.commit()?.as_str().into());
        manager.list.save_work(claim)?;
        match pool.advance(&candidate) {
            Err(error) if !manager.has_landed(pool, claim)? => {
                manager.list.save_work(claim).and(Err(error.into()))
            }
            _ => Ok(()),
        }
    }

    /// Runs the user's `command` at the top of `workspace`, and ends what it leaves running.
    fn check(&self, workspace: &Workspace, command: &str, mark: ProcessMark) -> Result<Checked> {
        let deadline = &self.deadline.restarted();
        workspace.prepare_shell(&|| deadline.reached().is_some())?;
        let (line, environment) = workspace.prepare_users_line(command)?;
        let context = ProcessContext { cwd: workspace.root().into(), environment: Some(environment), mark };
        let checked = check(&line, &context, deadline, &self.manager.list.home);
        context.mark.kill();
        let Checked { exit_code, mut output, .. } = checked?;
        if exit_code != Some(0) {
            let lacks_package = MISSING_PACKAGE.iter().any(|sign| output.contains(sign));
            let notes = workspace.explain(&line, workspace.root(), &output, true);
            for note in notes.into_iter().chain(lacks_package.then(|| ONLY_USERS_PACKAGES.into())) {
                output = format!("{}\n{note}", output.trim_end());
            }
        }
        Ok(Checked { command: command.into(), exit_code, output })
    }
}
