//! Each kind of name has its own type, so that one cannot be passed for another.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! names {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[cfg_attr(test, derive(ts_rs::TS))]
        #[serde(transparent)]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<String> for $name {
            fn from(name: String) -> Self {
                Self(name)
            }
        }

        impl From<&str> for $name {
            fn from(name: &str) -> Self {
                Self(name.to_owned())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.pad(&self.0)
            }
        }
    )*};
}

names! {
    /// One Pi session's tree of children; `RLM_TRACE_ID`.
    RunId;
    /// A child or a map, as models and users name it.
    ChildId;
    /// A child's captured edits.
    ChangeId;
    /// One of a repository's tasks.
    TaskId;
    /// Whose work a workspace or a change holds. It is named after a child or a task.
    OwnerId;
    /// An entry of the list that `/rlm` opens. It is named after a child, a map or a change.
    EntryId;
}

impl OwnerId {
    /// The owner as a child. That holds only if the owner's run is a Pi session's, not a task list's.
    pub fn as_child(&self) -> ChildId {
        self.as_str().into()
    }
}

impl ChildId {
    /// The id under which the agent that works on `task` is recorded.
    pub fn of_worker(task: &TaskId) -> Self {
        task.as_str().into()
    }

    /// The `3` of `c3`: children and maps are numbered as they start. 0 for any other name.
    pub fn number(&self) -> u64 {
        self.0.get(1..).and_then(|digits| digits.parse().ok()).unwrap_or(0)
    }
}

/// `bytes` random bytes from the operating system, in hexadecimal.
pub fn random_hex(bytes: usize) -> String {
    let mut random = vec![0; bytes];
    getrandom::fill(&mut random).expect("the operating system gives random bytes");
    random.iter().map(|byte| format!("{byte:02x}")).collect()
}
