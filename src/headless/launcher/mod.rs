//! Finds and starts Pi.
//!
//! A [`Pi`] is a program together with the directory of this package, which it loads as an
//! extension. The npm package's commands name both in the environment. Without those variables they
//! are looked for in the checkout above the executable.

mod ancestry;
mod served;

use std::path::{Path, PathBuf};
use std::process::Command;

pub use self::ancestry::{refuse_beneath_agent, refuse_in_bounded_agent};
pub use self::served::ServingPi;
use crate::base::fault::Fault;
use crate::base::home::expand_path;
use crate::base::launch::{Launch, PI_PACKAGE};

/// The file by which this package's directory is known.
const EXTENSION: &str = "extensions/recursive.ts";

#[derive(Debug, Clone)]
pub struct Pi {
    /// Pi's program or script.
    pub program: PathBuf,
    /// What runs the script. Without one, the program runs by itself.
    pub runtime: Option<PathBuf>,
    pub package: PathBuf,
}

fn path_in(variable: &str) -> Option<PathBuf> {
    std::env::var(variable).ok().filter(|path| !path.is_empty()).map(|path| expand_path(&path))
}

/// The directory of this package.
pub fn package_dir() -> Result<PathBuf, Fault> {
    let holds_extension = |dir: &Path| dir.join(EXTENSION).is_file();
    let program = dunce::canonicalize(std::env::current_exe()?)?;
    let named = path_in("YPI_PACKAGE_DIR").filter(|dir| holds_extension(dir));
    named.or_else(|| program.ancestors().find(|dir| holds_extension(dir)).map(Path::to_owned)).ok_or_else(|| {
        Fault::new(format!("Cannot find {EXTENSION} in any directory above {}", program.display()))
            .with_fix("Link to the program instead of copying it, or set YPI_PACKAGE_DIR to the package's directory.")
    })
}

/// The script of the Pi that is installed in the package's own `node_modules`.
fn checked_out(package: &Path) -> Option<PathBuf> {
    let pi = package.join("node_modules").join(PI_PACKAGE);
    let manifest: serde_json::Value =
        serde_json::from_slice(&std::fs::read(pi.join("package.json")).ok()?).ok()?;
    Some(pi.join(manifest["bin"]["pi"].as_str()?))
}

/// The Node that runs a bundled Pi.
pub fn node() -> Option<PathBuf> {
    path_in("YPI_NODE").or_else(|| which::which("node").ok())
}

impl Pi {
    /// The Pi for a command to start. None is given to an agent whose limits it would escape.
    pub fn locate() -> Result<Self, Fault> {
        refuse_in_bounded_agent("a new Pi would be outside this agent's limits", "Use rlm_query.")?;
        Self::locate_for(package_dir()?)
    }

    /// `YPI_PI_BIN`, else the bundled Pi, else the one on PATH.
    pub fn locate_for(package: PathBuf) -> Result<Self, Fault> {
        if let Some(named) = path_in("YPI_PI_BIN") {
            let program = which::which(&named).map_err(|_| {
                Fault::new(format!("YPI_PI_BIN is {}, which is not a program", named.display()))
                    .with_fix("Set it to Pi's executable, or unset it.")
            })?;
            return Ok(Self { program, runtime: None, package });
        }
        let bundled =
            path_in("YPI_BUNDLED_PI").or_else(|| checked_out(&package)).filter(|script| script.is_file());
        if let Some((program, runtime)) = bundled.zip(node()) {
            return Ok(Self { program, runtime: Some(runtime), package });
        }
        let program = which::which("pi").map_err(|_| {
            Fault::new("Cannot find Pi")
                .with_fix(format!("Run `npm install -g {PI_PACKAGE}`, or set YPI_PI_BIN to its executable."))
        })?;
        Ok(Self { program, runtime: None, package })
    }

    pub fn unstartable(&self, error: &std::io::Error) -> Fault {
        Fault::new(format!("Cannot start Pi ({}): {error}", self.program.display()))
            .with_fix("`ypi doctor` checks the installation.")
    }

    /// Pi alone, without the extension.
    pub fn bare(&self) -> Command {
        let mut command = Command::new(self.runtime.as_ref().unwrap_or(&self.program));
        command.args(self.runtime.is_some().then_some(&self.program));
        command
    }

    /// Pi with the extension, ready for more arguments.
    pub fn command(&self, launch: &Launch) -> Command {
        let mut command = self.bare();
        let launch = serde_json::to_string(launch).expect("a launch is plain data");
        command.arg("-e").arg(&self.package).env(Launch::VARIABLE, launch);
        command
    }
}
