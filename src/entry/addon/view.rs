//! The UI's part of the addon: views of a session, and its browser.

use std::sync::Arc;

use napi::{Env, Result};
use napi_derive::napi;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Core, Soon, give, soon, take, thrown};
use crate::base::fault::Fault;
use crate::base::ids::ChildId;
use crate::ui::session::SessionView;
use crate::ui::view::{self, CallView, Forest, Line, Tone, UserSpend};

impl Core {
    fn session(&self) -> SessionView {
        SessionView(self.tools.clone())
    }
}

#[napi]
impl Core {
    /// The heading of a call. In `args`, `items` is their number.
    #[napi(
        catch_unwind,
        ts_args_type = "tool: string, args: object, expanded: boolean",
        ts_return_type = "P.Line[]"
    )]
    pub fn view_heading(&self, tool: String, args: Value, expanded: bool) -> Result<Value> {
        give(view::heading(&tool, &args, expanded))
    }

    /// The text of a result.
    #[napi(catch_unwind, ts_return_type = "P.Line[]")]
    pub fn view_answer(&self, text: String, beneath_tree: bool) -> Result<Value> {
        give(view::answer(&text, beneath_tree))
    }

    /// The calls of one turn as one tree.
    #[napi(catch_unwind, ts_args_type = "calls: Json<P.TurnCall[]>", ts_return_type = "P.Line[]")]
    pub fn view_turn(&self, calls: String) -> Result<Value> {
        give(view::turn(serde_json::from_str(&calls)?))
    }

    /// Each result in a message from the background.
    #[napi(catch_unwind, ts_return_type = "P.Line[][]")]
    pub fn view_results(&self, message: String) -> Result<Value> {
        give(view::results(&message))
    }

    /// For each call in progress, its `CallView` as JSON, or without `tree` one line of text.
    #[napi(catch_unwind)]
    pub fn view_progress(&self, calls: Vec<u32>, tree: bool) -> Vec<Option<String>> {
        let (records, context) = (self.session().recent(), self.session().view_context());
        let forest = Forest::new(&records);
        let view = |call| {
            let root = forest.get(&self.tools.started_by(call)?.id)?;
            match tree {
                true => serde_json::to_string(&CallView::running(&forest, root, context)).ok(),
                false => Some(view::progress_text(&forest, root)),
            }
        };
        calls.into_iter().map(view).collect()
    }

    /// The view of a call that has just ended, by the id in its result.
    #[napi(catch_unwind, ts_return_type = "P.CallView | null")]
    pub fn view_ended(&self, id: String) -> Result<Value> {
        give(self.session().ended_view(&id.into()))
    }

    /// Whether this session has ever had a child.
    #[napi(catch_unwind)]
    pub fn has_delegated(&self) -> bool {
        self.supervisor.recorder.totals().numbered > 0
    }

    /// The footer, and the panel of running work that no call has `drawn`.
    #[napi(
        catch_unwind,
        ts_args_type = "own: P.UserSpend | null, drawn: string[]",
        ts_return_type = "{ running: number; footer: P.Line; panel: P.Line[] }"
    )]
    pub fn view_status(&self, own: Option<Value>, drawn: Vec<String>) -> Result<Value> {
        let (records, own) = (self.session().recent(), own.map(take::<UserSpend>).transpose()?);
        let drawn: Vec<_> = drawn.into_iter().map(ChildId::from).collect();
        let summary = self.session().summary(&records);
        let panel = view::unattended(&Forest::new(&records), &drawn, self.session().view_context());
        Ok(json!({ "running": summary.running, "footer": summary.footer(own.as_ref()), "panel": panel }))
    }

    /// The reduction mode, the bytes saved and the last error.
    #[napi(catch_unwind, ts_return_type = "P.Line[]")]
    pub fn view_reduction(&self) -> Result<Value> {
        give(view::reduction(self.supervisor.config.settings().reduce, &self.tools.reducer.stats()))
    }

    /// The checks of `ypi doctor`.
    #[napi(catch_unwind, ts_args_type = "tools: P.ToolFacts[]", ts_return_type = "Soon<P.Line[]>")]
    pub fn view_doctor<'env>(&self, env: &'env Env, tools: Value) -> Result<Soon<'env>> {
        let session = self.session();
        let children = view::checks(&[session.check_children(&super::take::<Vec<_>>(tools)?)]);
        soon(env, async move { shown(session.doctor().await.map(|lines| [lines, children].concat())) })
    }

    /// The check of `ypi doctor` that only a running Pi can make, as JSON.
    #[napi(catch_unwind, ts_args_type = "tools: P.ToolFacts[]")]
    pub fn check_children(&self, tools: Value) -> Result<String> {
        Ok(give(self.session().check_children(&super::take::<Vec<_>>(tools)?))?.to_string())
    }

    /// The limits that `setLimit` changes.
    #[napi(catch_unwind, ts_return_type = "P.Setting[]")]
    pub fn limits(&self) -> Result<Value> {
        give(self.session().limits())
    }

    /// Changes a limit for the rest of the session, and says so. Throws for a bad name or value.
    #[napi(catch_unwind)]
    pub fn set_limit(&self, name: String, value: String) -> Result<String> {
        let key = view::limit_key(&name).map_err(thrown)?;
        self.supervisor.set(key, &value).map_err(|invalid| thrown(Fault::new(invalid.to_string())))?;
        let now = self.session().limits().into_iter().find(|setting| setting.key == key);
        Ok(format!(
            "{key} is {} in this session, until Pi exits.",
            now.map_or(value, |setting| setting.value)
        ))
    }

    /// A new browser, which lists only what memory holds until it is loaded.
    #[napi(catch_unwind)]
    pub fn browse(&self) -> Browser {
        Browser { session: self.session(), list: Arc::default() }
    }
}

/// The list of children and changes, and the user's actions on them. A failure comes as lines to show.
#[napi]
pub struct Browser {
    session: SessionView,
    list: Arc<Mutex<view::Browser>>,
}

fn shown(lines: std::result::Result<Vec<Line>, Fault>) -> Result<Vec<Line>> {
    Ok(lines.unwrap_or_else(|fault| view::prose(Tone::Error, &fault.to_string())))
}

#[napi]
impl Browser {
    /// Reads the session's older children and the checkout's changes.
    #[napi(catch_unwind, ts_return_type = "Soon<P.Line[]>")]
    pub fn load<'env>(&self, env: &'env Env) -> Result<Soon<'env>> {
        let (session, list) = (self.session.clone(), self.list.clone());
        soon(env, async move { shown(session.load(&list).await.map(|()| Vec::new())) })
    }

    /// At most `height` rows around the cursor, after `step`.
    #[napi(catch_unwind, ts_args_type = "height: number, step?: P.Move", ts_return_type = "P.Page")]
    pub fn page(&self, height: u32, step: Option<Value>) -> Result<Value> {
        let (recent, context) = (self.session.recent(), self.session.view_context());
        give(self.list.lock().page(recent, step.map(take).transpose()?, height as usize, context))
    }

    /// A child's transcript, or a map's result.
    #[napi(catch_unwind, ts_return_type = "Soon<P.Line[]>")]
    pub fn read<'env>(&self, env: &'env Env, id: String, whole: bool) -> Result<Soon<'env>> {
        let session = self.session.clone();
        soon(env, async move { shown(session.read(&id.into(), whole).await) })
    }

    /// Gives the diff, or what came of another action.
    #[napi(
        catch_unwind,
        ts_args_type = "action: P.Action, id: string, message?: string",
        ts_return_type = "Soon<P.Line[]>"
    )]
    pub fn act<'env>(
        &self,
        env: &'env Env,
        action: Value,
        id: String,
        message: Option<String>,
    ) -> Result<Soon<'env>> {
        let (session, list, action) = (self.session.clone(), self.list.clone(), take(action)?);
        soon(env, async move { shown(session.act(&list, action, &id.into(), message).await) })
    }
}
