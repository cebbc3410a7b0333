//! A user's repository in a temporary directory, with its own home and configuration.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use pi_recursive::base::home::Home;
use pi_recursive::workspace::{Change, Owner, Pool, PoolOptions, Repo, Workspace};

#[derive(Clone, Copy, PartialEq)]
pub enum Flavor {
    Git,
    Colocated,
    Jj,
}

pub struct Project {
    pub flavor: Flavor,
    pub top: PathBuf,
    pub root: PathBuf,
    pub pool: Pool,
    _dir: tempfile::TempDir,
}

impl Project {
    /// One commit on `main`, with `a.txt`, `lines.txt` (1 to 80), `src/lib.txt` and a `.gitignore`.
    pub fn new(flavor: Flavor) -> Self {
        let project = Self::empty(flavor);
        project.sh("mkdir src; echo a > a.txt; seq 80 > lines.txt; echo lib > src/lib.txt");
        project.sh(r"printf 'node_modules/\nbuild/\n.env\n' > .gitignore");
        project.commit();
        project
    }

    pub fn empty(flavor: Flavor) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let top = dir.path().canonicalize().unwrap();
        let root = top.join("my project");
        fs::create_dir(&root).unwrap();
        let identity = "[user]\nname = \"Test\"\nemail = \"test@example.com\"\n";
        fs::write(top.join("gitconfig"), format!("{identity}[protocol \"file\"]\nallow = always\n")).unwrap();
        fs::write(top.join("jj.toml"), identity).unwrap();
        let init = match flavor {
            Flavor::Git => "git init -q -b main",
            Flavor::Colocated => "jj git init --colocate",
            Flavor::Jj => "jj git init --no-colocate",
        };
        shell(&top, &root, init);
        Self { flavor, pool: pool_at(&top, &root, options()), top, root, _dir: dir }
    }

    pub fn is_git(&self) -> bool {
        self.flavor == Flavor::Git
    }

    /// Chooses between a git and a jj way to say something.
    pub fn either<'a>(&self, git: &'a str, jj: &'a str) -> &'a str {
        if self.is_git() { git } else { jj }
    }

    pub fn commit(&self) {
        self.sh(
            self.either("git add -A; git commit -qm work", "jj commit -m work; jj bookmark set main -r @-")
        );
    }

    /// What another process would have.
    pub fn pool_at(&self, cwd: &Path, options: PoolOptions) -> Pool {
        pool_at(&self.top, cwd, options)
    }

    pub fn sh(&self, script: &str) -> String {
        shell(&self.top, &self.root, script)
    }

    /// Runs `script` as a child's shell would.
    pub fn sh_in(&self, workspace: &Workspace, script: &str) -> String {
        workspace.prepare_shell(&|| false).unwrap();
        let mut command = shell_command(&self.top, workspace.root(), script);
        workspace.prepare_line(script).unwrap().enter(&mut command).unwrap();
        output_of(command)
    }

    /// Changes the files of a checked-out workspace without preparing it for a shell.
    pub fn write_in(&self, workspace: &Workspace, script: &str) -> String {
        shell(&self.top, workspace.root(), script)
    }

    /// Every object that the user's repository holds, one on each line.
    pub fn objects(&self) -> String {
        let dir = if self.flavor == Flavor::Jj { ".jj/repo/store/git" } else { ".git" };
        self.sh(&format!("git --git-dir {dir} cat-file --batch-all-objects --batch-check 2> /dev/null"))
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.root).envs(env(&self.top));
        command
    }

    /// A PATH on which git and jj run `then` after any command whose arguments match `pattern`.
    pub fn path_with_trap(&self, pattern: &str, then: &str) -> String {
        let dir = self.top.join("bin");
        fs::create_dir(&dir).unwrap();
        for program in ["git", "jj"] {
            let real = which::which(program).unwrap();
            let script = format!(
                "#!/bin/sh\n'{}' \"$@\" || exit\ncase \"$*\" in {pattern}) {then};; esac\n",
                real.display()
            );
            fs::write(self.top.join(program), script).unwrap();
            // A file that this process has open for writing while another thread forks cannot be run.
            self.sh(&format!("cp ../{program} ../bin; chmod +x ../bin/{program}"));
        }
        format!("{}:{}", dir.display(), std::env::var("PATH").unwrap())
    }

    pub fn child(&self) -> Workspace {
        child_of(&self.pool)
    }

    /// The change of a child that runs `script`.
    pub fn change(&self, script: &str) -> Change {
        let child = self.child();
        self.sh_in(&child, script);
        let change = child.finish().unwrap().expect("the script edits something");
        assert_eq!(change.notes, [""; 0]);
        change
    }

    /// Every file of the user's checkout.
    pub fn files(&self) -> Vec<String> {
        listing(&self.root)
    }

    /// The first lines of the descriptions of all jj commits that the product added.
    pub fn clutter(&self) -> String {
        self.sh(r#"jj log --no-graph -r '~::(@ | bookmarks())' -T 'description.first_line() ++ ";"'"#)
    }
}

pub fn options() -> PoolOptions {
    PoolOptions { program: env!("CARGO_BIN_EXE_ypi").into(), ..PoolOptions::default() }
}

pub fn child_of(pool: &Pool) -> Workspace {
    pool.checkout(&pool.snapshot(None).unwrap(), owner()).unwrap()
}

pub fn owner() -> Owner {
    Owner { run: "r1".into(), child: "c1".into(), description: "-- Fix \"it\"\n$(now)".into() }
}

/// Name, mode and content of each file under `dir`, outside repositories' own directories.
pub fn listing(dir: &Path) -> Vec<String> {
    use std::os::unix::fs::PermissionsExt;
    let walk = walkdir::WalkDir::new(dir).sort_by_file_name().into_iter();
    let entries =
        walk.filter_entry(|entry| entry.file_name() != ".git" && entry.file_name() != ".jj").flatten();
    let describe = |path: &Path| {
        let name = path.strip_prefix(dir).unwrap();
        match fs::read_link(path) {
            Ok(target) => format!("{name:?} -> {target:?}"),
            Err(_) => {
                let (executable, bytes) =
                    (path.metadata().unwrap().permissions().mode() & 0o100, fs::read(path).unwrap());
                format!(
                    "{name:?} {executable} {} {}",
                    bytes[..bytes.len().min(40)].escape_ascii(),
                    blake3::hash(&bytes)
                )
            }
        }
    };
    entries.filter(|entry| !entry.file_type().is_dir()).map(|entry| describe(entry.path())).collect()
}

fn env(top: &Path) -> [(&'static str, PathBuf); 6] {
    [
        ("HOME", top.into()),
        ("XDG_CONFIG_HOME", top.join("config")),
        ("GIT_CONFIG_GLOBAL", top.join("gitconfig")),
        ("GIT_CONFIG_NOSYSTEM", "1".into()),
        ("JJ_CONFIG", top.join("jj.toml")),
        ("PI_CODING_AGENT_DIR", top.join("agent")),
    ]
}

pub fn pool_at(top: &Path, cwd: &Path, options: PoolOptions) -> Pool {
    let repo = env(top)
        .into_iter()
        .fold(Repo::discover(cwd).unwrap(), |repo, (name, value)| repo.with_env(name, value));
    Pool::new(Home::new(&top.join("agent")), repo, options)
}

fn shell_command(top: &Path, dir: &Path, script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(dir).envs(env(top));
    command
}

fn shell(top: &Path, dir: &Path, script: &str) -> String {
    output_of(shell_command(top, dir, script))
}

fn output_of(mut command: Command) -> String {
    let output = command.output().unwrap();
    let script = command.get_args().last().unwrap().display();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
}
