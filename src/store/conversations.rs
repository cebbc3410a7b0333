//! Reads and writes the names that `ypi run` gives to conversations. A name counts within one directory.

use rusqlite::OptionalExtension;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Result, Store};

impl Store {
    /// The records in the order of their names, without those whose name starts with `hidden`.
    pub fn conversations<T: DeserializeOwned>(&self, cwd: &str, hidden: &str) -> Result<Vec<T>> {
        let sql = "SELECT record FROM conversations WHERE cwd = ? AND name NOT LIKE ? || '%' ORDER BY name";
        let parse = |row: &rusqlite::Row| Ok(serde_json::from_str(&row.get::<_, String>(0)?)?);
        self.db.prepare(sql)?.query_and_then([cwd, hidden], parse)?.collect()
    }

    pub fn conversation<T: DeserializeOwned>(&self, cwd: &str, name: &str) -> Result<Option<T>> {
        let select = "SELECT record FROM conversations WHERE cwd = ? AND name = ?";
        let record: Option<String> = self.db.query_row(select, [cwd, name], |row| row.get(0)).optional()?;
        Ok(record.map(|record| serde_json::from_str(&record)).transpose()?)
    }

    pub fn put_conversation(&self, cwd: &str, name: &str, record: &impl Serialize) -> Result<()> {
        let insert = "INSERT OR REPLACE INTO conversations VALUES (?, ?, ?)";
        Ok(self.db.execute(insert, [cwd, name, &serde_json::to_string(record)?]).map(drop)?)
    }
}
