//! Checks an [`Installation`] by trying each of its parts. Each [`Check`] is a value, so that the
//! shell and Pi's own interface can both show it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::fault::Fault;
use crate::base::home::Home;
use crate::base::launch::{Launch, PI_PACKAGE};
use crate::base::settings::{Settings, Sources};
use crate::headless::launcher::{self, Pi};
use crate::store::Store;

const OLD_PI_PACKAGE: &str = "@mariozechner/pi-coding-agent";
const LEAST_PI: [u32; 2] = [1, 11];
const LEAST_NODE: [u32; 2] = [26, 0];
const LEAST_GIT: [u32; 2] = [2, 38];
const LEAST_GIT_FOR_JJ: [u32; 2] = [2, 40];
const LEAST_JJ: [u32; 2] = [0, 37];
const ADDON: &str = "recursive.node";

/// The name of the check that only a running Pi can make.
pub const CHILDREN: &str = "children";
/// With this variable set, Pi writes that check to its standard error, after the variable's value.
const ASK_PI: [&str; 2] = ["YPI_DOCTOR", "ypi-doctor:"];

pub struct Installation {
    /// This package's directory, and its `ypi` program.
    pub package: PathBuf,
    pub binary: PathBuf,
    pub agent_dir: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ok,
    /// The product works, but a feature is unavailable.
    Warning,
    Fault,
}

#[derive(Debug, Clone, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub health: Health,
    /// What was found, followed by the fix if one is needed.
    pub detail: String,
}

impl fmt::Display for Check {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let health = format!("{:?}", self.health).to_lowercase();
        write!(out, "{health:7}  {:11}  {}", self.name, self.detail)
    }
}

type Finding = Result<String, Fault>;
type Probe = fn(&Installation) -> Finding;

/// Each check, with what its failure means.
const CHECKS: [(&str, Health, Probe); 10] = [
    ("Pi", Health::Fault, pi),
    ("pi on PATH", Health::Warning, pi_on_path),
    ("Node", Health::Fault, node),
    ("addon", Health::Fault, addon),
    ("models", Health::Warning, models),
    ("settings", Health::Fault, settings),
    ("git", Health::Warning, git),
    ("jj", Health::Warning, jj),
    ("confinement", Health::Warning, confinement),
    ("store", Health::Fault, store),
];

/// Runs every check. It blocks for as long as Pi takes to start.
pub fn report(installation: &Installation) -> Vec<Check> {
    std::thread::scope(|scope| {
        let running = CHECKS.map(|(name, failed, probe)| {
            scope.spawn(move || match probe(installation) {
                Ok(detail) => Check { name, health: Health::Ok, detail },
                Err(fault) => Check { name, health: failed, detail: fault.to_string() },
            })
        });
        running.into_iter().map(|check| check.join().expect("a check does not panic")).collect()
    })
}

/// Starts Pi with the user's extensions and no prompt, to learn what children could do there.
pub fn children(installation: &Installation) -> Check {
    #[derive(Deserialize)]
    struct Answer {
        health: Health,
        detail: String,
    }
    let ask = || {
        let pi = Pi::locate_for(installation.package.clone())?;
        let mut command = pi.command(&Launch { launcher: true, ..Launch::default() });
        command.args(["--offline", "--no-session", "-p"]).env(ASK_PI[0], ASK_PI[1]);
        let stderr = command.stdin(Stdio::null()).output().map_err(|error| pi.unstartable(&error))?.stderr;
        let stderr = String::from_utf8_lossy(&stderr);
        let found = stderr.lines().find_map(|line| serde_json::from_str(line.split_once(ASK_PI[1])?.1).ok());
        found.ok_or_else(|| {
            Fault::new(format!("Pi did not say: {}", stderr.lines().next().unwrap_or_default()))
        })
    };
    let Answer { health, detail } =
        ask().unwrap_or_else(|fault| Answer { health: Health::Warning, detail: fault.to_string() });
    Check { name: CHILDREN, health, detail }
}

/// What a program prints, if it succeeds.
fn output(command: &mut Command) -> Finding {
    let program = command.get_program().display().to_string();
    let ended = command.stdin(Stdio::null()).output();
    let ended = ended.map_err(|error| Fault::new(format!("Cannot run {program}: {error}")))?;
    let errors = String::from_utf8_lossy(&ended.stderr);
    if !ended.status.success() {
        let reason = errors.lines().find(|line| line.contains("Error")).or(errors.lines().next());
        return Err(Fault::new(format!("{program} failed ({}): {}", ended.status, reason.unwrap_or(""))));
    }
    let printed = String::from_utf8_lossy(&ended.stdout);
    Ok(if printed.is_empty() { errors } else { printed }.trim().to_owned())
}

/// The version that `command` reports, if it is `least` or later.
fn version(mut command: Command, path: &Path, least: [u32; 2]) -> Finding {
    let version = output(command.arg("--version"))?;
    let numbers =
        version.split(|it: char| !it.is_ascii_digit()).filter_map(|digits| digits.parse::<u32>().ok());
    let found = format!("{version} at {}", path.display());
    if numbers.lt(least) {
        return Err(Fault::new(format!("{found} is older than {}.{}", least[0], least[1])));
    }
    Ok(found)
}

fn usable(pi: &Pi) -> Finding {
    let real = dunce::canonicalize(&pi.program)?;
    let fix = if real.ancestors().any(|dir| dir.ends_with(OLD_PI_PACKAGE)) {
        format!(
            "It is the old package: run `npm uninstall -g {OLD_PI_PACKAGE}`, then `npm install -g {PI_PACKAGE}`."
        )
    } else {
        format!("Run `npm install -g {PI_PACKAGE}`, and see that PATH and YPI_PI_BIN lead to it.")
    };
    version(pi.bare(), &pi.program, LEAST_PI).map_err(|fault| fault.with_fix(fix))
}

fn pi(installation: &Installation) -> Finding {
    usable(&Pi::locate_for(installation.package.clone())?)
}

fn pi_on_path(installation: &Installation) -> Finding {
    match which::which("pi") {
        Ok(program) => usable(&Pi { program, runtime: None, package: installation.package.clone() }),
        Err(_) => Ok("none".to_owned()),
    }
}

fn runtime() -> Result<PathBuf, Fault> {
    launcher::node().ok_or_else(|| Fault::new("Cannot find Node"))
}

fn node(_: &Installation) -> Finding {
    let found = runtime().and_then(|path| {
        let is_bun = path.file_stem().is_some_and(|name| name == "bun");
        version(Command::new(&path), &path, if is_bun { [1, 0] } else { LEAST_NODE })
    });
    let [major, minor] = LEAST_NODE;
    found.map_err(|fault| fault.with_fix(format!("Install Node {major}.{minor} or later.")))
}

fn addon(installation: &Installation) -> Finding {
    let Installation { package, binary, .. } = installation;
    let beside = Some(binary.with_file_name(ADDON)).filter(|path| path.exists());
    let path = beside.unwrap_or_else(|| package.join("native").join(ADDON));
    let load = "require(process.env.YPI_ADDON).tools()";
    let fix = format!("Install the package again, or run `npm run build` in {}.", package.display());
    output(Command::new(runtime()?).args(["-e", load]).env("YPI_ADDON", &path))
        .map(|_| format!("{} at {}", env!("CARGO_PKG_VERSION"), path.display()))
        .map_err(|fault| fault.with_fix(fix))
}

fn models(installation: &Installation) -> Finding {
    let mut pi = Pi::locate_for(installation.package.clone())?.bare();
    let table =
        output(pi.args(["--offline", "--list-models"]).env("PI_CODING_AGENT_DIR", &installation.agent_dir))?;
    match table.lines().skip_while(|line| !line.starts_with("provider")).skip(1).count() {
        0 => {
            Err(Fault::new("Pi has no model")
                .with_fix("Run `ypi` and use /login, or set a provider's API key."))
        }
        count => Ok(format!("{count} available")),
    }
}

fn settings(installation: &Installation) -> Finding {
    let path = installation.agent_dir.join("settings.json");
    read_settings(installation).map(|_| format!("valid in the environment and {}", path.display()))
}

fn confinement(installation: &Installation) -> Finding {
    let off = |why: &str| Fault::new(format!("Off, as {why}. A child's script could reach your checkout"));
    match crate::workspace::confinement_obstacle() {
        Some(obstacle) => Err(off(obstacle)),
        None if read_settings(installation).is_ok_and(|settings| !settings.confine) => {
            Err(off("you have set").with_fix("Remove RLM_CONFINE=0 or the setting `confine`."))
        }
        None => Ok("in force: the kernel keeps children's commands out of your checkout".to_owned()),
    }
}

fn read_settings(installation: &Installation) -> Result<Settings, Fault> {
    let path = installation.agent_dir.join("settings.json");
    let text = crate::text::read(&path).ok().filter(|text| !text.trim().is_empty());
    let file: Value = serde_json::from_str(text.as_deref().unwrap_or("{}")).map_err(|error| {
        Fault::new(format!("{} is not JSON: {error}", path.display())).with_fix("Correct it.")
    })?;
    let (settings, invalid) = Settings::default().resolve(&Sources::with_own_env(file["recursive"].clone()));
    invalid.into_iter().next().map_or(Ok(settings), |invalid| Err(invalid.into()))
}

/// The version of a program on PATH.
fn on_path(name: &str, least: [u32; 2]) -> Finding {
    let path = which::which(name).map_err(|_| Fault::new(format!("There is no {name} on PATH")));
    let fix = format!("Install {name} {}.{} or later, which children's workspaces need.", least[0], least[1]);
    path.and_then(|path| version(Command::new(&path), &path, least)).map_err(|fault| fault.with_fix(fix))
}

fn in_jj_repository() -> bool {
    std::env::current_dir().is_ok_and(|cwd| cwd.ancestors().any(|dir| dir.join(".jj").is_dir()))
}

fn git(_: &Installation) -> Finding {
    on_path("git", if in_jj_repository() { LEAST_GIT_FOR_JJ } else { LEAST_GIT })
}

fn jj(_: &Installation) -> Finding {
    match on_path("jj", LEAST_JJ) {
        Err(_) if !in_jj_repository() => Ok("not needed outside a jj repository".to_owned()),
        found => found,
    }
}

fn store(installation: &Installation) -> Finding {
    let home = Home::new(&installation.agent_dir);
    let path = Store::path(&home);
    let written = crate::base::home::create_private_dir(home.path())
        .and_then(|()| tempfile::tempfile_in(home.path()))
        .and_then(|mut file| std::io::Write::write_all(&mut file, &[0; 1 << 16]));
    written.map_err(|error| {
        Fault::new(format!("Cannot write in {}: {error}", home.path().display()))
            .with_fix("Free some disk space, or make the directory yours.")
    })?;
    let start_anew =
        format!("Move {} away to start a new one; children's changes are kept elsewhere.", path.display());
    let store = Store::open(&home).map_err(|error| match error {
        crate::store::Error::Newer(..) => Fault::from(error),
        _ => Fault::from(error).with_fix(&start_anew),
    })?;
    let Some(damage) = store.damage() else { return Ok(path.display().to_string()) };
    Err(Fault::new(format!("The store is damaged: {}", damage.replace('\n', " "))).with_fix(start_anew))
}
