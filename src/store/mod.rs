//! The SQLite store of runs, spend and tasks.
//!
//! A [`Store`] is one connection. A running Pi writes through a [`Journal`], whose thread keeps
//! disk trouble away from the work itself. A [`Pot`] shares limits between processes.

mod journal;
mod pot;
pub mod retention;
mod runs;
mod trace_file;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, TransactionBehavior};

pub use self::journal::{Journal, Outlets};
pub use self::pot::Pot;
pub use self::runs::Run;
use crate::base::fault::Explain;
use crate::base::home::{self, Home};

/// Entry `n` takes a store from version `n` to `n + 1`. A released entry never changes.
const MIGRATIONS: &[&str] = &[concat!(include_str!("schema.sql"), include_str!("tasks.sql"))];
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Cannot open the store {}", .0.display())]
    Open(PathBuf, #[source] Box<dyn std::error::Error + Send + Sync>),
    #[error("The store {} was written by a newer version (format {})", .0.display(), .1)]
    Newer(PathBuf, usize),
    #[error("The store failed")]
    Sql(#[from] rusqlite::Error),
    #[error("The store holds a damaged record")]
    Record(#[from] serde_json::Error),
}

impl Explain for Error {
    fn fix(&self) -> Option<String> {
        Some(match self {
            Self::Newer(..) => "Update pi-recursive.".to_owned(),
            _ => "Check the disk's free space and the directory's permissions; `ypi doctor` tests both."
                .to_owned(),
        })
    }
}

pub struct Store {
    pub(crate) db: Connection,
}

impl Store {
    pub fn path(home: &Home) -> PathBuf {
        home.path().join("store.sqlite")
    }

    pub fn open(home: &Home) -> Result<Self, Error> {
        Self::open_at(&Self::path(home))
    }

    /// Opens the store at `path`, creating or migrating it.
    pub fn open_at(path: &Path) -> Result<Self, Error> {
        let (db, version) = connect(path).map_err(|error| Error::Open(path.to_owned(), error))?;
        if version > MIGRATIONS.len() {
            return Err(Error::Newer(path.to_owned(), version));
        }
        Ok(Self { db })
    }
}

fn connect(path: &Path) -> Result<(Connection, usize), Box<dyn std::error::Error + Send + Sync>> {
    path.parent().map_or(Ok(()), home::create_private_dir)?;
    let mut db = Connection::open(path)?;
    db.busy_timeout(BUSY_TIMEOUT)?;
    db.pragma_update(None, "synchronous", "NORMAL")?;
    let version = |db: &Connection| db.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0));
    if (version(&db)? as usize) < MIGRATIONS.len() {
        home::make_private(path)?;
        use_wal(&db)?;
        let step = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for (from, migration) in MIGRATIONS.iter().enumerate().skip(version(&step)? as usize) {
            step.execute_batch(migration)?;
            step.pragma_update(None, "user_version", from as u32 + 1)?;
        }
        step.commit()?;
    }
    let version = version(&db)? as usize;
    Ok((db, version))
}

/// SQLite does not wait for the lock that this switch needs, and two processes may start at once.
fn use_wal(db: &Connection) -> rusqlite::Result<()> {
    let started = Instant::now();
    loop {
        match db.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL") {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && started.elapsed() < BUSY_TIMEOUT =>
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            done => return done,
        }
    }
}
