//! A host whose agents act at random, and whose provider bills anything up to what it was allowed.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::agents::{
    Caller, Command, Host, Permit, Sequel, Session, Settlement, Stop, Supervisor, ToolFacts,
};
use crate::base::fault::Fault;
use crate::base::ids::ChildId;
use crate::base::money::Usd;
use crate::base::settings::Sources;
use crate::base::tool_output::ToolOutput;
use crate::budget::{Cost, Model, Rates, Request, Usage};
use crate::tools::Dispatcher;

#[derive(Default, Clone, Copy)]
pub struct Odds {
    pub fault: f64,
    pub panic: f64,
    pub delegate: f64,
}

#[derive(Default, Clone, Copy)]
pub struct Counts {
    pub billed: Usd,
    /// The part of the bill that came with usage.
    pub reported: Usd,
    pub sessions: u64,
    in_flight: u64,
    pub peak: u64,
    calls: u32,
    /// Calls that have not been released.
    pub open_calls: i64,
}

pub struct Simulation {
    tools: OnceLock<Arc<Dispatcher>>,
    random: Mutex<fastrand::Rng>,
    pub odds: Mutex<Odds>,
    pub model: Mutex<Model>,
    counts: Mutex<Counts>,
    stops: Mutex<HashMap<ChildId, CancellationToken>>,
    _dir: tempfile::TempDir,
}

struct ScriptedHost(Weak<Simulation>);

impl Host for ScriptedHost {
    fn send(&self, command: Command) -> BoxFuture<'static, Result<Value, Fault>> {
        let Some(simulation) = self.0.upgrade() else { return async { Ok(Value::Null) }.boxed() };
        let reply = match command {
            Command::Turn { child, setup, .. } => {
                if simulation.chance(|odds| odds.panic) {
                    std::panic::resume_unwind(Box::new("scripted"));
                }
                simulation.counts.lock().sessions += u64::from(setup.is_some());
                tokio::spawn(simulation.turn(child))
            }
            Command::Complete { child, .. } => {
                tokio::spawn(async move { reply(simulation.request(&child).await) })
            }
            Command::Send { agent, .. } => return async move { Ok(json!(agent.as_str() == "top")) }.boxed(),
            other => {
                match other {
                    Command::Abort { child } | Command::Close { child } => simulation.stop(&child).cancel(),
                    Command::Release { .. } => simulation.counts.lock().open_calls -= 1,
                    _ => {}
                }
                return async { Ok(Value::Null) }.boxed();
            }
        };
        reply.map(|reply| Ok(reply.unwrap())).boxed()
    }
}

fn reply(stop: Stop) -> Value {
    json!({ "text": "done", "stop": format!("{stop:?}").to_lowercase(), "error": null })
}

impl Simulation {
    pub fn new(seed: u64, settings: Value, odds: Odds) -> Arc<Self> {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().to_owned();
        // Its answers take no time, so only a provider that finishes cancelled ones could bill them in full.
        let rates = vec![Rates {
            input: 3.0,
            output: 15.0,
            cache_read: 0.3,
            cache_write: 3.75,
            input_tokens_above: None,
        }];
        let model = Model {
            provider: "minimax".into(),
            api: "anthropic-messages".into(),
            context_window: 200_000,
            max_tokens: 64_000,
            rates,
            ..Model::default()
        };
        let simulation = Arc::new(Self {
            tools: OnceLock::new(),
            random: Mutex::new(fastrand::Rng::with_seed(seed)),
            odds: Mutex::new(odds),
            model: Mutex::new(model),
            counts: Mutex::default(),
            stops: Mutex::default(),
            _dir: dir,
        });
        let settings = Sources { merged: settings, ..Sources::default() };
        let session = Session { cwd: path.clone(), agent_dir: path, settings, ..Session::default() };
        simulation.tools.get_or_init(|| {
            Dispatcher::new(Supervisor::start(session, Arc::new(ScriptedHost(Arc::downgrade(&simulation)))))
        });
        simulation
    }

    pub fn supervisor(&self) -> Arc<Supervisor> {
        self.tools.get().unwrap().supervisor.clone()
    }

    pub fn counts(&self) -> Counts {
        *self.counts.lock()
    }

    fn chance(&self, odds: impl Fn(Odds) -> f64) -> bool {
        self.random.lock().f64() < odds(*self.odds.lock())
    }

    fn upto(&self, most: u64) -> u64 {
        self.random.lock().u64(0..=most)
    }

    fn stop(&self, child: &ChildId) -> CancellationToken {
        self.stops.lock().entry(child.clone()).or_default().clone()
    }

    pub async fn call(&self, agent: ChildId, tool: &str, args: Value) -> ToolOutput {
        let call = {
            let mut counts = self.counts.lock();
            (counts.calls, counts.open_calls) = (counts.calls + 1, counts.open_calls + 1);
            counts.calls
        };
        let facts = |name: &str| ToolFacts {
            name: name.into(),
            active: true,
            callable: true,
            ..ToolFacts::default()
        };
        let tools = ["read", "rlm_query", "rlm_map", "rlm_jobs"].map(facts).into();
        let caller = Caller {
            agent,
            call,
            shell_call: None,
            model: Some(self.model.lock().clone()),
            tools,
            prompt_version: 0,
            conversation_version: 0,
        };
        self.tools.get().unwrap().clone().call(tool.to_owned(), args, caller).await
    }

    pub async fn delegate(&self, agent: ChildId) {
        let background = self.upto(3) == 0;
        let (tool, args) = match self.upto(9) {
            0 => ("rlm_jobs", json!({ "action": "cancel", "id": format!("c{}", self.upto(12)) })),
            1 => ("rlm_jobs", json!({ "action": "wait" })),
            2 => ("rlm_map", json!({ "prompt": "go", "items": ["a", "b", "c"], "background": background })),
            _ => ("rlm_query", json!({ "prompt": "go", "background": background })),
        };
        self.call(agent, tool, args).await;
    }

    async fn turn(self: Arc<Self>, child: ChildId) -> Value {
        loop {
            let stop = self.request(&child).await;
            if stop != Stop::Done || !self.chance(|odds| odds.delegate) {
                return reply(stop);
            }
            join_all((0..=self.upto(2)).map(|_| self.delegate(child.clone()))).await;
        }
    }

    async fn request(&self, child: &ChildId) -> Stop {
        let (supervisor, bytes) = (self.supervisor(), self.upto(30_000));
        let (thinking, thinking_tokens) = [("off", 0), ("low", 2048)][self.upto(1) as usize];
        let model = Model { thinking: thinking.into(), ..self.model.lock().clone() };
        let ignores_cap = self.chance(|odds| odds.fault / 4.0);
        let request = Request { model, bytes, last_bytes: bytes, ignores_cap, ..Request::default() };
        let mut outgrown = None;
        loop {
            let Permit::Granted { id, cap: Some(cap), .. } =
                supervisor.meter.reserve(supervisor.tree.node(child), request.clone(), outgrown).await
            else {
                return Stop::Refused;
            };
            let settlement = self.provide(child, bytes, (cap + thinking_tokens).min(64_000)).await;
            match supervisor.meter.settle(id, &settlement) {
                Some(Sequel::Raise { cap }) => outgrown = Some(cap),
                Some(Sequel::Wait) => {}
                _ => return settlement.stop,
            }
        }
    }

    /// At worst every byte is a token written to the cache, and a request that dies is billed in full.
    async fn provide(&self, child: &ChildId, bytes: u64, most_output: u64) -> Settlement {
        {
            let mut counts = self.counts.lock();
            counts.in_flight += 1;
            counts.peak = counts.peak.max(counts.in_flight);
        }
        let latency = tokio::time::sleep(Duration::from_millis(self.upto(2)));
        let (stop, streamed) = match self.stop(child).run_until_cancelled(latency).await {
            None => (Stop::Aborted, self.upto(1) == 0),
            Some(()) if !self.chance(|odds| odds.fault) => (Stop::Done, true),
            Some(()) => {
                [(Stop::Error, false), (Stop::Transient, true), (Stop::Length, true)][self.upto(2) as usize]
            }
        };
        let output = if stop == Stop::Done { self.upto(most_output / 8) } else { most_output };
        let total = Usd(bytes * 3_750_000 + output * 15_000_000);
        let usage =
            Usage { cache_write: bytes, output, cost: Cost { total, ..Cost::default() }, ..Usage::default() };
        let reports = matches!(stop, Stop::Done | Stop::Length);
        let mut counts = self.counts.lock();
        counts.in_flight -= 1;
        counts.billed += if stop == Stop::Error { Usd::ZERO } else { total };
        counts.reported += if reports { total } else { Usd::ZERO };
        let error = (stop == Stop::Error).then(|| "429: retry in 1ms".to_owned());
        Settlement {
            usage: if reports { usage } else { Usage::default() },
            stop,
            error,
            streamed,
            wrote: streamed,
            bytes: 0,
            quiet_ms: 0,
        }
    }
}
