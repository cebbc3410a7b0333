import assert from "node:assert/strict";
import { test } from "node:test";
import { assertDollars, call, isChild, story, until, world } from "../kit/index.ts";

const ask = (args) => call("rlm_query", args);
const many = (count, args) => ({ calls: Array.from({ length: count }, () => ["rlm_query", args]) });
const statuses = (run) => Object.groupBy(run.results, ({ structured }) => structured?.status ?? "refused");

test("16 parallel children of $0.07 each spend at most a budget of $0.10", async (t) => {
  const costly = { text: "done", delay: 30, tokens: { input: 1000, output: 4467 } };
  const w = await world(t, story({ Start: [many(16, { prompt: "Spend" }), "over"], Spend: costly }));
  const run = await w.pi("Start", { RLM_BUDGET: "$0.10" });
  assert.ok(w.model.childBill > 0.05 && w.model.childBill <= 0.1, `$${w.model.childBill}`);
  assert.equal(run.answer, "over");
  assert.ok(statuses(run).budget.length >= 15);
  for (const { text } of statuses(run).budget) assert.match(text, /^Budget exceeded: .*RLM_BUDGET/);
  assertDollars(w.sessionCost(), w.model.bill);
});

test("requests whose full caps do not fit together share the budget, and all succeed", async (t) => {
  const w = await world(t, story({ Start: many(12, { prompt: "Cheap" }), Cheap: { text: "done", delay: 30 } }));
  const run = await w.pi("Start", { RLM_BUDGET: "1" });
  assert.equal(statuses(run).ok.length, 12);
  const caps = w.model.asked("Cheap").map(({ maxTokens }) => maxTokens);
  assert.ok(caps.length === 12 && caps[0] > 4000 && caps[0] < 16_384, `${caps}`);
});

test("the default budget lets 64 children of a 128K model run at once", async (t) => {
  const w = await world(
    t,
    story({ Start: many(64, { prompt: "Wait" }), Wait: () => until(() => w.model.peak >= 64).then(() => "done") }),
  );
  assert.equal(statuses(await w.pi("Start")).ok.length, 64);
});

test("on the Anthropic wire, cache writes and thinking count and stay under the budget", async (t) => {
  const greedy = ({ maxTokens, raw }) => ({
    text: "deep",
    tokens: { input: 3, cacheWrite: raw.length - 900, cacheRead: 500, output: maxTokens },
  });
  const w = await world(t, story({ Start: many(6, { prompt: "Think", model: "wire/thinker:high" }), Think: greedy }));
  const run = await w.pi("Start", { RLM_BUDGET: "1.40" });
  const sent = w.model.asked("Think");
  assert.ok(JSON.parse(sent[0].raw).thinking.budget_tokens === 16_384 && sent[0].maxTokens > 16_384);
  assert.ok(w.model.childBill > 1 && w.model.childBill <= 1.4, `$${w.model.childBill}`);
  assertDollars(
    run.results.reduce((sum, { structured }) => sum + structured.cost_usd, 0),
    w.model.childBill,
  );
  assertDollars(w.sessionCost(), w.model.bill);
});

test("a model that ignores the cap reserves its maximum", async (t) => {
  const w = await world(t, story({ Start: ask({ prompt: "Child", model: "loose/main" }), Child: "fine" }));
  const models = JSON.parse(w.read("../agent/models.json"));
  models.providers.loose = {
    ...models.providers.scripted,
    models: [{ ...models.providers.scripted.models[0], samplingParams: { max_tokens: 128_000 } }],
  };
  w.write({ "../agent/models.json": JSON.stringify(models) });
  assert.match((await w.pi("Start", { RLM_BUDGET: "1" })).answer, /^Budget exceeded: .* needs room for \$1\.9/);
  assert.match((await w.pi("Start", { RLM_BUDGET: "2" })).answer, /^fine/);
});

test("an answer that the cap cuts off is asked for again with more room, and is never ok while cut", async (t) => {
  const w = await world(
    t,
    story({
      Start: [ask({ prompt: "Long" }), ask({ prompt: "Endless", model: "small" })],
      Long: () => ({ text: "whole", tokens: { output: 20_000 } }),
      Endless: () => ({ text: "never ending", tokens: { output: 5000 } }),
    }),
  );
  const [long, endless] = (await w.pi("Start")).results;
  assert.deepEqual([long.structured.status, long.structured.answer], ["ok", "whole"]);
  assert.deepEqual(
    w.model.asked("Long").map(({ maxTokens }) => maxTokens),
    [16_384, 65_536],
  );
  assert.deepEqual([endless.structured.status, endless.structured.answer], ["failed", "never "]);
  assert.match(endless.text, /cut off/);
  assertDollars(w.sessionCost(), w.model.bill);
  const [poor] = (await w.pi("Start", { RLM_BUDGET: "0.40" })).results;
  assert.deepEqual([poor.structured.status, poor.structured.answer], ["budget", "who"]);
});

test("a provider that reports no usage cannot spend past the budget", async (t) => {
  const w = await world(
    t,
    story({ Start: many(30, { prompt: "Quiet" }), Quiet: { text: "x".repeat(2000), silent: true } }),
  );
  const run = await w.pi("Start", { RLM_BUDGET: "0.30" });
  assert.ok(statuses(run).budget.length > 0 && w.model.childBill <= 0.3);
  assert.equal(statuses(run).ok[0].structured.cost_usd, null);
  assertDollars(w.sessionCost(), w.model.bill - w.model.childBill);
});

test("a child's retries and compaction pass the meter", async (t) => {
  let failures = 2;
  const w = await world(
    t,
    (request) => {
      if (request.task === "Start") return request.turn ? request.results[0] : ask({ prompt: "Read on" });
      if (request.tools.length === 0) return "A summary.";
      if (failures-- > 0) return { status: 503 };
      const reads = w.model.requests.filter(({ tools }) => tools.includes("grep")).length;
      return reads < 8
        ? { ...call("read", { path: "big.txt" }), tokens: reads === 7 ? { input: 190_000 } : {} }
        : "finished";
    },
    { files: { "big.txt": `${"word ".repeat(19)}\n`.repeat(500) } },
  );
  const run = await w.pi("Start");
  assert.match(run.answer, /^finished/);
  assert.ok(w.model.requests.some(({ tools }) => tools.length === 0));
  assertDollars(w.sessionCost(), w.model.bill);
});

test("RLM_MAX_CALLS of N allows N, over the whole session and across a restart", async (t) => {
  const w = await world(t, story({ Start: many(2, { prompt: "Child" }), Child: "done" }), {
    env: { RLM_MAX_CALLS: "3" },
  });
  assert.equal(statuses(await w.pi("Start")).ok.length, 2);
  const again = statuses(await w.pi("Start", {}, ["--continue"]));
  assert.deepEqual(
    again.ok.map(({ structured }) => structured.id),
    ["c3"],
  );
  assert.match(again.refused[0].text, /^Max calls exceeded: RLM_MAX_CALLS allows 3 calls/);
});

test("RLM_MAX_TOKENS limits a model that has no price", async (t) => {
  const w = await world(
    t,
    story({
      Start: many(9, { prompt: "Child", model: "unpriced" }),
      Child: { text: "done", tokens: { input: 5000, output: 5000 } },
    }),
  );
  const run = await w.pi("Start", { RLM_MAX_TOKENS: "50k" });
  const tokens = run.results.reduce((sum, { structured }) => sum + structured.tokens, 0);
  assert.ok(tokens >= 30_000 && tokens <= 50_000, `${tokens}`);
  assert.match(statuses(run).budget[0].text, /^Budget exceeded: .*RLM_MAX_TOKENS/);
});

test("when every child starts five more, the default limits stop it and the top agent answers", async (t) => {
  const w = await world(t, (request) => (request.turn ? "done" : many(5, { prompt: "Multiply" })), {
    env: { RLM_MAX_DEPTH: "20" },
  });
  const run = await w.pi("Multiply");
  assert.equal(run.answer, "done");
  assert.equal(w.model.requests.filter((request) => isChild(request) && request.turn === 0).length, 256);
  assert.ok(
    w.model.requests.some(({ results }) =>
      results.some((text) => text.startsWith("Max calls exceeded: the default RLM_MAX_AGENTS")),
    ),
  );
  assertDollars(w.sessionCost(), w.model.bill);
});

test("a default limit asks once whether to go on, and renews with the next prompt", async (t) => {
  const dear = { text: "done", tokens: { input: 100, output: 16_000 } };
  const w = await world(t, story({ Start: [many(90, { prompt: "Spend", tools: "none" }), "over"], Spend: dear }));
  const pi = w.rpc();
  for (const [confirmed, fewest, most] of [
    [false, 19, 20],
    [true, 21, 22],
  ]) {
    const [from, before] = [pi.events.length, w.model.childBill];
    const done = pi.prompt("Start");
    const question = await pi.event((event) => event.method === "confirm", from);
    assert.match(question.title, /another \$20\.00/);
    pi.process.stdin.write(`${JSON.stringify({ type: "extension_ui_response", id: question.id, confirmed })}\n`);
    await done;
    assert.equal(pi.events.slice(from).filter((event) => event.method === "confirm").length, 1);
    assert.ok(
      w.model.childBill - before > fewest && w.model.childBill - before <= most,
      `$${w.model.childBill - before}`,
    );
  }
  assertDollars((await pi.send({ type: "get_session_stats" })).cost, w.model.bill);
});

test("concurrency 1 at depth 3, with many failed children, neither deadlocks nor leaks a slot", async (t) => {
  const w = await world(
    t,
    (request) => {
      if (request.task.startsWith("Fail"))
        return request.task.includes("dropped") ? { fault: "drop" } : { status: 400 };
      if (request.turn > 0 || !request.tools.includes("rlm_query")) return "done";
      return { calls: ["Fail", "Fail dropped", "Split", "Split"].map((prompt) => ["rlm_query", { prompt }]) };
    },
    { settings: { retry: { enabled: false } } },
  );
  const run = await w.pi("Split", { RLM_CONCURRENCY: "1" });
  assert.deepEqual([statuses(run).ok.length, statuses(run).failed.length, w.model.peak], [2, 2, 1]);
  assert.equal(w.model.asked("depth 3 of 3").length, 16);
});

test("with RLM_MAX_DEPTH=0 the top agent has no way to delegate", async (t) => {
  const w = await world(t, ({ tools }) => tools.join());
  assert.doesNotMatch((await w.pi("Hi", { RLM_MAX_DEPTH: "0" })).answer, /rlm_query|rlm_map/);
});
