// The budget holds whatever becomes of a request, and a job that fits it can use it.

import assert from "node:assert/strict";
import { DatabaseSync } from "node:sqlite";
import { test } from "node:test";
import { CATALOGUE, call, isChild, PI, RateLimit, seeded, story, until, world, YPI } from "../kit/index.ts";

const settings = { retry: { enabled: false } };
const many = (count, more = {}) => ({
  calls: Array.from({ length: count }, (_, index) => ["rlm_query", { prompt: `Child ${index}`, ...more }]),
});
const words = (tokens) => "word".repeat(tokens);
const counted = async (w) => {
  const db = new DatabaseSync(`${w.agentDir}/recursive/store.sqlite`);
  const { spend } = JSON.parse(db.prepare("SELECT totals FROM runs").get().totals);
  db.close();
  return spend.usd + spend.estimated_usd;
};

test("a map whose chunks' bounds pass the budget runs, if its real cost fits", async (t) => {
  const script = story({ Start: call("rlm_map", { prompt: "Count", file: "log" }), Count: "1" });
  const w = await world(t, script, { files: { log: "one line of a log\n".repeat(10_500) } });
  const [{ structured, text }] = (await w.pi("Start", { RLM_BUDGET: "0.25" })).results;
  assert.equal(structured.status, "ok", text);
  assert.ok(w.model.childBill > 0.14);
});

test("tiny pieces run side by side under a small budget", async (t) => {
  const items = Array.from({ length: 100 }, (_, n) => `item ${n}`);
  const Count = () => until(() => w.model.peak >= 24).then(() => "1");
  const w = await world(t, story({ Start: call("rlm_map", { prompt: "Count", items }), Count }));
  assert.equal((await w.pi("Start", { RLM_BUDGET: "0.50" })).results[0].structured.ok, 100);
});

test("a refusal names the budget that would fit", async (t) => {
  const w = await world(t, story({ Start: many(1), Child: "done" }));
  const [, needed] = (await w.pi("Start", { RLM_BUDGET: "0.01" })).answer.match(
    /Raising RLM_BUDGET to at least \$([\d.]+\d)/,
  );
  assert.match((await w.pi("Start", { RLM_BUDGET: needed })).answer, /^done/);
});

for (const model of Object.values(CATALOGUE)) {
  test(`${model}: requests that a timeout cuts off count no less than their bill, and leave most of the budget`, async (t) => {
    const catalogue = { model, tokensPerSecond: 200 };
    const w = await world(t, story({ Start: [many(16), "over"], Child: words(1000) }), { catalogue, settings });
    await w.pi("Start", { RLM_TIMEOUT: "3" });
    await until(() => w.model.requests.every(({ tokens }) => tokens));
    const dollars = await counted(w);
    assert.ok(dollars >= w.model.childBill, `$${dollars} for $${w.model.childBill}`);
    if (model !== CATALOGUE.google) assert.ok(dollars < 1.5, `$${dollars}`);
  });
}

test("a request whose connection closes before any header counts, and one that never connects does not", async (t) => {
  const script = story({
    Start: [many(60, { tools: "none", context_file: "doc" }), "over"],
    Child: { fault: "close" },
  });
  const w = await world(t, script, {
    settings,
    files: { doc: words(4000) },
    catalogue: { model: CATALOGUE.responses },
  });
  await w.pi("Start", { RLM_BUDGET: "0.1" });
  assert.ok(w.model.childBill > 0 && w.model.childBill <= (await counted(w)) && (await counted(w)) <= 0.1);

  const gone = await world(t, () => "");
  gone.model.close();
  const config = JSON.parse(w.read("../agent/models.json"));
  config.providers.scripted.baseUrl = gone.model.url;
  w.write({ "../agent/models.json": JSON.stringify(config) });
  w.model.script = story({ Start: many(1, { model: "scripted/main" }) });
  assert.match((await w.pi("Start")).answer, /\[c1 failed · \$0\.00\]/);
});

test("requests that were open at a kill count when the session is continued, also if the store is damaged", async (t) => {
  const Child = { text: "x", fault: "hang", tokens: { output: 16_000 } };
  const w = await world(t, story({ Start: [many(3), "over"], Child }), {
    settings,
    catalogue: { model: CATALOGUE.anthropic },
  });
  const env = { RLM_BUDGET: "1" };
  for (let round = 0; round < 3; round++) {
    const pi = w.start(PI, [...w.loads, ...(round ? ["--continue"] : []), "-p", "Start"], env);
    pi.process.stdin.end();
    const before = w.model.childBill;
    await until(() => pi.code !== undefined || w.model.childBill > before);
    await new Promise((resolve) => setTimeout(resolve, 500));
    pi.process.kill("SIGKILL");
    await pi.ended;
    if (round === 1) w.sh("rm ../agent/recursive/store.sqlite*; echo damaged > ../agent/recursive/store.sqlite");
  }
  assert.ok(w.model.childBill > 0.5 && w.model.childBill <= 1, `$${w.model.childBill}`);
  w.sh("rm -r ../agent/recursive/balances");
  assert.match((await w.pi("Start", env, ["--continue"])).results[0].text, /used of its limits cannot be read/);
});

for (const model of [CATALOGUE.responses, CATALOGUE.chat]) {
  test(`${model}: the ceiling holds at a priority tier that a hook asks for`, async (t) => {
    const extensions = [
      `pi.on("before_provider_request", ({ payload }) => ({ ...payload, service_tier: "priority" }));`,
    ];
    const Child = ({ maxTokens }) => ({ text: "x", tokens: { output: maxTokens } });
    const w = await world(t, story({ Start: [many(30), "over"], Child }), { extensions, catalogue: { model } });
    await w.pi("Start", { RLM_BUDGET: "1" });
    assert.ok(w.model.childBill > 0.5 && w.model.childBill <= 1, `$${w.model.childBill}`);
  });
}

test("xAI's reasoning is reserved beyond the cap, and its login is capped like a key", async (t) => {
  const w = await world(t, story({ Start: [many(2), "over"], Child: "done" }), {
    catalogue: { model: "xai/grok-4.3" },
  });
  const login = { type: "oauth", access: "dummy", refresh: "dummy", expires: Date.now() + 1e9 };
  w.write({ "../agent/auth.json": JSON.stringify({ xai: login }) });
  const [thinking] = (await w.pi("Start", { RLM_BUDGET: "0.07" }, ["--thinking", "high"])).results;
  assert.match(thinking.text, /^Budget exceeded: .* cannot be capped/);
  const [plain] = (await w.pi("Start", { RLM_BUDGET: "0.07" }, ["--thinking", "off"])).results;
  assert.equal(plain.structured.status, "ok");
});

test("ypi run ends at its timeout while another process holds the store", async (t) => {
  const w = await world(t, () => {
    db ??= new DatabaseSync(`${w.agentDir}/recursive/store.sqlite`, { timeout: 5000 });
    if (!db.isTransaction) db.exec("BEGIN IMMEDIATE");
    return call("bash", { command: "true" });
  });
  let db: DatabaseSync | undefined;
  const run = await w.run(YPI, ["run", "--timeout", "3", "Loop"]);
  db?.close();
  assert.equal(run.code, 124, run.stderr);
});

for (const [index, model] of Object.values(CATALOGUE).entries()) {
  test(`${model}: with limits, errors, cut connections and kills at random, the bill stays within the budget`, async (t) => {
    const random = seeded(Number(process.env.PROPTEST_RNG_SEED ?? 1) * 7919 + index);
    const pick = (choices) => choices[Math.floor(random() * choices.length)];
    const delegation = () =>
      pick([
        ["rlm_query", { prompt: "Child", fork: random() < 0.3, tools: pick(["read", "none"]) }],
        ["rlm_query", { prompt: "Child", context: words(3000), tools: "none" }],
        ["rlm_map", { prompt: "Child", items: [1, 2, 3].map(() => `${random()}${words(random() * 3000)}`) }],
      ]);
    const script = (request) => {
      if (!isChild(request)) return request.turn < 3 ? { calls: Array.from({ length: 4 }, delegation) } : "over";
      const text = words(random() * 1200);
      const faults = [
        { status: 503 },
        { status: 500 },
        { streamError: "overloaded_error" },
        { fault: "close" },
        { text, fault: "drop" },
        { text, silent: true },
      ];
      if (random() < 0.3) return pick(faults);
      return request.tools.includes("rlm_map") && random() < 0.3 ? { calls: [delegation()] } : text;
    };
    const limit = new RateLimit({ unit: "requests", most: 12, ms: 500, kind: pick(["window", "bucket"]) });
    const budget = pick([0.1, 0.2, 0.4]);
    const w = await world(t, (request) => ({ delay: random() * 40, ...answerOf(script(request)) }), {
      catalogue: { model, limit },
    });
    for (let round = 0; round < 4; round++) {
      const pi = w.start(PI, [...w.loads, ...(round ? ["--continue"] : []), "-p", "Start"], {
        RLM_BUDGET: `${budget}`,
      });
      pi.process.stdin.end();
      const killAt = w.model.count + 2 + random() * 12;
      await until(() => pi.code !== undefined || (round < 3 && w.model.count > killAt));
      pi.process.kill("SIGKILL");
      await pi.ended;
    }
    assert.ok(w.model.childBill > 0 && w.model.childBill <= budget, `$${w.model.childBill} of $${budget}`);
  });
}

function answerOf(reply) {
  return typeof reply === "string" ? { text: reply } : reply;
}

test("forks reserve what their parent has just read by the provider's count", async (t) => {
  const forks = { calls: [1, 2, 3].map((n) => ["rlm_query", { prompt: `Child ${n}`, fork: true }]) };
  const w = await world(t, story({ Child: "done", Start: [call("read", { path: "a.txt" }), forks] }), {
    files: { "a.txt": "Some words that fill a line of this file.\n".repeat(1100) },
    catalogue: { model: CATALOGUE.anthropic },
  });
  const { results } = await w.pi("Start", { RLM_BUDGET: "0.12" });
  assert.deepEqual(
    results.slice(1).map(({ structured }) => structured.status),
    ["ok", "ok", "ok"],
    results[1].text,
  );
});

test("the budget that a refusal names is enough for the siblings too", async (t) => {
  const ask = (n) => ["rlm_query", { prompt: `Child ${n}`, context_file: `${n}.txt`, tools: "none" }];
  const files = Object.fromEntries([1, 2, 3, 4].map((n) => [`${n}.txt`, `Words of file ${n}. `.repeat(6000)]));
  const w = await world(t, story({ Child: "done", Start: { calls: [1, 2, 3, 4].map(ask) } }), { files });
  const [, needed] = (await w.pi("Start", { RLM_BUDGET: "0.10" })).answer.match(/at least \$([\d.]+\d)/);
  assert.ok(
    (await w.pi("Start", { RLM_BUDGET: needed })).results.every(({ isError }) => !isError),
    needed,
  );
});
