//! The lowest layer: the types that all layers share (ids, money, records, settings, errors, the socket's
//! protocol), and access to this machine's directories and processes.

pub mod checked;
pub mod fault;
pub mod home;
pub(crate) mod ids;
pub(crate) mod launch;
pub(crate) mod money;
#[cfg_attr(unix, path = "os_unix.rs")]
#[cfg_attr(windows, path = "os_windows.rs")]
pub(crate) mod os;
pub(crate) mod processes;
pub(crate) mod record;
pub(crate) mod scratch;
pub(crate) mod settings;
pub(crate) mod socket;
pub(crate) mod spend;
pub(crate) mod threads;
pub(crate) mod tool_output;
