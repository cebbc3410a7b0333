// Providers that refuse for a while. Pi's own retries are off, so a child that spent one on a wait would fail.

import assert from "node:assert/strict";
import { test } from "node:test";
import { assertDollars, CATALOGUE, call, isChild, RateLimit, story, until, world } from "../kit/index.ts";
import { task } from "./tasks-kit.ts";

const settings = { retry: { enabled: false } };
const many = (count: number, more = {}) => ({
  calls: Array.from({ length: count }, (_, index) => ["rlm_query", { prompt: `Child ${index}`, ...more }]),
});
const statuses = (run) => [...new Set(run.results.map(({ structured }) => structured.status))];

for (const model of Object.values(CATALOGUE)) {
  test(`${model}: every child finishes under a limit on requests, and refusals cost nothing`, async (t) => {
    const limit = new RateLimit({ unit: "requests", most: 10, ms: 1000, kind: "window" });
    const w = await world(t, story({ Start: many(40), Child: "done" }), { settings, catalogue: { model, limit } });
    const run = await w.pi("Start");
    assert.deepEqual([run.results.length, statuses(run)], [40, ["ok"]]);
    // Up to thirty are refused before the first refusal has arrived.
    assert.ok(w.model.asked("Child").length < 40 + 30 + 15, `${w.model.asked("Child").length} requests`);
    // The last ten children have used up the limit, and the user's conversation has waited too.
    assert.match(run.answer, /^done/);
    assert.doesNotMatch(run.answer, /unreported/);
    assertDollars(w.sessionCost(), w.model.bill);
  });

  test(`${model}: an error inside a stream, before any text, costs nothing and is waited out`, async (t) => {
    let left = 3;
    const Child = () =>
      left-- > 0 ? { streamError: model.startsWith("openai") ? "rate_limit_exceeded" : "overloaded_error" } : "done";
    const w = await world(t, story({ Start: many(4), Child }), { settings, catalogue: { model } });
    const run = await w.pi("Start", { RLM_BUDGET: "0.5" });
    assert.deepEqual(statuses(run), ["ok"], run.answer);
    assert.doesNotMatch(run.answer, /unreported/);
  });
}

test("a map finishes under a limit on tokens, and a piece above the limit is split", async (t) => {
  const limit = new RateLimit({ unit: "tokens", most: 4500, ms: 300, kind: "bucket" });
  const script = story({ Start: call("rlm_map", { prompt: "Count", file: "log", bytes: 20_000 }), Count: "1" });
  const files = { log: "one line of a log\n".repeat(4400) };
  const w = await world(t, script, { settings, files, catalogue: { model: CATALOGUE.responses, limit } });
  const [{ structured }] = (await w.pi("Start")).results;
  assert.deepEqual([structured.status, structured.total, structured.failed], ["ok", 8, 0]);
});

test("the user's conversation goes before children that wait, and Esc ends its own wait", async (t) => {
  const limit = new RateLimit({ unit: "requests", most: 4, ms: 2000, kind: "window" });
  const script = story({
    Start: [many(40, { background: true }), "started"],
    Child: "done",
    "Result of": "seen",
    Hello: "hi",
  });
  const w = await world(t, script, { settings, catalogue: { model: CATALOGUE.responses, limit } });
  const pi = w.rpc();
  await pi.prompt("Start");
  assert.ok(!pi.events.some(({ message }) => message?.stopReason === "error"));
  assert.ok(w.model.asked("Child").filter(({ refused }) => !refused).length < 20);
  w.model.script = () => ({ status: 429, headers: { "retry-after": "100" } });
  await until(() => w.model.requests.at(-1).at > performance.now() - 50);
  const from = pi.events.length;
  await pi.send({ type: "prompt", message: "Hello" });
  await pi.event(({ message }) => /Your conversation waits for openai: rate limit/.test(message), from);
  await pi.send({ type: "abort" });
  await pi.event(({ type }) => type === "agent_settled", from);
});

test("the workers of ypi task run back off together", async (t) => {
  let pausedAt = 0;
  const script = async ({ task, turn }) => {
    if (task.includes("Second") && turn === 0)
      return until(() => pausedAt).then(() => ({ ...call("bash", { command: "true" }), delay: 1000 }));
    if (pausedAt || !task.includes("First")) return "done";
    pausedAt = await until(() => w.model.asked("Second").length > 0 && performance.now());
    return { status: 429, headers: { "retry-after": "4" } };
  };
  const w = await world(t, script, { settings, repo: "git" });
  for (const body of ["First", "Second"]) await task(w, "add", body);
  await task(w, "run", "--jobs", "2", "--check", "true");
  assert.ok(w.model.asked("Second")[1].at > pausedAt + 3900);
});

test("children outlast an outage, and the tree says why they wait", async (t) => {
  let isDown = true;
  const script = story({
    Start: [many(8, { background: true }), "started"],
    Look: call("rlm_jobs", { action: "list" }),
    Child: () => (isDown ? { status: 503 } : "done"),
  });
  const w = await world(t, (request) => (request.task.startsWith("Result of") ? "seen" : script(request)), {
    settings,
  });
  const pi = w.rpc();
  await pi.send({ type: "prompt", message: "Start" });
  await until(() => w.model.requests.filter(isChild).length >= 10);
  await pi.send({ type: "prompt", message: "Look" });
  const { jobs } = (await until(() => pi.results[8])).structured;
  assert.ok(
    jobs.some(({ activity }) => activity === "waits for scripted: outage"),
    JSON.stringify(jobs),
  );
  assert.ok(w.model.requests.filter(isChild).length < 16);
  isDown = false;
  const reported = () => w.model.requests.at(-1).raw.match(/\[c\d ok/g) ?? [];
  await until(() => new Set(reported()).size === 8);
});

test("a quota by the minute is waited for, and one by the day is final", async (t) => {
  const quota = (period) => ({ status: 429, text: `Check your billing. Please retry in 0.2s. RequestsPer${period}` });
  const script = story({ Start: many(1), Child: () => (w.model.count % 2 ? "done" : quota(period)) });
  let period = "Minute";
  const w = await world(t, script, { settings });
  assert.deepEqual(statuses(await w.pi("Start")), ["ok"]);
  period = "Day";
  assert.deepEqual(statuses(await w.pi("Start")), ["failed"]);
});

test("a wait ends with RLM_TIMEOUT", async (t) => {
  const Child = { status: 429, headers: { "retry-after": "600" } };
  const w = await world(t, story({ Start: many(2), Child }), { settings });
  assert.deepEqual(statuses(await w.pi("Start", { RLM_TIMEOUT: "2" })), ["timeout"]);
});

test("a child's raised output cap is remembered", async (t) => {
  const long = { ...call("ls", {}), tokens: { output: 20_000 } };
  const w = await world(t, story({ Start: many(1), Child: [long, long, long, "done"] }), { settings });
  assert.deepEqual(statuses(await w.pi("Start")), ["ok"]);
  assert.deepEqual(
    w.model.asked("Child").map(({ turn }) => turn),
    [0, 0, 1, 2, 3],
  );
});
