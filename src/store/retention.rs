//! Keeps saved outputs, old runs and cached answers within an age and a size. Changes are never
//! touched: only `discard` removes one.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use crate::base::home::Home;
use crate::base::record::now_ms;
use crate::store::{self, Store};

const DAY: Duration = Duration::from_secs(24 * 3600);
pub const OUTPUT_AGE: Duration = DAY.saturating_mul(7);
const OUTPUT_BYTES: u64 = 1 << 30;
/// A file this fresh may be a running map's results, or named in a result that is being read.
const IN_USE: Duration = Duration::from_secs(600);
const RUN_AGE: Duration = DAY.saturating_mul(90);
const ANSWER_BYTES: u64 = 256 << 20;

/// The saved outputs that are older than `age`, or beyond the newest gigabyte.
pub fn stale_outputs(home: &Home, age: Duration) -> Vec<PathBuf> {
    let entries = fs::read_dir(home.path().join("outputs")).into_iter().flatten().flatten();
    let described = entries.filter_map(|entry| {
        let metadata = entry.metadata().ok()?;
        let since = SystemTime::now().duration_since(metadata.modified().ok()?).unwrap_or_default();
        Some((since, entry.path(), metadata.len()))
    });
    let mut files: Vec<_> = described.collect();
    files.sort();
    let mut newer = 0;
    files.retain(|&(since, _, bytes)| {
        newer += bytes;
        since > IN_USE && (since > age || newer > OUTPUT_BYTES)
    });
    files.into_iter().map(|(_, path, _)| path).collect()
}

/// Prunes, unless some process has done so in the last ten minutes.
pub fn prune_if_due(home: &Home) -> Result<(), store::Error> {
    let stamp = home.path().join("pruned");
    let pruned_at = stamp.metadata().and_then(|stamp| stamp.modified());
    let fresh = pruned_at.is_ok_and(|at| at.elapsed().is_ok_and(|age| age < IN_USE));
    if fresh || !Store::path(home).exists() || fs::write(&stamp, now_ms().to_string()).is_err() {
        return Ok(());
    }
    for path in stale_outputs(home, OUTPUT_AGE) {
        fs::remove_file(path).ok();
    }
    for entry in
        fs::read_dir(home.path().join(super::balance_file::DIRECTORY)).into_iter().flatten().flatten()
    {
        if entry
            .metadata()
            .and_then(|it| it.modified())
            .is_ok_and(|at| at.elapsed().is_ok_and(|age| age > RUN_AGE))
        {
            fs::remove_file(entry.path()).ok();
        }
    }
    let before = |age: Duration| now_ms().saturating_sub(age.as_millis() as u64);
    Store::open(home)?.prune(before(RUN_AGE), before(OUTPUT_AGE), ANSWER_BYTES)
}
