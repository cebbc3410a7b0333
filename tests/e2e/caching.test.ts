// What siblings have in common is paid for once, with each provider's cache.

import assert from "node:assert/strict";
import { test } from "node:test";
import { assertDollars, CATALOGUE, call, isChild, story, world, YPI } from "../kit/index.ts";

const DOCUMENT = Array.from({ length: 1500 }, (_, n) => `Clause ${n} binds both parties.\n`).join("");
const many = (count, more = {}) => ({
  calls: Array.from({ length: count }, (_, index) => ["rlm_query", { prompt: `Child ${index}`, ...more }]),
});
const fresh = ({ tokens }) => tokens.input + tokens.cacheWrite;

async function children(t, model, Start, Child = "done", prompt = "Start") {
  const options = { catalogue: { model, firstTokenMs: 150 }, files: { "doc.txt": DOCUMENT }, repo: "git" };
  const w = await world(t, story({ "Child ": Child, Start }), options);
  const run = await w.pi(prompt);
  assert.ok(
    run.results.every(({ isError }) => !isError),
    run.answer,
  );
  assertDollars(w.sessionCost(), w.model.bill);
  return Object.assign(w.model.requests.filter(isChild), { w });
}

for (const model of Object.values(CATALOGUE)) {
  test(`${model}: forks of any kind read their parent's cache`, async (t) => {
    const calls = ["write", "read", "none"].flatMap((tools) => many(2, { fork: true, tools }).calls);
    const requests = await children(t, model, [call("read", { path: "doc.txt" }), { calls }]);
    assert.equal(requests.length, 6);
    for (const request of requests) {
      assert.ok(request.tokens.cacheRead > 12_000 && fresh(request) < 1000, JSON.stringify(request.tokens));
      assert.ok(request.tools.includes("read"), "a conversation with tool calls needs its tools");
    }
  });

  test(`${model}: questions about one document pay for it once`, async (t) => {
    const requests = await children(t, model, many(6, { context_file: "doc.txt", tools: "none" }));
    // The first may leave before its siblings exist.
    assert.ok(requests.filter((request) => fresh(request) > 1000).length <= 2, `${requests.map(fresh)}`);
    assert.ok(requests.slice(2).every(({ tokens }) => tokens.cacheWrite === 0));
  });

  test(`${model}: siblings pay for their tools and system prompt once, and each turn for what is new`, async (t) => {
    const requests = await children(t, model, many(6), [call("bash", { command: "echo" }), "done"]);
    assert.ok(
      requests.slice(1).every((request) => fresh(request) < 200),
      `${requests.map(fresh)}`,
    );
    const trace = await requests.w.run(YPI, ["trace"]);
    assert.match(trace.stdout, /c2 .* tok \(\d{4} cached\)/);
  });
}

test("siblings with tools share a context, within Anthropic's four marks also after a login", async (t) => {
  const w = await world(t, story({ "Child ": "done", Start: many(4, { context: DOCUMENT.slice(0, 15_000) }) }), {
    catalogue: { model: CATALOGUE.anthropic, firstTokenMs: 150 },
  });
  w.write({ "../agent/models.json": w.read("../agent/models.json").replace("sk-dummy", "sk-ant-oat-dummy") });
  await w.pi("Start");
  assert.deepEqual(
    w.model.requests.filter(isChild).map((request) => fresh(request) > 1000),
    [true, false, false, false],
  );
});

for (const model of [CATALOGUE.anthropic, CATALOGUE.breakpoints]) {
  test(`${model}: no cache is written for a lone question or a map's chunks`, async (t) => {
    const calls = [
      ...many(1, { context_file: "doc.txt", tools: "none" }).calls,
      ["rlm_map", { prompt: "Child 1", file: "doc.txt", bytes: 20_000 }],
    ];
    const requests = await children(t, model, { calls });
    assert.deepEqual(
      requests.map(({ tokens }) => tokens.cacheWrite),
      [0, 0, 0, 0],
    );
  });
}

test("when the first sibling fails, another one writes the cache", async (t) => {
  let count = 0;
  const script = story({ "Child ": () => (count++ === 0 ? { status: 400, delay: 150 } : "done"), Start: many(5) });
  const w = await world(t, script, { catalogue: { model: CATALOGUE.anthropic, firstTokenMs: 150 } });
  await w.pi("Start");
  assert.deepEqual(
    w.model.requests
      .filter(isChild)
      .slice(1)
      .map((request) => fresh(request) > 1000),
    [true, false, false, false],
  );
});

test("a fork cannot use the tools that it only sees", async (t) => {
  const Child = [call("write", { path: "made.txt", content: "x" })];
  const requests = await children(t, CATALOGUE.anthropic, many(1, { fork: true, tools: "read" }), Child);
  assert.match(requests[0].task, /you can call only: read, bash/);
  assert.match(requests[1].results[0], /not found/);
  assert.equal(requests.w.sh("git status --short"), "");
});
