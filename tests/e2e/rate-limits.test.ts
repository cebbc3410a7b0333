// Providers that refuse for a while. Pi's own retries are off, so a child that spent one on a wait would fail.

import assert from "node:assert/strict";
import { test } from "node:test";
import { assertDollars, call, isChild, type Request, story, until, world } from "../kit/index.ts";

const settings = { retry: { enabled: false } };
const many = (count: number, more = {}) => ({
  calls: Array.from({ length: count }, (_, index) => ["rlm_query", { prompt: `Child ${index}`, ...more }]),
});
const statuses = (run) => [...new Set(run.results.map(({ structured }) => structured.status))];

/** Accepts `most` in any `ms`, where a request weighs `weigh`. */
function slidingWindow(most: number, ms: number, weigh = (_request: Request) => 1, unit = "requests") {
  const accepted: [at: number, weight: number][] = [];
  return (request: Request) => {
    const recent = accepted.filter(([at]) => at > request.at - ms);
    if (weigh(request) > most) return { status: 429, text: `Request too large on ${unit} per min` };
    if (recent.reduce((sum, [, weight]) => sum + weight, weigh(request)) > most) {
      const headers = { "retry-after-ms": String(recent[0][0] + ms - request.at) };
      return { status: 429, text: `Rate limit reached for ${unit}`, headers };
    }
    accepted.push([request.at, weigh(request)]);
    return "done";
  };
}

for (const model of ["scripted/main", "wire/thinker"]) {
  test(`${model}: every child finishes under a limit on requests, and refusals cost nothing`, async (t) => {
    const w = await world(t, story({ Start: many(40, { model }), Child: slidingWindow(10, 1000) }), { settings });
    const run = await w.pi("Start");
    assert.deepEqual([run.results.length, statuses(run)], [40, ["ok"]]);
    // Thirty are refused before the first refusal has arrived.
    assert.ok(w.model.asked("Child").length < 40 + 30 + 15, `${w.model.asked("Child").length} requests`);
    assert.doesNotMatch(run.answer, /unreported/);
    assertDollars(w.sessionCost(), w.model.bill);
  });
}

test("a map finishes under a limit on tokens, and a piece above the limit is split", async (t) => {
  const limited = slidingWindow(4000, 300, ({ raw }) => raw.length / 4, "tokens");
  const script = story({ Start: call("rlm_map", { prompt: "Count", file: "log", bytes: 20_000 }), Count: limited });
  const w = await world(t, script, { settings, files: { log: "one line of a log\n".repeat(4400) } });
  const [{ structured }] = (await w.pi("Start")).results;
  assert.deepEqual([structured.status, structured.total, structured.failed], ["ok", 8, 0]);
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

test("an error inside a stream, before any text, costs nothing and is waited out", async (t) => {
  let left = 5;
  const Child = () => (left-- > 0 ? { streamError: "overloaded_error" } : "done");
  const w = await world(t, story({ Start: many(4, { model: "wire/thinker" }), Child }), { settings });
  const run = await w.pi("Start", { RLM_BUDGET: "0.5" });
  assert.deepEqual(statuses(run), ["ok"]);
  assert.doesNotMatch(run.answer, /unreported/);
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
