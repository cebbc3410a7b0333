//! A [`TaskManager`] gives a claimed task its workspace, and takes it back.
//!
//! A task holds a workspace only while it is in progress. However an attempt ends, work that did not
//! land becomes a change, from which the next attempt goes on. The task list is written last, so each
//! step can be repeated after a kill.

use std::path::PathBuf;

use serde::Serialize;

use super::claim::{Claim, Work};
use super::landing::{Checks, Landing};
use super::overlay::CONFIGURATION;
use super::{AttemptEnd, Error, Receipt, Result, Task, TaskList};
use crate::base::fault::Fault;
use crate::base::ids::TaskId;
use crate::base::processes::ProcessMark;
use crate::headless::run::{Deadline, Project, Runner};
use crate::workspace::{self, Change, Owner, Pool, PoolOptions, Repo, Workspace};

pub struct TaskManager {
    pub list: TaskList,
    pub(super) repo: Repo,
    pub(super) options: PoolOptions,
}

/// What finishing a task would do now, and what prevents it.
#[derive(Debug, Serialize)]
pub struct Preflight {
    pub id: TaskId,
    pub workspace: PathBuf,
    pub target: String,
    pub files: Vec<String>,
    /// The commands that `finish` will run.
    pub checks: Vec<String>,
    /// What has to be put right first.
    pub needs: Vec<String>,
}

impl Work {
    /// The agent and the checks, which are killed if the attempt is cut short.
    pub fn programs(&self) -> ProcessMark {
        ProcessMark::new(&self.mark)
    }

    /// git and jj, which are left to finish, as they hold locks in the user's repository.
    fn tools(&self) -> ProcessMark {
        ProcessMark::new(&format!("{}_VCS", self.mark))
    }
}

impl TaskManager {
    pub fn new(list: TaskList, repo: Repo) -> Self {
        Self { list, repo: repo.users_checkout(), options: PoolOptions::default() }
    }

    /// Reads the checkout's settings. Pi is asked only if there is a project configuration to trust.
    pub fn configure(&mut self, runner: Option<&Runner>) -> Result<Project, Fault> {
        let root = self.repo.root();
        let project = match runner.filter(|_| CONFIGURATION.iter().any(|name| root.join(name).exists())) {
            Some(runner) => runner.probe(root).map_err(|stop| Fault::new(stop.message))?,
            None => Project::unconfigured(&self.list.home),
        };
        self.options = PoolOptions::of(&project.settings(), self.options.program.clone());
        Ok(project)
    }

    /// Uses the checkout in which a task was started, as the user may be in its workspace.
    pub fn use_checkout_of(&mut self, id: &TaskId) -> Result<()> {
        self.repo = self.checkout(&self.list.started(id)?.1);
        Ok(())
    }

    /// The branch that was asked for, else the current one.
    pub fn target(&self, asked: Option<String>) -> Result<String> {
        let pool = Pool::new(self.list.home.clone(), self.repo.clone(), self.options.clone());
        let target = asked.map_or_else(|| pool.current_target()?.ok_or(Error::NoTarget), Ok)?;
        pool.snapshot_of_target(&target)?;
        Ok(target)
    }

    /// Claims a task for a person, and returns its workspace and its base. Repeating it does no harm.
    pub fn start(&self, id: &TaskId, target: Option<String>) -> Result<(PathBuf, Receipt)> {
        let mut claim = match self.list.reclaim(id) {
            Err(Error::NotStarted(_)) => {
                self.list.claim(id, Work::new(self.repo.root().into(), &self.target(target)?, true))?
            }
            claim => claim?,
        };
        let pool = self.pool(&claim.work);
        let workspace = match self.reopen(&pool, id)? {
            Some(workspace) => workspace,
            None => self.open_workspace(&pool, &mut claim)?.0,
        };
        workspace.prepare_shell(&|| false)?;
        workspace.create_own_jj()?;
        Ok((workspace.root().into(), claim.work.receipt))
    }

    pub fn preflight(&self, id: &TaskId, checks: &Checks) -> Result<Preflight> {
        let (task, work) = self.list.started(id)?;
        let (pool, target) = (self.pool(&work), work.receipt.target);
        let workspace = self.reopen(&pool, id)?.ok_or_else(|| Error::NotStarted(id.clone()))?;
        let (edits, commands) = (workspace.edits()?, checks.of(&task));
        let allowed = checks.check_edits(&task, &edits);
        let checks = commands.as_ref().cloned().unwrap_or_default();
        let steps = [commands.map(drop), allowed, pool.preflight(&edits, &target).map_err(Error::from)];
        let needs = steps.into_iter().filter_map(|step| Some(Fault::from(step.err()?).to_string())).collect();
        let (id, workspace) = (task.id, workspace.root().into());
        Ok(Preflight { id, workspace, target, files: edits.files, checks, needs })
    }

    /// Lands a task that a person started. If that fails it stays in progress, and after a conflict
    /// or a failed check its workspace holds the merged files.
    pub fn finish(&self, id: &TaskId, checks: &Checks, deadline: &Deadline) -> Result<Receipt> {
        let mut claim = self.list.reclaim(id)?;
        let pool = self.pool(&claim.work);
        let workspace = self.reopen(&pool, id)?.ok_or_else(|| Error::NotStarted(id.clone()))?;
        claim.work.programs().kill();
        let landing = Landing { manager: self, pool: &pool, checks, deadline, doing: &|_| () };
        match landing.run(&mut claim, &workspace) {
            Ok(()) => self.release(&pool, claim, AttemptEnd::Landed, None),
            Err(error) => {
                if matches!(error, Error::Check(_) | Error::Workspace(workspace::Error::Conflict { .. })) {
                    workspace.rebase_onto(&pool.snapshot_of_target(&claim.work.receipt.target)?)?;
                }
                Err(error)
            }
        }
    }

    /// Settles the attempts whose workers are gone. One that cannot be settled stays for the next call.
    pub fn recover(&self) -> Result<()> {
        let settled: Vec<_> =
            self.list.claim_abandoned()?.into_iter().map(|claim| self.recover_one(claim)).collect();
        settled.into_iter().collect()
    }

    fn recover_one(&self, mut claim: Claim) -> Result<()> {
        claim.work.programs().kill();
        claim.work.tools().wait();
        let pool = self.pool(&claim.work);
        if let Err(error) = pool.recover() {
            tracing::warn!(%error, "the pool is not fully recovered");
        }
        if self.has_landed(&pool, &mut claim)? {
            return self.release(&pool, claim, AttemptEnd::Landed, None).map(drop);
        }
        let why = match (claim.work.manual, claim.task.status) {
            (true, super::Status::InProgress) => return self.list.save_work(&claim),
            (true, status) => format!("The task was set to {status}"),
            (false, _) => "Its worker died".to_owned(),
        };
        self.release(&pool, claim, AttemptEnd::Returned, Some(why)).map(drop)
    }

    /// Whether the target has the commit in the claim's receipt. If not, the commit is removed from the receipt.
    pub(super) fn has_landed(&self, pool: &Pool, claim: &mut Claim) -> Result<bool> {
        let Receipt { commit, target, .. } = &mut claim.work.receipt;
        let landed = match commit.clone().map(|commit| pool.contains(target, &commit.into())) {
            None | Some(Err(workspace::Error::NoTarget(_))) => false,
            Some(landed) => landed?,
        };
        commit.take_if(|_| !landed);
        Ok(landed)
    }

    fn checkout(&self, work: &Work) -> Repo {
        let repo = Repo::discover(&work.checkout).filter(|repo| repo.root() == work.checkout);
        repo.unwrap_or_else(|| self.repo.clone())
    }

    pub(super) fn pool(&self, work: &Work) -> Pool {
        let repo = self.checkout(work).with_env(work.tools().variable(), ProcessMark::VALUE);
        Pool::new(self.list.home.clone(), repo, self.options.clone())
    }

    pub(super) fn owner(&self, task: &Task) -> Owner {
        let (run, child) = (self.list.name.as_str().into(), task.id.as_str().into());
        Owner { run, child, description: task.title() }
    }

    fn hold_name(&self, id: &TaskId) -> String {
        format!("task {id} of {}", self.list.name)
    }

    fn reopen(&self, pool: &Pool, id: &TaskId) -> Result<Option<Workspace>> {
        Ok(pool.reopen(&self.hold_name(id))?)
    }

    /// The changes that earlier attempts left, oldest first.
    fn unlanded(&self, pool: &Pool, task: &Task) -> Result<Vec<Change>> {
        let (mut changes, owner) = (pool.changes()?, self.owner(task));
        changes.retain(|change| !change.applied && change.run == owner.run && change.child == owner.child);
        Ok(changes)
    }

    /// A workspace on the target's tip. If it holds earlier work, also the files where that conflicts.
    pub(super) fn open_workspace(
        &self,
        pool: &Pool,
        claim: &mut Claim,
    ) -> Result<(Workspace, Option<Vec<String>>)> {
        let tip = pool.snapshot_of_target(&claim.work.receipt.target)?;
        let earlier =
            self.unlanded(pool, &claim.task)?.pop().map(|it| pool.snapshot_of(&it.id)).transpose()?;
        claim.work.receipt.base = Some(tip.commit().as_str().into());
        self.list.save_work(claim)?;
        let (name, owner) = (self.hold_name(&claim.task.id), self.owner(&claim.task));
        let workspace = pool.hold(&name, earlier.as_ref().unwrap_or(&tip), owner)?;
        let conflicts = earlier.map(|_| workspace.rebase_onto(&tip)).transpose()?;
        Ok((workspace, conflicts))
    }

    /// Ends an attempt.
    pub(super) fn release(
        &self,
        pool: &Pool,
        mut claim: Claim,
        outcome: AttemptEnd,
        error: Option<String>,
    ) -> Result<Receipt> {
        let workspace = self.reopen(pool, &claim.task.id)?;
        if let Some(workspace) = &workspace {
            self.overlay(&claim, workspace)?.remove()?;
        }
        let (owner, receipt) = (self.owner(&claim.task), &mut claim.work.receipt);
        (receipt.outcome, receipt.error) = (outcome, error);
        receipt.awaits_landing &= outcome == AttemptEnd::Returned;
        if outcome == AttemptEnd::Landed {
            // Under the task's own name, the next step would take these edits for landed ones.
            let late = Owner { child: format!("{}-late", claim.task.id).into(), ..owner };
            let change = match (workspace, &claim.work.frozen) {
                (Some(workspace), Some(landed)) => workspace.finish_after(landed, late)?,
                (workspace, _) => workspace.map(|workspace| workspace.abandon()).transpose().map(|_| None)?,
            };
            receipt.change = change.map(|change| change.id);
            self.unlanded(pool, &claim.task)?.iter().try_for_each(|it| pool.mark_landed(&it.id).map(drop))?;
        } else {
            let change = match workspace.map(|workspace| workspace.finish()).transpose()?.flatten() {
                None => self.unlanded(pool, &claim.task)?.pop(),
                change => change,
            };
            (receipt.change, receipt.files) =
                change.map_or_else(Default::default, |it| (Some(it.id), it.files));
        }
        self.list.end_claim(claim)
    }
}
