//! Random trees with failures, panics and cancellations, against a host that is a script.

mod simulation;

use std::time::Duration;

use futures::future::join_all;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use self::simulation::{Odds, Simulation};
use crate::agents::TOP;
use crate::base::money::Usd;
use crate::base::record::Status;
use crate::budget::{Limit, PerLimit};

fn simulate<T>(run: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(Duration::from_secs(120), run).await.expect("a deadlock") })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, max_shrink_iters: 0, rng_seed: RngSeed::Fixed(2027), failure_persistence: None, ..Default::default() })]

    #[test]
    fn limits_hold_and_everything_is_settled(
        seed: u64,
        cents in 1..400u64,
        calls in 1..80u64,
        concurrency in 1..6u64,
        depth in 1..5u64,
        timeout in proptest::option::of(1..40u64),
        escape in proptest::option::of(0..40u64),
    ) {
        simulate(async {
            let timeout = timeout.map_or(json!("off"), |millis| json!(format!("{millis}ms")));
            let budget = cents as f64 / 100.0;
            let settings = json!({ "budget": budget, "maxCalls": calls, "concurrency": concurrency, "maxDepth": depth, "timeout": timeout });
            let simulation = Simulation::new(seed, settings, Odds { fault: 0.2, panic: 0.02, delegate: 0.7 });
            let supervisor = simulation.supervisor();
            let work = join_all((0..4).map(|_| simulation.delegate(TOP.into())));
            let cancel = async {
                if let Some(after) = escape {
                    tokio::time::sleep(Duration::from_millis(after)).await;
                    supervisor.cancel_all();
                }
            };
            tokio::join!(work, cancel);
            while !supervisor.tree.running().is_empty() || simulation.counts().open_calls > 0 {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }

            let (counts, balance, totals) = (simulation.counts(), supervisor.meter.ledger.balance(), supervisor.recorder.totals());
            assert!(counts.billed <= Usd::from(budget), "{} of {budget}", counts.billed);
            assert!(counts.billed <= totals.spend.usd + totals.spend.estimated_usd);
            assert!(counts.sessions <= calls && totals.calls <= calls);
            assert!(counts.peak <= concurrency);
            assert_eq!(balance.held, PerLimit::default());
            assert!(balance.used[Limit::Budget] <= Usd::from(budget).0);
            assert_eq!(totals.spend.usd, counts.reported);
            assert_eq!(supervisor.meter.take_usage().iter().fold(Usd::ZERO, |sum, spent| sum + spent.usage.cost.total), counts.reported);
            assert_eq!(counts.open_calls, 0);
            let records = supervisor.tree.records(&TOP.into());
            assert!(records.iter().all(|record| record.status != Status::Running && u64::from(record.depth) <= depth));
        });
    }
}

#[test]
fn a_panic_fails_one_child_and_the_next_one_runs() {
    simulate(async {
        let simulation = Simulation::new(1, json!({}), Odds { fault: 0.0, panic: 1.0, delegate: 0.0 });
        let failed = simulation.call(TOP.into(), "rlm_query", json!({ "prompt": "go" })).await;
        assert!(
            failed.is_error && failed.text.starts_with("Internal error in pi-recursive: scripted"),
            "{}",
            failed.text
        );
        assert_eq!(failed.structured["status"], "failed");
        simulation.odds.lock().panic = 0.0;
        assert_eq!(
            simulation.call(TOP.into(), "rlm_query", json!({ "prompt": "go" })).await.structured["answer"],
            "done"
        );
    });
}

#[test]
fn the_default_budget_binds_only_a_subscription_that_may_be_billed() {
    for (provider, settings, expected) in [
        ("openai-codex", json!({}), "ok"),
        ("openai-codex", json!({ "budget": 20 }), "budget"),
        ("anthropic", json!({}), "budget"),
        ("github-copilot", json!({}), "budget"),
    ] {
        simulate(async {
            let simulation = Simulation::new(1, settings, Odds::default());
            simulation.model.lock().provider = provider.into();
            simulation.model.lock().subscription = true;
            simulation.model.lock().rates[0].input = 1e6;
            let output = simulation.call(TOP.into(), "rlm_query", json!({ "prompt": "go" })).await;
            assert_eq!(output.structured["status"], expected);
            assert_eq!(output.text.contains("notional"), expected == "ok", "{}", output.text);
        });
    }
}

#[test]
fn a_child_that_memory_has_let_go_is_found_in_the_store() {
    simulate(async {
        let simulation = Simulation::new(1, json!({ "maxAgents": "off", "budget": "off" }), Odds::default());
        for _ in 0..1100 {
            simulation.call(TOP.into(), "rlm_query", json!({ "prompt": "go" })).await;
        }
        assert_eq!(simulation.supervisor().tree.records(&TOP.into()).len(), 1024);
        let found = simulation.call(TOP.into(), "rlm_jobs", json!({ "action": "result", "id": "c1" })).await;
        assert!(found.text.contains("no longer held") && found.text.contains("[c1 ok"), "{}", found.text);
    });
}
