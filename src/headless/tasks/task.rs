//! A [`Task`] as users and agents see it, and as a line of an export holds it.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::time::SystemTime;

use globset::{GlobBuilder, GlobSet};
use serde::{Deserialize, Serialize};

use super::{Error, Receipt, Result};
use crate::base::ids::TaskId;

const TITLE_LENGTH: usize = 72;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Todo,
    InProgress,
    Done,
    Failed,
    Archived,
}

impl Status {
    const ALL: [Self; 5] = [Self::Todo, Self::InProgress, Self::Done, Self::Failed, Self::Archived];

    pub fn as_str(self) -> &'static str {
        ["todo", "in_progress", "done", "failed", "archived"][self as usize]
    }
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.as_str())
    }
}

impl FromStr for Status {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let name = typed.trim().to_lowercase().replace(['-', ' '], "_");
        let expected = || format!("expected {}", Self::ALL.map(Self::as_str).join(", "));
        Self::ALL.into_iter().find(|status| status.as_str() == name).ok_or_else(expected)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Task {
    pub id: TaskId,
    pub status: Status,
    pub body: String,
    /// Higher goes first.
    pub priority: i64,
    pub blocked_by: Vec<TaskId>,
    /// A shell command that must pass on the merged result.
    pub check: Option<String>,
    /// The files that it may edit, from the top of the repository. None means all.
    pub paths: Vec<String>,
    pub response: Option<String>,
    pub commit: Option<String>,
    /// In RFC 3339.
    pub created: String,
    pub updated: String,
    /// Filled only where they are asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub receipts: Vec<Receipt>,
}

pub(super) fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

impl Task {
    /// The start of the first line, safe to print.
    pub fn title(&self) -> String {
        let line = self.body.trim_start().lines().next().unwrap_or_default().trim_end();
        crate::text::shorten(line, TITLE_LENGTH).replace(char::is_control, " ")
    }

    /// The title, all of the body that the title does not hold, and the id.
    pub(super) fn commit_message(&self) -> String {
        let (title, body) = (self.title(), self.body.trim().replace("\r\n", "\n").replace('\0', ""));
        let (first, rest) = body.split_once('\n').unwrap_or((&body, ""));
        let rest = if first.trim_end() == title { rest.trim_start_matches('\n') } else { &body };
        let gap = if rest.is_empty() { "" } else { "\n\n" };
        format!("{title}{gap}{rest}\n\nTask: {}", self.id)
    }

    pub(super) fn validate(&self) -> Result<()> {
        let id = self.id.as_str();
        let is_plain = id.chars().all(|it| it.is_alphanumeric() || "-_.".contains(it));
        if !is_plain || !id.starts_with(char::is_alphanumeric) || id.len() > 64 {
            return Err(Error::Invalid(format!(
                "A task needs an id of up to 64 letters, digits, dots and dashes, not {id:?}"
            )));
        }
        if self.body.trim().is_empty() {
            return Err(Error::Invalid("A task needs a body".into()));
        }
        self.allowed().map(drop)
    }

    /// The files that `paths` does not admit. A pattern that names a directory admits all beneath it.
    pub(super) fn outside(&self, files: &[String]) -> Result<Vec<String>> {
        let allowed = self.allowed()?;
        let admits = |file: &String| {
            let is_named = |path: &Path| self.patterns().any(|pattern| path == Path::new(pattern));
            Path::new(file).ancestors().any(|path| allowed.is_match(path) || is_named(path))
        };
        Ok(files.iter().filter(|file| !self.paths.is_empty() && !admits(file)).cloned().collect())
    }

    fn patterns(&self) -> impl Iterator<Item = &str> {
        let plain = self.paths.iter().map(|path| path.trim().trim_start_matches("./").trim_matches('/'));
        plain.map(|path| if path == "." { "" } else { path })
    }

    fn allowed(&self) -> Result<GlobSet> {
        let globs = self.patterns().map(|path| GlobBuilder::new(path).literal_separator(true).build());
        let globs = globs.collect::<Result<Vec<_>, _>>().and_then(GlobSet::new);
        globs.map_err(|error| Error::Invalid(format!("Bad paths: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use super::Task;

    #[test]
    fn paths_admit_globs_directories_and_names_with_brackets() {
        let paths = ["./docs/", "src/*.rs", "app/[id]/page.tsx"].map(String::from).into();
        let files = ["docs/a/b.md", "src/a.rs", "app/[id]/page.tsx", "src/deep/a.rs", "docs.md"];
        let outside = Task { paths, ..Task::default() }.outside(&files.map(String::from)).unwrap();
        assert_eq!(outside, ["src/deep/a.rs", "docs.md"]);
    }
}
