//! Lets a dependency such as `path = "../library"` be found from a workspace as from the checkout.

use std::collections::BTreeSet;

use super::environment::Environment;
use super::error::At;
use super::{Result, Workspace, os};

const MANIFESTS: [&str; 8] = [
    "*Cargo.toml",
    "*package.json",
    "*pyproject.toml",
    "*requirements*.txt",
    "*go.mod",
    "*go.work",
    "*Gemfile",
    "*tsconfig*.json",
];

impl Workspace {
    /// Links each directory beside the checkout that a manifest names to the same place beside the workspace.
    pub(super) fn link_siblings(&self, environment: &mut Environment) -> Result<()> {
        let search = [
            "grep",
            "--no-color",
            "--no-line-number",
            "--no-column",
            "-ohE",
            r#"\.\./[^./"' ][^/"' ]*"#,
            "--",
        ];
        let found =
            self.slot.files()?.call(&[&search[..], &MANIFESTS].concat()).answer()?.unwrap_or_default();
        let users = self.slot.pool.repo().users_checkout();
        for name in found.lines().map(|path| path.trim().trim_start_matches("../")).collect::<BTreeSet<_>>() {
            let (theirs, link) = (users.root().with_file_name(name), self.root().with_file_name(name));
            if theirs.is_dir() && link.symlink_metadata().is_err() && !self.slot.dir.starts_with(&theirs) {
                os::symlink(&theirs, &link, &theirs).at(&link)?;
                environment.protect(&theirs, true);
            }
        }
        Ok(())
    }
}
