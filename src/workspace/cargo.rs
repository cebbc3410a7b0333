//! Gives a workspace its own copy of a build directory that Cargo shares between checkouts. In a shared
//! one, each child would run whatever binary was built last.

use std::path::{Path, PathBuf};

use super::dependencies::{Copier, CopyReason};
use super::environment::Environment;
use super::{Result, Workspace};
use crate::base::home::{expand_path, real_path};

/// The keys in the table `build` of Cargo's configuration, and the variables that beat them.
const DIRECTORIES: [(&str, &[&str]); 2] = [
    ("target-dir", &["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR"]),
    ("build-dir", &["CARGO_BUILD_BUILD_DIR"]),
];

/// The directory that `key` names in the configuration directory `dir`.
fn configured(dir: &Path, key: &str) -> Option<PathBuf> {
    let text = ["config.toml", "config"].iter().find_map(|name| crate::text::read(&dir.join(name)).ok())?;
    let config = toml::from_str::<toml::Table>(&text).ok()?;
    Some(dir.parent()?.join(config.get("build")?.get(key)?.as_str()?))
}

impl Workspace {
    pub(super) fn follow_cargo(&self, copier: &mut Copier, environment: &mut Environment) -> Result<()> {
        let (pool, users) = (&self.slot.pool, self.slot.pool.repo().users_checkout());
        let variables = pool.repo().variables();
        let variable = |name: &str| variables.get(name).filter(|value| !value.is_empty());
        let home = variable("CARGO_HOME").map_or(expand_path("~/.cargo"), PathBuf::from);
        for (key, names) in DIRECTORIES {
            let mut configurations =
                users.root().ancestors().map(|dir| dir.join(".cargo")).chain([home.clone()]);
            let shared = match names.iter().find_map(|name| variable(name)) {
                // A relative one is found from wherever Cargo runs, which is the workspace.
                Some(value) => Some(PathBuf::from(value)).filter(|dir| dir.is_absolute()),
                None => configurations.find_map(|dir| configured(&dir, key)),
            };
            let Some(shared) = shared.filter(|dir| !dir.to_string_lossy().contains("{workspace-")) else {
                continue;
            };
            let own = match pool.resolve(&shared, |_| None).inside() {
                Some(path) => self.root().join(path),
                None => {
                    let own = self.slot.dir.join("build").join(key);
                    if shared.is_dir() && !self.slot.files()?.list(&["--", "*Cargo.toml"])?.is_empty() {
                        copier.copy(&real_path(&shared), &own, CopyReason::Cache)?;
                        environment.protect(&shared, false);
                    }
                    environment
                        .replaced
                        .push((shared.to_string_lossy().into(), own.to_string_lossy().into()));
                    own
                }
            };
            environment.set(names[0], &own);
        }
        Ok(())
    }
}
