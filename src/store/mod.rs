//! The SQLite store of runs, spend, tasks and named conversations. All SQL is in this layer.
//!
//! A [`Store`] is one connection. A running Pi writes through a [`Journal`], whose own thread keeps a slow or
//! full disk from delaying the work. A [`SharedBudget`] shares limits between processes, and `retention`
//! deletes what is old.

mod balance_file;
mod conversations;
mod journal;
mod results_table;
pub mod retention;
mod runs;
mod shared_budget;
mod tasks;
mod trace_file;

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};

pub use self::balance_file::BalanceFile;
pub use self::journal::{Journal, JournalOutputs};
pub use self::results_table::{Column, ResultsTable};
pub use self::runs::Run;
pub use self::shared_budget::SharedBudget;
pub use self::tasks::{TaskColumns, TaskRows};
use crate::base::fault::Explain;
use crate::base::home::{self, Home};

/// Entry `n` takes a store from version `n` to `n + 1`. A released entry never changes, nor do its `.sql` files.
const MIGRATIONS: &[&str] = &[concat!(include_str!("schema.sql"), include_str!("tasks.sql"))];
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

type Result<T, E = Error> = std::result::Result<T, E>;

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
    db: Connection,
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

    /// Spares the last connection that closes the wait for a checkpoint. A later connection makes it.
    pub fn skip_checkpoint_on_close(&self) {
        self.db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).ok();
    }

    /// The first damage that SQLite's quick check finds.
    pub fn damage(&self) -> Option<String> {
        let verdict = self.db.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0));
        Some(verdict.unwrap_or_else(|error| error.to_string())).filter(|verdict| verdict != "ok")
    }

    /// Commits what `work` did, unless it fails.
    fn transaction<T, E: From<Error>>(
        &self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Connection) -> Result<T, E>,
    ) -> Result<T, E> {
        let transaction = Transaction::new_unchecked(&self.db, behavior).map_err(Error::from)?;
        let done = work(&transaction)?;
        transaction.commit().map_err(Error::from)?;
        Ok(done)
    }
}

/// A store that is opened at its first use. If that fails, the next use tries again.
pub struct LazyStore(PathBuf, OnceCell<Store>);

impl LazyStore {
    pub fn new(path: PathBuf) -> Self {
        Self(path, OnceCell::new())
    }

    pub fn get(&self) -> Result<&Store> {
        match self.1.get() {
            Some(store) => Ok(store),
            None => Store::open_at(&self.0).map(|store| self.1.get_or_init(|| store)),
        }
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
