//! `rlm_task`.

use serde_json::Value;

use super::Supervisor;
use super::call::Call;
use crate::fault::Fault;
use crate::host::ToolOutput;

impl Supervisor {
    pub(super) fn task_tool(&self) -> Option<&'static str> {
        None
    }
}

impl Call {
    pub async fn task(&self, _args: Value) -> Result<ToolOutput, Fault> {
        Err(Fault::new("rlm_task is not built yet"))
    }
}
