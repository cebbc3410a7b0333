//! Lets the Pis of one `ypi task run` back off together: each has its own queue for a provider, and tells the others
//! through a file when that queue pauses.

use std::path::PathBuf;
use std::time::Duration;

use tokio::runtime::Handle;

use crate::base::record::now_ms;

pub(super) struct PauseFile {
    dir: PathBuf,
    runtime: Handle,
}

impl PauseFile {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, runtime: Handle::current() }
    }

    fn path(&self, provider: &str) -> PathBuf {
        self.dir.join(format!("pause-{}", &blake3::hash(provider.as_bytes()).to_hex()[..12]))
    }

    /// If the file cannot be written, each Pi pauses when it is refused itself.
    pub fn announce(&self, provider: &str, pause: Duration) {
        let (path, until) = (self.path(provider), now_ms() + pause.as_millis() as u64);
        self.runtime.spawn_blocking(move || std::fs::write(path, until.to_string()));
    }

    pub async fn wait(&self, provider: &str) {
        loop {
            let path = self.path(provider);
            let read = move || std::fs::read_to_string(path).ok()?.parse::<u64>().ok()?.checked_sub(now_ms());
            let Ok(Some(left @ 1..)) = self.runtime.spawn_blocking(read).await else { return };
            tokio::time::sleep(Duration::from_millis(left)).await;
        }
    }
}
