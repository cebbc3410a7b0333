//! The parent's files that a snapshot leaves out: ignored ones, and large untracked ones.
//!
//! A large file is copied into a workspace when the child names it. It is stored only if the child
//! then changes it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::environment::words;
use super::error::At;
use super::files::Files;
use super::git::{Delta, Oid};
use super::python::is_environment;
use super::records::{self, Stamp};
use super::snapshot::ExtraFiles;
use super::{Pool, Result, Workspace};

/// The large files that were copied and are not stored, each with its stamp at that time.
type LargeCopies = BTreeMap<PathBuf, Stamp>;

impl ExtraFiles {
    fn is_large(&self, path: &Path) -> bool {
        self.large.iter().any(|large| path == Path::new(large))
    }
}

impl Pool {
    /// Where the parent has `path`, if that is left out of snapshots.
    pub(super) fn left_out_file(&self, around: &ExtraFiles, path: &Path) -> Result<Option<PathBuf>> {
        if around.is_large(path) {
            return Ok(Some(self.repo().root().join(path)));
        }
        let users = self.repo().users_checkout();
        let roots = [&*around.source, self.repo().root(), users.root()];
        let Some(root) = roots.into_iter().find(|root| root.join(path).symlink_metadata().is_ok()) else {
            return Ok(None);
        };
        let files = Files { root: root.to_owned(), ..self.checkout_files()? };
        let is_in_environment =
            path.ancestors().any(|dir| dir.file_name().is_some() && is_environment(&root.join(dir)));
        Ok((is_in_environment || !files.ignored(&[path.to_owned()])?.is_empty()).then(|| root.join(path)))
    }
}

impl Files<'_> {
    /// Copies the file at `path` to `to` if git would store it as `blob`, and says whether it did.
    /// So a file that a filter has converted is as the user has it, and no filter has to fetch it.
    pub(super) fn copy_if_stored_as(&self, path: &Path, blob: &Oid, to: &Path) -> Result<bool> {
        let from = self.root.join(path);
        if !from.is_file() || records::copy_dated(&from, to, std::time::SystemTime::now()).is_err() {
            return Ok(false);
        }
        Ok(self.call(&["hash-object", "--path"]).arg(path).arg(to).text().is_ok_and(|id| id == blob.as_str()))
    }
}

impl Workspace {
    pub(super) fn large_copies(&self) -> Result<LargeCopies> {
        Ok(records::read(&self.slot.state("large.json"))?.unwrap_or_default())
    }

    pub(super) fn is_large(&self, path: &Path) -> bool {
        self.extra_files.is_large(path)
    }

    pub(super) fn has_copied_large(&self, path: &Path) -> Result<bool> {
        Ok(self.large_copies()?.contains_key(path) || self.slot.state("stored").join(path).exists())
    }

    /// The caller holds `filling`.
    pub(super) fn copy_large(&self, path: &Path) -> Result<()> {
        let (from, to) = (self.slot.pool.repo().root().join(path), self.root().join(path));
        if self.has_copied_large(path)? || to.symlink_metadata().is_ok() || !from.is_file() {
            return Ok(());
        }
        let draft = self.slot.state("large");
        records::copy(&from, &draft)?;
        let mut copies = self.large_copies()?;
        copies.insert(path.to_owned(), records::stamp(&draft));
        records::create_parent(&to)?;
        std::fs::rename(&draft, &to).at(&to)?;
        records::write(&self.slot.state("large.json"), &copies)
    }

    /// Copies the large files that a shell line names, by name or with a wildcard.
    pub(super) fn copy_large_named_in(&self, line: &str) -> Result<()> {
        if self.extra_files.large.is_empty() {
            return Ok(());
        }
        let wildcards =
            words(line).filter(|word| word.contains(['*', '?']) && word.contains(char::is_alphanumeric));
        let matchers = wildcards
            .filter_map(|word| globset::Glob::new(&format!("**/{}", word.trim_start_matches("./"))).ok());
        let matchers = matchers.map(|glob| glob.compile_matcher()).collect::<Vec<_>>();
        let (unquoted, _only_one) = (line.replace('\\', ""), self.filling.lock());
        for path in self.extra_files.large.iter().map(Path::new) {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if unquoted.contains(&*name) || matchers.iter().any(|glob| glob.is_match(path)) {
                self.copy_large(path)?;
            }
        }
        Ok(())
    }

    /// Makes the copies that the child has changed ordinary files, with the user's version in the base.
    /// Returns the others. One that is gone after a command such as `git clean` counts as unchanged.
    pub(super) fn store_changed_large(&self) -> Result<Vec<PathBuf>> {
        let mut copies = self.large_copies()?;
        let (pool, may_be_thrown_away) =
            (&self.slot.pool, !copies.is_empty() && self.has_run_discarding_command());
        let is_changed = |path: &PathBuf, copied: &mut Stamp| {
            let now = records::stamp(&self.root().join(path));
            now != *copied && (now.is_some() || !may_be_thrown_away)
        };
        let changed = copies.extract_if(.., is_changed).collect::<LargeCopies>();
        if !changed.is_empty() {
            let (git, mut lease) = (pool.git()?, self.lease()?);
            // Where the user has changed theirs too, the base has none, and applying finds the conflict.
            let is_as_copied =
                |path: &Path| changed.get(path) == Some(&records::stamp(&pool.repo().root().join(path)));
            let mut versions: Vec<Delta> =
                git.deltas(&lease.base.tree, &pool.checkout_tree(is_as_copied)?)?;
            versions.retain(|delta| changed.contains_key(&delta.path));
            let parent = lease.history().head.map(|head| head.id);
            lease.base = git.commit(
                &git.edit_tree(&lease.base.tree, &versions)?,
                parent.as_ref(),
                "Uncommitted files of the parent",
                lease.since,
            )?;
            lease.extra_files.large.retain(|path| !changed.contains_key(Path::new(path)));
            self.save(&lease)?;
            changed.keys().try_for_each(|path| records::create(&self.slot.state("stored").join(path), ""))?;
            records::write(&self.slot.state("large.json"), &copies)?;
        }
        Ok(copies.into_keys().collect())
    }
}
