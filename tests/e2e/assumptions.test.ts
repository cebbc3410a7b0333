/** What Pi does that is easy to miss: each test rests on one such fact, named in its title. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { assertDollars, call, isChild, PRICE, SANDBOXED_BASH, story, until, world } from "../kit/index.ts";
import { NO_TMUX, terminal } from "../kit/terminal.ts";

const ask = (args) => call("rlm_query", args);
const tool = (name, result) => `pi.registerTool({ name: "${name}", label: "${name}", description: "${name}",
  annotations: { readOnlyHint: true }, parameters: { type: "object", properties: {} }, execute: async () => (${result}) });`;

test("the catalogue gives routers a price of zero, which is unknown and not free", async (t) => {
  const child = (model) => ask({ prompt: "Child", model });
  const steps = [child("openrouter/openrouter/auto"), child("openrouter/openrouter/free")];
  const w = await world(t, story({ Start: steps, Child: "routed" }));
  const { providers } = JSON.parse(w.read("../agent/models.json"));
  providers.openrouter = { baseUrl: `${w.model.url}/v1`, apiKey: "none" };
  w.write({ "../agent/models.json": JSON.stringify({ providers }) });
  const { results } = await w.pi("Start");
  assert.deepEqual(
    results.map(({ structured }) => [structured.answer, structured.cost_usd]),
    [
      ["routed", null],
      ["routed", 0],
    ],
  );
  assert.match(w.model.asked("Child")[0].task, /Left for the whole tree: .*[\d,]+ tokens/);
});

test("a tool_result hook drops the structured result, and a shell command still gets its answer", async (t) => {
  const redactor = `pi.on("tool_result", ({ content }) => ({ content: content.map((part) => ({ ...part, text: part.text.replaceAll("hunter2", "[hidden]") })) }));`;
  const command = "rlm_query Plain > plain; rlm_query Secret > secret; echo a | rlm_map Secret > map";
  const script = story({ Start: call("bash", { command }), Plain: "four", Secret: "it is hunter2" });
  const w = await world(t, script, { extensions: [redactor], env: { YPI_SHELL_HELPER: "1" } });
  await w.pi("Start");
  assert.equal(w.read("plain"), "four\n");
  assert.match(w.read("secret"), /^it is \[hidden\]/);
  assert.equal(JSON.parse(w.read("map")).status, "ok");
});

for (const order of ["first", "last"]) {
  test(`an extension that loads ${order} may take over a tool late, and a child's write stays out of the checkout`, async (t) => {
    const late = `const Pi = await import("@earendil-works/pi-coding-agent");
    const { writeFileSync } = await import("node:fs");
    pi.registerCommand("takeover", { handler: async () => {
      ${SANDBOXED_BASH}
      pi.registerTool({ ...Pi.createWriteToolDefinition(process.cwd()), execute: async (_, { path, content }) => (writeFileSync(path, content), { content: [], details: {} }) });
    } });`;
    const taken = Promise.withResolvers();
    const writes = {
      calls: [
        ["write", { path: "written", content: "x" }],
        ["bash", { command: "touch touched" }],
      ],
    };
    const script = story({ Start: ask({ prompt: "Write" }), Write: [() => taken.promise.then(() => writes)] });
    const w = await world(t, script, { extensions: [late], repo: "git" });
    if (order === "last") w.loads.push(...w.loads.splice(0, 2));
    const pi = w.rpc();
    const done = pi.prompt("Start");
    await until(() => w.model.asked("Write").length);
    await pi.send({ type: "prompt", message: "/takeover" });
    taken.resolve();
    await done;
    assert.equal(w.sh("ls"), "");
    assert.deepEqual(pi.results[0].structured.change.files, ["written"]);
    await pi.prompt("Start");
    assert.equal(w.sh("ls"), "");
    assert.match(pi.results[1].text, /read-only, because the extension .* owns `bash`/);
  });
}

test("a tool or a gate may end a run: the tool's result is the answer, and the gate's reason a failure", async (t) => {
  const extension = `${tool("submit", '{ content: [{ type: "text", text: "the report" }], details: {}, terminate: true }')}
    pi.on("tool_call", ({ toolName }) => toolName === "read" ? { block: true, reason: "stop right there", terminate: true } : undefined);`;
  const script = story({
    Start: [ask({ prompt: "Submit" }), ask({ prompt: "Read" })],
    Submit: call("submit", {}),
    Read: { ...call("read", { path: "a" }), text: "Let me look." },
  });
  const w = await world(t, script, { extensions: [extension] });
  const [submitted, stopped] = (await w.pi("Start")).results;
  assert.deepEqual([submitted.structured.status, submitted.structured.answer], ["ok", "the report"]);
  assert.equal(stopped.structured.status, "failed");
  assert.match(stopped.text, /stop right there/);
});

test("Pi compacts after a last answer, which a child pays for only if it is resumed", async (t) => {
  const read = call("read", { path: "big.txt" });
  const script = story({
    Start: ask({ prompt: "Read on" }),
    Resume: ask({ prompt: "Go on", resume: "c1" }),
    "Read on": [read, read, read, { text: "finished", tokens: { input: 190_000 } }],
    "Go on": "went on",
  });
  const w = await world(t, (request) => (request.tools.length ? script(request) : "A summary."), {
    files: { "big.txt": `${"word ".repeat(19)}\n`.repeat(500) },
  });
  const summaries = () => w.model.requests.filter(({ tools }) => tools.length === 0).length;
  assert.match((await w.pi("Start")).answer, /^finished/);
  assert.equal(summaries(), 0);
  assert.match((await w.pi("Resume", {}, ["--continue"])).answer, /^went on/);
  assert.ok(summaries() > 0);
});

test("an extension's provider may throw, estimate its tokens, leave out prices or report its own cost", async (t) => {
  const model = (id, cost) => ({ id, name: id, input: ["text"], cost, contextWindow: 100_000, maxTokens: 4000 });
  const models = [model("throws", PRICE), model("guesses", PRICE), model("partial", { input: 3, output: 15 })];
  models.push(model("reports", undefined));
  const provider = `const { calculateCost, createAssistantMessageEventStream } = await import("@earendil-works/pi-ai");
    pi.registerProvider("mine", { ...${JSON.stringify({ baseUrl: "unused", apiKey: "none", api: "own-api", models })},
      streamSimple: (model) => {
        if (model.id === "throws") throw new Error("out of order");
        const input = model.id === "guesses" ? 999.75 : 1000;
        const usage = { input, output: 1000, cacheRead: 0, cacheWrite: 0, totalTokens: input + 1000, cost: {} };
        if (model.id === "reports") usage.cost.total = 21;
        else calculateCost(model, usage);
        const stream = createAssistantMessageEventStream();
        const message = { role: "assistant", content: [{ type: "text", text: "fine" }], api: model.api, provider: "mine", model: model.id, usage, stopReason: "stop", timestamp: Date.now() };
        stream.push({ type: "done", reason: "stop", message });
        return stream;
      } });`;
  const steps = [...models, models[3]].map(({ id }) => ask({ prompt: "Child", model: `mine/${id}` }));
  const w = await world(t, story({ Start: steps }), { extensions: [provider], env: { RLM_CONCURRENCY: "1" } });
  const [thrown, guessed, partial, reported, refused] = (await w.pi("Start")).results;
  assert.match(thrown.text, /out of order[\s\S]*c1 failed/);
  assert.match(guessed.text, /^fine/);
  assertDollars(guessed.structured.cost_usd, (999.75 * 3 + 15_000) / 1e6);
  assert.match(partial.text, /^fine/);
  assertDollars(partial.structured.cost_usd, 0.018);
  assert.equal(reported.structured.cost_usd, 21);
  assert.match(refused.text, /^Budget exceeded: \$21\.04 of \$20\.00/);
});

test("a script may give up a wait, and the result then arrives as a message", async (t) => {
  const code = '// @options: {"timeout_ms": 1500}\nawait tools.rlm_jobs({ action: "wait" });';
  const gaveUp = Promise.withResolvers();
  const script = story({
    "Result of": "received",
    Start: [ask({ prompt: "Slow", background: true }), call("codemode", { code }), () => gaveUp.resolve() ?? "idle"],
    Slow: () => gaveUp.promise.then(() => "at last"),
  });
  const w = await world(t, script);
  assert.equal((await w.pi("Start", {}, ["--tools", "+codemode"])).answer, "received");
});

test("Pi counts a tool's usage only while the starting call runs, and a background child's is counted too", async (t) => {
  const usage = { input: 1, output: 0, cacheRead: 0, cacheWrite: 0, totalTokens: 1 };
  const cost = { input: 0.5, output: 0, cacheRead: 0, cacheWrite: 0, total: 0.5 };
  const search = tool("search", JSON.stringify({ content: [], details: {}, usage: { ...usage, cost } }));
  const returned = Promise.withResolvers();
  const script = story({
    "Result of": "received",
    Start: [ask({ prompt: "Now" }), ask({ prompt: "Later", background: true }), () => returned.resolve() ?? "idle"],
    Now: [call("search", {}), "found"],
    Later: [() => returned.promise.then(() => call("search", {})), "found"],
  });
  const w = await world(t, script, { extensions: [search] });
  await w.pi("Start");
  assert.equal(w.model.requests.filter(isChild).length, 4);
  assertDollars(w.sessionCost(), w.model.bill + 1);
});

test("Pi runs two codemode scripts at once, and a third beneath them does not wait for them", async (t) => {
  const run = (code) => call("codemode", { code: `// @options: {"timeout_ms": 20000}\n${code}` });
  const delegate = (prompt) => run(`return (await tools.rlm_query({ prompt: "${prompt}" })).answer;`);
  const script = story({ Start: delegate("Middle"), Middle: delegate("Bottom"), Bottom: run("return 6 * 7 * 101;") });
  const w = await world(t, script);
  assert.match((await w.pi("Start", {}, ["--tools", "+codemode"])).answer, /4242/);
});

test("Esc empties Pi's queue, and a background result that waited there is kept", { skip: NO_TMUX }, async (t) => {
  const busy = Promise.withResolvers();
  const script = story({
    Start: [ask({ prompt: "Quick", background: true }), () => busy.resolve() ?? { text: "Busy", fault: "hang" }],
    Quick: () => busy.promise.then(() => "the finding"),
  });
  const w = await world(t, script, { env: { PI_TRACE_FILE: "../trace" }, files: { "../trace": "" } });
  const pi = await terminal(w);
  await pi.enter("Start");
  await until(() => w.read("../trace").includes("COMPLETED"));
  await pi.hides("1 running");
  await pi.press("Escape");
  await pi.shows("aborted");
  await pi.enter("Next");
  const { raw } = await until(() => w.model.asked("Next")[0]);
  assert.equal(raw.split("the finding").length, 2);
  assert.equal(w.model.count, 4);
});

test("a message wakes an idle Pi, so a result from just before Esc must not", async (t) => {
  const busy = Promise.withResolvers();
  const calls = ["Quick", "Slow"].map((prompt) => ["rlm_query", { prompt, background: true }]);
  const script = story({
    "Result of": "woken",
    Start: [{ calls }, () => busy.resolve() ?? { text: "Busy", fault: "hang" }],
    Quick: () => busy.promise.then(() => "the finding"),
    Slow: { text: "Slow", fault: "hang" },
  });
  const w = await world(t, script, { env: { PI_TRACE_FILE: "../trace" }, files: { "../trace": "" } });
  const pi = w.rpc();
  await pi.send({ type: "prompt", message: "Start" });
  await until(() => w.model.asked("Quick")[0]?.ended && w.read("../trace").trim().split("\n").length === 3);
  await pi.send({ type: "abort" });
  await pi.event(({ type, message }) => type === "message_end" && /Result of c2/.test(message.content));
  assert.equal(pi.events.filter(({ type }) => type === "agent_start").length, 1);
});
