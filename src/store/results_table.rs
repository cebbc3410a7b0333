//! Runs a caller's read-only query over a map's rows, in a temporary database, within bounds of time and memory.

use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::types::{Value as Cell, ValueRef};
use rusqlite::{Connection, ErrorCode, params_from_iter};
use serde_json::{Map, Value};

use crate::base::fault::Fault;

/// A query may take this long, and a second more for each 100,000 rows.
const TIME: Duration = Duration::from_secs(10);
/// Of one value, and of all the rows that a query gives.
const MOST_BYTES: usize = 16 << 20;

/// A column is numeric or text as a whole, so that `id = 7` and `id = '7'` mean the same.
pub struct Column {
    pub name: String,
    pub is_numeric: bool,
}

pub struct ResultsTable {
    db: Connection,
    rows: u32,
}

fn failed(error: rusqlite::Error) -> Fault {
    Fault::new(format!("Cannot fill the table for sql: {error}"))
}

fn cell(value: Value, column: &Column) -> Cell {
    match value {
        Value::Null => Cell::Null,
        Value::Bool(is_true) => Cell::Integer(is_true.into()),
        Value::Number(number) => {
            number.as_i64().map(Cell::Integer).or(number.as_f64().map(Cell::Real)).unwrap_or(Cell::Null)
        }
        Value::String(text) if column.is_numeric && text.is_empty() => Cell::Null,
        Value::String(text) => Cell::Text(text),
        nested => Cell::Text(nested.to_string()),
    }
}

impl ResultsTable {
    pub fn fill(
        path: &Path,
        columns: &[Column],
        rows: impl Iterator<Item = Result<Vec<Value>, Fault>>,
    ) -> Result<Self, Fault> {
        let define = |it: &Column| {
            format!(
                r#""{}" {}"#,
                it.name.replace('"', r#""""#),
                if it.is_numeric { "NUMERIC" } else { "TEXT" }
            )
        };
        let definitions = columns.iter().map(define).collect::<Vec<_>>().join(", ");
        let mut table = Self { db: Connection::open(path).map_err(failed)?, rows: 0 };
        let setup = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = FILE; BEGIN";
        table.db.execute_batch(&format!("{setup}; CREATE TABLE results ({definitions})")).map_err(failed)?;
        let insert = format!("INSERT INTO results VALUES ({})", vec!["?"; columns.len()].join(", "));
        let mut insert = table.db.prepare(&insert).map_err(failed)?;
        for row in rows {
            let cells = row?.into_iter().zip(columns).map(|(value, column)| cell(value, column));
            insert.execute(params_from_iter(cells)).map_err(failed)?;
            table.rows += 1;
        }
        drop(insert);
        table.db.execute_batch("COMMIT").map_err(failed)?;
        Ok(table)
    }

    /// The rows that `sql` gives, each as a line of JSON.
    pub fn query(
        mut self,
        sql: &str,
        is_cancelled: impl Fn() -> bool + Send + 'static,
    ) -> Result<String, Fault> {
        let allowed = TIME + Duration::from_secs(u64::from(self.rows / 100_000));
        let until = Instant::now() + allowed;
        let run = || {
            // Otherwise a mistyped name in double quotes would be taken for a string.
            self.db.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
            self.db.set_limit(Limit::SQLITE_LIMIT_LENGTH, MOST_BYTES as i32)?;
            self.db.progress_handler(1000, Some(move || Instant::now() > until || is_cancelled()))?;
            self.db.authorizer(Some(|asked: AuthContext<'_>| match asked.action {
                AuthAction::Select
                | AuthAction::Read { .. }
                | AuthAction::Function { .. }
                | AuthAction::Recursive => Authorization::Allow,
                _ => Authorization::Deny,
            }))?;
            self.lines(sql)
        };
        let cause = match run() {
            Ok(Some(lines)) => return Ok(lines),
            Ok(None) => format!("it gives more than {} MB; add a LIMIT", MOST_BYTES >> 20),
            Err(error) => match error.sqlite_error_code() {
                Some(ErrorCode::OperationInterrupted) => {
                    format!("it takes more than {} s", allowed.as_secs())
                }
                Some(ErrorCode::AuthorizationForStatementDenied) => {
                    "it is not read-only; give one SELECT".to_owned()
                }
                _ => error.to_string(),
            },
        };
        Err(Fault::new(format!("Bad sql: {cause}")))
    }

    /// `None` if they are too large.
    fn lines(&self, sql: &str) -> rusqlite::Result<Option<String>> {
        let mut select = self.db.prepare(sql)?;
        if !select.readonly() || select.column_count() == 0 {
            return Err(rusqlite::Error::InvalidQuery);
        }
        let names = crate::text::distinct_names(select.column_names());
        let (mut rows, mut lines) = (select.query([])?, String::new());
        while let Some(row) = rows.next()? {
            let mut object = Map::new();
            for (index, name) in names.iter().enumerate() {
                let value = match row.get_ref(index)? {
                    ValueRef::Null => Value::Null,
                    ValueRef::Integer(number) => number.into(),
                    // SQLite prints 15 digits too, so 0.1 + 0.2 is 0.3.
                    ValueRef::Real(number) => format!("{number:.14e}").parse().unwrap_or(number).into(),
                    ValueRef::Text(text) | ValueRef::Blob(text) => String::from_utf8_lossy(text).into(),
                };
                object.insert(name.clone(), value);
            }
            lines.extend([Value::Object(object).to_string(), "\n".to_owned()]);
            if lines.len() > MOST_BYTES {
                return Ok(None);
            }
        }
        Ok(Some(lines))
    }
}
